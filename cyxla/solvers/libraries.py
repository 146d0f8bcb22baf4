"""Finds a solver's shared library and opens it, for good."""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from cyxla import system
from cyxla.errors import ArgumentError, NotFound
from cyxla.shared_libraries import Library, is_absent

_LIBRARY_FOLDER = system.choose(linux="lib", macos="lib", windows="Library/bin")

Location: TypeAlias = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Search:
    """Where one solver's library may be."""

    solver: str
    variable: str  # in the environment
    names: tuple[str, ...]  # the loader's names for the supported versions, newest first
    package: str  # whose wheel holds a copy
    in_wheel: str  # a pattern, from the package's folder
    symbol: str  # that tells the library from any other
    advice: str
    is_supported: Callable[[ctypes.CDLL], bool] = lambda _: True  # of one that has the symbol

    def in_wheels(self) -> list[str]:
        """The wheel's copy, if it is installed. The package is not imported."""
        spec = importlib.util.find_spec(self.package)
        folders = (spec and spec.submodule_search_locations) or []
        return [str(path.resolve()) for top in folders for path in Path(top).glob(self.in_wheel)]

    def _candidates(self) -> Iterator[str]:
        for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
            paths = (Path(prefix, _LIBRARY_FOLDER, name) for name in self.names)
            yield from (str(path) for path in paths if path.exists())
        yield from self.names
        yield from self.in_wheels()

    def _open(self, path: str) -> ctypes.CDLL:
        library = Library(path)
        if not hasattr(library, self.symbol):
            raise OSError(f"{path} is not {self.solver}: it lacks {self.symbol}")
        if not self.is_supported(library):
            raise OSError(f"{path} is not {self.solver}: it is of another version")
        return library

    def chosen(self, location: Location) -> str | None:
        """The path that the user gave, as an argument or in the environment."""
        if location is not None and not isinstance(location, (str, os.PathLike)):
            raise ArgumentError(f"library={location!r} is no path. Pass that of {self.names[0]}.")
        return os.fspath(location or os.environ.get(self.variable, "")) or None

    def open(self, chosen: str | None) -> ctypes.CDLL:
        """The chosen library; else the environment's, the system's or a wheel's, in that order."""
        refusals = []
        for path in [chosen] if chosen else self._candidates():
            try:
                return self._open(path)
            except OSError as error:
                if chosen or not is_absent(path, error):
                    refusals.append(f"\n  {error}{_explain(path, str(error))}")
        problem = f"cannot be opened from {chosen}" if chosen else "was not found"
        raise NotFound(
            f"{self.solver} {problem}. {self.advice} Or give the path of {self.names[0]} as "
            f"library= or in ${self.variable}.{''.join(refusals)}"
        )


def _explain(path: str, refusal: str) -> str:
    if "CXXABI_" not in refusal and "GLIBCXX_" not in refusal:
        return ""
    return (
        "\n  It needs a newer libstdc++ than the one that this process has loaded. Run the Python "
        f"of the library's own environment, or set LD_PRELOAD={Path(path).parent}/libstdc++.so.6."
    )


_TYPES: dict[str, Any] = {
    "b": ctypes.c_bool,
    "d": ctypes.c_double,
    "i": ctypes.c_int,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "v": None,
}


class Functions:
    """A library's functions as attributes. They release the GIL.

    A declaration such as "i:pd" has a letter of `_TYPES` for the result and for each parameter.
    """

    def __init__(self, library: ctypes.CDLL, declarations: Mapping[str, str]) -> None:
        self.path: str = library._name
        for name, declaration in declarations.items():
            prototype = ctypes.CFUNCTYPE(*(_TYPES[code] for code in declaration.replace(":", "")))
            setattr(self, name, prototype(address_of(library, name)))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} was not declared")


def address_of(library: ctypes.CDLL, name: str) -> int:
    """The address of a symbol in a library, or in one that it depends on."""
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise NotFound(f"{library._name} lacks {name}. Use a complete build of it.") from None
