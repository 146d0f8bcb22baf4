"""Finds installed PJRT plugins, without importing or opening any."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, TypeAlias

from cyxla import _runtime
from cyxla.errors import NotFound, PluginError

Options: TypeAlias = Mapping[str, str | float | Sequence[int]]


class _Vendor(NamedTuple):
    pattern: str  # under a folder of sys.path
    remedy: str


# The newest of several matches comes first.
VENDORS = {
    "cpu": _Vendor(
        "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
        'Run `pip install xla-cpu-pjrt`, which is what the extra ".[cpu]" installs',
    ),
    "cuda": _Vendor(
        "jax_plugins/xla_cuda*/xla_cuda_plugin.so",
        'Run `pip install "jax[cuda13]"` or "jax[cuda12]", as the extras of those names do',
    ),
    "rocm": _Vendor(
        "jax_plugins/xla_rocm*/xla_rocm_plugin.so",
        'Install ROCm 7 and run `pip install "jax[rocm7-local]"`, as the extra ".[rocm]" does',
    ),
    "tpu": _Vendor(
        "libtpu/libtpu.so", 'On a TPU host run `pip install "jax[tpu]"`, as the extra ".[tpu]" does'
    ),
}


@dataclass(frozen=True)
class Plugin:
    """A library that serves a platform. The platform is None where only the library can tell."""

    platform: str | None
    path: str
    source: str
    options: Options = field(default_factory=dict)


def platform_in_name(path: str) -> str | None:
    """The platform that a library's own name gives away."""
    found = re.search(r"(?:^|lib|[-_.])(cpu|cuda|rocm|tpu)(?![a-z])", Path(path).resolve().name)
    return found[1] if found else None


def from_environment() -> Plugin | None:
    """The plugin that `CYXLA_PJRT_PLUGIN` names."""
    if not (path := os.environ.get("CYXLA_PJRT_PLUGIN")):
        return None
    platform = os.environ.get("CYXLA_PLATFORM", "").strip().lower()
    if platform in ("", "gpu"):
        return Plugin(platform_in_name(path), path, "CYXLA_PJRT_PLUGIN")
    return Plugin(platform, path, "CYXLA_PJRT_PLUGIN")


def entry_points() -> list[metadata.EntryPoint]:
    """Other packages' plugins. Each is named after its platform."""
    return sorted(metadata.entry_points(group="cyxla.plugins"), key=lambda e: (e.name, e.value))


def from_entry_point(entry: metadata.EntryPoint) -> Plugin:
    """Its object is a path, a pair of a path and options, or a function that returns either."""
    source = f"the entry point {entry.name} = {entry.value}"
    try:
        found = entry.load()
        found = found() if callable(found) else found
        path, options = found if isinstance(found, tuple) else (found, {})
        return Plugin(entry.name, os.fspath(path), source, dict(options))
    except Exception as error:
        raise PluginError(
            f"Cannot use {source}: {type(error).__name__}: {error}. Repair or remove its package."
        ) from error


def installed(platform: str) -> Iterator[Plugin]:
    """The vendor's own packages for a platform."""
    if platform == "tpu" and (path := os.environ.get("TPU_LIBRARY_PATH")):
        yield Plugin(platform, path, "TPU_LIBRARY_PATH")
    if platform not in VENDORS:
        return
    for folder in dict.fromkeys(Path(entry).resolve() for entry in sys.path):
        for library in sorted(folder.glob(VENDORS[platform].pattern), reverse=True):
            yield Plugin(platform, str(library), f"the package {library.parent.name}")
    beside = Path(_runtime.library_path()).parent / "pjrt" / Path(VENDORS[platform].pattern).name
    if beside.is_file():
        yield Plugin(platform, str(beside), "libcyxla's prefix")


def find(platform: str) -> Plugin:
    """The first entry point for a platform, else its vendor's package."""
    for entry in entry_points():
        if entry.name == platform:
            return from_entry_point(entry)
    for plugin in installed(platform):
        return plugin
    remedy = VENDORS[platform].remedy if platform in VENDORS else "Install one"
    raise NotFound(
        f"No PJRT plugin for {platform} is installed. {remedy}; or name a library with "
        "cx.initialize or CYXLA_PJRT_PLUGIN."
    )
