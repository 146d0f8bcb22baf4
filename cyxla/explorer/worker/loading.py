"""Runs one edit after another in one process, as nearly as can be as if each were the first."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import jax

from ... import snippet

_FOLDER = Path.cwd()
_update: Any = jax.config.update
_settings: list[tuple[str, str, Any]] = []  # who changed which of JAX's settings, from what
_neighbours: dict[str, tuple[Path, int]] = {}  # modules from beside the snippet, and their times


def _noting_update(name: str, value: Any) -> None:
    before = jax.config.values.get(name)
    _update(name, value)
    _settings.append((sys._getframe(1).f_globals.get("__name__", ""), name, before))


def _modified(file: Path) -> int:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return 0


def _forget() -> None:
    """A library's settings stay, since it will not be imported again to repeat them."""
    forgotten = {snippet.MODULE}
    if any(_modified(file) != time for file, time in _neighbours.values()):
        forgotten.update(_neighbours)
        _neighbours.clear()
    for name in forgotten:
        sys.modules.pop(name, None)
    for module, name, before in reversed(_settings):
        if module in forgotten:
            _update(name, before)
    _settings[:] = [entry for entry in _settings if entry[0] not in forgotten]
    os.chdir(_FOLDER)
    importlib.invalidate_caches()


def _note_neighbours(names: set[str], folder: Path) -> None:
    for name in names:
        file, top = getattr(sys.modules[name], "__file__", None), name.partition(".")[0]
        if not isinstance(file, str) or top in (snippet.MODULE, "cyxla"):
            continue
        if file == str(folder / f"{top}.py") or Path(file).is_relative_to(folder / top):
            _neighbours[name] = Path(file), _modified(Path(file))


def load(source: str, path: Path) -> snippet.Snippet:
    """Runs a snippet, after undoing the last one's settings and dropping its changed modules."""
    _forget()
    jax.config.update = _noting_update  # type: ignore[method-assign]
    known, folder = set(sys.modules), path.absolute().parent
    try:
        return snippet.load_source(source, path)
    finally:
        _note_neighbours(sys.modules.keys() - known, folder)
