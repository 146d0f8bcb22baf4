"""Bare C function pointers, for SciPy, ctypes, cffi and numba.

JAX is imported only to compile, so a loaded executable gets a pointer without it.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import LowLevelCallable

from cyxla.errors import ArgumentError, Unsupported
from cyxla.executable import Executable
from cyxla.options import check_choice
from cyxla.solvers import _pointers

_C_TYPES: dict[str, Any] = {
    "int": ctypes.c_int,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
    "const double *": ctypes.POINTER(ctypes.c_double),
    "double *": ctypes.POINTER(ctypes.c_double),
}
# From the numbers of inputs and outputs to the C types of the result and the parameters.
_CONVENTIONS: dict[str, Callable[[int, int], list[str]]] = {
    "generic": lambda inputs, outputs: ["int", "const void *const *", "void *const *"],
    "arrays": lambda inputs, outputs: ["int", *["const void *"] * inputs, *["void *"] * outputs],
    "scalars": lambda inputs, outputs: ["double", *["double"] * inputs],
    "quad": lambda inputs, outputs: ["double", "int", "double *"],
    "log_density": lambda inputs, outputs: [
        *("int", "size_t", "const double *", "double *", "double *", "void *")
    ],
}


def _check_fit(executable: Executable, convention: str) -> None:
    signature = executable.signature
    specs = (*signature.inputs, *signature.outputs)
    of_numbers = convention in ("scalars", "quad")
    if of_numbers and (
        len(signature.outputs) != 1 or any(s.dtype != np.float64 or s.nbytes != 8 for s in specs)
    ):
        raise ArgumentError(
            f"The function must take float64 numbers and return one, but is {signature}. Return "
            'a single float64, or use cx.function_pointer with convention="generic".'
        )
    count = len(signature.inputs if of_numbers else specs)
    if count > (most := _pointers.MOST_ARGUMENTS.get(convention, count)):
        raise ArgumentError(
            f"The convention {convention!r} has room for {most} arguments, but {signature} needs "
            f'{count}. Use convention="generic", which has no limit.'
        )


class FunctionPointer:
    """A C function that runs an executable, valid while this object lives and safe under threads.

    `cx.function_pointer` makes one. ctypes takes it wherever it takes a pointer.
    """

    def __init__(self, executable: Executable, convention: str = "generic") -> None:
        check_choice("convention", convention, tuple(_CONVENTIONS))
        _check_fit(executable, convention)
        self._executable, self._convention = executable, convention
        self._native = _pointers.NativePointer(executable, convention)
        signature = executable.signature
        self._types = _CONVENTIONS[convention](len(signature.inputs), len(signature.outputs))

    @property
    def executable(self) -> Executable:
        """The executable that it runs."""
        return self._executable

    @property
    def address(self) -> int:
        """The function's address. Unlike `ctypes` and `cffi`, it keeps nothing alive."""
        return self._native.address

    @property
    def declaration(self) -> str:
        """Its C type, as in `double (*)(double, double)`."""
        return f"{self._types[0]} (*)({', '.join(self._types[1:]) or 'void'})"

    @property
    def error(self) -> str | None:
        """Why the first failed call failed, or None if none has."""
        return self._native.error

    @property
    def ctypes(self) -> Any:
        """A ctypes function that keeps this pointer alive. `numba.njit` code can call it."""
        prototype = ctypes.CFUNCTYPE(*(_C_TYPES.get(name, ctypes.c_void_p) for name in self._types))
        function: Any = prototype(self.address)
        function.owner = self
        return function

    def cffi(self, ffi: Any) -> Any:
        """A function of a `cffi.FFI` that keeps this pointer alive."""
        return ffi.gc(ffi.cast(self.declaration, self.address), lambda _, owner=self: None)

    @property
    def _as_parameter_(self) -> Any:
        return self.ctypes

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionPointer, (self._executable, self._convention)

    def __repr__(self) -> str:
        return f"<cyxla.FunctionPointer {self.declaration} at {self.address:#x}>"


