"""Adds a plan to what a file holds of a function."""

import dataclasses

from cyxla.direct import encoding, listing
from cyxla.direct import plan as p
from cyxla.storage.format import SavedFunction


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
