"""Sums of JAX functions and PySCIPOpt's expressions, and the places where they may stand.

A translated function may stand anywhere. Of a declared one SCIP sees a variable that is only *at
least* the convex value. That is exact where the model pushes it down, so other uses are refused.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from cyxla.arguments import refuse_masked
from cyxla.errors import ArgumentError
from cyxla.ir.domain import each, elements
from cyxla.options import check_choice
from cyxla.solvers.scip import library


class Term(Protocol):
    """A function of some variables."""

    @property
    def is_exact(self) -> bool:
        """Whether it may stand anywhere. Otherwise it is convex, and may only be pushed down."""

    def stand_in(self, sign: int | None) -> Any:
        """PySCIPOpt's expression, where the model pushes `sign` times it down.

        With 0 it may push either way, and with None the use need not even be linear.
        """

    def value(self, solution: Any) -> float:
        """Its value at a solution."""


def _refuse(*_: object) -> NoReturn:
    raise ArgumentError(
        "A convex function can only be minimised or bounded above, and a concave one maximised or "
        "bounded below: tangents describe nothing else. Leave the curvature out, so that the "
        "function is translated into SCIP's own expressions."
    )


@functools.cache
def _constraint_class() -> Any:
    """Its constraints ask their expression before they take a second side: `1 <= (f <= 2)`."""
    base = library.pyscipopt().ExprCons

    def ranged(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def method(constraint: Any, side: Any) -> Any:
            constraint.source._stand_in(0)
            return compare(constraint, side)

        return method

    return type(
        "Constraint", (base,), {"__le__": ranged(base.__le__), "__ge__": ranged(base.__ge__)}
    )


class Expression:
    """What a `Function` gives for some variables.

    Add numbers, PySCIPOpt's expressions and other such expressions to it, and scale it by numbers.
    `<=` and `>=` make a constraint for `model.addCons`; `scip.set_objective` takes it as it is.
    One of translated functions also takes `==`, products, quotients and powers.
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, model: Any, terms: list[tuple[float, Term]], rest: Any) -> None:
        self._model, self._terms, self._rest = model, terms, rest

    def value(self, solution: Any = None) -> float:
        """Its value at a solution; by default at the model's best."""
        library.address(self._model)
        if solution is None:
            if not self._model.getNSols():
                raise ArgumentError("The model has no solution. Solve it, and check its status.")
            solution = self._model.getBestSol()
        rest = self._rest
        if not isinstance(rest, numbers.Real):
            rest = self._model.getSolVal(solution, rest)
        return float(rest + sum(weight * term.value(solution) for weight, term in self._terms))

    @property
    def expr(self) -> Any:
        """PySCIPOpt's own expression for it, if its functions are all translated."""
        return self._stand_in(None)

    def _stand_in(self, sign: int | None) -> Any:
        terms = [(w, term, sign and (sign if w > 0 else -sign)) for w, term in self._terms if w]
        if not all(term.is_exact or push == 1 for _, term, push in terms):
            _refuse()
        return library.total([w * term.stand_in(push) for w, term, push in terms] + [self._rest])

    def _is_exact(self) -> bool:
        return all(term.is_exact for _, term in self._terms)

    def _plain(self, expression: Any) -> "Expression":
        return Expression(self._model, [], expression)

    def __add__(self, other: Any) -> Any:
        if _is_array(other):
            return _each(operator.add, self, other)
        if isinstance(other, Expression):
            if other._model is not self._model:
                raise ArgumentError("The two expressions belong to different models.")
            return Expression(self._model, self._terms + other._terms, self._rest + other._rest)
        kind = library.pyscipopt()
        if not isinstance(other, kind.Expr | kind.GenExpr):
            other = _number("added only to an expression or", other)
        return Expression(self._model, self._terms, self._rest + other)

    def __mul__(self, factor: Any) -> Any:
        if _is_array(factor):
            return _each(operator.mul, self, factor)
        if self._is_exact() and is_expression(factor):
            return self._plain(_general(self) * _general(factor))
        factor = _number("scaled only by", factor)
        terms = [(factor * weight, term) for weight, term in self._terms]
        return Expression(self._model, terms, factor * self._rest)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

    def __truediv__(self, divisor: Any) -> Any:
        return self * (_general(divisor) ** -1 if is_expression(divisor) else 1 / divisor)

    def __rtruediv__(self, other: Any) -> Any:
        return self**-1 * other

    def __pow__(self, exponent: float) -> "Expression":
        return self._plain(_general(self) ** _number("raised only to", exponent))

    def _bounded(self, other: Any, sign: int) -> Any:
        """At most `other` for a `sign` of 1, at least for -1, and equal for 0."""
        if _is_array(other):
            return _constraints(self, other, sign)
        is_number = not is_expression(other)
        side = _number("compared only with an expression or", other) if is_number else 0.0
        left = self if is_number else self - other
        sides = side if sign <= 0 else None, side if sign >= 0 else None
        constraint = _constraint_class()(left._stand_in(sign), *sides)
        constraint.source = left
        return constraint

    def __le__(self, other: Any) -> Any:
        return self._bounded(other, 1)

    def __ge__(self, other: Any) -> Any:
        return self._bounded(other, -1)

    def __eq__(self, other: object) -> Any:
        return self._bounded(other, 0)


