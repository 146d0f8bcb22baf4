from typing import Any

from cyxla._call import Runner

def run(
    runner: Runner, block: int, arrays: list[Any], cores: tuple[int, ...], batch: tuple[int, ...]
) -> None: ...
def run_again(plans: dict[Any, Any], args: tuple[Any, ...], x64: bool) -> list[Any] | None: ...
