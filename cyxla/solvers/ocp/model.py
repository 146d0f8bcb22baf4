"""Makes the programs of a whole horizon from one stage and its derivatives.

The variables are the states and then the controls, each stage by stage. The constraints are the
defects of the dynamics, the path constraints, and the final ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.ravel import ravel_traced
from cyxla.solvers import programs
from cyxla.solvers.ipopt.hessians import Triangle
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.trees import Layout, Vector
from cyxla.sparse import sparse_hessian, sparse_jacobian


@dataclass(frozen=True)
class Stacked:
    """A vector of some parts, each of which has a layout for each of its stages."""

    parts: tuple[tuple[Layout, range], ...]

    @property
    def size(self) -> int:
        """Its length."""
        return sum(layout.size * len(stages) for layout, stages in self.parts)

    def split(self, vector: Any) -> list[Any]:
        """For each part, a view with a row for each stage."""
        views, start = [], 0
        for layout, stages in self.parts:
            end = start + layout.size * len(stages)
            views.append(vector[start:end].reshape(len(stages), layout.size))
            start = end
        return views

    def shifted(self, vector: Vector) -> Vector:
        """A copy that is one stage later. The last stage is repeated."""
        for rows in self.split(copy := vector.copy()):
            rows[:-1] = rows[1:]
        return copy

    def element(self, index: int) -> str:
        """As in `state[2] at stage 7`."""
        for layout, stages in self.parts:
            if index < layout.size * len(stages):
                break
            index -= layout.size * len(stages)
        return f"{layout.element(index % layout.size)} at stage {stages[index // layout.size]}"


class Functions(NamedTuple):
    """The user's."""

    step: Callable[..., Any]
    cost: Callable[..., Any]
    constraints: Callable[..., Any] | None
    final_cost: Callable[..., Any] | None
    final_constraints: Callable[..., Any] | None


class _Stage:
    """A stage's cost and rows, as functions of its state and control in one vector."""

    def __init__(self, cost: Any, rows: Any, examples: list[Any], caching: Any) -> None:
        self.cost, self.rows = jax.jit(cost), jax.jit(rows)
        jax.eval_shape(self.cost, *examples)  # so that its errors are raised as they are
        count = jax.eval_shape(self.rows, *examples).size
        weighted = [examples[0], np.float64(1), np.ones(count), *examples[1:]]
        self.jacobian = sparse_jacobian(self.rows, *examples, **caching) if count else None
        self.hessian = sparse_hessian(self._lagrangian, *weighted, **caching)

    def _lagrangian(self, z: jax.Array, factor: Any, multipliers: Any, *leaves: Any) -> Any:
        return factor * self.cost(z, *leaves) + jnp.sum(multipliers * self.rows(z, *leaves))


