"""`cx.jit`: a function that compiles itself for each kind of arguments that it meets."""

import copy
import enum
import functools
import inspect
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import jax
import numpy as np

from cyxla import _call, _selecting, jax_private
from cyxla.arguments import refuse_masked
from cyxla.compiler import compile_program
from cyxla.errors import ArgumentError, PerformanceWarning, warn
from cyxla.function import CompiledFunction, check_options, compile, platform_of
from cyxla.holding import Held, call_unheld
from cyxla.program.limits import explaining_recursion
from cyxla.program.lowering import lower_remembered, name_of
from cyxla.program.shapes import argument_names, is_key, is_number, leaf_names, parameter_names

_MANY_COMPILATIONS = 10
#: Leaves of these types are static wherever they stand, as functions are.
_ALWAYS_STATIC = (str, bytes, enum.Enum, np.dtype, frozenset, range, os.PathLike)


@jax.tree_util.register_pytree_with_keys_class
class _Instance:
    """The `self` of a plain class, as a pytree of its attributes, so that changes to them count."""

    def __init__(self, value: Any, attributes: dict[str, Any]) -> None:
        self.value, self.attributes = value, attributes

    def tree_flatten(self) -> Any:
        return list(self.attributes.values()), (type(self.value), *self.attributes)

    def tree_flatten_with_keys(self) -> Any:
        pairs = [(jax.tree_util.GetAttrKey(name), x) for name, x in self.attributes.items()]
        return pairs, self.tree_flatten()[1]

    @classmethod
    def tree_unflatten(cls, names: Any, values: Any) -> "_Instance":
        return cls(None, dict(zip(names[1:], values, strict=True)))


@jax.tree_util.register_pytree_node_class
@dataclass
class _Partition:
    """A result with static leaves, such as a network's activations, which no program returns."""

    arrays: Sequence[Any]
    structure: Any
    statics: dict[int, Any]
    merges: bool = False  # whether unflattening gives the result itself, as it must after tracing

    def tree_flatten(self) -> Any:
        return self.arrays, (self.structure, self.statics, self.merges)

    @classmethod
    def tree_unflatten(cls, rest: Any, arrays: Sequence[Any]) -> Any:
        structure, statics, merges = rest
        if not merges:
            return cls(arrays, *rest)
        leaves = list(arrays)
        for place, leaf in statics.items():
            leaves.insert(place, leaf)
        return structure.unflatten(leaves)


@dataclass(frozen=True, eq=False)
class _Identity:
    """An object that cannot be hashed, and so counts as itself alone."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _is_always_static(leaf: Any) -> bool:
    return callable(leaf) or isinstance(leaf, _ALWAYS_STATIC)


def _statics(function: Any, numbers: Any, names: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Each static argument by position and by name, as far as it has both."""
    numbers = [numbers] if isinstance(numbers, int) else list(numbers or ())
    names = [names] if isinstance(names, str) else list(names or ())
    known = parameter_names(function)
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        parameters = inspect.signature(lambda *args, **kwargs: None).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    for number in numbers:
        is_open = inspect.Parameter.VAR_POSITIONAL in kinds
        if type(number) is not int or not (is_open or -len(known) <= number < len(known)):
            raise ArgumentError(
                f"static_argnums has {number!r}, but {name_of(function)} takes {len(known)} "
                "arguments by position."
            )
    for name in names:
        if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ArgumentError(f"static_argnames has {name!r}, which is no argument here.")
    positions = {*numbers, *(known.index(name) for name in names if name in known)}
    keywords = {*names, *(known[k] for k in numbers if 0 <= k < len(known))}
    return tuple(sorted(positions)), tuple(sorted(keywords))


def reduce_decorated(decorated: Any, settings: dict[str, Any]) -> Any:
    """For a pickle: its name, if it has taken the place of its function; else how to make it."""
    found: Any = sys.modules.get(decorated.__module__)
    for name in (path := getattr(decorated, "__qualname__", "")).split("."):
        found = getattr(found, name, None)
    return path if found is decorated else (type(decorated), (decorated.__wrapped__, settings))


