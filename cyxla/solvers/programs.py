"""Compiles the programs that a solver calls, all in float64, and holds their parameters."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.compiler import compile_program
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.program.limits import explaining_recursion
from cyxla.program.lowered import LoweredProgram
from cyxla.program.lowering import lower_leaves
from cyxla.program.packing import program_of
from cyxla.program.shapes import argument_names, is_key, leaf_names
from cyxla.program.tracing_errors import naming_the_users_code
from cyxla.signature import Spec
from cyxla.solvers.trees import as_array, c_ints, conform, is_number_list, split
from cyxla.sparse import zeros

_COMPILE_OPTIONS = (
    "disk_cache",
    "engine",
    "generator",
    "host_callbacks",
    "structural_zeros",
    "target",
    "threads",
)


def _parameter(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array) and is_key(value.dtype):
        raise ArgumentError(f"{name} holds a PRNG key. Pass jax.random.key_data(key) instead.")
    array = as_array(f"A leaf of {name}", value)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float64)
    return array.astype(np.complex128) if np.iscomplexobj(array) else array


@dataclass(frozen=True)
class Params:
    """The last argument of a user's functions, which may change between solves."""

    structure: Any  # None if the functions take no such argument
    leaves: tuple[Spec, ...] = ()
    first: tuple[bytes, ...] = ()
    name: str = "params"

    @classmethod
    def of(cls, example: Any, name: str = "params") -> "Params":
        """Floats become float64, and a list of numbers an array."""
        if example is None:
            return cls(None, name=name)
        tree = jax.tree.map(
            functools.partial(_parameter, name),
            example,
            is_leaf=lambda node: type(node) is list and is_number_list(node),
        )
        arrays, structure = jax.tree.flatten(tree)
        named = zip(leaf_names(name, tree), arrays, strict=True)
        specs = tuple(Spec(name, array.shape, array.dtype) for name, array in named)
        return cls(structure, specs, tuple(array.tobytes() for array in arrays), name)

    @property
    def names(self) -> list[str]:
        """Of the leaves."""
        return [spec.name for spec in self.leaves]

    def examples(self) -> list[Any]:
        """The first values of the leaves."""
        return self.unpack(self.first)

    def unpack(self, packed: Sequence[bytes]) -> list[Any]:
        """The leaves whose memory `pack` gave."""
        pairs = zip(self.leaves, packed, strict=True)
        return [np.frombuffer(data, spec.dtype).reshape(spec.shape) for spec, data in pairs]

    def arguments(self, leaves: tuple[Any, ...]) -> tuple[Any, ...]:
        """What to pass after a function's own arguments."""
        return () if self.structure is None else (self.structure.unflatten(leaves),)

    def pack(self, params: Any) -> list[bytes]:
        """The memory of each leaf; that of the first values for None."""
        if params is None:
            return list(self.first)
        if self.structure is None:
            raise ArgumentError(
                f"The problem was made without {self.name}. Give it an example: "
                f"Problem(..., {self.name}=...)."
            )
        arrays = map(conform, self.leaves, split(self.name, self.structure, params))
        return [array.tobytes() for array in arrays]


def check_function(name: str, function: object) -> None:
    """Raises unless it can be called."""
    if not callable(function):
        raise ArgumentError(f"{name} must be a JAX function, but is a {type(function).__name__}.")


def check_options(options: Mapping[str, Any], advice: str = "") -> None:
    """Raises for a keyword that is neither the solver's nor the compiler's."""
    if unknown := options.keys() - _COMPILE_OPTIONS:
        raise ArgumentError(
            f"There is no keyword {min(unknown)!r}. {advice}The compiler's options are "
            f"{', '.join(_COMPILE_OPTIONS)}."
        )


def caching(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the compiler's options that a sparse derivative takes too."""
    return {"disk_cache": options.get("disk_cache", True)}


def scalar(name: str, result: Any) -> jax.Array:
    """While tracing: a function's result, which must be one real number."""
    leaves = list(map(jnp.asarray, jax.tree.leaves(result)))
    if len(leaves) != 1 or leaves[0].size != 1 or leaves[0].dtype.kind in "bc":
        found = ", ".join(f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves) or "nothing"
        raise ArgumentError(f"{name} must return one real number, but returns {found}.")
    number: jax.Array = leaves[0].astype(jnp.float64).reshape(())
    return number


def gradient_of(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """In reverse mode; or in forward mode where JAX has no other, as through `while_loop`."""

    def gradient(*arguments: Any) -> jax.Array:
        try:
            return jnp.asarray(jax.grad(function)(*arguments))
        except (ValueError, NotImplementedError):
            return jnp.asarray(jax.jacfwd(function)(*arguments))

    return gradient


def traced_once(function: Callable[..., Any], leaves: Sequence[str]) -> Callable[..., Any]:
    """`jax.jit` of a wrapper that ends in `*leaves`, whose errors speak of the user's code."""
    jitted = jax.jit(function)

    def call(*arguments: Any) -> Any:
        with naming_the_users_code(function.__name__, leaves):
            return jitted(*arguments)

    return call


def structure_of(pattern: Any) -> bytes:
    """A sparse matrix's rows and then its columns, as C ints."""
    return c_ints(np.concatenate([pattern.rows, pattern.cols]))


def build(
    name: str,
    function: Callable[..., Any],
    examples: list[Any],
    options: Mapping[str, Any],
    params: Params | None = None,
) -> Executable:
    """Compiles a function of flat arguments for this process's CPU. `params` names the last."""
    last = params.names if params else []
    with explaining_recursion(name):
        program, _ = lower_leaves(
            function,
            argument_names(function, len(examples) - len(last)) + last,
            examples,
            name=name,
            platform="cpu",
            host_callbacks=options.get("host_callbacks", False),
        )
    return _compile(program, options)


def with_structural_zeros(executable: Executable, options: Mapping[str, Any]) -> Executable:
    """What `build` gave, compiled again if it multiplies by zeros that it may not have dropped."""
    program = replace(program_of(executable._saved), callbacks=executable._callbacks)
    masked = zeros.masked(program)
    return executable if masked is program else _compile(masked, options)


def _compile(program: LoweredProgram, options: Mapping[str, Any]) -> Executable:
    rest = {name: value for name, value in options.items() if name != "host_callbacks"}
    return compile_program(program, **{"structural_zeros": True, **rest})[0]
