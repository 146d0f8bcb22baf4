"""The Hessian that Ipopt is given: the exact one, Gauss-Newton's, or a user's."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ArgumentError, LoweringError
from cyxla.solvers.ipopt.model import VectorFunctions
from cyxla.solvers.trees import Layout
from cyxla.sparse import sparse_hessian, sparse_jacobian
from cyxla.sparse.coloring import Indices

GAUSS_NEWTON = "gauss-newton"
Choice = Callable[..., Any] | str | None


class Triangle(NamedTuple):
    """A lower triangle. Its values are a function of x, the factor, the multipliers and params."""

    rows: Indices
    cols: Indices
    values: Callable[..., jax.Array]


def check(choice: object) -> Choice:
    """What `hessian=` was given, with None for the exact Hessian."""
    if choice is None or callable(choice):
        return choice
    name = choice.lower().replace("_", "-") if isinstance(choice, str) else None
    if name not in ("exact", GAUSS_NEWTON):
        raise ArgumentError(
            f'hessian must be "exact", "{GAUSS_NEWTON}" or a JAX function, but is {choice!r}. For '
            'no Hessian, pass options={"hessian_approximation": "limited-memory"}.'
        )
    return GAUSS_NEWTON if name == GAUSS_NEWTON else None


def triangle(
    choice: Choice,
    functions: VectorFunctions,
    constraints: Layout,
    examples: list[Any],
    **caching: Any,
) -> Triangle:
    """For a choice that has been checked."""
    if callable(choice):
        return _given(choice, functions, constraints, examples, **caching)
    if choice == GAUSS_NEWTON:
        return _gauss_newton(functions, examples, **caching)
    exact = sparse_hessian(functions.lagrangian, *examples, **caching)
    return Triangle(exact.rows, exact.cols, exact)


def _gauss_newton(functions: VectorFunctions, examples: list[Any], **caching: Any) -> Triangle:
    """The exact Hessian of the sum of squares, with the residuals linearised."""

    def linearised(
        is_reverse: bool, step: jax.Array, x: jax.Array, factor: Any, _: Any, *leaves: Any
    ) -> jax.Array:
        def residuals(x: jax.Array) -> jax.Array:
            return functions.residuals(x, *leaves)

        if is_reverse:
            values, pull = jax.vjp(residuals, x)
            (change,) = jax.linear_transpose(pull, values)((step,))
        else:
            change = jax.jvp(residuals, (x,), (step,))[1]
        return jnp.sum(factor * change**2)

    try:
        found = sparse_hessian(partial(linearised, False), examples[0], *examples, **caching)
    except (LoweringError, TypeError):  # a custom_vjp has no forward mode, but its transpose serves
        found = sparse_hessian(partial(linearised, True), examples[0], *examples, **caching)
    return Triangle(found.rows, found.cols, lambda x, *rest: found(jnp.zeros_like(x), x, *rest))


def _given(
    hessian: Callable[..., Any],
    functions: VectorFunctions,
    constraints: Layout,
    examples: list[Any],
    **caching: Any,
) -> Triangle:
    """A matrix is the Jacobian of its product with a vector, which shows its zeros."""

    args = functions.args_for(hessian, 3)

    def whole(*own: Any) -> Any:
        return hessian(*own, *args)

    def product(step: jax.Array, x: jax.Array, factor: Any, multipliers: Any, *leaves: Any) -> Any:
        matrix = functions.call(whole, x, leaves, factor, constraints.unflatten(multipliers))
        shape, dtype = getattr(matrix, "shape", None), getattr(matrix, "dtype", np.dtype(object))
        if shape != (x.size, x.size) or dtype.kind not in "fiu":
            found = type(matrix).__name__ if shape is None else f"{dtype}{list(shape)}"
            raise ArgumentError(
                f"hessian must return a real {x.size} by {x.size} array or BCOO matrix, over the "
                f"variables raveled in pytree order, but returns {found}."
            )
        return matrix @ step

    names = ["x", "factor", "multipliers", *["params"] * functions.has_params]
    try:
        inspect.signature(hessian).bind(*names, *args)
    except TypeError as error:
        raise ArgumentError(f"It is called as hessian({', '.join(names)}), but: {error}.") from None
    jax.eval_shape(product, examples[0], *examples)  # so that its errors are raised as they are
    found = sparse_jacobian(product, examples[0], *examples, **caching)
    rows, cols = found.rows, found.cols
    if not (rows > cols).any():  # only the upper triangle is given
        rows, cols = cols, rows
    kept = np.flatnonzero(rows >= cols)
    return Triangle(
        rows[kept], cols[kept], lambda x, *rest: found(jnp.zeros_like(x), x, *rest)[kept]
    )