class JitFunction(_selecting.Selector):
    """What `cx.jit` returns. Any number of threads may call it."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"cx.jit takes a function, but got a {type(function).__name__}.")
        self._settings, self._options = settings, dict(settings)
        declared = (self._options.pop(name, ()) for name in ("static_argnums", "static_argnames"))
        self._positions, self._keywords = _statics(function, *declared)
        self._how = {name: self._options.pop(name) for name in ("host_callbacks", "cache_key")}
        self._platform = self._options.pop("platform", None)
        check_options("cx.jit", self._options)
        flatten = jax.tree_util.default_registry.flatten
        super().__init__(flatten, jax.enable_x64, self._positions, self._keywords)
        functools.update_wrapper(self, function, updated=())
        self._lock, self._compilations = threading.RLock(), 0

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return reduce_decorated(self, self._settings)

    def __repr__(self) -> str:
        return f"<cyxla.jit of {name_of(self.__wrapped__)}>"

    def compile(self, /, *args: Any, **kwargs: Any) -> CompiledFunction:
        """`cx.compile` for arguments like these, to save, export or explain."""
        return compile(
            self.__wrapped__,
            *args,
            kwargs=kwargs,
            static_argnums=[k for k in self._positions if -len(args) <= k < len(args)],
            static_argnames=[name for name in self._keywords if name in kwargs],
            platform=self._platform,
            **self._how,
            **self._options,
        )

    # The rest is called by the base class.

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return call_unheld(self.__wrapped__, args, kwargs)

    def _instance(self, value: Any) -> Any:
        is_plain = jax.tree_util.all_leaves([value]) and not hasattr(value, "__array__")
        return _Instance(value, vars(value)) if is_plain and hasattr(value, "__dict__") else value

    def _fixed_leaves(self, tree: Any) -> bytes:
        """Python's numbers are static in an instance, and in a module as Equinox has them."""
        owners = _Instance, getattr(sys.modules.get("equinox"), "Module", _Instance)
        flags = b""
        for part in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, (*owners, Held))):
            within = self._fixed_leaves(part.value) if isinstance(part, Held) else b""
            flags += within or bytes([isinstance(part, owners)]) * len(jax.tree.leaves(part))
        return flags * any(flags)

    def _examine(self, leaf: Any, is_fixed: bool) -> tuple[Any, Any] | None:
        """The array of an unusual leaf, or None if it is static, and a note. None for a tracer."""
        if isinstance(leaf, jax.core.Tracer):
            return None
        if isinstance(leaf, jax.Array):
            if is_key(leaf.dtype):
                return np.asarray(jax.random.key_data(leaf)), str(leaf.dtype)
            return np.asarray(leaf), leaf.aval.weak_type or None
        if hasattr(leaf, "__array__") and not isinstance(leaf, (type, *_ALWAYS_STATIC)):
            refuse_masked(f"An argument of {name_of(self.__wrapped__)}", leaf)
            if (array := np.asarray(leaf)).dtype.kind in "biufc" or array.dtype.name == "bfloat16":
                return array, None
        if not (is_fixed or _is_always_static(leaf)):
            raise ArgumentError(
                f"An argument of {name_of(self.__wrapped__)} holds a {type(leaf).__name__}, which "
                "is no array of numbers and no pytree. Make it static, with static_argnames."
            )
        try:
            hash(leaf)
        except TypeError:
            return None, _Identity(leaf)
        return None, (type(leaf), leaf)

    def _unhashable(self, error: Exception) -> ArgumentError:
        return ArgumentError(
            f"A static argument of {name_of(self.__wrapped__)} cannot be hashed or compared: "
            f"{error}. Pass a tuple in place of a list, and do not make an array static."
        )

    def _compile(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        given: tuple[Any, ...],
        named: dict[str, Any],
        notes: list[Any],
    ) -> _call.Dispatcher | None:
        """`given` and `named` lack the static arguments. It gives None while JAX traces."""
        if jax_private.is_tracing():  # the function may close over its tracers
            return None
        function, name = self.__wrapped__, name_of(self.__wrapped__)
        leaves = jax.tree.leaves(tree := (given, named))
        structure: Any = jax.tree.structure(tree)
        trees = [
            *zip(argument_names(function, len(given)), given, strict=True),
            *sorted(named.items()),
        ]
        names = [leaf for pair in trees for leaf in leaf_names(*pair)]
        marks = self._fixed_leaves(tree) or bytes(len(leaves))
        examples = dict(enumerate(map(self._example, leaves, marks)))
        examples = {k: example for k, example in examples.items() if example is not None}

        def flat(*values: Any) -> Any:
            traced = dict(zip(examples, values, strict=True))
            own, more = structure.unflatten(traced.get(k, leaf) for k, leaf in enumerate(leaves))
            own = list(own)
            if own and isinstance(own[0], _Instance):
                own[0], attributes = copy.copy(args[0]), own[0].attributes
                vars(own[0]).update(attributes)
            for position in itertools.takewhile(lambda k: k < len(args), self._positions):
                own[position] = args[position]
            return self._partition(call_unheld(function, own, kwargs | more))

        self._count(name)
        with explaining_recursion(name):
            program, results = lower_remembered(
                flat,
                [names[k] for k in examples],
                list(examples.values()),
                self._how["cache_key"],
                (structure, notes),
                name=name,
                platform=platform_of(self._platform, self._options),
                host_callbacks=self._how["host_callbacks"],
            )
        if (root := results.node_data()) and root[0] is _Partition:
            partition = results.unflatten([0] * results.num_leaves)
            results = jax.tree.structure(replace(partition, merges=True))
        return _Variant(compile_program(program, **self._options)[0], results)

    def _partition(self, result: Any) -> Any:
        leaves, structure = jax.tree.flatten(result)
        marks = self._fixed_leaves(result) or bytes(len(leaves))
        statics = {
            k: leaf
            for k, (leaf, is_fixed) in enumerate(zip(leaves, marks, strict=True))
            if not hasattr(leaf, "__array__") and (is_fixed or _is_always_static(leaf))
        }
        arrays = [leaf for k, leaf in enumerate(leaves) if k not in statics]
        return _Partition(arrays, structure, statics) if statics else result

    def _example(self, leaf: Any, is_fixed: int) -> Any:
        """None for what is static."""
        if is_number(leaf):
            is_long = type(leaf) is int and not -(2**31) <= leaf < 2**31
            return None if is_fixed else np.int64(0) if is_long else leaf
        array, _ = self._examine(leaf, bool(is_fixed)) or (None, None)
        return leaf if isinstance(leaf, jax.Array) else array

    def _count(self, name: str) -> None:
        self._compilations += 1
        if self._compilations == _MANY_COMPILATIONS:
            warn(
                f"{name} is being compiled for the {_MANY_COMPILATIONS}th time: its arguments keep "
                "having a new shape, dtype or static value. Pad arrays to a few sizes, use "
                "cx.vectorize for batches, and pass the numbers that change as arrays.",
                PerformanceWarning,
            )


