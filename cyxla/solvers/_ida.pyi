from cyxla.solvers._integration import Integration
from cyxla.solvers.trees import Vector

INCONSISTENT: int

class IdaRun(Integration):
    def describe(
        self, is_differential: bytes, own_slopes: bytes, is_semi_explicit: bool, rate0: Vector
    ) -> None: ...
    def last_residuals(self) -> bytes: ...