class Horizon:
    """The functions of the whole problem. Use it with x64 on."""

    def __init__(
        self,
        functions: Functions,
        state: Layout,
        control: Layout,
        horizon: int,
        params: Sequence[programs.Params],
        options: Mapping[str, Any],
    ) -> None:
        self._functions, self._state, self._control = functions, state, control
        self._horizon, self._params, self._options = horizon, params, options
        self._shared = len(params[0].leaves)
        leaves = [*params[0].examples(), *(leaf[0] for leaf in params[1].examples())]
        x, z = np.zeros(state.size), np.zeros(state.size + control.size)
        path = Layout.of_results("constraints", jax.eval_shape(self._path, z, *leaves))
        final = Layout.of_results("final_constraints", jax.eval_shape(self._end, x, *leaves))
        defects = Layout.of_variables("the dynamics of state", state.unflatten(x))
        stages, last = range(horizon), range(horizon, horizon + 1)
        self.variables = Stacked(((state, range(horizon + 1)), (control, stages)))
        self.constraints = Stacked(((defects, stages), (path, stages), (final, last)))
        self._examples = [z, *leaves], [x, *leaves]

    def _arguments(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        shared, own = tuple(leaves[: self._shared]), tuple(leaves[self._shared :])
        return *self._params[0].arguments(shared), *self._params[1].arguments(own)

    def _call(self, function: Callable[..., Any] | None, z: Any, leaves: Sequence[Any]) -> Any:
        if function is None:
            return None
        x, u = z[: self._state.size], z[self._state.size :]
        controls = [self._control.unflatten(u)] if u.size else []
        return function(self._state.unflatten(x), *controls, *self._arguments(leaves))

    def _path(self, x_and_u: jax.Array, *leaves: Any) -> Any:
        return self._call(self._functions.constraints, x_and_u, leaves)

    def _end(self, x: jax.Array, *leaves: Any) -> Any:
        return self._call(self._functions.final_constraints, x, leaves)

    def _cost(self, x_and_u: jax.Array, *leaves: Any) -> jax.Array:
        return programs.scalar("cost", self._call(self._functions.cost, x_and_u, leaves))

    def _rows(self, x_and_u: jax.Array, *leaves: Any) -> jax.Array:
        following = self._state.flatten_traced(
            "step", self._call(self._functions.step, x_and_u, leaves)
        )
        return ravel_traced([following, self._path(x_and_u, *leaves)], np.float64)

    def _final_cost(self, x: jax.Array, *leaves: Any) -> jax.Array:
        cost = self._call(self._functions.final_cost or (lambda *_: 0.0), x, leaves)
        return programs.scalar("final_cost", cost)

    def _final_rows(self, x: jax.Array, *leaves: Any) -> jax.Array:
        return ravel_traced(self._end(x, *leaves), np.float64)

    def _over(
        self, running: Any, final: Any, w: jax.Array, leaves: Sequence[Any], *extra: Any
    ) -> tuple[Any, Any]:
        """One function at each stage, in a loop, and another at the end. Each gets its `extra`."""
        states, controls = self.variables.split(w)
        shared, own = leaves[: self._shared], leaves[self._shared :]
        each = jnp.hstack([states[:-1], controls]), *extra[:1], *(x[: self._horizon] for x in own)
        count = 1 + bool(extra)
        stacked = jax.lax.map(lambda row: running(*row[:count], *shared, *row[count:]), each)
        return stacked, final(states[-1], *extra[1:], *shared, *(leaf[-1] for leaf in own))

    def compile(self) -> CompiledModel:
        """The five programs of a nonlinear problem."""
        caching, size = programs.caching(self._options), self._state.size
        run = _Stage(self._cost, self._rows, self._examples[0], caching)
        end = _Stage(self._final_cost, self._final_rows, self._examples[1], caching)

        def objective(w: jax.Array, *leaves: Any) -> Any:
            costs, last = self._over(run.cost, end.cost, w, leaves)
            return jnp.sum(costs) + last

        def gradient(w: jax.Array, *leaves: Any) -> Any:
            of_stage, of_end = programs.gradient_of(run.cost), programs.gradient_of(end.cost)
            slopes, last = self._over(of_stage, of_end, w, leaves)
            return ravel_traced([slopes[:, :size], last, slopes[:, size:]])

        def constraints(w: jax.Array, *leaves: Any) -> Any:
            rows, last = self._over(run.rows, end.rows, w, leaves)
            defects = rows[:, :size] - self.variables.split(w)[0][1:]
            return ravel_traced([defects, rows[:, size:], last])

        def jacobian(w: jax.Array, *leaves: Any) -> Any:
            found = self._over(run.jacobian, end.jacobian or (lambda *_: None), w, leaves)
            return ravel_traced([found, jnp.full(self._horizon * size, -1.0)], np.float64)

        def hessian(w: jax.Array, factor: Any, multipliers: Any, *leaves: Any) -> Any:
            def of(stage: _Stage) -> Callable[..., Any]:
                return lambda z, *rest: stage.hessian(z, factor, *rest)

            *running, last = self.constraints.split(multipliers)
            return ravel_traced(
                self._over(of(run), of(end), w, leaves, jnp.hstack(running), last[0])
            )

        w = np.zeros(self.variables.size)
        examples = [w, *self._params[0].examples(), *self._params[1].examples()]
        weighted = [w, np.float64(1), np.ones(self.constraints.size), *examples[1:]]
        model, (slopes, curvatures) = CompiledModel(self._options), self._patterns(run, end)
        for function in objective, gradient, constraints:
            model.add(function.__name__, function, examples)
        model.add_matrix("jacobian", Triangle(*slopes, jacobian), jacobian, examples)
        model.add_matrix("hessian", Triangle(*curvatures, hessian), hessian, weighted)
        return model

    def _patterns(self, run: _Stage, end: _Stage) -> list[tuple[Any, Any]]:
        """The rows and columns of the Jacobian and of the Hessian, in the order of their values."""
        states, controls = self.variables.split(np.arange(self.variables.size))
        defects, path, final = self.constraints.split(np.arange(self.constraints.size))
        inputs, outputs = np.hstack([states[:-1], controls]), np.hstack([defects, path])

        def placed(*parts: tuple[Any, Any, Any]) -> tuple[Any, Any]:
            rows = [of_rows[:, found.rows].ravel() for found, of_rows, _ in parts if found]
            columns = [of_columns[:, found.cols].ravel() for found, _, of_columns in parts if found]
            return np.concatenate(rows), np.concatenate(columns)

        rows, columns = placed((run.jacobian, outputs, inputs), (end.jacobian, final, states[-1:]))
        return [
            (np.append(rows, defects), np.append(columns, states[1:])),
            placed((run.hessian, inputs, inputs), (end.hessian, states[-1:], states[-1:])),
        ]


def check_stage_params(params: programs.Params, horizon: int) -> None:
    """Raises unless each leaf has a row for each stage."""
    for spec in params.leaves:
        if spec.shape[:1] not in ((horizon,), (horizon + 1,)):
            raise ArgumentError(
                f"{spec.name} has the shape {spec.shape}, but needs a row for each of the "
                f"{horizon} stages, and may have one more for the end. What they share goes in "
                "params."
            )
