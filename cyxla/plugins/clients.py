"""Open plugins, and the choice of one for a platform. `docs/plugins.md` gives the order."""

import dataclasses
import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path

from cyxla import _runtime
from cyxla.errors import ArgumentError, PluginError
from cyxla.plugins import accelerators, discovery
from cyxla.plugins.discovery import Options, Plugin


class Client:
    """An open PJRT plugin with its devices. `cx.initialize` makes one."""

    def __init__(self, plugin: Plugin, *, copy_buffers: bool = False) -> None:
        accelerators.prepare(plugin)
        self.options = dict(plugin.options)
        self.copy_buffers = copy_buffers
        exists = os.path.lexists(plugin.path)  # if not, the loader may still know the name
        self.path = str(Path(plugin.path).absolute()) if exists else plugin.path
        try:
            self.native = _runtime.NativeClient(
                self.path, plugin.platform, self.options, copy_buffers
            )
        except PluginError as error:
            if plugin.platform not in accelerators.GPU_PLATFORMS:
                raise
            raise PluginError(
                f"{error}\nCheck that this machine has a GPU for {plugin.platform} and its driver, "
                'or use platform="cpu".'
            ) from None
        info = self.native.info
        self.platform: str = info["platform"]
        self.platform_version: str = info["platform_version"]
        self.device_kind: str = info["device_kind"]
        self.device_count: int = info["device_count"]
        self.api_version: tuple[int, int] = info["api_version"]
        self.stablehlo_version: tuple[int, int, int] = info["stablehlo_version"]

    def __repr__(self) -> str:
        return f"<cyxla.Client for {self.platform}: {self.device_count} device(s), {self.path}>"

    def identity(self) -> object:
        """Differs between any two plugins or set-ups that could compile differently."""
        try:
            facts = Path(self.path).stat()
            build = facts.st_size, facts.st_mtime_ns
        except OSError:
            build = 0, os.getpid()  # unknown, so trusted only in this process
        return self.path, build, sorted(self.options.items()), sorted(self.native.info.items())


_lock = threading.RLock()
_initialized: dict[str, Client] = {}  # by platform, the latest last
_automatic: dict[tuple[str | None, str], Client] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _open_once(plugin: Plugin) -> Client:
    with _lock:
        if (key := (plugin.platform, plugin.path)) not in _automatic:
            _automatic[key] = Client(plugin)
        return _automatic[key]


def _normal_name(platform: object) -> str:
    if not isinstance(platform, str) or not re.fullmatch(r"[\w.-]+", platform.strip(), re.ASCII):
        raise ArgumentError(
            f'platform={platform!r} is no name. Use "cpu", "cuda", "rocm" or "tpu".'
        )
    name = platform.strip().lower()
    if name != "gpu":
        return name
    named = discovery.from_environment()
    present = [p for p in accelerators.GPU_PLATFORMS if named and named.platform == p]
    present += [p for p in accelerators.GPU_PLATFORMS if any(discovery.installed(p))]
    return present[0] if present else "cuda"


def choose_platform(platform: str | None) -> str:
    """The platform that is asked for, else the default one."""
    if platform is not None:
        return _normal_name(platform)
    with _lock:
        if _initialized:
            return next(reversed(_initialized))
    if named := os.environ.get("CYXLA_PLATFORM", "").strip():
        return _normal_name(named)
    if plugin := discovery.from_environment():
        return plugin.platform or _open_once(plugin).platform
    return "cpu"


def plugin_for(platform: str) -> Plugin:
    """The plugin that `client_for` would open, unless `cx.initialize` has chosen one."""
    named = discovery.from_environment()
    if named and (named.platform or _open_once(named).platform) == platform:
        return named
    return discovery.find(platform)


def client_for(platform: str) -> Client:
    """A platform's client, which is opened when it is first needed."""
    return _initialized.get(platform) or _open_once(plugin_for(platform))


def _check_options(options: object) -> Options:
    if not isinstance(options, Mapping):
        raise ArgumentError(f"`options` must be a dict, but is a {type(options).__name__}.")
    for name, value in options.items():
        items = value if isinstance(value, list | tuple) else [value]
        whole = all(isinstance(item, int) and -(2**63) <= item < 2**63 for item in items)
        if not isinstance(name, str) or not (whole or isinstance(value, str | float)):
            raise ArgumentError(
                f"The option {name!r} is {value!r}, but must be a string, a boolean, a number or a "
                "list of integers."
            )
    return options


def initialize(
    path: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    options: Options | None = None,
    copy_buffers: bool = False,
) -> Client:
    """Opens a plugin now, makes it serve its platform, and makes that platform the default.

    Earlier clients stay open, and their executables keep working.

    Args:
        path: The plugin's library. The default is the one installed for the platform.
        platform: The platform whose programs it takes. The default is the plugin's own.
        options: The plugin's own options, such as `{"memory_fraction": 0.5}`.
        copy_buffers: Transfer arrays as to a device, even if the plugin shares the host's memory.
    """
    settings = _check_options({} if options is None else options)
    if path is None:
        plugin = plugin_for(choose_platform(platform))
    else:
        name = None if platform is None else _normal_name(platform)
        plugin = Plugin(name, os.fspath(path), "cx.initialize")
    plugin = dataclasses.replace(plugin, options={**plugin.options, **settings})
    client = Client(plugin, copy_buffers=copy_buffers)
    with _lock:
        _initialized.pop(client.platform, None)
        _initialized[client.platform] = client
    return client
