"""Reads the C signature of a plain function, from text or from the function's own object."""

import ctypes
import importlib
import re
from typing import Any, NamedTuple

import numpy as np

from cyxla.errors import ArgumentError

_TYPES: dict[str, Any] = {
    "double": np.float64,
    "float": np.float32,
    "int": np.intc,
    "unsigned": np.uintc,
    "unsigned int": np.uintc,
    "long": ctypes.c_long,
    "long int": ctypes.c_long,
    "unsigned long": ctypes.c_ulong,
    "long long": np.longlong,
    "unsigned long long": np.ulonglong,
    "size_t": np.uintp,
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "Py_ssize_t", "intptr_t"), np.intp),
    **{f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (32, 64)},
    **{name: name for name in ("float64", "float32", "int64", "int32", "uint64", "uint32")},
}
_KINDS = "|".join(sorted(_TYPES, key=len, reverse=True))
_FUNCTION = re.compile(rf"(void|{_KINDS})\b ?(?:\w+|\( ?\* ?\w* ?\))? ?\((.*)\) ?;?")
_PARAMETER = re.compile(
    rf"(const )?({_KINDS})\b( const\b)? ?(\*)? ?(?:const\b|restrict\b)? ?"
    r"(\w*) ?((?:\[ ?\w* ?\] ?)*)"
)
_PARTS_OF_TYPES = ("double", "complex", "_Complex", "char", "short", "long")
_CYTHONS_OWN = "__pyx_skip_dispatch"
_MOST_FLOATS, _MOST_WORDS = 8, 12  # as in libcyxla


class CParameter(NamedTuple):
    """`axes` is None for a number. Each is a length or a name; a lone "" stands for any shape."""

    name: str
    dtype: np.dtype[Any]
    axes: tuple[str, ...] | None
    is_output: bool


class Declaration(NamedTuple):
    """A function's parameters and its result, which is None for `void`."""

    result: np.dtype[Any] | None
    parameters: tuple[CParameter, ...]

    def is_given(self, parameter: CParameter) -> bool:
        """Whether a call passes it. Outputs are made, and lengths come from the arrays."""
        lengths = _known_lengths(self.parameters)
        return not (parameter.is_output or parameter.name in {*lengths, _CYTHONS_OWN})


def _known_lengths(parameters: tuple[CParameter, ...]) -> set[str]:
    """Those of the arrays that are read."""
    return {axis for x in parameters if not x.is_output for axis in x.axes or ()}


def _parameter(position: int, text: str, whole: str) -> CParameter:
    if not (found := _PARAMETER.fullmatch(text.strip())) or found[5] in _PARTS_OF_TYPES:
        raise ArgumentError(
            f"The parameter {text.strip()!r} of {whole!r} is not understood. It must be a double, "
            "a float, an integer of 32 or 64 bits, or an array such as `const double x[n]`."
        )
    before, kind, after, star, name, brackets = found.groups()
    axes = tuple(re.findall(r"\[ ?(\w*) ?\]", brackets)) or (("",) if star else None)
    is_output = axes is not None and not (before or after)
    if axes and "" in axes and (is_output or len(axes) > 1 or (star and brackets)):
        raise ArgumentError(
            f"The size of {text.strip()!r} in {whole!r} is unknown. Write `const double *x` for an "
            "array that is read, and `double out[3]` or `double out[n]` for one that is written."
        )
    return CParameter(name or f"arg{position}", np.dtype(_TYPES[kind]), axes, is_output)


def parse(text: object) -> Declaration:
    """From text such as `double(double)` or `void f(int n, const double x[n], double out[n])`."""
    if not (found := isinstance(text, str) and _FUNCTION.fullmatch(" ".join(text.split()))):
        raise ArgumentError(
            f"{text!r} is no C signature of numbers and arrays. Write one such as "
            '"double(double)" or "void(int n, const double x[n], double out[n])".'
        )
    texts = [] if found[2].strip() in ("", "void") else found[2].split(",")
    parameters = tuple(_parameter(k, each, found[0]) for k, each in enumerate(texts))
    lengths = _known_lengths(parameters)
    for x in parameters:
        if unknown := [a for a in x.axes or () if not a.isdecimal() and a not in lengths]:
            raise ArgumentError(
                f"The length {unknown[0]} of {x.name} in {text!r} is that of no array that is "
                "read. Give it as a number."
            )
    floats = sum(x.axes is None and x.dtype.kind == "f" for x in parameters)
    if floats > _MOST_FLOATS or len(parameters) - floats > _MOST_WORDS:
        raise ArgumentError(
            f"{text!r} has more than {_MOST_FLOATS} real numbers, or more than {_MOST_WORDS} "
            "integers and arrays. Pass some of them in one array."
        )
    if found[1] == "void" and not any(x.is_output for x in parameters):
        raise ArgumentError(f"{text!r} gives nothing. Return a number, or write to an array.")
    return Declaration(None if found[1] == "void" else np.dtype(_TYPES[found[1]]), parameters)


def text_of(function: Any) -> str:
    """The signature that a ctypes or cffi function, or one of Cython's capsules, carries."""
    if type(function).__name__ == "PyCapsule":
        return repr(function).partition('"')[2].rpartition('"')[0]
    if type(function).__module__ == "_cffi_backend":
        return str(importlib.import_module("cffi").FFI().typeof(function).cname)
    if getattr(function, "argtypes", None) is None:
        raise ArgumentError('Give the C signature too, as in cx.c_function(f, "double(double)").')

    def name(kind: Any) -> str:
        if issubclass(kind, ctypes._Pointer):
            return f"{name(kind._type_)} *"
        return np.dtype(kind).name if kind is not ctypes.c_void_p else "void *"

    result = name(function.restype) if function.restype else "void"
    return f"{result}({', '.join(map(name, function.argtypes))})"
