"""The stages from a program to the loop IR, run for several forms, of which the fastest is kept."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cyxla import progress
from cyxla.direct.machine import Machine
from cyxla.direct.native import printer, verifier
from cyxla.direct.native.forms import forms, rating, unrolled_size
from cyxla.direct.native.loops.buffers import Buffers
from cyxla.direct.native.loops.code import Statement
from cyxla.direct.native.loops.costs import Costs, measure
from cyxla.direct.native.loops.schedule import Step, schedule
from cyxla.direct.native.loops.selects import branch_on_shared_flags, skip_untaken_sides
from cyxla.direct.native.loops.threads import divide_long_loops
from cyxla.direct.native.loops.translation import translate
from cyxla.direct.native.lowering.program import lower
from cyxla.direct.native.lowering.tensors import Form, Lowering
from cyxla.direct.native.scalar.algebra import Algebra
from cyxla.direct.native.scalar.nodes import Callee, Graph, OverBudget
from cyxla.direct.native.scalar.signs import showing_signs
from cyxla.errors import Unsupported
from cyxla.ir import Region, Value
from cyxla.ir.operations import Function
from cyxla.ir.passes.bits import expand_bits
from cyxla.ir.passes.complex_parts import split_complex
from cyxla.ir.passes.contraction import contract
from cyxla.ir.passes.effects import order_effects
from cyxla.ir.passes.foreign import call_blas, lay_out_calls
from cyxla.ir.passes.narrow_types import round_halves_once, widen_narrow_types
from cyxla.ir.passes.redundancy import remove_redundancy
from cyxla.ir.passes.rolling import roll_loops
from cyxla.ir.passes.small_matrices import expand_small_matrices, signed_calls
from cyxla.ir.passes.sorting import sort_by_keys
from cyxla.ir.passes.updates import narrow_updates
from cyxla.program import inspection

#: The passes over the tensor IR that leave only what the lowering has rules for, in order.
PASSES = (
    *(lay_out_calls, order_effects, split_complex, widen_narrow_types, expand_bits),
    *(sort_by_keys, call_blas, narrow_updates, contract),
)
#: Those over the loop IR of the chosen form. What they gain depends on the arguments.
LAST_PASSES = (skip_untaken_sides, branch_on_shared_flags)

#: A loop or a function hides which of its values are zeros. So a program that relies on structural
#: zeros gets none that it did not write, up to this many operations.
MOST_WITH_ALL_ZEROS = 60_000
#: NumPy iterates over 32 axes at most, and a rule may add one.
_MOST_AXES = 31
#: A form that has made this many nodes for each cycle of the best one will not beat it.
_NODES_PER_CYCLE = 5
#: Code of this length may owe it to the pieces of fused joins.
_LONG_CODE = 3000
#: Any form may grow to so many nodes, and a large program's to a multiple of its estimated size.
_USUAL_NODES = 60_000
_NODES_PER_ESTIMATED = 8
#: Touching more elements than this, beside a share for each estimated node, means that some
#: operation has no loop and is being unrolled over a large array.
_USUAL_ELEMENTS = 3_000_000
_ELEMENTS_PER_ESTIMATED = 30


class Lowered(NamedTuple):
    """A program that is ready to be printed by a back end."""

    steps: list[Step]
    buffers: Buffers
    code: list[Statement]
    costs: Costs


class Compiler:
    """Compiles one program, and the functions that it calls.

    Code that `stands_alone` has no libcyxla around it, and so neither BLAS nor threads.
    """

    def __init__(
        self, structural_zeros: bool, machine: Machine, stands_alone: bool = False
    ) -> None:
        self._stands_alone = stands_alone
        self._structural_zeros, self._machine = structural_zeros, machine
        self._callees: dict[object, Callee] = {}

    def compile(self, main: Region) -> Lowered:
        """The form of `main` with the least estimated time."""
        if any(len(value.shape) > _MOST_AXES for value in main.uses()):
            raise Unsupported(f"an array has more than {_MOST_AXES} axes")
        main = self.prepare(main)
        best = self._best_form(main)
        for change in LAST_PASSES:
            change(best.code, self._machine)
        if not self._stands_alone:
            best.costs.shared_cycles = divide_long_loops(best.code, self._machine, best.buffers)
        if os.environ.get("CYXLA_DUMP"):
            print(printer.stages(main, best.steps, best.code), file=sys.stderr)
        if seen := inspection.CURRENT.get():  # the functions that it calls come before it
            seen.main, seen.lowered = main, best
        if os.environ.get("CYXLA_STRICT"):
            verifier.verify(main, best.steps, best.code)
        return best

    @progress.stage("rewriting")
    def prepare(self, main: Region) -> Region:
        """The program as the lowering takes it."""
        main = remove_redundancy(main)
        if self._machine.triple.startswith("aarch64"):
            main = round_halves_once(main)
        if not self._structural_zeros or sum(1 for _ in main.walk()) > MOST_WITH_ALL_ZEROS:
            main = roll_loops(main)
        return self._passed(expand_small_matrices(main, self._showing_signs(main)))

    def _passed(self, main: Region) -> Region:
        for run in PASSES:
            main = main if run is call_blas and self._stands_alone else run(main)
        return main

    def _showing_signs(self, main: Region) -> set[Value]:
        """The factorisations whose vectors must have LAPACK's signs."""
        if not (calls := signed_calls(main)):
            return set()
        trial = self._passed(expand_small_matrices(main, (), is_trial=True))
        form = forms(trial, False)[0]
        low = Compiler(True, self._machine)._lowering(trial, form, math.inf)  # a zero has no sign
        try:
            return {low.signs[x] for x in showing_signs(lower(low, trial))}
        except Unsupported:
            return set(calls)

    def _lowering(self, main: Region, form: Form, nodes: float) -> Lowering:
        algebra = Algebra(Graph(nodes), self._structural_zeros, self._machine.has_fma)
        elements = _most_elements(main)
        return Lowering(algebra, form, elements, self._machine.vector_size, self._callee)

    def _callee(self, function: Function, known: Mapping[int, NDArray[Any]]) -> Callee:
        """`function`, for the case that some of its arguments are `known`."""
        key = function, *((k, x.tobytes()) for k, x in known.items())
        if key not in self._callees:
            _, buffers, code, costs = self.compile(function.specialised(known))
            arguments = [("input", k) for k in range(len(function.body.arguments) - len(known))]
            arguments += [("output", k) for k in range(len(function.body.results))]
            arguments += [("scratch", 0), ("constants", 0)]
            scratch = 0 if self._machine.is_source else buffers.scratch_size  # C gives it its own
            self._callees[key] = Callee(
                code, arguments, bytes(buffers.constants), scratch, costs.cycles, buffers
            )
        return self._callees[key]

    def run_stages(self, main: Region, form: Form, nodes: float = math.inf) -> Lowered:
        """One form of a prepared program. Raises `OverBudget` rather than make more `nodes`."""
        low = self._lowering(main, form, nodes)
        with progress.stage("lowering"):
            effects = lower(low, main)
        with progress.stage("scheduling"):
            steps = schedule(low.graph, low.memory, effects)
            buffers = Buffers(steps, self._machine.is_source)
        with progress.stage("writing loops"):
            code = translate(steps, buffers, self._machine, max(nodes, _USUAL_NODES) / 2)
            return Lowered(steps, buffers, code, measure(steps, code, self._machine))

    def _best_form(self, main: Region) -> Lowered:
        found: dict[Form, Lowered] = {}
        size, elements = functools.partial(unrolled_size, main), _most_elements(main)
        candidates = [x for x in forms(main, self._structural_zeros) if size(x) <= elements]
        most = max(_USUAL_NODES, _NODES_PER_ESTIMATED * size(candidates[0]))

        def attempt(form: Form) -> None:
            cycles = min((x.costs.cycles for x in found.values()), default=most)
            with contextlib.suppress(OverBudget, Unsupported):
                found[form] = self.run_stages(
                    main, form, min(most, 1000 + _NODES_PER_CYCLE * cycles)
                )

        def chosen() -> Form:
            return min(found, key=lambda form: rating(found[form].costs, self._machine.is_source))

        with progress.stage("form"):
            for form in progress.counted(candidates):
                attempt(form)
        if not found:
            return self.run_stages(main, min(candidates, key=size)._replace(fuses_joins=False))
        if (costs := found[chosen()].costs).instructions > _LONG_CODE and costs.operations["join"]:
            attempt(chosen()._replace(fuses_joins=False))
        return found[chosen()]


def _most_elements(main: Region) -> int:
    return _USUAL_ELEMENTS + _ELEMENTS_PER_ESTIMATED * unrolled_size(main, forms(main, False)[0])
