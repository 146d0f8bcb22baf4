"""Reads an MLIR module into `Region` and `Operation` objects."""

import math
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from numpy.typing import NDArray

from cyxla.errors import Unsupported
from cyxla.ir import checks
from cyxla.ir.inlining import worth_sharing
from cyxla.ir.operations import (
    NARROW,
    OPAQUE,
    DType,
    Function,
    Operation,
    Region,
    Value,
    compact,
    needed,
    unsigned,
)
from cyxla.ir.rewrites import Rewriter
from cyxla.program import inspection
from cyxla.program.composites import symbols_for
from cyxla.program.module import callee_of

_DTYPES: dict[str, DType] = {
    "i1": np.dtype(np.bool_),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_COMPLEX: dict[str, DType] = {f"complex<f{n}>": np.dtype(f"complex{2 * n}") for n in (32, 64)}

_IDENTITIES = {"stablehlo.optimization_barrier", "sdy.sharding_constraint"}

_TOKEN = "!stablehlo.token"
_OF_TOKENS = {"stablehlo.create_token", "stablehlo.after_all"}
_ALIAS = re.compile(r"output_tuple_indices = \[(\d*)\], operand_index = (\d+)")
_TYPED_FFI = 4

_TENSOR = re.compile(r"tensor<((?:\d+x)*)(.+)>")
_FIELD = re.compile(r'(\w+) = "?(\[[^\]]*\]|-?\d+)')
_INTEGER = re.compile(r"-?\d+")
_LAYOUT = re.compile(r"\[([^\]]*)\]")


def read(
    module: Any,
    limit: float = math.inf,
    *,
    lenient: bool = False,
    native: bool = False,
    most_inlined: float = math.inf,
    has_lapack: bool = True,
    located: bool = False,
) -> Region:
    """The function ``main`` of `module`, with calls and composites inlined.

    If that would make more than `most_inlined` operations, large functions that are called several
    times stay functions.

    Raises `Unsupported` once more than `limit` operations have been read, and at the first
    operation, attribute or type that the evaluator lacks. If `lenient`, such a type becomes
    `OPAQUE` instead, and such an operation gets the prefix ``opaque `` before its name or its
    call's target. If `native`, what only the native compiler has rules for is accepted too;
    it then leaves large matrices to LAPACK, if it `has_lapack`. If `located`, the attribute
    ``locations`` has that of each operation, and those of the calls around it.
    """
    return _Reader(module, limit, lenient, native, has_lapack, located).main(most_inlined)


class _Reader:
    def __init__(
        self,
        module: Any,
        limit: float,
        lenient: bool,
        native: bool,
        has_lapack: bool,
        located: bool,
    ) -> None:
        self._located, self._inspection = located, inspection.CURRENT.get()
        self._calls: list[Any] = []
        self._native, self._has_lapack = native, has_lapack
        self._limit = limit
        self._lenient = lenient
        self._count = 0
        self._rewriter = Rewriter()
        self._types: dict[Any, tuple[tuple[int, ...], DType]] = {}
        self._functions = {
            ir.StringAttr(op.attributes["sym_name"]).value: op.regions[0].blocks[0]
            for op in module.body.operations
            if op.operation.name == "func.func" and len(op.regions[0].blocks)
        }
        self._shared: dict[Any, Function | None] = {}

    def main(self, most_inlined: float) -> Region:
        if most_inlined < math.inf:
            self._shared = dict.fromkeys(
                worth_sharing(self._functions["main"], self._body, most_inlined)
            )
        return self._region(self._functions["main"], {})

    def _body(self, callee: str) -> Any:
        for symbol in symbols_for(callee, may_be_rough=self._lenient):
            if symbol in self._functions:
                return self._functions[symbol]
        raise Unsupported(f"it calls {callee}, which has no body")

    def _value(self, source: Any) -> Value:
        kind = source.type
        if kind not in self._types:
            match = _TENSOR.fullmatch(str(kind))
            if self._native and str(kind) == _TOKEN:  # the order of the operations says as much
                return Value((0,), _DTYPES["ui8"])
            element = match[2] if match else str(kind)
            dtypes = _DTYPES | _COMPLEX | NARROW if self._native else _DTYPES
            if not self._lenient and (match is None or element not in dtypes):
                raise Unsupported(f"it has values of type {element}")
            self._types[kind] = _integers(match[1] if match else ""), dtypes.get(element, OPAQUE)
        return Value(*self._types[kind])

    def _region(self, block: Any, values: dict[Any, Value]) -> Region:
        arguments = tuple(self._value(argument) for argument in block.arguments)
        operations: list[Operation] = []
        results = self._block(block, arguments, values, operations)
        return Region(arguments, needed(operations, results), results)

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
            if name in _IDENTITIES:
                results = operands
            elif name in _OF_TOKENS and self._native:
                results = (Value((0,), _DTYPES["ui8"], np.empty(0, np.uint8)),)
            elif (callee := callee_of(op)) is not None:
                self._calls.append(op)
                results = self._call(callee, operands, out)
                self._calls.pop()
            else:
                results = self._operation(op, operands, values, out)
            values.update(zip(op.results, results, strict=True))
        raise Unsupported("a block has no terminator")

    def _call(
        self, callee: str, operands: tuple[Value, ...], out: list[Operation]
    ) -> tuple[Value, ...]:
        block = self._body(callee)
        if block in self._shared and not self._rewriter.has_flag(operands):
            function = self._shared[block] or Function(callee, self._region(block, {}))
            body, self._shared[block] = function.body, function
            is_plain = all(x.dtype in _DTYPES.values() for x in (*body.arguments, *body.results))
            is_plain &= not self._rewriter.has_flag(body.results)
            if is_plain and not any(op.has_effect for op in body.operations):
                results = tuple(Value(x.shape, x.dtype) for x in body.results)
                out.append(Operation("function", operands, results, {"function": function}))
                return results
            del self._shared[block]
        return self._block(block, operands, {}, out)

    def _locations(self, op: Any) -> list[Any]:
        return [x.location for x in (op, *reversed(self._calls))]

    def _operation(
        self, op: Any, operands: tuple[Value, ...], values: dict[Any, Value], out: list[Operation]
    ) -> tuple[Value, ...]:
        kind = op.name.removeprefix("stablehlo.")
        name = str(op.attributes["call_target_name"].value) if kind == "custom_call" else kind
        results = tuple(self._value(result) for result in op.results)
        names = {op.attributes[position].name for position in range(len(op.attributes))}
        if "result_accuracy" in names and "TOLERANCE" not in str(op.attributes["result_accuracy"]):
            names.remove(
                "result_accuracy"
            )  # by default too, a function is as accurate as it can be
        if "algorithm" in names and _is_plain(op.attributes["algorithm"], op.results[0].type):
            names.remove("algorithm")
        regions = tuple(self._region(region.blocks[0], values) for region in op.regions)
        attributes = {} if kind == "constant" else _attributes(op)
        if self._located:
            attributes["locations"] = self._locations(op)
        if self._inspection:
            for result in results:
                result.origin = self._inspection.origin_of(self._locations(op))
        made = Operation(name, operands, results, attributes, regions)
        try:
            if kind == "custom_call" and self._native and checks.is_foreign(made, self._has_lapack):
                checks.check_names(kind, names)
                out.append(Operation(kind, operands, results, _of_foreign_call(op, made)))
                return results
            if kind == "custom_call":
                made.name = checks.routine_of(made)
            checks.check(made, self._native)
            checks.check_names(kind, names - checks.OF_ROUNDING if self._lenient else names)
            if kind == "constant":
                results[0].constant = _literal(op, results[0])
                return results
        except Unsupported:
            if not self._lenient:
                raise
            made.name = f"opaque {name}"
        if made.name == "reduce_precision" and checks.keeps_precision(made):
            return operands
        if made.name == "compare":
            is_total = attributes.get("compare_type") == "TOTALORDER"
            made.name = "total_" * is_total + attributes["comparison_direction"].lower()
        return self._rewriter.append(made, out)


def _of_foreign_call(op: Any, made: Operation) -> dict[str, Any]:
    """The attributes of a call that a handler will serve."""
    text = {name: str(op.attributes[name]) for name in op.attributes}
    options = text.get("mhlo.backend_config") or text.get("backend_config", "")
    is_typed = options.startswith("{") or made.attributes.get("api_version") == _TYPED_FFI
    if not is_typed or "@" in text.get("called_computations", ""):
        raise Unsupported(f"it uses the custom call {made.name}, which is not a plain FFI call")
    values = zip((*op.operands, *op.results), (*made.operands, *made.results), strict=True)
    arrays = [None if str(x.type) == _TOKEN else (y.dtype, y.shape) for x, y in values]
    aliases = _ALIAS.findall(text.get("output_operand_aliases", ""))
    has_effect = text.get("has_side_effect") == "true" or None in arrays
    return {
        **{k: v for k, v in made.attributes.items() if k.endswith(("_layouts", "config"))},
        "target": made.name,
        "options": options if options.startswith("{") else "",
        "arrays": (arrays[: len(made.operands)], arrays[len(made.operands) :]),
        "aliases": {int(result or 0): int(operand) for result, operand in aliases},
        **({"has_effect": True} if has_effect else {}),
    }


def _is_plain(algorithm: Any, result: Any) -> bool:
    """Whether a product is to be computed in its result's own type."""
    return set(re.findall(r"_type = (\w+)", str(algorithm))) == {str(result.element_type)}


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _INTEGER.findall(text)))


