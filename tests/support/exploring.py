"""Drives the explorer, and looks for what it leaves behind."""

import asyncio
import os
import sys
import time
from pathlib import Path

from cyxla.explorer.document import Document
from cyxla.explorer.process import Worker
from cyxla.explorer.session import Session, Settings
from cyxla.explorer.ui.app import Explorer

SOURCE = """\
import jax.numpy as jnp
import numpy as np

def wave(x):
    return jnp.sin(x)

def f(x):
    y = wave(x[:-1]) * x[1:]
    return jnp.sum(jnp.where(y > 0, y, 3.5))

args = (np.linspace(0.5, 1.0, 4),)
"""
EARLY = ("jaxpr", "stablehlo")
PATIENCE = 120
ABORTED = "killed by an abort (0xC0000409)" if sys.platform == "win32" else "killed by SIGABRT"


async def until(condition, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, describe()
        await asyncio.sleep(0.02)


def is_running(process):
    """One that has ended is not, even if nobody has asked for its status."""
    try:
        if sys.platform == "win32":
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, int(process))
            state = _winapi.WaitForSingleObject(handle, 0)
            _winapi.CloseHandle(handle)
            return state == _winapi.WAIT_TIMEOUT
        if sys.platform == "linux":  # a container may have no process that reaps orphans
            return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        os.kill(int(process), 0)
        return True
    except OSError:
        return False


class Driver:
    """An explorer under Textual's pilot."""

    def __init__(self, app, pilot):
        self.app, self.pilot, self.session = app, pilot, app.session
        self.press = pilot.press

    @property
    def screen(self):
        """What a terminal would show."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def pane(self):
        return "\n".join(self.app.listing.result.lines)

    async def until(self, condition):
        await until(condition, lambda: self.screen)

    async def see(self, text):
        await self.until(lambda: text in self.screen)

    async def settle(self):
        """Until the buffer, as it is now, has been through every stage that is wanted."""
        await self.pilot.pause()
        await self.until(
            lambda: (
                self.session.edit.source == self.app.editor.source
                and not (self.session.pending or self.session.starting)
            )
        )
        await self.pilot.pause()

    async def edit(self, old, new):
        """Replaces text within one line, and waits for the outcome."""
        editor = self.app.editor
        row = next(at for at, line in enumerate(editor.document.lines) if old in line)
        column = editor.document[row].index(old)
        editor.replace(new, (row, column), (row, column + len(old)))
        await self.settle()


def explore(scenario, document=None, *, size=(80, 24), watch=False, timeout=PATIENCE, **settings):
    """Runs `await scenario(driver)` against a real worker."""
    document = document or Document(SOURCE)

    async def main():
        worker = Worker(sys.executable, x64=False, timeout=timeout)
        session = Session(worker, Settings(**settings), document.text, document.name)
        app = Explorer(session, document, watch=watch)
        async with app.run_test(size=size, notifications=True) as pilot:
            await scenario(Driver(app, pilot))

    asyncio.run(main())
