"""Compiles a program with jaxlib, and makes a plan of its kernels."""

import math

import jaxlib

from cyxla import progress
from cyxla.direct import plan as p
from cyxla.direct.xla import baseline, trust
from cyxla.direct.xla.reader import read
from cyxla.plugins import handlers
from cyxla.program.lowered import LoweredProgram

# Work is counted in arithmetic operations, of which a sine or an exponential is worth this many.
_TRANSCENDENTAL = 10
_BRIEF_WORK = 4000
_THREADED_WORK = 4_000_000


def _gains_from_threads(plan: p.Plan, work: float) -> bool:
    """BLAS has threads of its own, so only kernels that XLA has split count."""
    steps = list(p.walk(plan.steps))
    work -= sum(2 * s.batch * s.m * s.n * s.k for s in steps if isinstance(s, p.Dot))
    return work > _THREADED_WORK and any(
        isinstance(step, p.Kernel) and math.prod(step.workgroups) > 1 for step in steps
    )


@progress.stage("XLA")
def generate(program: LoweredProgram, *, target: str | None = None) -> p.Generated:
    """Raises Unsupported, with the reason, for a program that has no such plan."""
    comparator_returns = trust.comparator_returns()
    handlers.share_with_jaxlib(program.targets)
    compiled, objects = progress.interruptibly(
        lambda: baseline.compile_for(program.stablehlo, target)
    )
    plan, has_loop = read(
        compiled.serialized,
        program.signature,
        comparator_returns=comparator_returns,
        objects=objects,
    )
    work = compiled.flops + _TRANSCENDENTAL * compiled.transcendentals
    simple = all(isinstance(step, p.Kernel | p.Copy | p.Transpose) for step in plan.steps)
    return p.Generated(
        plan,
        "kernels",
        f"the kernels of jaxlib {jaxlib.__version__}, about {max(work, 0):.0f} operations"
        + (" with each loop counted once" if has_loop else ""),
        brief=simple and not has_loop and 0 <= work + compiled.bytes_accessed / 8 < _BRIEF_WORK,
        gains_from_threads=_gains_from_threads(plan, work),
    )
