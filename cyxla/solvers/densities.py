"""`cx.log_density`: a density and its gradient, as samplers call them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla import jax_private
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.function import compile
from cyxla.program.lowering import name_of
from cyxla.solvers import programs
from cyxla.solvers.pointers import FunctionPointer
from cyxla.solvers.trees import Layout, Vector


class LogDensity(FunctionPointer):
    """`int f(size_t n, const double *x, double *gradient, double *logp, void *unused)`.

    Attributes:
        size: The length of `x`.
        start: The example, as such a vector.
    """

    def __init__(self, executable: Executable, layout: Layout, start: Vector) -> None:
        super().__init__(executable, "log_density")
        self._layout, self.size, self.start = layout, layout.size, start

    def unflatten(self, draws: Any) -> Any:
        """A pytree like the example, from the last axis of an array. Its other axes lead."""
        if (draws := np.asarray(draws)).shape[-1:] != (self.size,):
            raise ArgumentError(f"The last axis of {draws.shape} must have {self.size} numbers.")
        return self._layout.unflatten(draws)

    def __reduce__(self) -> tuple[Any, ...]:
        return LogDensity, (self.executable, self._layout, self.start)


def log_density(function: Callable[[Any], Any], x0: Any, /, **options: Any) -> LogDensity:
    """A log density with its gradient, as the C function that nutpie and walnutpie take.

    It runs without the GIL, in float64, on any number of threads. Where the density is NaN, it
    gives minus infinity, which a sampler rejects.

    Args:
        function: A JAX function that returns one number.
        x0: An example of its argument: an array or a pytree.
        **options: Those of `cx.compile`.
    """
    programs.check_function("function", function)
    layout = Layout.of_variables("x0", x0)

    def density(x: jax.Array) -> jax.Array:
        return programs.scalar(name_of(function), function(layout.unflatten(x)))

    def with_gradient(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = traced(x)
        return jnp.where(jnp.isnan(value), -jnp.inf, value), programs.gradient_of(traced)(x)

    traced, with_gradient.__name__ = jax.jit(density), name_of(function)
    with jax_private.tracing(True):
        compiled = compile(with_gradient, start := layout.flatten(x0), **options)
    return LogDensity(compiled.executable, layout, start)
