"""Reads any module: what the evaluator's reader refuses becomes an operation without a rule."""

import re
import sys
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from cyxla.errors import Unsupported
from cyxla.program.evaluator import Operation, Region, Value
from cyxla.program.evaluator.operations import DType
from cyxla.program.evaluator.reader import _attributes, _Reader

#: Stands for every type whose values are not followed: complex, narrow floats, tokens.
OPAQUE: DType = np.dtype(np.complex128)

_LAYOUT = re.compile(r"\[([^\]]*)\]")


def read(module: Any) -> Region:
    """The function ``main`` of `module`, with calls and composites inlined."""
    return _LenientReader(module, sys.maxsize).main()


class _LenientReader(_Reader):
    def _value(self, source: Any) -> Value:
        try:
            return super()._value(source)
        except Unsupported:
            is_tensor = isinstance(source.type, ir.RankedTensorType)
            return Value(tuple(source.type.shape) if is_tensor else (), OPAQUE)

    def _operation(
        self, op: Any, operands: tuple[Value, ...], values: dict[Any, Value], out: list[Operation]
    ) -> tuple[Value, ...]:
        name = op.name.removeprefix("stablehlo.")
        is_odd = name in ("constant", "iota") and self._value(op.results[0]).dtype == OPAQUE
        if not is_odd and name != "reduce_precision":
            try:
                return super()._operation(op, operands, values, out)
            except Unsupported:
                pass
        attributes = {} if name == "constant" else _attributes(op)
        if name == "custom_call":
            name = ir.StringAttr(op.attributes["call_target_name"]).value
        elif name == "convolution":
            layouts = _LAYOUT.findall(str(op.attributes["dimension_numbers"]))
            attributes["layouts"] = [layout.split(", ") for layout in layouts]
        results = tuple(map(self._value, op.results))
        regions = tuple(self._region(region.blocks[0], values) for region in op.regions)
        out.append(Operation(f"opaque {name}", operands, results, attributes, regions))
        return results
