"""What belongs to one process: JAX's thread pools, and a CPU client of our own."""

import contextlib
import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

from jax._src import xla_bridge
from jaxlib import xla_client

from ..errors import Unsupported  # relative, for an explorer's worker that has no cyxla

_FORKED_WITHOUT_EXEC = 0x40  # among the flags that Linux keeps for a process
_client_lock = threading.Lock()


@functools.cache
def _first_process() -> int:
    return os.getpid()


@functools.cache
def _has_lost_threads(_process: int) -> bool:
    """Whether this is a fork, with JAX's CPU backend but without the threads that XLA named."""
    if sys.platform != "linux" or "cpu" not in xla_bridge._backends:
        return False
    is_forked, names = False, []
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        is_forked = bool(int(flags) & _FORKED_WITHOUT_EXEC)
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has ended
            names.append(path.read_bytes())
    return is_forked and not any(name.startswith(b"tf_XLA") for name in names)


def check_process() -> None:
    """JAX lowers and compiles on thread pools, for which a forked child would wait for ever."""
    if _first_process() != os.getpid() or _has_lost_threads(os.getpid()):
        raise Unsupported(
            "JAX cannot lower or compile in a process that was forked after it had. Compile before "
            "forking, or start processes with spawn"
        )


@functools.cache
def _first_cpu_client() -> Any:
    _first_process()
    return xla_client.make_cpu_client(num_devices=1)


def cpu_client() -> Any:
    """Our own, since asking JAX for its client would start its GPU and TPU backends too."""
    with _client_lock:
        return _first_cpu_client()
