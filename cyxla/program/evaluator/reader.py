"""Reads an MLIR module into `Region` and `Operation` objects."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from numpy.typing import NDArray

from cyxla.errors import Unsupported
from cyxla.program.evaluator.evaluator import OPERATIONS
from cyxla.program.evaluator.operations import DType, Operation, Region, Value, compact
from cyxla.program.evaluator.rewrites import Rewriter

_DTYPES: dict[str, DType] = {
    "i1": np.dtype(np.bool_),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}

_CALLEE_ATTRIBUTES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_IDENTITIES = {"stablehlo.optimization_barrier", "sdy.sharding_constraint"}
_FLOAT_FORMATS = {"float32": (8, 23), "float64": (11, 52)}

_TENSOR = re.compile(r"tensor<((?:\d+x)*)(.+)>")
_FIELD = re.compile(r'(\w+) = "?(\[[^\]]*\]|-?\d+)')
_INTEGER = re.compile(r"-?\d+")
_LAPACK = re.compile(r"lapack_[sd](\w+)_ffi")


def read(module: Any, limit: int = 200_000) -> Region:
    """The function ``main`` of `module`, with calls and composites inlined.

    Raises `Unsupported` at the first operation or type that the evaluator lacks, or once more
    than `limit` operations have been read.
    """
    return _Reader(module, limit).main()


class _Reader:
    def __init__(self, module: Any, limit: int) -> None:
        self._limit = limit
        self._count = 0
        self._rewriter = Rewriter()
        self._types: dict[Any, tuple[tuple[int, ...], DType]] = {}
        self._functions = {
            ir.StringAttr(op.attributes["sym_name"]).value: op.regions[0].blocks[0]
            for op in module.body.operations
            if op.operation.name == "func.func" and len(op.regions[0].blocks)
        }

    def main(self) -> Region:
        return self._region(self._functions["main"], {})

    def _value(self, source: Any) -> Value:
        kind = source.type
        if kind not in self._types:
            match = _TENSOR.fullmatch(str(kind))
            if match is None or match[2] not in _DTYPES:
                raise Unsupported(f"it has values of type {match[2] if match else kind}")
            self._types[kind] = _integers(match[1]), _DTYPES[match[2]]
        return Value(*self._types[kind])

    def _region(self, block: Any, values: dict[Any, Value]) -> Region:
        arguments = tuple(self._value(argument) for argument in block.arguments)
        operations: list[Operation] = []
        results = self._block(block, arguments, values, operations)
        return Region(arguments, _needed(operations, results), results)

    def _block(
        self, block: Any, arguments: Sequence[Value], values: dict[Any, Value], out: list[Operation]
    ) -> tuple[Value, ...]:
        values.update(zip(block.arguments, arguments, strict=True))
        for view in block.operations:
            op = view.operation
            self._count += 1
            if self._count > self._limit:
                raise Unsupported(f"it has more than {self._limit:,} operations")
            operands = tuple(values[operand] for operand in op.operands)
            name = op.name
            if name in ("func.return", "stablehlo.return"):
                return operands
            if name in _CALLEE_ATTRIBUTES:
                callee = ir.FlatSymbolRefAttr(op.attributes[_CALLEE_ATTRIBUTES[name]]).value
                results = self._block(self._functions[callee], operands, {}, out)
            elif name in _IDENTITIES:
                results = operands
            else:
                results = self._operation(op, operands, values, out)
            values.update(zip(op.results, results, strict=True))
        raise Unsupported("a block has no terminator")

    def _operation(
        self, op: Any, operands: tuple[Value, ...], values: dict[Any, Value], out: list[Operation]
    ) -> tuple[Value, ...]:
        name = op.name.removeprefix("stablehlo.")
        if name == "custom_call":
            target = ir.StringAttr(op.attributes["call_target_name"]).value
            routine = _LAPACK.fullmatch(target)
            name = f"lapack_{routine[1]}" if routine else f"the custom call {target}"
        if name not in OPERATIONS and name not in ("constant", "compare", "reduce_precision"):
            raise Unsupported(f"it uses {name}")
        results = tuple(self._value(result) for result in op.results)
        if name == "constant":
            results[0].constant = _literal(op.attributes["value"], results[0])
            return results
        attributes = _attributes(op)
        if name == "compare":
            is_total = attributes.get("compare_type") == "TOTALORDER"
            name = "total_" * is_total + attributes["comparison_direction"].lower()
        if name == "bitcast_convert" and operands[0].shape != results[0].shape:
            raise Unsupported("it has a bitcast between types of different widths")
        if name == "reduce_precision":
            exponent, mantissa = _FLOAT_FORMATS[results[0].dtype.name]
            if attributes["exponent_bits"] < exponent or attributes["mantissa_bits"] < mantissa:
                raise Unsupported("it uses reduce_precision")
            return operands
        regions = tuple(self._region(region.blocks[0], values) for region in op.regions)
        return self._rewriter.append(Operation(name, operands, results, attributes, regions), out)


def _needed(operations: list[Operation], results: Sequence[Value]) -> tuple[Operation, ...]:
    live = set(results)
    kept = []
    for op in reversed(operations):
        if not live.isdisjoint(op.results):
            kept.append(op)
            live.update(op.operands, *(region.uses() for region in op.regions))
    return tuple(reversed(kept))


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _INTEGER.findall(text)))


def _literal(attribute: Any, value: Value) -> NDArray[Any]:
    if value.size == 0:
        return np.empty(value.shape, value.dtype)
    if not isinstance(attribute, ir.DenseElementsAttr):
        raise Unsupported("it has a constant that is not stored densely")
    if value.dtype.kind == "b":  # not every version of the bindings has a buffer for i1
        flags: Any = [attribute.get_splat_value()] if attribute.is_splat else attribute
        data = np.array([bool(flag) for flag in flags])
    elif attribute.is_splat:
        data = np.array(compact(np.asarray(attribute)).flat[0], value.dtype)
    else:
        data = np.array(attribute, value.dtype)
    return np.broadcast_to(data.reshape(value.shape if data.size > 1 else ()), value.shape)


def _attributes(op: Any) -> dict[str, Any]:
    """Decodes attributes from their text, which is more stable than their Python classes.

    The fields of dimension numbers and of dictionaries join the operation's own attributes.
    """
    decoded: dict[str, Any] = {}
    for position in range(len(op.attributes)):
        named = op.attributes[position]
        if named.name == "padding":
            decoded["padding"] = np.array(named.attr).tolist()
            continue
        text = str(named.attr)
        if text.startswith("array<i64"):
            decoded[named.name] = _integers(text.removeprefix("array<i64"))
        elif text.startswith("#stablehlo<"):
            decoded[named.name] = text.removesuffix(">").split()[-1]
        elif text.startswith(("#stablehlo.", "{")):
            for key, field in _FIELD.findall(text):
                decoded[key] = _integers(field) if field.startswith("[") else int(field)
        elif number := _INTEGER.match(text):
            decoded[named.name] = int(number[0])
    return decoded
