from collections.abc import Callable
from typing import Any

class Selector:
    _is_method: bool
    def __init__(
        self,
        flatten: Callable[[Any], Any],
        x64: Any,
        positions: tuple[int, ...],
        keywords: tuple[str, ...],
    ) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
