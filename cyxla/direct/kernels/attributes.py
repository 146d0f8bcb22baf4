"""A custom call's attributes, from the MLIR text that XLA keeps them in."""

from typing import Any

import numpy as np
from jaxlib.mlir import ir

from cyxla.direct.plan import Attributes, Numbers
from cyxla.errors import Unsupported
from cyxla.signature import BY_MLIR, ElementType, numpy_dtype

_DENSE_ARRAYS = {
    ir.DenseI8ArrayAttr: "i8",
    ir.DenseI16ArrayAttr: "i16",
    ir.DenseI32ArrayAttr: "i32",
    ir.DenseI64ArrayAttr: "i64",
    ir.DenseF32ArrayAttr: "f32",
    ir.DenseF64ArrayAttr: "f64",
}


def _element(mlir_type: object) -> ElementType:
    if str(mlir_type) not in BY_MLIR:
        raise Unsupported(f"a custom call has an attribute of type {mlir_type}")
    return BY_MLIR[str(mlir_type)]


def _numbers(element: ElementType, values: Any, *, is_array: bool) -> Numbers:
    return Numbers(element, np.asarray(values).astype(numpy_dtype(element)).tobytes(), is_array)


def _convert(attribute: Any) -> Numbers | bytes | Attributes:
    if isinstance(attribute, ir.DictAttr):
        return {named.name: _convert(named.attr) for named in attribute}
    if isinstance(attribute, ir.StringAttr):
        return bytes(attribute.value_bytes)
    if isinstance(attribute, ir.BoolAttr):
        return _numbers(BY_MLIR["i1"], attribute.value, is_array=False)
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return _numbers(_element(attribute.type), attribute.value, is_array=False)
    if type(attribute) in _DENSE_ARRAYS:
        return _numbers(BY_MLIR[_DENSE_ARRAYS[type(attribute)]], list(attribute), is_array=True)
    if isinstance(attribute, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr):
        element = _element(attribute.type.element_type)
        if element.name not in ("bool", "bfloat16"):  # these two offer no buffer
            return _numbers(element, attribute, is_array=True)
    raise Unsupported(f"a custom call has the attribute {str(attribute)[:80]}")


def parse(text: str) -> Attributes:
    """From an MLIR dictionary such as `{uplo = 76 : ui8}`, or from no text."""
    if not text:
        return {}
    with ir.Context():
        try:
            attributes = _convert(ir.Attribute.parse(text))
        except ir.MLIRError:
            attributes = b""
    if isinstance(attributes, Numbers | bytes):
        raise Unsupported("a custom call's attributes are no MLIR dictionary")
    return attributes
