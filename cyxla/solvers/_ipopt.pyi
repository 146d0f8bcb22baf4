from cyxla.solvers._evaluation import Evaluator, Watch
from cyxla.solvers.trees import Vector

EVALUATIONS: tuple[int, ...]
AFTER_ITERATION: int
GOES_ON: int

class Callbacks:
    report: object
    def __init__(
        self,
        watch: Watch,
        evaluators: list[Evaluator | None],
        jacobian: bytes,
        hessian: bytes,
        fixed: bytes,
    ) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def not_finite(self) -> list[int]: ...
    @property
    def has_skipped(self) -> bool: ...
    @property
    def faults(self) -> list[tuple[int, int]]: ...
    @property
    def seconds(self) -> list[float]: ...
    def take_iterations(self) -> int: ...
    def are_finite_at(self, x: Vector, room: Vector) -> bool: ...
