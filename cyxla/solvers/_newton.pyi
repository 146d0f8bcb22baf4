import numpy as np
from numpy.typing import NDArray

from cyxla.solvers._evaluation import Evaluator
from cyxla.solvers._sundials import Sundials
from cyxla.solvers.cvode.jacobian import Jacobian

class NewtonMatrix:
    def __init__(self, api: Sundials, n: int, plan: Jacobian, slopes: Evaluator) -> None: ...

def count_factors(
    starts: NDArray[np.intc], rows: NDArray[np.intc], most: float
) -> tuple[float, float]: ...
