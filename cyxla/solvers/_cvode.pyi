import numpy as np
from numpy.typing import NDArray

from cyxla.solvers._evaluation import Evaluator, Watch

RHS: int
JACOBIAN: int
ERROR_HANDLERS: dict[int, int]

class Callbacks:
    def __init__(self, watch: Watch, rhs: Evaluator, vector_data: int) -> None: ...
    def use_jacobian(
        self, jacobian: Evaluator, offsets: NDArray[np.int64], matrix_data: int
    ) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def message(self) -> str: ...
    def integrate(
        self, cvode: int, memory: int, y: int, times: NDArray[np.float64], rows: NDArray[np.float64]
    ) -> tuple[int, int]: ...
