"""The worker's parent, which hands the explorer's requests on to it.

When its standard input closes, as it does however the explorer ends, it kills the worker with all
that the snippet started, and removes the dump folder.
"""

import contextlib
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

from .. import system


def _listen(group: system.Group, requests: queue.SimpleQueue[bytes]) -> None:
    """It never waits for the worker, which may have stopped reading."""
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            requests.put(data)
    group.kill()


def _hand_on(group: system.Group, requests: queue.SimpleQueue[bytes]) -> None:
    assert group.worker.stdin is not None
    with contextlib.suppress(OSError):
        while True:
            group.worker.stdin.write(requests.get())
            group.worker.stdin.flush()


def _remove(folder: Path) -> None:
    """Windows removes no open file, and a killed process takes a moment to close its own."""
    for _ in range(40):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.05)


def main(_platform: str) -> None:
    """Exits as the worker did."""
    folder, requests = Path(tempfile.mkdtemp(prefix="cyxla-explore-")), queue.SimpleQueue[bytes]()
    try:
        group = system.Group([sys.executable, *sys.orig_argv[1:], str(folder)], folder.name)
        for task in (_listen, _hand_on):
            threading.Thread(target=task, args=(group, requests), daemon=True).start()
        status = group.worker.wait()
        group.kill()
    finally:
        _remove(folder)
    system.exit_like(status)
