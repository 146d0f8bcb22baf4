"""Replaces the operations that would lose digits on their way to an engine.

A program is kept in the StableHLO of the oldest plugin. What that lacks, JAX and the serializer
write in forms that are hundreds of units off, and give 7.999999999999998 for `exp2(3.0)`.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo as hlo

from cyxla.program import formulas
from cyxla.program.composites import Composites
from cyxla.program.formulas import Array
from cyxla.program.module import is_splat, producer


class _Rule(NamedTuple):
    formula: Callable[[Array], Array]
    only_for_the_cpu: bool = True  #: other plugins are as new as JAX
    only_for_xla: bool = False  #: our own code has the function
    rough: Callable[[Array], Array] | None = None  #: for analyses, which do not follow bits


_RULES = {
    "stablehlo.exp2": _Rule(formulas.exp2, only_for_the_cpu=False, rough=formulas.rough_exp2),
    "stablehlo.log2": _Rule(formulas.log2, only_for_the_cpu=False, rough=formulas.rough_log2),
    "chlo.sinh": _Rule(formulas.sinh),
    "chlo.cosh": _Rule(formulas.cosh),
    "chlo.atanh": _Rule(formulas.atanh),
    "chlo.erf": _Rule(formulas.erf),
    "chlo.erf_inv": _Rule(formulas.erf_inv, only_for_xla=True),
    "stablehlo.cbrt": _Rule(formulas.cbrt),
    "stablehlo.log_plus_one": _Rule(formulas.log_plus_one, only_for_xla=True),
}
_DTYPES: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}
_SPACINGS = {"bf16": 2.0**-7, "f16": 2.0**-10, "f32": 2.0**-23, "f64": 2.0**-52}  # at 1
_SCALINGS = {"stablehlo.divide": math.log(2), "stablehlo.multiply": 1 / math.log(2)}
_EXP2 = re.compile(r'[/"]exp2"')  # as a location names the primitive
_ENDINGS = {*_RULES, *_SCALINGS, "stablehlo.composite", "stablehlo.exponential"}

#: From this size on, adding a constant and taking it away again is meant to round.
_ROUNDER = 2.0**14


def _number(value: Any) -> float | None:
    """The one float that fills `value`, if the program states it or its logarithm."""
    if broadcast := producer(value, "stablehlo.broadcast_in_dim"):
        return _number(broadcast.operands[0])
    if logarithm := producer(value, "stablehlo.log"):
        return math.log(2) if _number(logarithm.operands[0]) == 2 else None
    constant = producer(value, "stablehlo.constant")
    if constant and isinstance(value.type.element_type, ir.FloatType) and is_splat(constant):
        return float(constant.attributes["value"].get_splat_value().value)
    return None


def _is_rounded(value: Any, wanted: float) -> bool:
    spacing = _SPACINGS.get(str(value.type.element_type), 0) * 2.0 ** math.floor(math.log2(wanted))
    return abs((_number(value) or 0) - wanted) < spacing / 2


def _meaning(operation: Any, name: str) -> tuple[str, Any]:
    """The function that an operation ends, with its argument. JAX spells two of them out."""
    first = operation.operands[0]
    if name == "stablehlo.composite":
        return operation.attributes["name"].value, first
    if name == "stablehlo.exponential":
        product = producer(first, "stablehlo.multiply")
        is_spelled = product and _is_rounded(product.operands[0], math.log(2))
        # In 16 bits, a user's 0.69 is that constant too.
        if is_spelled and (
            str(first.type.element_type) in _DTYPES or _EXP2.search(str(operation.location))
        ):
            return "stablehlo.exp2", product.operands[1]
    elif name in _SCALINGS:
        logarithm = producer(first, "stablehlo.log")
        if logarithm and _is_rounded(operation.operands[1], _SCALINGS[name]):
            return "stablehlo.log2", logarithm.operands[0]
    return name, first


def _evaluate(formula: Callable[[Array], Array], argument: Any) -> Any:
    if (dtype := _DTYPES.get(str(argument.type.element_type))) is not None:
        return formula(Array(argument, dtype)).value
    single = _DTYPES["f32"]
    return hlo.convert(argument.type, formula(Array(argument, single).to(single)).value)


def _keep_rounding(difference: Any) -> None:
    """An older XLA cancels the constants of `(x + c) - c`, with which JAX's `erfc` splits x."""
    total = producer(difference.operands[0], "stablehlo.add")
    if total and all(abs(_number(op.operands[1]) or 0) >= _ROUNDER for op in (difference, total)):
        with ir.InsertionPoint(difference):
            difference.operands[0] = hlo.optimization_barrier([total.result])


def mend(composites: Composites, platform: str) -> None:
    """Changes the module in place. Its context must be active."""
    for operation in composites.others():
        if (name := operation.name) == "stablehlo.subtract" and platform == "cpu":
            _keep_rounding(operation)
        if name not in _ENDINGS or not len(operation.operands):
            continue
        name, argument = _meaning(operation, name)
        rule, kind = _RULES.get(name), argument.type
        if rule is None or (rule.only_for_the_cpu and platform != "cpu"):
            continue
        if str(kind.element_type) not in _SPACINGS or not kind.has_static_shape:
            continue
        label, formula = rule.formula.__name__, functools.partial(_evaluate, rule.formula)
        if rule.only_for_xla:
            composites.replace(operation, label, formula)
            continue
        with ir.InsertionPoint(operation):
            if rule.rough:
                rough = functools.partial(_evaluate, rule.rough)
                result = composites.call(label, rough, formula, [argument], kind, form="rough")
            else:
                result = formula(argument)
        operation.result.replace_all_uses_with(result)
        operation.erase()
