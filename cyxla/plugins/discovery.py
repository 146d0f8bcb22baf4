"""Finds installed PJRT plugins, without importing or opening any."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from platform import machine
from typing import NamedTuple, TypeAlias

from cyxla import _runtime
from cyxla.errors import NotFound, PluginError

Options: TypeAlias = Mapping[str, str | float | Sequence[int]]


# Without a floor, pip steps back to a JAX that lacks the extra, and installs no plugin.
JAX_FLOOR = ">=0.10.2"


class _Vendor(NamedTuple):
    pattern: str  # under a folder of sys.path
    machines: tuple[str, ...]  # those that it has wheels for, on Linux alone
    remedy: str  # see `remedy`


VENDORS = {
    "cpu": _Vendor(
        "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
        ("x86_64", "aarch64"),
        "Run `{pip} install xla-cpu-pjrt==0.0.1`",
    ),
    "cuda": _Vendor(
        "jax_plugins/xla_cuda*/xla_cuda_plugin.so",
        ("x86_64", "aarch64"),
        'Run `{pip} install "jax[cuda13]{version}"`, or the same with cuda12',
    ),
    "rocm": _Vendor(
        "jax_plugins/xla_rocm*/xla_rocm_plugin.so",
        ("x86_64",),
        'With ROCm 7 on the system, run `{pip} install "jax[rocm7-local]{version}"`',
    ),
    "tpu": _Vendor(
        "libtpu/libtpu.so",
        ("x86_64",),
        'On a TPU host, run `{pip} install "jax[tpu]{version}"`',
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


def _major_version(library: Path) -> int:
    """The 10 of xla_rocm10, which is newer than xla_rocm7."""
    return int(re.sub(r"\D", "", library.parent.name) or 0)


def installed(platform: str) -> Iterator[Plugin]:
    """The vendor's own packages for a platform, and the newest of a folder first."""
    if platform == "tpu" and (path := os.environ.get("TPU_LIBRARY_PATH")):
        yield Plugin(platform, path, "TPU_LIBRARY_PATH")
    if platform not in VENDORS:
        return
    for folder in dict.fromkeys(Path(entry).resolve() for entry in sys.path):
        libraries = folder.glob(VENDORS[platform].pattern)
        for library in sorted(libraries, key=_major_version, reverse=True):
            yield Plugin(platform, str(library), f"the package {library.parent.name}")
    beside = Path(_runtime.library_path()).parent / "pjrt" / Path(VENDORS[platform].pattern).name
    if beside.is_file():
        yield Plugin(platform, str(beside), "libcyxla's prefix")


def remedy(platform: str, system: str = sys.platform) -> str:
    """How to add a vendor's plugin to this environment, or that it has none for this system."""
    vendor = VENDORS[platform]
    if system != "linux" or machine() not in vendor.machines:
        names = {"darwin": "macOS", "win32": "Windows", "linux": f"Linux on {machine()}"}
        alone = ", so the direct engine runs alone" if platform == "cpu" else ""
        return f"None is published for {names.get(system, system)}{alone}"
    try:
        jax = metadata.distribution("jax")
    except metadata.PackageNotFoundError:
        return vendor.remedy.format(pip="pip", version=JAX_FLOOR)
    installer = (jax.read_text("INSTALLER") or "").strip()
    # A plugin can appear after its JAX, so pip may step back. It must not replace conda's JAX.
    relation = "==" if installer == "conda" else f"{JAX_FLOOR},<="
    version = relation + jax.version.partition("+")[0]
    return vendor.remedy.format(pip="uv pip" if installer == "uv" else "pip", version=version)


def find(platform: str) -> Plugin:
    """The first entry point for a platform, else its vendor's package."""
    for entry in entry_points():
        if entry.name == platform:
            return from_entry_point(entry)
    for plugin in installed(platform):
        return plugin
    advice = f" {remedy(platform)}." if platform in VENDORS else ""
    raise NotFound(
        f"No PJRT plugin for {platform} is installed.{advice} To use a library of your own, name "
        "it with cx.initialize or CYXLA_PJRT_PLUGIN."
    )
