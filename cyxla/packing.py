"""Between programs and what a file holds of them."""

import dataclasses

from cyxla import _runtime
from cyxla.direct import encoding, listing
from cyxla.direct import plan as p
from cyxla.program.lowered import LoweredProgram
from cyxla.storage.format import Notes, SavedFunction


def source_of(program: LoweredProgram, targets: tuple[str, ...] = ()) -> SavedFunction:
    """A function with nothing compiled. `targets` are the custom calls that have a handler."""
    import jaxlib.version

    versions = f"cyxla {_runtime.__version__}, jaxlib {jaxlib.version.__version__}"
    return SavedFunction(
        program.name,
        program.signature,
        program.platform,
        program.stablehlo,
        program.stablehlo_version,
        targets,
        notes=Notes(versions=versions, all_targets=program.targets),
    )


def program_of(saved: SavedFunction) -> LoweredProgram:
    """The program that a function was compiled from."""
    return LoweredProgram(
        saved.name,
        saved.signature,
        saved.platform,
        saved.stablehlo,
        saved.stablehlo_version,
        saved.notes.all_targets or saved.targets,
    )


def with_plan(saved: SavedFunction, plan: p.Plan) -> SavedFunction:
    """The function with one more plan, and with notes of what its plans need."""
    steps, notes = list(p.walk(plan.steps)), saved.notes
    targets = {step.target for step in steps if isinstance(step, p.CustomCall)}
    plans = (*saved.plans, encoding.encode(plan, saved.signature))
    return dataclasses.replace(saved, plans=plans).noted(
        details=listing.describe(plan),
        uses_blas=notes.uses_blas or any(isinstance(step, p.Dot) for step in steps),
        plan_targets=tuple(sorted(targets.union(notes.plan_targets))),
    )
