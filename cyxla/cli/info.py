"""`cyxla info`."""

import argparse
import platform
from collections.abc import Callable
from importlib import metadata

from cyxla import _runtime
from cyxla.cli.output import say, table
from cyxla.errors import CyxlaError
from cyxla.plugins import clients, discovery, lapack, tpu
from cyxla.plugins.accelerators import GPU_PLATFORMS
from cyxla.plugins.discovery import Plugin
from cyxla.progress import stage
from cyxla.storage import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    parser.add_argument("--platform", help="open this platform's plugins too: cuda, rocm or tpu")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _describe(plugin: Plugin, chosen: str | None) -> str:
    heading = f"{plugin.platform or 'unknown platform'}: {plugin.path}\n  from {plugin.source}"
    name = "tpu" if tpu.is_tpu_library(plugin) else plugin.platform
    if name in (*GPU_PLATFORMS, "tpu") and name != chosen:
        return f"{heading}\n  not opened, to leave its devices alone: add `--platform {name}`"
    try:
        with stage(f"Opening {plugin.path}"):
            client = clients.open_once(plugin)
    except (CyxlaError, ModuleNotFoundError) as error:
        return f"{heading}\n  cannot be used: {error}"
    api, stablehlo = (".".join(map(str, v)) for v in (client.api_version, client.stablehlo_version))
    version = " ".join(client.platform_version.split())
    return (
        f"{heading}\n  PJRT {api}, StableHLO {stablehlo}, {version}"
        f"\n  {client.device_count} {client.platform} device(s): {client.device_kind}"
    )


def _list_plugins(chosen: str | None) -> None:
    if named := discovery.from_environment():
        say(_describe(named, chosen))
    for entry in discovery.entry_points():
        try:
            say(_describe(discovery.from_entry_point(entry), chosen))
        except CyxlaError as error:
            say(f"{entry.name}: {error}")
    for name in discovery.VENDORS:
        found = [_describe(plugin, chosen) for plugin in discovery.installed(name)]
        say("\n".join(found) or f"{name}: not installed. {discovery.remedy(name)}.")


def run(options: argparse.Namespace) -> int:
    """Opens a GPU or TPU only if it is chosen. A plugin that cannot be used is no failure."""
    asked = options.platform and clients.choose_platform(options.platform)
    rows = [
        ("cyxla", f"{_runtime.__version__}, ABI {_runtime.ABI_VERSION}"),
        ("libcyxla", _runtime.library_path()),
        ("Python", f"{platform.python_version()} on {platform.machine()}"),
        *((package, _version(package)) for package in ("jax", "jaxlib", "llvmlite", "numpy")),
    ]
    probes: dict[str, Callable[[], str | None]] = {
        "cache": lambda: str(cache.folder()),
        "LAPACK": lapack.open_for_libcyxla,
        "platform": lambda: clients.choose_platform(None),
    }
    for name, probe in probes.items():
        try:
            rows.append((name, probe() or "none found"))
        except (CyxlaError, ModuleNotFoundError) as error:
            rows.append((name, str(error)))
    table(rows, "<<")
    say("\nPlugins, in the order that they are preferred. The direct engine needs none.")
    _list_plugins(asked or dict(rows)["platform"])
    return 0
