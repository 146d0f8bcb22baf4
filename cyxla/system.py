"""What Python needs to do differently on Linux, macOS and Windows. It imports nothing of cyxla."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def choose(*, linux: _T, macos: _T, windows: _T) -> _T:
    """The value for this system."""
    return {"darwin": macos, "win32": windows}.get(sys.platform, linux)


NAME = choose(linux="Linux", macos="macOS", windows="Windows")


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`. On Windows nothing forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def core_count() -> int:
    """The cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def find_dlls() -> None:
    """Windows has no rpath, so it is told where the wheels of libcyxla and jaxlib keep theirs."""
    if sys.platform == "win32":
        from importlib import resources, util  # `resources` sees into an editable install's build

        folder = resources.files("cyxla") / "lib"
        for file in folder.iterdir() if folder.is_dir() else ():
            if file.name.endswith(".dll"):
                os.add_dll_directory(os.path.dirname(str(file)))  # noqa: PTH120
        if (spec := util.find_spec("jaxlib")) and spec.origin:  # for jaxlib.mlir, before jax
            os.add_dll_directory(os.path.dirname(spec.origin))  # noqa: PTH120
