"""Events: functions of the time and the state, whose crossings of zero are recorded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.ravel import ravel_traced
from cyxla.solvers import programs
from cyxla.solvers.trees import Layout


@dataclass(frozen=True)
class Events:
    """A program of t, y and the parameters, and what to do about each element of its result."""

    executable: Executable
    layout: Layout
    terminal: bytes  #: a flag for each
    directions: bytes  #: a C int for each


def _setting(layout: Layout, name: str, given: Any, functions: Any, default: int) -> Any:
    """The keyword's values; or else each function's attribute, as SciPy has them."""
    if given is None:
        given = jax.tree.map(lambda each: getattr(each, name, default), functions, is_leaf=callable)
    return layout.broadcast(name, given, default)


def compile_events(
    functions: Any,
    terminal: Any,
    direction: Any,
    state: Layout,
    params: programs.Params,
    options: Mapping[str, Any],
) -> Events | None:
    """`functions` is a function, or a pytree of them."""
    if not (given := jax.tree.leaves(functions, is_leaf=callable)):
        if terminal is not None or direction is not None:
            raise ArgumentError("terminal and direction describe events. Pass events=... too.")
        return None
    for function in given:
        programs.check_function("events", function)

    def events(t: jax.Array, y: jax.Array, *leaves: Any) -> Any:
        arguments = t, state.unflatten(y), *params.arguments(leaves)
        return jax.tree.map(lambda function: function(*arguments), functions, is_leaf=callable)

    levels = programs.traced_once(events, params.names)
    examples = [np.float64(0), np.zeros(state.size), *params.examples()]
    if not (layout := Layout.of_results("events", jax.eval_shape(levels, *examples))).size:
        raise ArgumentError("events returns no number. Return what crosses zero, or leave it out.")
    stops = _setting(layout, "terminal", terminal, functions, True)
    signs = _setting(layout, "direction", direction, functions, 0)
    if not np.isin(stops, (0, 1)).all() or np.isnan(signs).any():
        raise ArgumentError(
            "terminal must be True or False, and direction 1 (rising), -1 (falling) or 0 (both): "
            "one value, or a pytree like the result of events."
        )
    executable = programs.build(
        "events", lambda *inputs: ravel_traced(levels(*inputs), np.float64), examples, options
    )
    flags, directions = stops.astype(bool), np.sign(signs).astype(np.intc)
    return Events(executable, layout, flags.tobytes(), directions.tobytes())
