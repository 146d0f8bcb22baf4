"""What a solve returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

MESSAGES = {
    0: "Ipopt found a locally optimal point.",
    1: "Ipopt found a point that is optimal to its acceptable tolerances.",
    2: "Ipopt converged to a locally infeasible point. The constraints may have no solution.",
    3: "The search direction became too small.",
    4: "The iterates diverge. The problem may be unbounded.",
    5: "The solve was stopped.",
    6: "Ipopt found a feasible point of a square problem.",
    -1: "The limit max_iter was reached.",
    -2: "The restoration phase failed.",
    -3: "A step could not be computed.",
    -4: "The limit max_cpu_time was reached.",
    -5: "The limit max_wall_time was reached.",
    -10: "There are more equality constraints than free variables.",
    -11: "Ipopt finds the problem's definition invalid.",
    -12: "An option is invalid, or needs a linear solver that this Ipopt lacks.",
    -13: "A function or a derivative is not finite at a point that Ipopt cannot step back from.",
    -100: "Ipopt met an unrecoverable exception.",
    -101: "Ipopt met an exception that is not its own.",
    -102: "Ipopt ran out of memory.",
    -199: "Ipopt met an internal error.",
    -1000: "Ipopt reported success, but that does not hold at the point that it returned.",
}
SUCCESSES = (0, 1, 6)
DIVERGING, STOPPED, INVALID_OPTION, INVALID_NUMBER, NOT_UPHELD = 4, 5, -12, -13, -1000


class Multipliers(NamedTuple):
    """At an optimum, `gradient + jacobian.T @ constraints - lower + upper` is zero."""

    constraints: Any
    """Shaped as the constraints are; None without any."""
    lower: Any
    """Of the variables' lower bounds, shaped as `x`."""
    upper: Any


class Callback(NamedTuple):
    """The work of one callback during a solve."""

    calls: int
    seconds: float
    not_finite: int
    """The calls that were reported to Ipopt as failed evaluations."""


@dataclass(frozen=True, repr=False)
class Result:
    """The point at which Ipopt stopped, named as in `scipy.optimize`."""

    x: Any
    """Shaped as `x0`."""
    fun: float
    success: bool
    status: int
    """Ipopt's own, in which 0 is an optimum; or -1000 if its success does not hold at `x`."""
    message: str
    nit: int
    constraints: Any
    """Their values at `x`; None without any."""
    multipliers: Multipliers
    callbacks: dict[str, Callback]
    """For those of "objective", "gradient", "constraints", "jacobian" and "hessian" that exist."""
    seconds: float
    """In Ipopt, callbacks included."""

    @property
    def nfev(self) -> int:
        """The evaluations of the objective."""
        return self.callbacks["objective"].calls

    def __repr__(self) -> str:
        names = [
            "message",
            "success",
            "status",
            "fun",
            "x",
            "constraints",
            "nit",
            "nfev",
            "seconds",
        ]
        lines = []
        with np.printoptions(precision=6, threshold=12, edgeitems=3, linewidth=85):
            for name in names:
                if (value := getattr(self, name)) is not None:
                    digits = {"fun": ".9g", "seconds": ".3g"}.get(name, "")
                    text = format(value, digits) if digits else str(value)
                    lines.append(f"{name:>11}: " + text.replace("\n", "\n" + 13 * " "))
        return "\n".join(lines)


class State(NamedTuple):
    """What `callback=` is given at the start and after each iteration."""

    x: Any
    fun: float
    nit: int
