"""The inputs and outputs of a program, and the dtypes that they may have."""

import inspect
import keyword
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cyxla.errors import NotFound

# libcyxla's limits on an array; the second is also that on a plan's scratch memory.
MOST_AXES = 64
MOST_BYTES = 1 << 40


class ElementType(NamedTuple):
    """One dtype under each of its names and numbers."""

    name: str  # NumPy's
    code: int  # libcyxla's
    mlir: str
    xla: int
    size: int


ELEMENT_TYPES = (
    ElementType("bool", 1, "i1", 1, 1),
    ElementType("int8", 2, "i8", 2, 1),
    ElementType("int16", 3, "i16", 3, 2),
    ElementType("int32", 4, "i32", 4, 4),
    ElementType("int64", 5, "i64", 5, 8),
    ElementType("uint8", 6, "ui8", 6, 1),
    ElementType("uint16", 7, "ui16", 7, 2),
    ElementType("uint32", 8, "ui32", 8, 4),
    ElementType("uint64", 9, "ui64", 9, 8),
    ElementType("float16", 10, "f16", 10, 2),
    ElementType("bfloat16", 11, "bf16", 16, 2),
    ElementType("float32", 12, "f32", 11, 4),
    ElementType("float64", 13, "f64", 12, 8),
    ElementType("complex64", 14, "complex<f32>", 15, 8),
    ElementType("complex128", 15, "complex<f64>", 18, 16),
)
BY_NAME = {element.name: element for element in ELEMENT_TYPES}
BY_CODE = {element.code: element for element in ELEMENT_TYPES}
BY_MLIR = {element.mlir: element for element in ELEMENT_TYPES}
BY_XLA = {element.xla: element for element in ELEMENT_TYPES}
# Two more of XLA's types, which are no array's.
XLA_TUPLE, XLA_TOKEN = 13, 17


def numpy_dtype(element: ElementType) -> np.dtype[Any]:
    """NumPy's dtype for an element type; only bfloat16 needs another package."""
    if element.name != "bfloat16":
        return np.dtype(element.name)
    try:
        import ml_dtypes
    except ImportError:
        raise NotFound("The program has bfloat16 arrays. Run `pip install ml_dtypes`.") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


@dataclass(frozen=True)
class Spec:
    """One input or output: a dense, row-major array."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        """Its size in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def type(self) -> str:
        """As in `float64[2, 3]`."""
        return f"{self.dtype}{list(self.shape)}"

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


@dataclass(frozen=True)
class Signature:
    """A program's flattened inputs and outputs, in the order that native code passes them."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]

    def __str__(self) -> str:
        inputs = ", ".join(map(str, self.inputs))
        return f"({inputs}) -> ({', '.join(spec.type for spec in self.outputs)})"


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where in a sparse matrix each element of a program's one result belongs."""

    shape: tuple[int, int]
    rows: NDArray[np.signedinteger]
    cols: NDArray[np.signedinteger]
    is_symmetric: bool  # then the entries are those of the lower triangle


def pattern_of(function: object) -> Pattern | None:
    """That of a sparse derivative."""
    pattern = getattr(function, "pattern", None)
    return pattern if isinstance(pattern, Pattern) else None


def python_signature(names: Sequence[str], *, by_keyword: bool) -> inspect.Signature:
    """For `inspect.signature`. A name that Python would refuse becomes `arg` and its position."""
    kinds = inspect.Parameter
    kind = kinds.POSITIONAL_OR_KEYWORD if by_keyword else kinds.POSITIONAL_ONLY
    valid = [x if x.isidentifier() and not keyword.iskeyword(x) else "" for x in names]
    chosen = [name or f"arg{k}" for k, name in enumerate(valid)]
    if len(set(chosen)) < len(chosen):
        chosen = [f"arg{k}" for k in range(len(chosen))]
    return inspect.Signature([inspect.Parameter(name, kind) for name in chosen])
