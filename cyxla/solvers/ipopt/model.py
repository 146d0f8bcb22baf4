"""The five programs of a nonlinear problem, over one flat vector of variables."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ExecutionError
from cyxla.executable import Executable
from cyxla.solvers import programs
from cyxla.solvers.trees import Layout, Vector, concatenate
from cyxla.sparse import sparse_hessian, sparse_jacobian

CALLBACKS = ("objective", "gradient", "constraints", "jacobian", "hessian")


class Functions:
    """A user's functions of pytrees, as functions of vectors. Use it with x64 on."""

    def __init__(
        self,
        objective: Callable[..., Any],
        constraints: Callable[..., Any] | None,
        variables: Layout,
        params: programs.Params,
    ) -> None:
        self._objective, self._constraints = objective, constraints or (lambda *_: None)
        self._variables, self._params = variables, params

    def _call(self, function: Callable[..., Any], x: jax.Array, leaves: tuple[Any, ...]) -> Any:
        return function(self._variables.unflatten(x), *self._params.arguments(leaves))

    def constraint_layout(self, x: Vector) -> Layout:
        """The layout of what the constraints return."""
        shapes = jax.eval_shape(
            lambda x, *leaves: self._call(self._constraints, x, leaves), x, *self._params.examples()
        )
        return Layout.of_results("constraints", shapes)

    def objective(self, x: jax.Array, *leaves: Any) -> jax.Array:
        """One number."""
        return programs.scalar("The objective", self._call(self._objective, x, leaves))

    def constraints(self, x: jax.Array, *leaves: Any) -> jax.Array:
        """One vector."""
        return concatenate(self._call(self._constraints, x, leaves))

    def lagrangian(
        self, x: jax.Array, factor: jax.Array, multipliers: jax.Array, *leaves: Any
    ) -> jax.Array:
        """As Ipopt defines it."""
        weighted = multipliers * self.constraints(x, *leaves)
        return factor * self.objective(x, *leaves) + jnp.sum(weighted)


class Model:
    """Compiled programs by the name of their callback, and the structures of the matrices."""

    def __init__(
        self,
        functions: Functions,
        examples: list[Any],
        constraint_count: int,
        exact_hessian: bool,
        options: Mapping[str, Any],
    ) -> None:
        self.executables: dict[str, Executable] = {}
        self.structures = dict.fromkeys(("jacobian", "hessian"), b"")
        self._options = options
        self._add("objective", functions.objective, examples)
        self._add("gradient", programs.gradient_of(functions.objective), examples)
        if constraint_count:
            self._add("constraints", functions.constraints, examples)
            self._add_matrix(
                "jacobian", sparse_jacobian(functions.constraints, *examples), examples
            )
        if exact_hessian:
            weighted = [examples[0], np.float64(1), np.ones(constraint_count), *examples[1:]]
            self._add_matrix("hessian", sparse_hessian(functions.lagrangian, *weighted), weighted)

    def _add(self, name: str, function: Callable[..., Any], examples: list[Any]) -> None:
        self.executables[name] = programs.build(name, function, examples, self._options)

    def _add_matrix(self, name: str, pattern: Any, examples: list[Any]) -> None:
        if pattern.nnz:
            self._add(name, pattern, examples)
            self.structures[name] = programs.structure_of(pattern)
        else:  # Ipopt refuses constraints whose Jacobian has no entry
            self._add(name, lambda *_: jnp.zeros(1, jnp.float64), examples)
            self.structures[name] = np.zeros(2, np.intc).tobytes()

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
        rows, columns = np.frombuffer(self.structures["jacobian"], np.intc).reshape(2, -1)
        slopes = self.value("gradient", arguments)
        with np.errstate(all="ignore"):
            np.add.at(slopes, columns, self.value("jacobian", arguments) * multipliers[rows])
        return slopes

    def count(self, name: str) -> int:
        """The entries of a matrix."""
        return len(self.structures[name]) // (2 * np.dtype(np.intc).itemsize)
