"""Matches the arguments of a call to those that a function was compiled for."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import jax

from cyxla.errors import ArgumentError
from cyxla.holding import call_unheld
from cyxla.program.shapes import (
    abstract,
    argument_names,
    is_number,
    leaf_names,
    needs_x64,
    parameter_names,
)
from cyxla.signature import python_signature


@dataclass(frozen=True)
class Parameter:
    """One argument of the example call."""

    name: str
    by_keyword: bool  # how the function itself is given it
    structure: Any  # its PyTreeDef, or None if it is static
    static_value: Any = None

    def leaves(self, value: Any) -> Sequence[Any]:
        """The arrays of a value for this parameter; for a static one, none."""
        if self.structure is None:
            if not _same(value, self.static_value):
                raise ArgumentError(
                    f"The static argument {self.name!r} was {self.static_value!r} when the "
                    f"function was compiled, but is {value!r}. Compile it again for this value."
                )
            return ()
        try:
            return list(self.structure.flatten_up_to(value))
        except (ValueError, TypeError) as error:
            raise ArgumentError(
                f"Argument {self.name!r} must have the structure {self.structure}: {error}"
            ) from None


def _same(value: Any, compiled: Any) -> bool:
    try:
        return value is compiled or bool(value == compiled)
    except ValueError:  # an array
        return False


def _fits_32_bits(value: Any) -> bool:
    try:
        return -(2**31) <= operator.index(value) < 2**31
    except TypeError:  # the call itself refuses what is no integer
        return True


class Parameters:
    """The parameters of an example call, positional ones first."""

    #: The names, by position, of the leaves that are Python integers in a 32-bit program.
    narrowed: Mapping[int, str] = MappingProxyType({})

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[Any],
        kwargs: Mapping[str, Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
    ) -> None:
        # A keyword that could have been the next position may be given either way.
        following = parameter_names(function)[len(examples) :]
        movable = list(itertools.takewhile(kwargs.__contains__, following))
        positional = argument_names(function, len(examples)) + movable
        self.positional_count = len(positional)
        if "out" in kwargs and "out" not in movable:
            raise ArgumentError(
                "`out=` is for the results' arrays. Pass the function's own `out` by position."
            )
        if twice := kwargs.keys() & set(positional[: len(examples)]):
            raise ArgumentError(f"Argument {min(twice)!r} is given by position and in `kwargs`.")
        names = positional + [name for name in kwargs if name not in movable]
        values = [*examples, *(kwargs[name] for name in names[len(examples) :])]
        static = _static_names(positional, names + following, static_argnums, static_argnames)
        self.all = tuple(
            Parameter(name, name in kwargs, None, value)
            if name in static
            else Parameter(name, name in kwargs, jax.tree.structure(value))
            for name, value in zip(names, values, strict=True)
        )
        self.examples = [v for name, v in zip(names, values, strict=True) if name not in static]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("examples", "types")
        }

    def take_examples(self) -> tuple[list[str], list[Any]]:
        """The example's leaves with their names. Of arrays, only the `types` are kept."""
        examples, self.examples = self.examples, []
        dynamic = [parameter.name for parameter in self.all if parameter.structure is not None]
        names = [leaf for pair in zip(dynamic, examples, strict=True) for leaf in leaf_names(*pair)]
        leaves = jax.tree.leaves(examples)
        self.types = [
            x if is_number(x) else abstract(name, x) for name, x in zip(names, leaves, strict=True)
        ]
        if not needs_x64(leaves):
            self.narrowed = {k: names[k] for k, leaf in enumerate(leaves) if type(leaf) is int}
        return names, leaves

    def usual_call(self) -> tuple[int, Any]:
        """The number and structure of the arrays' arguments. It is -1 if one needs its keyword."""
        dynamic = [(k, p.structure) for k, p in enumerate(self.all) if p.structure is not None]
        by_position = all(k < self.positional_count for k, _ in dynamic)
        structure = jax.tree_util.treedef_tuple([structure for _, structure in dynamic])
        return len(dynamic) if by_position else -1, structure

    def python_signature(self) -> inspect.Signature:
        """For `inspect.signature`."""
        found = python_signature([p.name for p in self.all], by_keyword=True).parameters.values()
        return inspect.Signature(
            [
                x if k < self.positional_count else x.replace(kind=x.KEYWORD_ONLY)
                for k, x in enumerate(found)
            ]
        )

    def call(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        """Calls the function with these leaves, as the example call would."""
        rest, args, kwargs = iter(leaves), [], {}
        for parameter in self.all:
            value = parameter.static_value
            if (structure := parameter.structure) is not None:
                value = structure.unflatten(itertools.islice(rest, structure.num_leaves))
            if parameter.by_keyword:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        return call_unheld(function, args, kwargs)

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The leaves of a call. Static arguments may be repeated, or all be left out."""
        takers = [p for p in self.all[: self.positional_count] if p.name not in kwargs]
        dynamic = [p for p in takers if p.structure is not None]
        if len(args) == len(dynamic):
            takers = dynamic
        if len(args) > len(takers):
            raise self._mismatch(f"got {len(args)} by position" + _listed(" and ", kwargs))
        given = {p.name: value for p, value in zip(takers, args, strict=False)} | kwargs
        leaves: list[Any] = []
        for parameter in self.all:
            if parameter.name in given:
                leaves += parameter.leaves(given.pop(parameter.name))
            elif parameter.structure is not None:
                raise self._mismatch(f"{parameter.name!r} is missing")
        if given:
            raise self._mismatch(_listed("it also got ", given))
        for position, name in self.narrowed.items():
            if not _fits_32_bits(leaves[position]):
                raise ArgumentError(
                    f"Argument {name!r} is {leaves[position]}, which does not fit the int32 that "
                    "JAX gives a Python integer. Compile with an np.int64 for its example."
                )
        return tuple(leaves)

    def _mismatch(self, problem: str) -> ArgumentError:
        names = ", ".join(parameter.name for parameter in self.all)
        return ArgumentError(
            f"The function was compiled for the arguments ({names}), but {problem}."
        )


def _listed(prefix: str, names: Iterable[str]) -> str:
    text = ", ".join(map(repr, names))
    return prefix + text if text else ""


def _static_names(
    positional: list[str],
    known: list[str],
    numbers: int | Iterable[int],
    names: str | Iterable[str],
) -> set[str]:
    static = {names} if isinstance(names, str) else set(names)
    if unknown := static.difference(known):
        raise ArgumentError(f"static_argnames has {unknown.pop()!r}, which is no argument here.")
    for number in [numbers] if isinstance(numbers, int) else numbers:
        if not isinstance(number, int) or not -len(positional) <= number < len(positional):
            raise ArgumentError(
                f"static_argnums has {number!r}, but {len(positional)} arguments go by position."
            )
        static.add(positional[number])
    return static
