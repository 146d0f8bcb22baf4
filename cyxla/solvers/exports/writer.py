"""What every exported solver has: its functions, its callbacks, and `create` and `destroy`."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cyxla.direct.native.c.helpers import type_name
from cyxla.direct.native.c.unit import array_definition, listed
from cyxla.errors import ArgumentError
from cyxla.exporting.entries import Entry, entry_of, interface_of
from cyxla.exporting.files import stem_of
from cyxla.exporting.header import header
from cyxla.exporting.names import Scope
from cyxla.exporting.source import source
from cyxla.signature import Signature
from cyxla.solvers.ipopt.model import CALLBACKS, CompiledModel
from cyxla.solvers.programs import Params
from cyxla.solvers.trees import Vector
from cyxla.storage import files

#: A function of the solver that sets an option, with the option's name and value.
Call: TypeAlias = tuple[str, bytes, Any]

_DECLARATIONS = """\
/* A solver holds all the memory that the functions need, and serves one thread at a time. Create
 * solvers one at a time too. create returns NULL if there is no memory; destroy accepts NULL. */
typedef struct $_solver $_solver;
$_solver *$_create(void);
void $_destroy($_solver *solver);

/* The status is the solver's own, with 0 for an optimum; or -1000 if a success does not hold. */
typedef struct {
  double fun;
  int iterations, status;
} $_report;"""
_OWN_NAMES = ("solver", "x", "state", "states", "controls", "report", "factor", "multipliers")


def template(name: str) -> str:
    """A file of C beside this one."""
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def literal(value: Any) -> str:
    """In C. Text has an escape for each byte that is not a letter or a digit."""
    if isinstance(value, bytes):
        return (
            '"'
            + "".join(chr(x) if bytes([x]).isalnum() or x == 95 else f"\\{x:03o}" for x in value)
            + '"'
        )
    return str(int(value)) if isinstance(value, int) else repr(value).replace("inf", "INFINITY")


def table(name: str, values: Any) -> str:
    """A constant array of the source's own."""
    return array_definition(f"static const {type_name(values.dtype)} {name}", values)


def setting_options(cold: Iterable[Call], warm: Iterable[Call], *, is_checked: bool) -> str:
    """The function `cx_set_options`."""

    def calls(given: Iterable[Call]) -> str:
        each = (f"{name}(solver, {literal(key)}, {literal(value)})" for name, key, value in given)
        return (" &&\n           " if is_checked else ",\n           ").join([*each, "1"])

    return (
        "static int cx_set_options(void *solver, int is_warm) {\n"
        f"  if (is_warm)\n    return {calls(warm)};\n  return {calls(cold)};\n}}"
    )


