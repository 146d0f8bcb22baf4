"""Warns of float32 constants in a float64 program.

With x64 off, `jnp.array([0.1])` has lost its digits before cyxla ever sees the function.
"""

from collections.abc import Iterator
from typing import Any

from cyxla.errors import PrecisionWarning, warn
from cyxla.program.module import operations


def _widens(operation: Any) -> bool:
    if operation.name not in ("stablehlo.convert", "stablehlo.dot_general"):
        return False
    return "f64" in str(operation.results[0].type) and any(
        "f32" in str(operand.type) for operand in operation.operands
    )


def _closed_over(jaxpr: Any) -> Iterator[Any]:
    """The arrays of a jaxpr, and of those inside it, such as a jitted function's."""
    pending, seen = [jaxpr], set()
    while pending:
        value = pending.pop()
        if isinstance(value, list | tuple):
            pending += value
        elif hasattr(value, "eqns") and id(value) not in seen:
            seen.add(id(value))
            yield from getattr(value, "consts", ())
            for equation in value.eqns:
                pending += equation.params.values()


def warn_of_widening(jaxpr: Any, module: Any) -> None:
    """Warns if a function closes over a float32 array and its module widens float32 values."""
    arrays = _closed_over(jaxpr)
    narrow = [a for a in arrays if str(getattr(a, "dtype", "")) in ("float32", "complex64")]
    if narrow and any(map(_widens, operations(module))):
        warn(
            f"This float64 program widens a closed-over {narrow[0].dtype}{list(narrow[0].shape)} "
            "array, which has only 7 digits. Make the array with NumPy in float64, or turn "
            "jax_enable_x64 on before making it.",
            PrecisionWarning,
        )
