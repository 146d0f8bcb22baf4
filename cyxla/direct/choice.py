"""Which of the direct engine's code generators makes a program's plan."""

from cyxla.direct.kernels import generator as kernels
from cyxla.direct.plan import Generated
from cyxla.errors import Unsupported
from cyxla.program.lowered import LoweredProgram


def generate(
    program: LoweredProgram, *, generator: str, structural_zeros: bool, target: str | None
) -> Generated:
    """A plan from the generator that is asked for, or from the better one for "auto"."""
    if generator == "unrolled":
        raise Unsupported("only the kernels generator exists")
    return kernels.generate(program, target=target)
