"""Solving a model, on any thread."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from cyxla.errors import ExecutionError
from cyxla.solvers import _scip
from cyxla.solvers.scip import library

_OFF_THE_MAIN_THREAD = {
    # Solves that overlap restore each other's handlers, and so lose Python's for good.
    "misc/catchctrlc": False,
    # SCIP's NLP registers our functions in an unlocked list, and crashes on its 65th thread ever.
    "nlp/disable": True,
}


@contextlib.contextmanager
def _parameters_for_this_thread(model: Any) -> Iterator[None]:
    changes = {} if threading.current_thread() is threading.main_thread() else _OFF_THE_MAIN_THREAD
    before = {name: model.getParam(name) for name in changes}
    model.setParams(changes)
    try:
        yield
    finally:
        model.setParams(before)


def optimize(model: Any) -> None:
    """As `model.optimize()`, but without the GIL, and a function's failure is raised in full."""
    outer = _scip.watch(library.address(model))
    try:
        with _parameters_for_this_thread(model):
            model.optimizeNogil()
        if _scip.failure():
            model.freeTransform()  # what SCIP has concluded since the failure is worthless
    finally:
        failure = _scip.failure()
        _scip.watch(outer)
        if failure:
            raise ExecutionError(failure) from None
