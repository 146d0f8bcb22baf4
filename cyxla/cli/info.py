"""`cyxla info`."""

import argparse
import platform
from collections.abc import Callable
from importlib import metadata

from cyxla import _runtime
from cyxla.cli.output import progress, say, table
from cyxla.errors import CyxlaError
from cyxla.plugins import clients, discovery, lapack
from cyxla.plugins.discovery import Plugin
from cyxla.storage import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _describe(plugin: Plugin) -> str:
    heading = f"{plugin.platform or 'unknown platform'}: {plugin.path}\n  from {plugin.source}"
    try:
        with progress(f"Opening {plugin.path}"):
            client = clients.Client(plugin)
    except CyxlaError as error:
        return f"{heading}\n  cannot be used: {error}"
    api, stablehlo = (".".join(map(str, v)) for v in (client.api_version, client.stablehlo_version))
    version = " ".join(client.platform_version.split())
    return (
        f"{heading}\n  PJRT {api}, StableHLO {stablehlo}, {version}"
        f"\n  {client.device_count} {client.platform} device(s): {client.device_kind}"
    )


def _list_plugins() -> None:
    if named := discovery.from_environment():
        say(_describe(named))
    for entry in discovery.entry_points():
        try:
            say(_describe(discovery.from_entry_point(entry)))
        except CyxlaError as error:
            say(f"{entry.name}: {error}")
    for name, vendor in discovery.VENDORS.items():
        found = [_describe(plugin) for plugin in discovery.installed(name)]
        say("\n".join(found) or f"{name}: not installed. {vendor.remedy}.")


def run(options: argparse.Namespace) -> int:
    """Opens each plugin that it finds. One that cannot be used is no failure of the command."""
    rows = [
        ("cyxla", f"{_runtime.__version__}, ABI {_runtime.ABI_VERSION}"),
        ("libcyxla", _runtime.library_path()),
        ("Python", f"{platform.python_version()} on {platform.machine()}"),
        *((package, _version(package)) for package in ("jax", "jaxlib", "llvmlite", "numpy")),
        ("cache", str(cache.folder())),
    ]
    probes: dict[str, Callable[[], str | None]] = {
        "LAPACK": lapack.open_for_libcyxla,
        "platform": lambda: clients.choose_platform(None),
    }
    for name, probe in probes.items():
        try:
            rows.append((name, probe() or "none found"))
        except CyxlaError as error:
            rows.append((name, str(error)))
    table(rows, "<<")
    say("\nPlugins, in the order that they are preferred. The direct engine needs none.")
    _list_plugins()
    return 0
