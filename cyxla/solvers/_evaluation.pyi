from typing import TypeVar

from cyxla.executable import Executable

_Result = TypeVar("_Result")

class Watch:
    @property
    def stopped(self) -> bool: ...
    def conclude(self, result: _Result) -> _Result: ...

class Evaluator:
    def __init__(self, name: str, executable: Executable, parameters: list[bytes]) -> None: ...
    @property
    def calls(self) -> int: ...
    @property
    def not_finite(self) -> int: ...
