"""A JAX function, applied to a model's variables: translated, or by its declared curvature."""

import functools
import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ArgumentError, ExecutionError
from cyxla.executable import Executable
from cyxla.ir.domain import each
from cyxla.program.lowering import name_of
from cyxla.solvers import _scip, programs
from cyxla.solvers.scip import library
from cyxla.solvers.scip.arguments import Arguments
from cyxla.solvers.scip.bounds import box
from cyxla.solvers.scip.convexity import Sample
from cyxla.solvers.scip.domain import GraphDomain
from cyxla.solvers.scip.emission import Emitter
from cyxla.solvers.scip.expression import Expression, ExpressionArray
from cyxla.solvers.scip.translation import Traced
from cyxla.solvers.trees import Vector

_SIGNS = {"convex": 1.0, "concave": -1.0}
_OKAY = 1
_identities = itertools.count()


@dataclass(eq=False)
class ConvexTerm:
    """A convex function of some variables: the user's, negated if that is concave."""

    model: Any
    name: str
    executable: Executable
    arguments: Arguments
    anchor: Vector
    is_exact = False

    @functools.cached_property
    def epigraph(self) -> Any:
        """A new variable that is at least the function's value. It is added on first use."""
        model, variables = self.model, library.addresses(self.model, self.arguments.variables)
        identity = next(_identities)
        name = f"{self.name}_{identity}"
        variable = model.addVar(name, lb=None)
        model.chgVarBranchPriority(variable, -1)  # it is unbounded, so splitting it never ends
        code = _scip.constrain(
            library.open_model(model),
            self.executable,
            self.arguments.constants.tobytes(),
            self.anchor.tobytes(),
            name.encode(),
            identity,
            variables,
            variable.ptr(),
        )
        if code != _OKAY:
            raise ExecutionError(f"SCIP cannot add {self.name}: its return code is {code}.")
        if self.executable._callbacks:  # SCIP holds only the native part
            weakref.finalize(model, lambda _: None, self.executable)
        return variable

    def stand_in(self, sign: int | None) -> Any:
        """The variable."""
        return self.epigraph

    def value(self, solution: Any) -> float:
        """The function's value at a solution, moved within the bounds as it is for SCIP."""
        x = [
            min(max(self.model.getSolVal(solution, v), v.getLbOriginal()), v.getUbOriginal())
            for v in self.arguments.variables
        ]
        constants = self.arguments.constants.tobytes()
        return _scip.value(
            self.executable, constants, self.anchor.tobytes(), self.name.encode(), np.array(x)
        )


@dataclass(eq=False)
class TranslatedTerm:
    """One element of a translated function's result."""

    emitter: Emitter
    node: int
    is_exact = True

    def stand_in(self, sign: int | None) -> Any:
        """PySCIPOpt's expression. What it needs is added to the model on first use."""
        return self.emitter.expression(self.node, sign)

    def value(self, solution: Any) -> float:
        """The function's value at a solution."""
        return self.emitter.value(self.node, solution)


class Function:
    """A JAX function, for use in PySCIPOpt models.

    Args:
        function: It gets arrays where it is applied to variables.
        curvature: None, to translate it into SCIP's own expressions. Or "convex" or "concave", to
            compile it and bound it by tangents. It must then return one number, and be so in all
            its variables together, everywhere within their bounds, and between the values of
            integer variables too.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    def __init__(
        self, function: Callable[..., Any], *, curvature: str | None = None, **compile_options: Any
    ) -> None:
        programs.check_function("function", function)
        programs.check_options(compile_options)
        if curvature is not None and not (isinstance(curvature, str) and curvature in _SIGNS):
            raise ArgumentError(
                f'Declare {name_of(function)} with curvature="convex" or "concave", not '
                f"{curvature!r}; or leave that out, so that it is translated into SCIP's own "
                "expressions."
            )
        library.pyscipopt()
        self._function, self._curvature, self._options = function, curvature or "", compile_options
        self._name = name_of(function).strip("<>")
        self._executables: dict[Any, Executable] = {}
        self._traces: dict[Any, Traced] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traces": {}}

    def _translate(self, model: Any, given: Arguments) -> Any:
        if given.form not in self._traces:
            self._traces[given.form] = Traced(
                self._name,
                lambda *vectors: self._function(*given.rebuild(*vectors)),
                (len(given.variables), len(given.constants)),
            )
        traced, graph = self._traces[given.form], GraphDomain()
        inputs = [
            graph.number(x) if isinstance(x, float) else graph.input(k, _is_whole(x))
            for k, x in enumerate(given.variables)
        ]
        results = traced.translate(graph, inputs, given.constants)
        roots = (node for result in results for node in result.flat)
        emitter = Emitter(model, self._name, graph, given.variables, roots)

        def expression(node: int) -> Expression:
            return Expression(model, [(1.0, TranslatedTerm(emitter, node))], 0.0)

        arrays = (each(expression, result).view(ExpressionArray) for result in results)
        return traced.structure.unflatten(array if array.ndim else array.item() for array in arrays)

    def _compile(self, arguments: Arguments) -> Executable:
        def convex(x: jax.Array, constants: jax.Array) -> jax.Array:
            result = self._function(*arguments.rebuild(x, constants))
            return _SIGNS[self._curvature] * programs.scalar(self._name, result)

        def with_gradient(*inputs: jax.Array) -> jax.Array:
            return jnp.append(convex(*inputs), programs.gradient_of(convex)(*inputs))

        examples = [np.zeros(len(arguments.variables)), arguments.constants]
        return programs.build(self._name, with_gradient, examples, self._options)

    def __call__(self, model: Any, *arguments: Any) -> Any:
        """Applies it, and gives an `Expression`, or an array or a pytree of them.

        An argument is a variable, an expression, a list or matrix of those, constant numbers, or a
        pytree of those. The function is traced once for each set of shapes. With a curvature, the
        expressions must be linear, and the curvature is checked at points within the bounds.
        """
        given = Arguments(arguments, is_translated=not self._curvature)
        if not library.addresses(model, library.variables_in(given.variables)):
            raise ArgumentError(f"No argument of {self._name} is a variable of the model.")
        if not self._curvature:
            return self._translate(model, given)
        lower, upper = box(model, given.variables)
        if given.form not in self._executables:
            self._executables[given.form] = self._compile(given)
        executable = self._executables[given.form]
        with np.errstate(all="ignore"):
            sample = Sample(lambda x: executable.run([x, given.constants])[0], lower, upper)
            anchor = sample.check(self._name, self._curvature)
        term = ConvexTerm(model, self._name, executable, given, anchor)
        return Expression(model, [(_SIGNS[self._curvature], term)], 0.0)


def _is_whole(given: Any) -> bool:
    """Whether an argument takes only whole values."""
    return isinstance(given, library.pyscipopt().Expr) and all(
        float(factor).is_integer() and all(x.vtype() != "CONTINUOUS" for x in term.vartuple)
        for term, factor in given.terms.items()
    )
