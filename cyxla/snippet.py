"""The one loader of snippets: Python files that define `f` and `args`.

It imports only the standard library, so that it also runs in an interpreter without cyxla.
"""

import ast
import difflib
import io
import linecache
import os
import sys
import tokenize
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).parent / "examples"
MODULE = "__snippet__"


class SnippetError(Exception):
    """A snippet cannot be found, read or run."""


@dataclass(frozen=True)
class Snippet:
    """A function and an example call of it."""

    path: Path
    f: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    static_argnums: tuple[int, ...]
    static_argnames: tuple[str, ...]
    donate_argnums: tuple[int, ...]  # cyxla never writes to an input, so only JAX heeds this


def example_names() -> list[str]:
    """The snippets that the commands know by name."""
    return sorted(path.stem for path in EXAMPLES.glob("[!_]*.py"))


def locate(name: str) -> Path:
    """The file at a path, else the example of that name."""
    if os.path.isfile(name):  # noqa: PTH113, since Path's raises on a forbidden folder
        return Path(name)
    names = example_names()
    if name.removesuffix(".py") in names:
        return EXAMPLES / f"{name.removesuffix('.py')}.py"
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {close[0]}?" if close else f"The examples are: {', '.join(names)}."
    raise SnippetError(f"{name} is neither a file nor an example. {hint}")


def read_bytes(path: Path) -> bytes:
    """A file's contents."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise SnippetError(f"Cannot read {path}: {error.strerror}.") from None


def encoding_of(data: bytes) -> str:
    """What Python takes a file's encoding to be, by its BOM or coding line."""
    lines = iter(data.splitlines(keepends=True))  # a file's own `readline` misses a lone CR
    return tokenize.detect_encoding(lambda: next(lines, b""))[0]


def decode(data: bytes, path: Path) -> str:
    """A file's text as Python reads it, with plain newlines."""
    try:
        text = data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise SnippetError(f"{path} is not Python text ({error}). Save it as UTF-8.") from None
    if "\0" in text:
        raise SnippetError(f"{path} is not Python text (it has null bytes). Save it as UTF-8.")
    return text


def read(path: Path) -> str:
    """A file's text."""
    return decode(read_bytes(path), path)


def example_summary(name: str) -> str:
    """The first line of an example's docstring."""
    return (ast.get_docstring(ast.parse(read(EXAMPLES / f"{name}.py"))) or "").partition("\n")[0]


def describe(error: BaseException, path: Path) -> str:
    """An exception, after the last line of the snippet that it came through."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    line, text = (frames[-1].lineno, frames[-1].line) if frames else (None, None)
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        # Python takes `error.text` from the file on disk, which an editor's buffer is ahead of.
        line, message = error.lineno, error.msg
        text = linecache.getline(str(path), line or 0)
    place = f"{path}:{line}" if line else str(path)
    return f"{place}: {type(error).__name__}: {message}" + (f"\n    {text.strip()}" if text else "")


def _execute(source: str, path: Path) -> dict[str, Any]:
    """Runs it as Python would a script, though not as `__main__`."""
    module = sys.modules[MODULE] = types.ModuleType(MODULE)
    module.__file__ = str(path)
    lines = io.StringIO(source).readlines()  # `splitlines` would also break at a form feed
    linecache.cache[str(path)] = len(source), None, lines, str(path)
    if (folder := str(path.absolute().parent)) not in (*sys.path, str(EXAMPLES)):
        sys.path.append(folder)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise SnippetError(describe(error, path)) from error
    return vars(module)


def _several(names: dict[str, Any], name: str, kind: type, path: Path) -> tuple[Any, ...]:
    value = names.get(name)
    values = () if value is None else value if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(item, kind) for item in values):
        raise SnippetError(
            f"{path}: `{name}` must be a tuple of {kind.__name__}, but is {value!r}."
        )
    return tuple(values)


def load_source(source: str, path: Path) -> Snippet:
    """Runs a snippet's text. `path` names it in errors, and need not exist."""
    names = _execute(source, path)
    if not callable(names.get("f")):
        raise SnippetError(
            f"{path} defines no function `f`. Add one, as in `def f(x): return 2 * x`."
        )
    if "args" not in names:
        raise SnippetError(f"{path} defines no `args`. Add f's, as in `args = (np.ones(3),)`.")
    if not isinstance(names["args"], list | tuple):
        raise SnippetError(
            f"{path}: `args` must be a tuple, but is a {type(names['args']).__name__}. For one "
            "argument write `args = (x,)`, with the comma."
        )
    kwargs = {} if names.get("kwargs") is None else names["kwargs"]
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise SnippetError(f"{path}: `kwargs` must be a dict with strings for keys.")
    return Snippet(
        path,
        names["f"],
        tuple(names["args"]),
        kwargs,
        _several(names, "static_argnums", int, path),
        _several(names, "static_argnames", str, path),
        _several(names, "donate_argnums", int, path),
    )


def load(name: str) -> Snippet:
    """Runs the snippet at a path, or the example of that name."""
    path = locate(name)
    return load_source(read(path), path)
