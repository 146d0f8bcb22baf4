"""`cx.c_function`: a plain C function as a JAX function."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla import jax_private, shared_libraries, system
from cyxla.c_declarations import CParameter, Declaration, parse, text_of
from cyxla.errors import ArgumentError, LoweringError
from cyxla.plugins import handlers

_BY_VALUE, _INPUT_ARRAY, _OUTPUT_ARRAY = 1, 2, 3  # as in libcyxla
#: By address, the names that were made up for this process.
_made_up: dict[int, str] = {}


def _symbol(address: int, function: Any) -> str | None:
    """The name under which a library exports it. That of one of libm's own says so."""
    library, nearest = shared_libraries.owner_of(address)
    for name in filter(None, (getattr(function, "__name__", None), nearest)):
        if handlers.address_of(getattr(shared_libraries.libm(), name, None)) == address:
            # Microsoft's j0 is _j0.
            return handlers.LIBM + (name.removeprefix("_") if system.NAME == "Windows" else name)
        if handlers.address_of(getattr(library, name, None)) == address:
            return str(name)
    return None


def _register(address: int, function: Any, name: str | None) -> str:
    if name is not None:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ArgumentError(f"name={name!r} is no name of C. Use letters, digits and _.")
        return handlers.register_c_function(name, address, function)
    if symbol := _symbol(address, function):
        with contextlib.suppress(ArgumentError):  # another library has one of that name
            return handlers.register_c_function(symbol, address, function)
    made_up = _made_up.setdefault(address, f"{symbol or 'anonymous'}#{uuid.uuid4().hex}")
    return handlers.register_c_function(made_up, address, function)


class CFunction:
    """A JAX function that calls C, once for each element of its broadcast arguments."""

    def __init__(self, declaration: Declaration, target: str) -> None:
        self._declaration, self._target = declaration, target
        self.__name__ = (
            target.removeprefix(handlers.C_FUNCTION).removeprefix(handlers.LIBM).partition("#")[0]
        )
        self._given = list(filter(declaration.is_given, declaration.parameters))
        self._function: Any = jax.custom_jvp(lambda *arrays: self._call(*arrays))
        self._function.defjvp(self._no_rule)

    def __repr__(self) -> str:
        return f"<cyxla.c_function {self.__name__}>"

    def _no_rule(self, *_: Any) -> Any:
        raise LoweringError(
            f"The C function {self.__name__} has no derivative. Give it one with .defjvp, as for "
            "jax.custom_jvp; or keep it out of the derivative with jax.lax.stop_gradient."
        )

    def defjvp(self, rule: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """As for `jax.custom_jvp`: `rule(primals, tangents)` gives the result and its tangent."""
        self._function.defjvp(rule, symbolic_zeros)
        return rule

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._given):
            names = ", ".join(parameter.name for parameter in self._given)
            raise ArgumentError(f"{self.__name__} takes ({names}), but got {len(args)} arguments.")
        return self._function(*map(self._argument, self._given, args))

    def _argument(self, parameter: CParameter, value: Any) -> jax.Array:
        array = jnp.asarray(value)
        if array.dtype.kind == "c" or (
            parameter.dtype.kind != "f" and array.dtype.kind not in "biu"
        ):
            raise ArgumentError(
                f"{self.__name__} takes {parameter.dtype} as {parameter.name}, but got "
                f"{array.dtype}. Convert it first."
            )
        return array.astype(jax.dtypes.canonicalize_dtype(parameter.dtype))

    def _own_axes(
        self, parameter: CParameter, array: Any, sizes: dict[str, int]
    ) -> tuple[int, ...]:
        axes = parameter.axes or ()
        if axes == ("",):
            return tuple(array.shape)
        own = tuple(array.shape[max(array.ndim - len(axes), 0) :])
        wanted = [
            int(x) if x.isdecimal() else sizes.setdefault(x, n)
            for x, n in zip(axes, own, strict=False)
        ]
        if len(own) != len(axes) or list(own) != wanted:
            said = "".join(f"[{sizes.get(x, x)}]" for x in axes)
            raise ArgumentError(
                f"{self.__name__} takes {parameter.name}{said}, but got the shape {array.shape}."
            )
        return own

    def _call(self, *arrays: Any) -> Any:
        (result, parameters), sizes = self._declaration, dict[str, int]()
        given = {
            id(x): (array, self._own_axes(x, array, sizes))
            for x, array in zip(self._given, arrays, strict=True)
        }
        batch = jnp.broadcast_shapes(*(x.shape[: x.ndim - len(own)] for x, own in given.values()))
        kinds, operands, outputs = 0, [], [jax.ShapeDtypeStruct(batch, result or np.bool_)]
        with jax_private.x64(True):  # the C function's types hold whatever JAX's setting
            for k, x in enumerate(parameters):
                kind = _OUTPUT_ARRAY if x.is_output else _INPUT_ARRAY if x.axes else _BY_VALUE
                kinds |= kind << 2 * k
                if x.is_output:
                    own = tuple(int(sizes.get(axis, axis)) for axis in x.axes or ())
                    outputs.append(jax.ShapeDtypeStruct(batch + own, x.dtype))
                else:
                    array, own = given.get(id(x), (sizes.get(x.name, 0), ()))
                    operands.append(jnp.broadcast_to(jnp.asarray(array, x.dtype), batch + own))
            call = jax.ffi.ffi_call(self._target, outputs, vmap_method="broadcast_all")
            found = call(*operands, kinds=np.uint64(kinds))[result is None :]
        found = [
            jax.lax.convert_element_type(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in found
        ]
        return found[0] if len(found) == 1 else tuple(found)


def c_function(
    function: Any, signature: str | None = None, *, name: str | None = None
) -> CFunction:
    """Makes a JAX function of a C function, which must be pure and safe under threads.

    It returns the C function's result, if there is one, and then each array that it writes.

    Args:
        function: An address, a ctypes or cffi function, a `numba.cfunc`, or one of the capsules in
            a Cython module's `__pyx_capi__`. It is kept alive for good.
        signature: Its C type, such as `"double(double)"`, unless the function knows it. An array
            is `const double x[3]` if it is read, and `double out[3]` if it is written. A length may
            be a name; an integer parameter of that name is then filled in.
        name: What a saved file calls it. By default, the symbol under which a library exports it.
    """
    owner = function
    if not isinstance(function, np.ndarray) and hasattr(function, "ctypes"):  # numba's, or our own
        function = function.ctypes
    if isinstance(function, np.integer):
        function = int(function)
    if not (address := handlers.address_of(function)):
        raise ArgumentError(
            "cx.c_function takes an address, a ctypes or cffi function, a numba.cfunc or a "
            f"capsule, but got {owner!r}. From a cffi module, pass ffi.addressof(lib, name)."
        )
    declaration = parse(text_of(function) if signature is None else signature)
    handlers.share_with_jaxlib([target := _register(address, owner, name)])
    return CFunction(declaration, target)
