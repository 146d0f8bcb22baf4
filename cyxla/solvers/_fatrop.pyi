from collections.abc import Iterable

from cyxla.solvers.ocp.tables import Tables
from cyxla.solvers.trees import Vector

class Solver:
    def __init__(
        self, library: tuple[int, ...], callbacks: tuple[int, ...], tables: Tables, prints: bool
    ) -> None: ...
    def set_options(self, options: Iterable[tuple[bytes, float]]) -> None: ...
    def solve(self, x: Vector, duals: Vector, is_warm: bool, data: int) -> tuple[int, int]: ...
