"""PySCIPOpt, and the SCIP behind it."""

import functools
import importlib
from typing import Any

from cyxla import _runtime
from cyxla.errors import ArgumentError, NotFound, Unsupported
from cyxla.shared_libraries import Library
from cyxla.solvers import _scip
from cyxla.solvers.libraries import address_of

_ADVICE = (
    'Run `pip install "pyscipopt>=6,<7"` (cyxla\'s extra `scip`), or `conda install -c '
    "conda-forge pyscipopt`."
)
_VERSION = 10  # whose callbacks the handler is written for
_PROBLEM_STAGE = 1


@functools.cache
def pyscipopt() -> Any:
    """The module `pyscipopt.scip`. The handler is bound to the very SCIP that it uses."""
    try:
        module = importlib.import_module("pyscipopt.scip")
    except ImportError as error:
        raise NotFound(f"PySCIPOpt cannot be imported: {error}. {_ADVICE}") from None
    library = Library(str(module.__file__))
    if (version := library.SCIPmajorVersion()) != _VERSION:
        raise Unsupported(f"PySCIPOpt has SCIP {version}, but cyxla needs {_VERSION}. {_ADVICE}")
    _scip.bind(functools.partial(address_of, library))
    return module


def address(model: Any) -> int:
    """The address of a model's SCIP. It raises for anything but a living model."""
    if not isinstance(model, pyscipopt().Model):
        raise ArgumentError(
            f"The first argument must be a pyscipopt.Model, but is a {type(model).__name__}."
        )
    try:
        return _runtime.capsule_address(model.to_ptr(False))
    except ValueError:  # a capsule cannot hold NULL
        raise ArgumentError("The model has been freed. Use it only before model.free().") from None


def open_model(model: Any) -> int:
    """The address of a model's SCIP, which must be able to take constraints."""
    scip = address(model)
    if model.getStage() != _PROBLEM_STAGE:
        raise ArgumentError(
            f"The model takes no new function in the stage {model.getStageName()}. After a solve, "
            "call model.freeTransform() first."
        )
    return scip


def addresses(model: Any, variables: list[Any]) -> list[int]:
    """The SCIP_VAR of each of a model's variables."""
    scip, found = open_model(model), [variable.ptr() for variable in variables]
    if not all(_scip.owns(scip, variable) for variable in found):
        raise ArgumentError(
            "A variable belongs to another model, or was deleted. Pass this model's variables."
        )
    return found


def is_linear(node: Any) -> bool:
    """Whether it is a variable or a linear expression."""
    return isinstance(node, pyscipopt().Expr) and node.degree() <= 1


def variables_in(expressions: list[Any]) -> list[Any]:
    """The variables of PySCIPOpt's expressions, some perhaps twice. Numbers have none."""
    kinds, found, waiting = pyscipopt(), [], list(expressions)
    while waiting:
        if isinstance(node := waiting.pop(), kinds.Variable):
            found.append(node)
        elif isinstance(node, kinds.Expr):
            found.extend(variable for term in node.terms for variable in term.vartuple)
        else:
            waiting.extend(getattr(node, "children", None) or ())
    return found


def total(terms: list[Any]) -> Any:
    """The sum of PySCIPOpt's expressions and numbers, in about linear time."""
    general = [term for term in terms if isinstance(term, pyscipopt().GenExpr)]
    rest = pyscipopt().quicksum(x for x in terms if not isinstance(x, pyscipopt().GenExpr))
    if not general or any(rest.terms.values()):
        general.append(rest)
    while len(general) > 1:  # each sum of general expressions copies its terms
        pairs = zip(general[::2], general[1::2], strict=False)
        general = [a + b for a, b in pairs] + general[len(general) // 2 * 2 :]
    return general[0]
