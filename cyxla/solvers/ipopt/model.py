"""The five programs of a nonlinear problem, over one flat vector of variables."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cyxla.errors import ArgumentError, ExecutionError, Unsupported
from cyxla.executable import Executable
from cyxla.program.lowering import name_of
from cyxla.ravel import ravel_traced
from cyxla.solvers import programs
from cyxla.solvers.trees import Layout, Vector
from cyxla.sparse import sparse_jacobian

CALLBACKS = ("objective", "gradient", "constraints", "jacobian", "hessian")
DERIVATIVES = ("gradient", "jacobian", "hessian")


class VectorFunctions:
    """A user's functions of pytrees, as functions of vectors. Use it with x64 on."""

    def __init__(
        self,
        objective: Callable[..., Any],
        constraints: Callable[..., Any] | None,
        variables: Layout,
        params: programs.Params,
        *,
        least_squares: bool,
        args: tuple[Any, ...],
    ) -> None:
        self._args = args
        self._variables, self._params, self._least_squares = variables, params, least_squares
        self.has_params = params.structure is not None
        self._objective = self._traced_once(objective, args)
        constraints = constraints or (lambda *_: None)
        self._constraints = self._traced_once(constraints, self.args_for(constraints, 1))

    def args_for(self, function: Callable[..., Any], count: int) -> tuple[Any, ...]:
        """`args`, if a function can take them after this many arguments and the parameters."""
        try:
            inspect.signature(function).bind(*range(count + self.has_params), *self._args)
        except (TypeError, ValueError):
            return ()
        return self._args

    def _traced_once(self, function: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        def flat(x: jax.Array, *leaves: Any) -> Any:
            return self.call(lambda *own: function(*own, *args), x, leaves)

        flat.__name__ = flat.__qualname__ = name_of(function)
        return programs.traced_once(flat, self._params.names)

    def call(self, function: Callable[..., Any], x: Any, leaves: Sequence[Any], *more: Any) -> Any:
        """The result of a user's function, which takes `more` between x and the parameters."""
        return function(self._variables.unflatten(x), *more, *self._params.arguments(tuple(leaves)))

    def constraint_layout(self, x: Vector) -> Layout:
        """The layout of what the constraints return."""
        shapes = jax.eval_shape(self._constraints, x, *self._params.examples())
        return Layout.of_results("constraints", shapes)

    def objective(self, x: jax.Array, *leaves: Any) -> jax.Array:
        """One number."""
        if self._least_squares:
            return jnp.sum(self.residuals(x, *leaves) ** 2)
        return programs.scalar("The objective", self._objective(x, *leaves))

    def residuals(self, x: jax.Array, *leaves: Any) -> jax.Array:
        """What the objective of a least-squares problem returns, as one vector."""
        parts = jax.tree.leaves(self._objective(x, *leaves))
        if [part.shape for part in parts] in ([], [()]) or any(map(jnp.iscomplexobj, parts)):
            raise ArgumentError(
                'With hessian="gauss-newton" the objective must return the real residuals, whose '
                "squares cyxla adds up. Return r in place of jnp.sum(r**2)."
            )
        return ravel_traced(parts, np.float64)

    def constraints(self, x: jax.Array, *leaves: Any) -> jax.Array:
        """One vector."""
        return ravel_traced(self._constraints(x, *leaves), np.float64)

    def lagrangian(
        self, x: jax.Array, factor: jax.Array, multipliers: jax.Array, *leaves: Any
    ) -> jax.Array:
        """As Ipopt defines it."""
        weighted = multipliers * self.constraints(x, *leaves)
        return factor * self.objective(x, *leaves) + jnp.sum(weighted)


class CompiledModel:
    """Compiled programs by the name of their callback, and the structures of the matrices."""

    _has_structural_zeros = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.executables: dict[str, Executable] = {}
        self.structures = dict.fromkeys(("jacobian", "hessian"), b"")
        self._options = options

    def add(self, name: str, function: Callable[..., Any], examples: list[Any]) -> None:
        """Compiles one callback."""
        self.executables[name] = programs.build(name, function, examples, self._options)

    def add_first_order(
        self, functions: VectorFunctions, examples: list[Any], *, is_constrained: bool
    ) -> None:
        """Compiles all but the Hessian."""
        self.add("objective", functions.objective, examples)
        self.add("gradient", programs.gradient_of(functions.objective), examples)
        if is_constrained:
            self.add("constraints", functions.constraints, examples)
            caching = programs.caching(self._options)
            jacobian = sparse_jacobian(functions.constraints, *examples, **caching)
            self.add_matrix("jacobian", jacobian, jacobian, examples)

    def add_matrix(self, name: str, pattern: Any, values: Any, examples: list[Any]) -> None:
        """Compiles the function that gives the values of a pattern's entries."""
        if len(pattern.rows):
            self.add(name, values, examples)
            self.structures[name] = programs.structure_of(pattern)
        else:  # Ipopt refuses constraints whose Jacobian has no entry
            self.add(name, lambda *_: jnp.zeros(1, jnp.float64), examples)
            self.structures[name] = np.zeros(2, np.intc).tobytes()

    def with_structural_zeros(self) -> "CompiledModel":
        """A copy in whose derivatives no structural zero times an infinity gives NaN.

        Finding them all takes long, so this waits until a derivative has failed.
        """
        if self._has_structural_zeros:
            return self
        model = copy.copy(self)
        model.executables, model._has_structural_zeros = dict(self.executables), True
        for name in self.executables.keys() & DERIVATIVES:
            with contextlib.suppress(Unsupported):  # as in a forked child; the failure then stands
                model.executables[name] = programs.with_structural_zeros(
                    self.executables[name], self._options
                )
        return model

    def value(self, name: str, arguments: list[Any]) -> Vector:
        """A callback's result as a vector: NaN if it fails, and empty if there is no such."""
        if (executable := self.executables.get(name)) is None:
            return np.empty(0)
        try:
            return executable.run(arguments)[0].ravel()
        except ExecutionError:
            return np.full(executable.signature.outputs[0].shape, np.nan).ravel()

    def slopes(self, arguments: list[Any], multipliers: Vector) -> Vector:
        """The gradient of the Lagrangian."""
        rows, columns = self.entries("jacobian")
        slopes = self.value("gradient", arguments)
        with np.errstate(all="ignore"):
            np.add.at(slopes, columns, self.value("jacobian", arguments) * multipliers[rows])
        return slopes

    def entries(self, name: str) -> NDArray[np.intc]:
        """The rows and the columns of a matrix's entries."""
        return np.frombuffer(self.structures[name], np.intc).reshape(2, -1)

    def count(self, name: str) -> int:
        """The entries of a matrix."""
        return len(self.structures[name]) // (2 * np.dtype(np.intc).itemsize)


def __getattr__(name: str) -> type[CompiledModel]:
    if name != "Model":  # as the pickles of cyxla 0.1 name it
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CompiledModel
