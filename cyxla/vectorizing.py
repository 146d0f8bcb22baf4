"""`cx.vectorize`: a function of one item, as a NumPy gufunc over batches of any shape."""

import functools
import math
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cyxla import _batches
from cyxla.arguments import refuse_masked
from cyxla.compiler import compile_program
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.function import check_options
from cyxla.jitting import reduce_decorated
from cyxla.program.lowering import lower_leaves, name_of
from cyxla.program.module import operations, parse
from cyxla.program.shapes import argument_names, is_number

Core = tuple[str, ...]

_GROUP = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"({_GROUP}(?:,{_GROUP})*)->({_GROUP}(?:,{_GROUP})*)")
#: One call takes a block of items, which is about this many element operations, within limits.
_BLOCK_WORK, _LEAST_BLOCK, _MOST_BLOCK = 4096, 8, 256
#: An argument of this size that has no batch is not repeated for each item of a block.
_SHARED_SIZE = 32
_MOST_PLANS = 256


class _Kernel(NamedTuple):
    executable: Executable
    block: int
    cores: tuple[int, ...]  # as `_batches.run` takes them
    results: list[tuple[tuple[int, ...], Any]]  # the shape and dtype of one item


def _parse(signature: Any) -> tuple[list[Core], list[Core]]:
    found = isinstance(signature, str) and _SIGNATURE.fullmatch(signature)
    if not found:
        raise ArgumentError(
            f"signature={signature!r} is not that of a gufunc. Give each argument's and result's "
            'own axes, as in "(3),(n,n)->(),(n)".'
        )
    inputs, outputs = (re.findall(r"\((.*?)\)", side) for side in found.groups())
    return [tuple(re.findall(r"\w+", x)) for x in inputs], [
        tuple(re.findall(r"\w+", x)) for x in outputs
    ]


def _bind(what: str, shape: tuple[int, ...], core: Core, sizes: dict[str, int]) -> None:
    wanted = [
        int(x) if x.isdecimal() else sizes.setdefault(x, n)
        for x, n in zip(core, shape, strict=False)
    ]
    if len(shape) != len(core) or tuple(wanted) != shape:
        known = ", ".join(x if x not in sizes else f"{x}={sizes[x]}" for x in core)
        raise ArgumentError(f"{what} has the own axes {shape}, but the signature says ({known}).")


def _block_for(program: Any) -> int:
    """So long that calling costs little, and so short that a small batch wastes little."""
    with parse(program) as module:
        found = operations(module)
        if any(op.name in ("stablehlo.while", "stablehlo.custom_call") for op in found):
            return 2 * _LEAST_BLOCK
        work = sum(math.prod(getattr(x.type, "shape", ())) for op in found for x in op.results)
    return min(max(2 ** int(math.log2(_BLOCK_WORK / max(work, 1) + 1)), _LEAST_BLOCK), _MOST_BLOCK)


