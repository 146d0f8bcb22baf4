"""`cyxla explore` beside jaxplorer, each in a pseudo-terminal: from a key to its effect on screen.

python tests/benchmarks/explorer.py PATH_OF_JAXPLORER [small] [large] [long]

Both compile with this interpreter, and so with the same jax.
"""

import argparse
import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import statistics
import struct
import sys
import tempfile
import termios
import time
from collections import defaultdict
from pathlib import Path

MODEL = """SCALE = 4100
import jax, jax.numpy as jnp

def f(x, w):
    x = x * SCALE
    for _ in range({layers}):
        x = jnp.tanh(w @ x) + x
    return x.sum()

args = (jnp.ones(16), jnp.ones((16, 16)))
"""
LONG = """import jax

def f(x):
    for line in range(50_000):
        x = jax.lax.add(x, 700_000.0 + line)
    return x

args = (jax.numpy.float32(0),)
"""
# Some edits come while the last one's later stages are still being compiled.
PAUSES = (2.0, 0.2, 0.5, 0.8, 1.2, 0.2, 0.5, 0.8, 1.2)
ALT_2, END, PAGE_DOWN, CLICK_PANE = (
    "\x1b[50;3u",
    "\x1b[F",
    "\x1b[6~",
    "\x1b[<0;150;9M\x1b[<0;150;9m",
)
SELECT_LEFT = "\x1b[1;2D"
RECOMPILE = {"cyxla": "\x1b[15~", "jaxplorer": "\x12"}
CONTROL = re.compile(rb"\x1b\[[ -?]*[@-~]")


class Terminal:
    def __init__(self, command):
        self.process, self.descriptor = pty.fork()
        if self.process == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
            os.execvpe(command[0], command, os.environ | {"JAX_PLATFORMS": "cpu", "TERM": "xterm"})
        self.output, self.start = b"", time.perf_counter()

    def read(self, seconds):
        if select.select([self.descriptor], [], [], max(seconds, 0))[0]:
            self.output += os.read(self.descriptor, 1 << 20)

    def rest(self, seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self.read(end - time.perf_counter())

    def send(self, keys):
        self.output, self.start = b"", time.perf_counter()
        os.write(self.descriptor, keys.encode())

    @property
    def drawn(self):
        """Since the last keys."""
        return CONTROL.sub(b"", self.output).decode(errors="replace")

    def wait(self, condition):
        """The seconds from the last keys until this is drawn."""
        while not (condition(self.drawn) if callable(condition) else condition in self.drawn):
            assert time.perf_counter() - self.start < 60, f"{condition} was never drawn"
            self.read(1)
        return time.perf_counter() - self.start

    def close(self):
        os.killpg(self.process, signal.SIGKILL)
        os.waitpid(self.process, 0)
        os.close(self.descriptor)


def edits(terminal, name):
    terminal.wait("lambda")
    terminal.send(ALT_2)
    terminal.wait("4.100000e+03")
    terminal.send(END)
    for digit, pause in enumerate(PAUSES, 1):
        terminal.send(SELECT_LEFT)
        terminal.rest(pause)
        terminal.send(str(digit))
        yield "key to its echo", terminal.wait(f"410{digit}")
        yield "edit to StableHLO", terminal.wait(f"4.10{digit}000e+03")
    for digit in range(3):
        terminal.send(SELECT_LEFT)
        terminal.rest(1.5)
        terminal.send(str(digit))
        terminal.wait(f"410{digit}")
        terminal.send(RECOMPILE[name])
        yield "recompile key to StableHLO", terminal.wait(f"4.10{digit}000e+03")


def lines_in(text):
    return [int(number) for number in re.findall(r"\b7(\d{5})\.0", text)]


def browsing(terminal, _name):
    terminal.wait("700001.0")
    terminal.rest(1)
    terminal.send(CLICK_PANE)
    terminal.rest(0.5)
    last = 50
    for _ in range(10):
        terminal.send(PAGE_DOWN)
        yield "page down", terminal.wait(lambda s, last=last: max([0, *lines_in(s)]) > last)
        terminal.rest(0.3)
        last = max(lines_in(terminal.drawn))
    for line in (20_000, 35_000, 49_000):
        terminal.send("\x06")
        terminal.rest(0.3)
        terminal.send(f"{700_000 + line}\r")
        yield "search", terminal.wait(f"{700_001 + line}.0")
        terminal.rest(0.2)
        terminal.send("\x1b")
        terminal.rest(0.3)


CASES = {
    "small": (MODEL.format(layers=2), [], edits),
    "large": (MODEL.format(layers=100), [], edits),
    "long": (LONG, ["--stages", "jaxpr", "--timeout", "120"], browsing),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jaxplorer")
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    programs = {
        "cyxla": [sys.executable, "-m", "cyxla", "explore"],
        "jaxplorer": [options.jaxplorer],
    }
    print(f"{'median (worst), in ms':36}{'cyxla':>16}{'jaxplorer':>16}{'ratio':>8}")
    for case in options.cases:
        source, flags, measure = CASES[case]
        times = defaultdict(lambda: defaultdict(list))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.py")).write_text(source)
            for name, program in programs.items():
                command = [*program, str(path), "--python", sys.executable, *flags]
                with contextlib.closing(Terminal(command)) as terminal:
                    for what, seconds in measure(terminal, name):
                        times[what][name].append(1000 * seconds)
        for what, samples in times.items():
            ours, theirs = map(statistics.median, samples.values())
            cells = (f"{statistics.median(s):.0f} ({max(s):.0f})" for s in samples.values())
            row = "".join(f"{cell:>16}" for cell in cells)
            print(f"{case + ': ' + what:36}{row}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
