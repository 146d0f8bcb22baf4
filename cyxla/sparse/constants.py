"""Computes with constants, so that indices and masks that JAX derives from them stay known."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cyxla.direct.unrolled.folding import fold
from cyxla.errors import Unsupported
from cyxla.program.evaluator import Evaluator, Operation
from cyxla.program.evaluator.domain import Arithmetic
from cyxla.program.evaluator.operations import BOOL, COMPARISONS, DType
from cyxla.sparse.reader import OPAQUE
from cyxla.sparse.tensors import Tensor, fixed

_BUDGET = 100_000
_EVALUATED = frozenset({"sort", "reduce", "reduce_window", "scatter"})

#: What the scalar generator expands into other operations before it folds.
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "gt": np.greater,
    "ge": np.greater_equal,
    "not": np.invert,
    "sign": np.sign,
    "is_finite": np.isfinite,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}


def _total_order(x: Any) -> Any:
    bits = x.view(f"i{x.dtype.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def compute(name: str, dtype: DType, *values: Any) -> Any:
    """One of the `ELEMENTWISE` operations on NumPy arrays or scalars."""
    if name.removeprefix("total_") in COMPARISONS and name not in COMPARISONS:
        return compute(name.removeprefix("total_"), BOOL, *map(_total_order, values))
    if name in _COMPOSITES:
        return _COMPOSITES[name](*values)
    return fold(name, dtype, *values)


class Numbers:
    """The evaluator's domain in which everything is known."""

    def constant(self, value: np.generic) -> Any:
        """The value itself."""
        return value

    def known(self, element: Any) -> Any:
        """The element itself."""
        return element

    def apply(self, name: str, dtype: DType, *operands: Any) -> Any:
        """See `compute`."""
        return compute(name, dtype, *operands)

    def pick(self, index: Any, candidates: Sequence[Any]) -> Any:
        """The candidate at the index."""
        return candidates[index]


def _sorted(op: Operation, arrays: Sequence[Any]) -> list[Any] | None:
    """NumPy's stable sort, if the comparator agrees. The evaluator's takes quadratic time."""
    axis = op.attributes.get("dimension", -1)
    lines = [np.moveaxis(array, axis, -1) for array in arrays]
    precedes = Arithmetic(Numbers(), _BUDGET).function(op.regions[0])
    for keys in range(1, len(lines) + 1):
        order = np.lexsort(lines[:keys][::-1])
        ordered = [np.take_along_axis(line, order, -1) for line in lines]
        pairs = [(line[..., :-1], line[..., 1:]) for line in ordered]
        (rises,) = precedes(*(x for pair in pairs for x in pair))
        (falls,) = precedes(*(x for pair in pairs for x in pair[::-1]))
        if np.all(~falls & (rises | (np.diff(order) > 0))):
            return [np.moveaxis(line, -1, axis) for line in ordered]
    return None


def evaluated(op: Operation, operands: Sequence[Tensor]) -> list[Tensor] | None:
    """The results for fixed operands, where no rule computes them and it takes little time."""
    if op.name not in _EVALUATED or any(value.dtype == OPAQUE for value in op.operands):
        return None
    arrays = [x.numbers(value.dtype) for x, value in zip(operands, op.operands, strict=True)]
    evaluator = Evaluator(Numbers(), _BUDGET)
    try:
        results = _sorted(op, arrays) if op.name == "sort" else None
        results = results or evaluator.apply(op, list(map(evaluator.literal, arrays)))
    except Unsupported:
        return None
    return [fixed(x.astype(value.dtype)) for x, value in zip(results, op.results, strict=True)]
