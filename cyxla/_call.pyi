from typing import Any

from numpy.typing import NDArray

from cyxla._runtime import NativeExecutable
from cyxla.signature import Signature

class Runner:
    def __init__(self, native: NativeExecutable, signature: Signature, keeps_gil: bool) -> None: ...
    def call(self, values: tuple[Any, ...]) -> Any: ...
    def run(self, values: tuple[Any, ...], out: list[Any] | None) -> list[NDArray[Any]]: ...

class Dispatcher:
    def __init__(
        self, runner: Runner, count: int, inputs: Any, narrowed: tuple[int, ...], results: Any
    ) -> None: ...
    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...
