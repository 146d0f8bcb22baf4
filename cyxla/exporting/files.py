"""`cx.export`: checks what is asked for, and writes the files."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyxla import progress, system
from cyxla.direct import targets
from cyxla.direct.machine import find_machine
from cyxla.errors import ArgumentError, SavingWarning, Unsupported, warn
from cyxla.exporting.derivatives import check_order
from cyxla.exporting.entries import Entry, add_externals, entry_of, interface_of
from cyxla.exporting.header import header
from cyxla.exporting.libraries import shared_library, static_library
from cyxla.exporting.objects import compile_object
from cyxla.exporting.source import source
from cyxla.saving import check_entries
from cyxla.storage import files

_LIBRARIES = (".a", ".so")
_KINDS = (".c", ".o", *_LIBRARIES)
_WORK_BYTES = re.compile(rb"#define (\w+)_WORK_BYTES (\d+)")


def stem_of(path: Path) -> str:
    """The name of an export's header, without its suffix."""
    if path.suffix not in _KINDS:
        raise ArgumentError(
            f"{path} does not tell what to write. End it in .c for source, .o for an object, or "
            ".a or .so for a library."
        )
    stem = (path.suffix in _LIBRARIES and path.stem.removeprefix("lib")) or path.stem
    if not stem.isprintable() or re.search(r"""["'\\]|\?\?""", stem):
        raise ArgumentError(
            f"C cannot include a header named {stem + '.h'!r}. Choose a name without quotes, "
            "backslashes, ?? or control characters."
        )
    return stem


def _target(path: Path, asked: str | None, functions: Mapping[str, Entry]) -> str | None:
    if path.suffix == ".c":
        if asked is not None:
            raise ArgumentError("C source is for any machine. Leave the target out, or write a .o.")
        return None
    if asked is None and system.NAME != "Linux":
        raise Unsupported(
            f"cyxla writes objects and libraries only for Linux. For {system.NAME}, write a .c and "
            "compile that; for Linux, name the CPU with target=."
        )
    own = {entry.target for entry in functions.values() if entry.target}
    if asked is None and len(own) > 1:
        raise ArgumentError(
            f"The functions were compiled for {' and '.join(sorted(own))}. Choose one with target=."
        )
    return targets.check(asked or min(own, default=None))


def _warn_of_siblings(path: Path, header_path: Path, text: bytes) -> None:
    """An earlier export of another kind shares the header, and must not get too little memory."""
    stem = header_path.stem
    names = [
        f"{'lib' * (kind in _LIBRARIES)}{stem}{kind}" for kind in _KINDS if kind != path.suffix
    ]
    with contextlib.suppress(OSError):
        others = [name for name in names if path.with_name(name).is_file()]
        old = (
            _WORK_BYTES.findall(header_path.read_bytes())
            if others and header_path.is_file()
            else []
        )
        new = dict(_WORK_BYTES.findall(text))
        if any(int(size) > int(new.get(name, size)) for name, size in old):
            warn(
                f"{header_path} now asks for less scratch memory than before. If {others[0]} came "
                "from an earlier export, export it again, or give it a folder of its own.",
                SavingWarning,
            )


def export(
    path: str | os.PathLike[str],
    entries: Mapping[str, Any],
    *,
    target: str | None = None,
    structural_zeros: bool | None = None,
    casadi: bool = False,
    derivatives: int = 2,
) -> tuple[Path, Path]:
    """Writes functions as code that needs only libm, with a header. Returns the two paths.

    Args:
        path: `model.c` for C99 source, `model.o` for an object, or `libmodel.a` or `libmodel.so`.
            Each gets `model.h` beside it, which declares `model_NAME` for each entry.
        entries: Compiled functions, executables, sparse derivatives and arrays, by name.
        target: The baseline of an object or a library. By default that of the functions, or else
            this machine's CPU.
        structural_zeros: As for `cx.compile_program`. By default as each function was compiled,
            and on for a sparse derivative that was not.
        casadi: Whether to add the symbols that `casadi.external(NAME, library)` loads.
        derivatives: With `casadi`, the highest order of derivative to add: 0, 1 or 2.
    """
    check_entries("cx.export", entries)
    check_order(derivatives)
    stem = stem_of(path := Path(path))
    with progress.stage(f"exporting {path.name}"):
        functions = {name: x for name, value in entries.items() if (x := entry_of(value))}
        if structural_zeros is not None:
            functions = {
                k: x._replace(structural_zeros=structural_zeros) for k, x in functions.items()
            }
        target = _target(path, target, functions)
        interface = interface_of(stem, {**entries, **functions})
        if casadi:
            add_externals(interface, functions, derivatives)
        if path.suffix == ".c":
            text, work_bytes = source(interface)
            data = text.encode()
        else:  # with the source's scratch memory, and so with the same header
            offered = source(dataclasses.replace(interface, externals=[])).work_bytes
            data, symbols, work_bytes = compile_object(interface, find_machine(target), offered)
            if path.suffix == ".a":
                data = static_library(data, symbols)
            elif path.suffix == ".so":
                data = shared_library(data, symbols, path.name)
    header_path, declarations = path.with_name(f"{stem}.h"), header(interface, work_bytes).encode()
    _warn_of_siblings(path, header_path, declarations)
    files.write_together({path: data, header_path: declarations})
    return path, header_path
