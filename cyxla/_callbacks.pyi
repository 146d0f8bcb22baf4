from collections.abc import Callable
from typing import TypeAlias

_Buffers: TypeAlias = list[tuple[int, tuple[int, ...], int]]

def install(function: Callable[[int, _Buffers, _Buffers], str | None]) -> int: ...
def memory_at(address: int, size: int) -> memoryview: ...