class Integrand(LowLevelCallable):  # type: ignore[misc]
    """A `scipy.LowLevelCallable` that pickles, and that can tell why it gave NaN."""

    def __new__(cls, pointer: FunctionPointer) -> "Integrand":
        integrand: Integrand = super().__new__(cls, pointer.ctypes)
        return integrand

    @property
    def error(self) -> str | None:
        """Why the first failed call failed, or None if none has."""
        pointer: FunctionPointer = self.function.owner
        return pointer.error

    def __reduce__(self) -> tuple[Any, ...]:
        return Integrand, (self.function.owner,)


def _compiled(function: object) -> Executable | None:
    executable = getattr(function, "executable", function)
    return executable if isinstance(executable, Executable) else None


def _executable_of(function: Any, examples: tuple[Any, ...], options: dict[str, Any]) -> Executable:
    if (executable := _compiled(function)) is None:
        from cyxla.function import compile

        return compile(function, *examples, **options).executable
    if examples or options:
        raise ArgumentError(
            f"{function!r} is compiled already, so it takes no examples or options. Leave them out."
        )
    return executable


def function_pointer(
    function: Callable[..., Any] | Executable,
    /,
    *examples: Any,
    convention: str = "generic",
    **options: Any,
) -> FunctionPointer:
    """A C function pointer that runs a JAX function without the GIL.

    Args:
        function: A JAX function, or what `cx.compile`, `cx.compile_program` or `cx.load` made.
        *examples: As for `cx.compile`, if the function is not compiled yet.
        convention: The C signature. "generic" is `int f(const void *const *inputs, void *const
            *outputs)`; "arrays" is `int f(const void *x, ..., void *result, ...)`; "scalars" is
            `double f(double x, ...)`; "quad" is `double f(int count, double *x)`; and "log_density"
            is what `cx.log_density` makes. An `int` result is 0 on success, and a `double` is NaN
            after a failure.
        **options: Those of `cx.compile`.
    """
    check_choice("convention", convention, tuple(_CONVENTIONS))
    return FunctionPointer(_executable_of(function, examples, options), convention)


def _count_arguments(function: Callable[..., Any]) -> int:
    """The parameters without a default; one if there are none, or if that cannot be told."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 1
    positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return sum(p.default is p.empty for p in positional) or 1


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Widens the result of an indicator, which is boolean or integer."""
    import jax.numpy as jnp

    def integrand(*values: Any) -> Any:
        result = function(*values)
        if isinstance(result, int | jnp.ndarray) and not jnp.iscomplexobj(result):
            return jnp.asarray(result, jnp.float64)
        return result

    return integrand


def low_level_callable(
    function: Callable[..., Any] | Executable, *, arguments: int | None = None, **options: Any
) -> Integrand:
    """A function of numbers as a native integrand for `scipy.integrate.quad` and `nquad`.

    Args:
        function: Takes the variables of integration and then SciPy's `args`, each a number, and
            returns a number. It may be compiled already.
        arguments: How many it takes. The default is the number of parameters without a default.
        **options: Those of `cx.compile`.
    """
    if arguments is not None and (type(arguments) is not int or arguments < 1):
        raise ArgumentError(f"arguments={arguments!r} is no count. Pass an integer, from 1.")
    examples = (np.float64(0),) * (arguments or 0)
    if _compiled(function) is None and callable(function):
        examples = examples or (np.float64(0),) * _count_arguments(function)
        function = _in_float64(function)
    executable = _executable_of(function, examples, options)
    if executable._callbacks and executable.engine == "pjrt":
        raise Unsupported(
            "SciPy holds the GIL while it integrates, so a host callback on a plugin's thread "
            'would wait for ever. Use engine="direct", or remove the callback.'
        )
    return Integrand(FunctionPointer(executable, "quad"))