class _Variant(_call.Dispatcher):
    """It keeps its executable, and so the host callbacks, alive."""

    def __init__(self, executable: Any, results: Any) -> None:
        super().__init__(executable._runner, -1, jax.tree.structure(()), (), results)
        self.executable = executable


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JitFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    host_callbacks: bool = True,
    cache_key: str | None = None,
    **options: Any,
) -> Any:
    """A decorator like `jax.jit`, whose function returns NumPy arrays.

    It compiles for each new shape, dtype and static value. Under `jax.grad`, `jax.vmap` or any
    other tracing, it is the function that was decorated.

    Args:
        function: A JAX function or a method.
        static_argnums: The positions of arguments whose values are compiled in.
        static_argnames: The names of such arguments.
        host_callbacks: Whether the function may call back into Python.
        cache_key: As for `cx.lower`.
        **options: Those of `cx.compile`. `jax.jit`'s hints, such as `donate_argnums`, are ignored.
    """
    for hint in "donate_argnums", "donate_argnames", "inline", "keep_unused":
        options.pop(hint, None)
    for name, value in ("static_argnums", static_argnums), ("static_argnames", static_argnames):
        options[name] = value if isinstance(value, int | str | None) else tuple(value)
    settings = options | {"host_callbacks": host_callbacks, "cache_key": cache_key}
    if function is None:
        return functools.partial(JitFunction, settings=settings)
    return JitFunction(function, settings)