class Writer:
    """Collects one solver's source. `sides` bound the variables, and then the constraints."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: CompiledModel,
        params: Sequence[Params],
        sides: Sequence[Vector],
        start: Vector,
    ) -> None:
        if (path := Path(path)).suffix != ".c":
            raise ArgumentError(f"A solver is exported as C source. End {path} in .c.")
        self._path, self._sides = path, sides
        examples = [leaf for each in params for leaf in each.examples()]
        slopes = (model.value(name, [start, *examples]) for name in ("gradient", "jacobian"))
        if not all(np.isfinite(values).all() for values in slopes):
            model = model.with_structural_zeros()
        self._model, scope = model, Scope(is_global=False)
        for name in _OWN_NAMES:
            scope.add(name, "")
        names = [scope.add(spec.name, "p") for each in params for spec in each.leaves]
        entries: dict[str, Any] = {x: self._entry(x, names) for x in model.executables}
        entries |= {f"default_{name}": leaf for name, leaf in zip(names, examples, strict=True)}
        for name in model.structures:
            rows, cols = model.entries(name) if model.count(name) else np.zeros((2, 1), np.intc)
            entries |= {f"{name}_rows": rows, f"{name}_cols": cols}
        self._interface = interface_of(stem_of(path), entries | {"start": start})
        self.prefix = self._interface.prefix
        self._leaves = self._interface.functions[0].inputs[1:]

    def _entry(self, callback: str, leaves: list[str]) -> Entry:
        entry = entry_of(self._model.executables[callback])
        assert entry is not None
        signature = entry.program.signature
        names = ["x", *["factor", "multipliers"] * (callback == "hessian"), *leaves]
        pairs = zip(signature.inputs, names, strict=True)
        inputs = tuple(dataclasses.replace(spec, name=name) for spec, name in pairs)
        named = dataclasses.replace(entry.program, signature=Signature(inputs, signature.outputs))
        return entry._replace(program=named)

    def _parameters(self) -> list[str]:
        return [f"const {type_name(leaf.element)} *{leaf.name}" for leaf in self._leaves]

    def prototype(self, before: Sequence[str], after: Sequence[str], tail: str) -> str:
        """Of `solve`, with the problem's parameters between these others."""
        own = self.prefix
        parts = (
            f"{own}_solver *solver",
            *before,
            *self._parameters(),
            *after,
            f"{own}_report *report",
        )
        return listed(f"int {own}_solve(", parts, f"){tail}")

    def taking_parameters(self) -> list[str]:
        """The first statements of `solve`."""
        pairs = zip(self._leaves, self._interface.arrays, strict=False)
        return [
            f"  solver->model.inputs.{x.name} = {x.name} ? {x.name} : {default.symbol};"
            for x, default in pairs
        ]

    def _calling(self) -> Iterable[str]:
        members = "".join(f"  {parameter};\n" for parameter in self._parameters())
        yield f"typedef struct {{\n{members}  void *work;\n}} cx_inputs;"
        yield listed("enum { ", (f"CX_CALL_{name.upper()}" for name in CALLBACKS), " };")
        lines = [
            "static int cx_call(const cx_inputs *in, int which, const double *x, double factor,",
            "                   const double *multipliers, double *out) {",
            "  (void)factor, (void)multipliers;",
        ]
        for function in self._interface.functions:
            weights = ["&factor", "multipliers"] * (function.name == "hessian")
            arguments = "x", *weights, *(f"in->{x.name}" for x in self._leaves), "out", "in->work"
            lines.append(f"  if (which == CX_CALL_{function.name.upper()})")
            lines.append(listed(f"    return {function.symbol}(", arguments, ");", 8 * " "))
        yield "\n".join([*lines, "  return 0;\n}"])

    def write(
        self, macros: Mapping[str, Any], backend: Sequence[str], front: Sequence[str], declared: str
    ) -> tuple[Path, Path]:
        """`backend` calls the solver, and `front` defines what is `declared` for the program."""
        text, work_bytes = source(self._interface)
        sides, symbols = self._sides, {x.name: x.symbol for x in self._interface.arrays}
        constants = {"N": sides[0].size, "M": sides[2].size, "WORK_BYTES": max(work_bytes.values())}
        constants |= {
            f"{name.upper()}_COUNT": self._model.count(name) for name in self._model.structures
        }
        patterns = {x.upper(): symbols[x] for x in symbols if x.startswith(("jacobian", "hessian"))}
        defined = {**constants, **patterns, **macros, "PUBLIC(name)": f"{self.prefix}_##name"}
        parts = [
            text.rstrip(),
            "\n".join(f"#define CX_{name} {value}" for name, value in defined.items()),
            table("cx_lower", np.append(sides[2], sides[0])),
            table("cx_upper", np.append(sides[3], sides[1])),
            *self._calling(),
            template("callbacks.h"),
            *backend,
            template("solver.h"),
            *front,
        ]
        common = _DECLARATIONS.replace("$", self.prefix)
        header_path = self._path.with_name(f"{self._interface.stem}.h")
        files.write_together(
            {
                self._path: ("\n\n".join(part.rstrip() for part in parts) + "\n").encode(),
                header_path: header(self._interface, work_bytes, common, declared).encode(),
            }
        )
        return self._path, header_path
