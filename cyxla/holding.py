"""`cx.hold`: a pytree that stays in one native buffer between calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from cyxla.errors import ArgumentError


class _Structure:
    """A PyTreeDef with its leaves' paths. One that a call passes on is found equal at once."""

    def __init__(self, tree: Any) -> None:
        found = jax.tree.leaves_with_path(tree)
        self.treedef: Any = jax.tree.structure(tree)
        self.paths = [jax.tree_util.keystr(path) for path, _ in found]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Structure) and self.treedef == other.treedef)

    def __hash__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return str(self.treedef)


@jax.tree_util.register_pytree_with_keys_class
class Held:
    """The arrays of a pytree. Its attributes and items are those of `value`."""

    _structure: _Structure
    _contents: Any  # its leaves, or a native block

    def __init__(self, structure: _Structure, contents: Any) -> None:
        vars(self).update(_structure=structure, _contents=contents)

    @functools.cached_property
    def _leaves(self) -> Any:
        return self._contents.arrays() if hasattr(self._contents, "arrays") else self._contents

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self._structure, self._leaves)

    @property
    def value(self) -> Any:
        """A new pytree of the same arrays, so writing into one changes what a call is given."""
        return self._structure.treedef.unflatten(self._leaves)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, key: Any) -> Any:
        return self.value[key]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentError(
            f"{key!r} cannot be replaced in a held pytree. Write into its array, with [...] = "
            "values; or change `.value`, and hold that."
        )

    def __repr__(self) -> str:
        return f"cyxla.hold({self.value!r})"

    def tree_flatten(self) -> Any:
        """For JAX."""
        return self._leaves, self._structure

    def tree_flatten_with_keys(self) -> Any:
        """For JAX."""
        return list(zip(self._structure.paths, self._leaves, strict=True)), self._structure

    @classmethod
    def tree_unflatten(cls, structure: _Structure, leaves: Sequence[Any]) -> "Held":
        """For JAX."""
        return cls(structure, leaves)


def hold(tree: Any) -> Held:
    """Keeps a large pytree in one native buffer, for a loop such as `data = step(data)`.

    A function of `cx.jit` or `cx.compile` that is given it sees the pytree itself. Whatever it
    returns with the same structure, alone or in a tuple, is held too.
    """
    return tree if isinstance(tree, Held) else Held(_Structure(tree), jax.tree.leaves(tree))


def call_unheld(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """While tracing: gives a function the pytrees that are held, and holds those it returns."""
    structures = [x._structure for x in (*args, *kwargs.values()) if isinstance(x, Held)]
    if not structures:
        return function(*args, **kwargs)

    def released(value: Any) -> Any:
        return (
            value._structure.treedef.unflatten(value._leaves) if isinstance(value, Held) else value
        )

    def held(value: Any) -> Any:
        leaves, treedef = jax.tree.flatten(value)
        return next((Held(x, leaves) for x in structures if x.treedef == treedef), value)

    result = held(function(*map(released, args), **{k: released(x) for k, x in kwargs.items()}))
    return tuple(map(held, result)) if type(result) is tuple else result