def _byte(text: str) -> int | None:
    return int(text.split()[0]) if text.endswith(": ui8") else {"false": 0, "true": 1}.get(text)


def _literal(op: Any, value: Value) -> NDArray[Any]:
    if value.size == 0:
        return np.empty(value.shape, value.dtype)
    is_unusual = value.dtype.kind == "c" or value.dtype in NARROW.values()
    attribute = None if is_unusual else op.attributes["value"]
    if attribute is None:
        data = _from_text(op.get_asm(use_local_scope=True), value.dtype)
    elif not isinstance(attribute, ir.DenseElementsAttr):
        raise Unsupported("it has a constant that is not stored densely")
    elif value.dtype.kind == "b":  # not every version of the bindings has a buffer for i1
        flags: Any = [attribute.get_splat_value()] if attribute.is_splat else attribute
        data = np.array([bool(flag) for flag in flags])
    elif attribute.is_splat:
        data = np.array(compact(np.asarray(attribute)).ravel()[0], value.dtype)
    else:
        data = np.array(attribute, value.dtype)
    return np.broadcast_to(data.reshape(value.shape if data.size > 1 else ()), value.shape)


def _from_text(constant: str, dtype: DType) -> NDArray[Any]:
    """For the types that the bindings cannot give. It is exact: decimal, or else their bits."""
    text = constant.partition("dense<")[2].partition(">")[0]
    real = ml_dtypes.finfo(dtype).dtype if dtype.kind == "c" else dtype
    if not text:
        raise Unsupported("it has a constant that is not stored densely")
    if blob := re.search(r'"0x(\w+)"', text):
        return np.frombuffer(bytes.fromhex(blob[1]), dtype)
    words = re.findall(r"-?\d[\w.+-]*", text)
    parts = [
        unsigned(real).type(int(x, 16)).view(real) if "x" in x else real.type(float(x))
        for x in words
    ]
    return np.array(parts, real).view(dtype)


