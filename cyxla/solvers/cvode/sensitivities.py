"""Forward sensitivities: derivatives of the solution by the parameters and the first state.

They are more equations of the same integrator: a block like the state for each number that is
varied. Newton's method uses the state's own matrix for every block.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.ravel import ravel, size_of, unravel
from cyxla.solvers._integration import flips
from cyxla.solvers.cvode.tape import Tape
from cyxla.solvers.programs import Params
from cyxla.solvers.trees import Layout, Vector

_CHOICES = {"params": (True, False), "y0": (False, True), "all": (True, True)}
_NUDGE = 1e-6  # of a parameter, to see how the breakpoints move
_SAME = 128 * np.finfo(float).eps  # breakpoints that are closer than this share are one


@dataclass(frozen=True)
class Sensitivities:
    """What is varied: some leaves of the parameters, and then perhaps the first state."""

    state: Layout
    params: Params
    leaves: tuple[int, ...]
    by_start: bool

    @classmethod
    def of(cls, choice: Any, state: Layout, params: Params) -> "Sensitivities | None":
        """From what `sensitivities=` was given."""
        if isinstance(choice, bool | np.bool_ | None):
            if not choice:
                return None
            choice = "params"
        if not isinstance(choice, str) or choice not in _CHOICES:
            raise ArgumentError(
                f'sensitivities={choice!r} is unknown. Pass True or "params" for the parameters, '
                '"y0" for the first state, or "all".'
            )
        by_params, by_start = _CHOICES[choice]
        leaves = tuple(k for k, x in enumerate(params.leaves) if by_params and x.dtype.kind == "f")
        if by_params and not size_of(params.leaves[k] for k in leaves):
            raise ArgumentError(
                "Sensitivities are derivatives by the real numbers in params, and there are none. "
                'Pass params, with 1.0 in place of an integer 1; or sensitivities="y0".'
            )
        return cls(state, params, leaves, by_start)

    @property
    def _of_params(self) -> int:
        return size_of(self.params.leaves[k] for k in self.leaves)

    @property
    def blocks(self) -> int:
        """With the state's own."""
        return 1 + self._of_params + self.by_start * self.state.size

    def extend(self, function: Callable[..., Any], parts: int) -> Callable[..., Any]:
        """`function(t, y, *params)` with its derivatives. `y` has 1 part, or 2 with the rates."""

        def extended(t: jax.Array, y: jax.Array, *leaves: Any) -> jax.Array:
            def varied(y: jax.Array, chosen: Sequence[Any]) -> Any:
                changes = dict(zip(self.leaves, chosen, strict=True))
                return function(t, y, *(changes.get(k, x) for k, x in enumerate(leaves)))

            rows = y.reshape(parts, self.blocks, -1).swapaxes(0, 1).reshape(self.blocks, -1)
            chosen = [leaves[k] for k in self.leaves]
            value, derivative = jax.linearize(varied, rows[0], chosen)
            seeds = unravel(np.eye(self.blocks - 1, self._of_params), chosen)
            return jnp.append(value, jax.vmap(derivative)(rows[1:], seeds))

        return extended

    def _values(self, packed: Sequence[bytes]) -> Vector:
        return ravel(np.frombuffer(packed[k]) for k in self.leaves)

    def start(self, state: Vector) -> Vector:
        """The first value of every block."""
        ones = np.eye(state.size * self.by_start)
        return ravel([state, np.zeros(self._of_params * state.size), ones])

    def tolerances(self, atol: float | Vector, state: Vector, packed: Sequence[bytes]) -> Vector:
        """A derivative has the state's tolerance, over the size of the number that is varied."""
        sizes = abs(
            ravel(
                [1, self._values(packed), np.maximum(abs(state), 1)[: self.by_start * state.size]]
            )
        )
        return ravel([np.broadcast_to(atol, state.shape) / np.where(sizes, sizes, 1)[:, None]])

    def shifts(
        self, tape: Tape, packed: Sequence[bytes], times: Vector, most: int
    ) -> tuple[Vector, dict[int, float]]:
        """The breakpoints that move, each with its derivative for every block.

        Also the blocks that have no derivative from some time on, since two breakpoints part there.
        """
        first, last = times[0], times[-1]

        def found(leaves: Sequence[bytes]) -> Vector:
            return np.array(flips(tape.nodes, tape.tables, tape.inputs(leaves), first, last, most))

        points = np.sort([first, *found(packed), last])
        points = points[np.append(True, np.diff(points) > _SAME * abs(points[1:]) + 1e-90)]
        rows, undefined, block = np.zeros((len(points), self.blocks)), dict[int, float](), 1
        is_inner = (points != points[0]) & (points != points[-1])
        is_first = np.arange(len(points)) == (0 if first < last else len(points) - 1)
        for leaf in self.leaves:
            values = np.frombuffer(packed[leaf])
            for index in range(len(values) if leaf in dict(tape.leaves) else 0):
                for sign in (1, -1):
                    nudged = values.copy()
                    nudged[index] += (step := sign * _NUDGE * (abs(values[index]) or 1))
                    moved = found([*packed[:leaf], nudged.tobytes(), *packed[leaf + 1 :]])
                    least, greatest = _displacements(points, moved)
                    noise = _SAME * abs(points) + 1e-90
                    is_bad = is_inner & ~(abs(greatest - least) <= noise)
                    is_bad |= is_first & (np.maximum(greatest, -least) > noise)
                    is_moved = is_inner & ~is_bad & (abs(least) > noise)
                    rows[is_moved, block + index] += least[is_moved] / (2 * step)
                    for at in points[is_bad]:
                        earlier = undefined.get(block + index, last)
                        undefined[block + index] = min(at, earlier, key=lambda t: abs(t - first))
            block += len(values)
        is_moving, rows[:, 0] = rows.any(axis=1), points
        return rows[is_moving][:: 1 if first < last else -1].copy(), undefined

    def name(self, block: int) -> str:
        """Of the parameter that a block varies."""
        specs = tuple(self.params.leaves[k] for k in self.leaves)
        return Layout("params", None, specs, size_of(specs)).element(block - 1)

    def unpack(self, blocks: Vector) -> tuple[Any, Any]:
        """The trees by the parameters and by the first state, from an array (times, blocks, y)."""
        by_params, by_start = list[Any](), list[Any]()
        specs = [self.params.leaves[k] for k in self.leaves]
        for leaf in unravel(blocks[:, 1:], self.state.leaves):
            own, rest = np.split(np.moveaxis(leaf, 1, -1), [self._of_params], axis=-1)
            if self.leaves:
                found = dict(zip(self.leaves, unravel(own, specs), strict=True))
                by_params += self.params.arguments(
                    tuple(map(found.get, range(len(self.params.leaves))))
                )
            if self.by_start:
                by_start.append(self.state.unflatten(rest))
        tree = self.state.structure.unflatten
        return tree(by_params) if by_params else None, tree(by_start) if by_start else None


def _displacements(points: Vector, moved: Vector) -> tuple[Vector, Vector]:
    """For each sorted point, the least and the greatest way to the moved ones that are nearest."""
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, moved)
    least, greatest = np.full((2, len(points)), [[math.inf], [-math.inf]])
    np.minimum.at(least, nearest, moved - points[nearest])
    np.maximum.at(greatest, nearest, moved - points[nearest])
    return least, greatest
