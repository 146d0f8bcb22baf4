"""Open plugins, and the choice of one for a platform. `docs/plugins.md` gives the order."""

import contextlib
import dataclasses
import os
import re
import threading
from pathlib import Path
from typing import Any

from cyxla import _runtime, system
from cyxla.errors import ArgumentError, PluginError
from cyxla.plugins import accelerators, discovery, settings, tpu
from cyxla.plugins.discovery import Options, Plugin


def _options_for(plugin: Plugin, platform: str | None) -> dict[str, Any]:
    is_gpu = platform in accelerators.GPU_PLATFORMS
    inherited = settings.from_environment(platform) if platform and is_gpu else {}
    return {**inherited, **settings.typed(plugin.options)}


class Client:
    """An open PJRT plugin with its devices. `cx.initialize` makes one."""

    def __init__(self, plugin: Plugin, *, copy_buffers: bool = False) -> None:
        self.copy_buffers = copy_buffers
        exists = os.path.lexists(plugin.path)  # if not, the loader may still know the name
        self.path = str(Path(plugin.path).absolute()) if exists else plugin.path
        self._is_tpu = tpu.is_tpu_library(plugin)
        expected = plugin.platform or discovery.platform_in_name(plugin.path)
        self._open(plugin, expected)
        found = self.native.info["platform"]
        if found != expected and _options_for(plugin, found) != self.options:
            del self.native  # only its client told that it is a GPU, for which there are settings
            self._open(plugin, found)
        info = self.native.info
        self._cuda_toolkit = accelerators.cuda_toolkit(self.path) if found == "cuda" else None
        self.platform: str = info["platform"]
        self.platform_version: str = info["platform_version"]
        self.device_kind: str = info["device_kind"]
        self.device_count: int = info["device_count"]
        self.api_version: tuple[int, int] = info["api_version"]
        self.stablehlo_version: tuple[int, int, int] = info["stablehlo_version"]

    def _open(self, plugin: Plugin, platform: str | None) -> None:
        self.options = _options_for(plugin, platform)
        if platform == "cuda":
            accelerators.load_nvidia_libraries(self.path)
        try:
            with (
                tpu.claimed(self.path, _tpu_holder()) if self._is_tpu else contextlib.nullcontext()
            ):
                self.native = _runtime.NativeClient(
                    self.path, plugin.platform, self.options, self.copy_buffers
                )
        except PluginError as error:
            if platform not in accelerators.GPU_PLATFORMS:
                raise
            given = f" It was given the options {self.options}." if self.options else ""
            raise PluginError(
                f"{error}\nCheck that this machine has a GPU for {platform} and its driver, "
                f'or use platform="cpu".{given}'
            ) from None

    def __repr__(self) -> str:
        return f"<cyxla.Client for {self.platform}: {self.device_count} device(s), {self.path}>"

    def identity(self) -> object:
        """Differs between any two plugins or set-ups that could compile differently."""
        try:
            facts = Path(self.path).stat()
            build = facts.st_size, facts.st_mtime_ns
        except OSError:
            build = 0, os.getpid()  # unknown, so trusted only in this process
        options, info = sorted(self.options.items()), sorted(self.native.info.items())
        return self.path, build, options, info, self._cuda_toolkit

    def _compiler_flags(self) -> dict[str, str]:
        """XLA's flags that belong to this machine, and so to no file."""
        return {"xla_gpu_cuda_data_dir": self._cuda_toolkit} if self._cuda_toolkit else {}


_lock = threading.RLock()
_initialized: dict[str, Client] = {}  # by platform, the latest last
_automatic: dict[tuple[str | None, str], Client] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


system.register_at_fork(after_in_child=_renew_lock)


def _tpu_holder() -> str | None:
    with _lock:
        return next(
            (c.path for c in (*_initialized.values(), *_automatic.values()) if c._is_tpu), None
        )


def open_once(plugin: Plugin) -> Client:
    """A plugin's client, which does not become any platform's default."""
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
        return plugin.platform or open_once(plugin).platform
    return "cpu"


def plugin_for(platform: str) -> Plugin:
    """The plugin that `client_for` would open, unless `cx.initialize` has chosen one."""
    named = discovery.from_environment()
    if named and (named.platform or open_once(named).platform) == platform:
        return named
    return discovery.find(platform)


def client_for(platform: str) -> Client:
    """A platform's client, which is opened when it is first needed."""
    return _initialized.get(platform) or open_once(plugin_for(platform))


def initialize(
    path: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    options: Options | None = None,
    copy_buffers: bool = False,
) -> Client:
    """Opens a plugin now, makes it serve its platform, and makes that platform the default.

    Earlier clients stay open, and their executables keep working. A process has one TPU client,
    which later calls share: they cannot change its options.

    Args:
        path: The plugin's library. The default is the one installed for the platform.
        platform: The platform whose programs it takes. The default is the plugin's own.
        options: The plugin's own options, such as `{"memory_fraction": 0.5}`. For a GPU they
            override JAX's variables, such as `XLA_PYTHON_CLIENT_MEM_FRACTION`.
        copy_buffers: Transfer arrays as to a device, even if the plugin shares the host's memory.
    """
    given = settings.typed({} if options is None else options)
    if path is None:
        plugin = plugin_for(choose_platform(platform))
    else:
        name = None if platform is None else _normal_name(platform)
        plugin = Plugin(name, os.fspath(path), "cx.initialize")
    plugin = dataclasses.replace(plugin, options={**plugin.options, **given})
    with _lock:
        client = Client(plugin, copy_buffers=copy_buffers)
        _initialized.pop(client.platform, None)
        _initialized[client.platform] = client
    return client