def _attributes(op: Any) -> dict[str, Any]:
    """Decodes attributes from their text, which is more stable than their Python classes.

    The fields of dimension numbers and of dictionaries join the operation's own attributes. A
    custom call's options also stand by themselves, under ``config``.
    """
    decoded: dict[str, Any] = {}
    for position in range(len(op.attributes)):
        named = op.attributes[position]
        if named.name == "padding":
            decoded["padding"] = np.array(named.attr).tolist()
            continue
        if named.name in ("operand_layouts", "result_layouts"):
            decoded[named.name] = [tuple(map(int, layout)) for layout in named.attr]
            continue
        text = str(named.attr)
        if named.name.endswith("backend_config") and isinstance(named.attr, ir.DictAttr):
            decoded["config"] = {item.name: _byte(str(item.attr)) for item in named.attr}
        if text.startswith("array<i64"):
            decoded[named.name] = _integers(text.removeprefix("array<i64"))
        elif text.startswith("array<i1"):
            decoded[named.name] = tuple(word == "true" for word in re.findall("true|false", text))
        elif text.startswith("#stablehlo.conv<"):
            decoded["layouts"] = [layout.split(", ") for layout in _LAYOUT.findall(text)]
        elif text.startswith("#stablehlo<"):
            decoded[named.name] = text.removesuffix(">").split()[-1]
        elif text.startswith(("#stablehlo.", "{")):
            for key, field in _FIELD.findall(text):
                decoded[key] = _integers(field) if field.startswith("[") else int(field)
        elif number := _INTEGER.match(text):
            decoded[named.name] = int(number[0])
    return decoded
