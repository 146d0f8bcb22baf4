"""Writes the header, which is the same for source and for compiled code."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cyxla._runtime import __version__
from cyxla.direct.native.c.helpers import type_name
from cyxla.direct.native.c.unit import array_definition, listed
from cyxla.exporting.interface import Array, Interface, Typed, stored
from cyxla.exporting.names import comment

CREDIT = f"Written by cyxla {__version__}. Export it again rather than edit it."

_RULES = """\
 * Arrays are dense and row-major. A complex number is two reals, and a 16-bit float is its bits.
 * An output may be the very array of an input of its type and size; no others may overlap.
 * `work` is scratch memory of the function's WORK_BYTES, with any alignment. It may be NULL if that
 * is 0. Calls with different `work` may run at once. A function returns 0, or 1 if it was given
 * NULL for memory that it needs."""


def prototype(function: Typed, tail: str) -> str:
    """The head of a typed function."""
    parameters = [f"const {type_name(x.element)} *{x.name}" for x in function.inputs]
    parameters += [f"{type_name(x.element)} *{x.name}" for x in function.outputs]
    return listed(f"int {function.symbol}(", [*parameters, "void *work"], f"){tail}")


def _shape(macro: str, shape: Sequence[int]) -> Iterator[str]:
    yield f"#define {macro}_SIZE {math.prod(shape)}"
    yield from (f"#define {macro}_DIM{k} {n}" for k, n in enumerate(shape) if len(shape) > 1)


def _function(function: Typed, work_bytes: int, marks: str) -> Iterator[str]:
    parameters, macro = [*function.inputs, *function.outputs], function.symbol.upper()
    width = max((len(x.name) for x in parameters), default=0)
    yield f"/* {comment(function.name)}"
    for k, x in enumerate(parameters):
        origin = f", which is {comment(x.spec.name)}" * (x.spec.name != x.name)
        role = "in " if k < len(function.inputs) else "out"
        yield f" *   {role} {x.name:{width}}  {x.spec.type}{origin}"
    yield " */"
    yield prototype(function, ";")
    yield f"#define {macro}_WORK_BYTES {work_bytes}"
    for x in parameters:
        yield from _shape(x.macro, x.spec.shape)
    if pattern := function.program.lowered.pattern:
        half = "the lower triangle of a symmetric" if pattern.is_symmetric else "a"
        yield f"\n/* The result holds the entries of {half} sparse matrix, sorted by row. */"
        yield f"#define {macro}_NNZ {len(pattern.rows)}"
        yield f"#define {macro}_NROWS {pattern.shape[0]}"
        yield f"#define {macro}_NCOLS {pattern.shape[1]}"
        dtype = np.dtype(np.int32 if max(pattern.shape) < 2**31 else np.int64)
        for name, indices in zip(function.pattern_names, (pattern.rows, pattern.cols), strict=True):
            yield array_definition(f"{marks} {type_name(dtype)} {name}", indices.astype(dtype))


def _array(array: Array, marks: str) -> Iterator[str]:
    values, element = array.values, stored(array.values.dtype)
    yield f"/* {comment(array.name)}: {values.dtype}{list(values.shape)} */"
    yield from _shape(array.symbol.upper(), values.shape)
    yield array_definition(
        f"{marks} {type_name(element)} {array.symbol}", values.ravel().view(element)
    )


def header(interface: Interface, work_bytes: Mapping[str, int], *more: str) -> str:
    """`work_bytes` has each function's scratch memory, by its symbol. `more` is declared first."""
    guard, marks = f"{interface.prefix.upper()}_H_INCLUDED", "CX_CONSTANT"
    parts = ["\n".join(_function(x, work_bytes[x.symbol], marks)) for x in interface.functions]
    parts += ["\n".join(_array(x, marks)) for x in interface.arrays]
    if interface.arrays or any(x.pattern_names for x in interface.functions):
        marking = (
            f"#ifdef __GNUC__\n#define {marks} __attribute__((unused)) static const\n#else\n"
            f"#define {marks} static const\n#endif"
        )
        parts = [marking, *parts, f"#undef {marks}"]
    if interface.externals:
        names = (x.symbol for x in interface.externals)
        parts.append(listed("/* casadi.external loads: ", names, ". */", " *   "))
    has_odd = any(not np.isfinite(x.values).all() for x in interface.arrays)
    includes = ["math.h"] * has_odd + ["stdbool.h", "stdint.h"]
    return "\n\n".join(
        [
            f"/* {CREDIT}\n *\n{_RULES} */\n#ifndef {guard}\n#define {guard}",
            "\n".join(f"#include <{name}>" for name in includes),
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *more,
            *parts,
            "#ifdef __cplusplus\n}\n#endif",
            "#endif\n",
        ]
    )