class ExpressionArray(np.ndarray[Any, Any]):
    """A NumPy array of expressions. A comparison gives constraints for `model.addMatrixCons`."""

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(ExpressionArray)

    def __le__(self, other: Any) -> Any:
        return _constraints(self, other, 1)

    def __ge__(self, other: Any) -> Any:
        return _constraints(self, other, -1)

    def __eq__(self, other: object) -> Any:
        return _constraints(self, other, 0)

    def value(self, solution: Any = None) -> NDArray[np.float64]:
        """As `Expression.value`, for each element."""
        return np.array([element.value(solution) for element in self.flat]).reshape(self.shape)


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def is_expression(value: Any) -> bool:
    """Whether it is one of ours or of PySCIPOpt's."""
    return isinstance(value, Expression | library.pyscipopt().Expr | library.pyscipopt().GenExpr)


def _general(value: Any) -> Any:
    return library.pyscipopt().buildGenExprObj(
        value.expr if isinstance(value, Expression) else value
    )


def _each(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    def objects(value: Any) -> Any:
        refuse_masked("An array in an expression", value)
        return np.array(value, object) if _is_array(value) else elements([value], ())

    left, right = objects(left), objects(right)
    try:
        np.broadcast_shapes(left.shape, right.shape)
    except ValueError:
        raise ArgumentError(
            f"The shapes {left.shape} and {right.shape} do not broadcast."
        ) from None
    return each(function, left, right).view(ExpressionArray)


def _constraints(left: Any, right: Any, sign: int) -> Any:
    made = _each(lambda a, b: a._bounded(b, sign), left, right)
    return made.view(library.pyscipopt().MatrixExprCons)


def _number(use: str, value: Any) -> float:
    refuse_masked("A number in an expression", value)
    number = value.item() if getattr(value, "shape", None) == () else value
    if not (isinstance(number, numbers.Real) and math.isfinite(number)):
        raise ArgumentError(
            f"A JAX function can be {use} a finite number, not {value!r}. Move that inside the "
            "function."
        )
    return float(number)


def set_objective(model: Any, expression: Any, sense: str = "minimize") -> None:
    """As `model.setObjective`, for a nonlinear expression too. A declared curvature must suit."""
    check_choice("sense", sense, ("minimize", "maximize"))
    library.open_model(model)
    if _is_array(expression):
        if np.size(expression) != 1:
            raise ArgumentError(
                f"The objective must be one expression, but has the shape {np.shape(expression)}. "
                "Add its elements up."
            )
        expression = np.ravel(expression)[0]
    sign = 1 if sense == "minimize" else -1
    objective = (Expression(model, [], 0.0) + expression)._stand_in(sign)
    if isinstance(objective, library.pyscipopt().GenExpr) or objective.degree() > 1:
        bound = model.addVar("objective", lb=None)  # SCIP's objective is linear
        model.addCons(sign * (objective - bound) <= 0)
        objective = bound
    model.setObjective(objective, sense)