class VectorizedFunction:
    """What `cx.vectorize` returns. Any number of threads may call it."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        if not callable(function):
            raise ArgumentError(
                f"cx.vectorize takes a function, but got a {type(function).__name__}."
            )
        self._settings, self._options, self._name = settings, dict(settings), name_of(function)
        given = self._options.pop("signature")
        self.signature: str | None = "".join(given.split()) if isinstance(given, str) else given
        self._host_callbacks = self._options.pop("host_callbacks", False)
        self._cores = None if self.signature is None else _parse(self.signature)
        check_options("cx.vectorize", self._options)
        functools.update_wrapper(self, function, updated=())
        self._traced_once = jax.jit(lambda *items: function(*items))
        self._kernels: dict[Any, _Kernel] = {}
        self._plans: dict[Any, Any] = {}  # for `_batches.run_again`
        self._lock = threading.RLock()

    def __reduce__(self) -> Any:
        return reduce_decorated(self, self._settings)

    def __repr__(self) -> str:
        return f"<cyxla.vectorize of {self._name}{self.signature or ''}>"

    def _compile(self, key: Any, cores: Sequence[Core]) -> _Kernel:
        """The key has the shape and dtype of an item of each argument, and whether all share it."""
        names, sizes = argument_names(self.__wrapped__, len(key)), dict[str, int]()
        for name, (shape, _, _), core in zip(names, key, cores, strict=True):
            _bind(f"Argument {name!r}", shape, core, sizes)
        lower = functools.partial(
            lower_leaves, name=self._name, platform="cpu", host_callbacks=self._host_callbacks
        )
        items = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in key]
        single, structure = lower(self._traced_once, names, items)
        specs = single.signature.outputs
        wanted = self._cores[1] if self._cores else [()] * len(specs)
        if len(specs) != len(wanted) or structure.num_nodes - len(specs) != (len(specs) > 1):
            raise ArgumentError(
                f"{self._name} must return {len(wanted)} arrays, as a tuple if there are several, "
                f"but returns {structure}."
            )
        for spec, core in zip(specs, wanted, strict=True):
            _bind(f"The {spec.name} of {self._name}", spec.shape, core, sizes)
        block, axes = _block_for(single), [None if is_shared else 0 for _, _, is_shared in key]
        blocks = [
            x if axis is None else jax.ShapeDtypeStruct((block, *x.shape), x.dtype)
            for x, axis in zip(items, axes, strict=True)
        ]
        batched = jax.vmap(self._traced_once, tuple(axes), axis_size=block)
        executable = compile_program(lower(batched, names, blocks)[0], **self._options)[0]
        ranks = [-1 if is_shared else len(shape) for shape, _, is_shared in key] + [
            *map(len, wanted)
        ]
        return _Kernel(executable, block, tuple(ranks), [(x.shape, x.dtype) for x in specs])

    def _arrays(self, args: Sequence[Any]) -> list[Any]:
        """Python's numbers follow the arrays, as in NumPy."""
        for value in args:
            refuse_masked(f"An argument of {self._name}", value)
        arrays = [x if is_number(x) else np.asarray(x) for x in args]
        others = [x.dtype for x in arrays if not is_number(x)]
        if any(dtype.kind in "OSUMm" for dtype in others):
            raise ArgumentError(f"The arguments of {self._name} must be arrays of numbers.")
        if len(others) < len(arrays):
            floats = [dtype for dtype in others if dtype.kind == "f"]
            arrays = [
                np.asarray(x, np.result_type(*floats, x))
                if type(x) in (float, complex)
                else np.asarray(x)
                for x in arrays
            ]
        return arrays

    def __call__(self, *args: Any, out: Any = None) -> Any:
        found = _batches.run_again(self._plans, args, jax.enable_x64.value) if out is None else None
        if found is None:
            return self._call(args, out)
        return found[0] if len(found) == 1 else tuple(found)

    def _call(self, args: Sequence[Any], out: Any) -> Any:
        cores = self._cores[0] if self._cores else [()] * len(args)
        if len(args) != len(cores) or not args:
            raise ArgumentError(
                f"{self._name} takes {len(cores) or 'some'} arguments by position, but got "
                f"{len(args)}."
            )
        if any(isinstance(value, jax.core.Tracer) for value in args):
            if out is not None:
                raise ArgumentError("While JAX traces, there is no `out`. Use the result.")
            return jnp.vectorize(self.__wrapped__, signature=self.signature)(
                *map(jnp.asarray, args)
            )
        arrays, key, batches = self._arrays(args), [], []
        for k, (array, core) in enumerate(zip(arrays, cores, strict=True)):
            cut = max(array.ndim - len(core), 0)
            if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
                item = array[(0,) * cut + (...,)] if array.size else array
                if not (item.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
                    array = arrays[k] = array.astype(array.dtype.newbyteorder("="), order="C")
            key.append((array.shape[cut:], array.dtype, not cut and array.size >= _SHARED_SIZE))
            batches.append(array.shape[:cut])
        kernel = self._kernel(tuple(key), cores)
        targets = [] if out is None else self._targets(out, kernel)
        batches += [
            x.shape[: x.ndim - len(shape)]
            for x, (shape, _) in zip(targets, kernel.results, strict=False)
        ]
        batch = batches[0] if len(set(batches)) == 1 else self._broadcast(batches)
        results = [
            self._room(targets[k] if targets else None, batch + shape, dtype, arrays + targets[:k])
            for k, (shape, dtype) in enumerate(kernel.results)
        ]
        _batches.run(kernel.executable._runner, kernel.block, arrays + results, kernel.cores, batch)
        if batch and not targets:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            kinds = jax.enable_x64.value, *(fact for x in arrays for fact in (x.shape, x.dtype))
            made = [(result.shape, result.dtype) for result in results]
            self._plans[kinds] = kernel.executable._runner, kernel.block, kernel.cores, batch, made
        for target, result in zip(targets, results, strict=False):
            if target is not result:
                target[...] = result
        results = targets or [result if result.ndim else result[()] for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _kernel(self, key: Any, cores: Sequence[Core]) -> _Kernel:
        whole = key, jax.enable_x64.value
        if (kernel := self._kernels.get(whole)) is None:
            with self._lock:
                kernel = self._kernels[whole] = self._kernels.get(whole) or self._compile(
                    key, cores
                )
        return kernel

    def _broadcast(self, batches: list[tuple[int, ...]]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(*batches)
        except ValueError:
            raise ArgumentError(
                f"The batches of {self._name} do not broadcast: {', '.join(map(str, batches))}."
            ) from None

    def _targets(self, out: Any, kernel: _Kernel) -> list[Any]:
        targets = list(out) if isinstance(out, tuple | list) else [out]
        is_array = (isinstance(x, np.ndarray) and x.flags.writeable for x in targets)
        if len(targets) != len(kernel.results) or not all(is_array):
            raise ArgumentError(
                f"`out` must be a writable NumPy array for each of the {len(kernel.results)} "
                f"results of {self._name}."
            )
        refuse_masked("`out`", targets)
        return targets

    def _room(self, target: Any, shape: tuple[int, ...], dtype: Any, others: list[Any]) -> Any:
        """The array that a result is written to: the target itself, if that is safe."""
        if target is None:
            return np.empty(shape, dtype)
        if target.shape != shape or not np.can_cast(dtype, target.dtype, "same_kind"):
            raise ArgumentError(
                f"`out` must take {dtype}{list(shape)}, but is {target.dtype}{list(target.shape)}."
            )
        is_free = not any(np.may_share_memory(target, other) for other in others)
        is_right = target.dtype == dtype and target.flags.c_contiguous and target.flags.aligned
        return target if is_free and is_right else np.empty(shape, dtype)


def vectorize(
    function: Callable[..., Any] | None = None, /, *, signature: str | None = None, **options: Any
) -> Any:
    """Makes a function of one item take batches of any shape, with broadcasting and `out=`.

    It compiles once for each set of dtypes and own axes. Several items run at once, in the lanes of
    the CPU's vector registers. It serves as a decorator too.

    Args:
        function: A JAX function that takes arrays, and returns one or a tuple of them.
        signature: The own axes of each argument and result, as in `"(3),(n)->()"`. By default they
            are all numbers.
        **options: `host_callbacks`, and those of `cx.compile_program`.
    """
    settings = options | {"signature": signature}
    if function is None:
        return functools.partial(VectorizedFunction, settings=settings)
    return VectorizedFunction(function, settings)
