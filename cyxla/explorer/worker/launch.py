"""The script that starts a worker: `python launch.py DESCRIPTOR PLATFORM`.

It stays behind as the worker's parent. When its standard input closes, as it does however the
explorer ends, it kills the worker with all that the snippet started, and removes the dump folder.
"""

import contextlib
import importlib
import os
import resource
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import types
from pathlib import Path

_PACKAGE = "_cyxla_sources"


def _work(descriptor: int, platform: str, folder: str) -> None:
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort must not leave a gigabyte here
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(Path(__file__).parents[2])]
    importlib.import_module(f"{_PACKAGE}.explorer.worker.serve").serve(descriptor, platform, folder)


def _kill(worker: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)


def _kill_when_abandoned(worker: int) -> None:
    os.read(0, 1)
    _kill(worker)


def main() -> None:
    """Exits with the worker's status, or with 128 and its signal."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("This is Python " + sys.version.split()[0] + ", and jax 0.9 needs 3.11 or newer.")
    if Path(sys.path[0]) == Path(__file__).resolve().parent:
        del sys.path[0]  # these modules must not hide the snippet's
    descriptor, folder = int(sys.argv[1]), tempfile.mkdtemp(prefix="cyxla-explore-")
    worker = os.fork()
    if worker == 0:
        try:
            _work(descriptor, sys.argv[2], folder)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)  # in both, since either may run first
    os.close(descriptor)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: _kill(worker))
    threading.Thread(target=_kill_when_abandoned, args=(worker,), daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    _kill(worker)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
