"""The explorer's end of a worker: starting it, asking it, and ending it."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

from cyxla.errors import NotFound
from cyxla.explorer.protocol import STAGES, Job, Result, encode, plain_lines

_LAUNCH = Path(__file__).parent / "worker" / "launch.py"
_STARTING_SECONDS = 180  # imports from a cold network disk; no fault of the snippet's
_PRINTED_BYTES = 1 << 16
_REPLY_BYTES = 1 << 31


def find_python(named: str | None) -> str:
    """The one named, else that of `$VIRTUAL_ENV`, else ours. A folder means the one inside it."""
    source = "--python" if named else "$VIRTUAL_ENV"
    if not (named := named or os.environ.get("VIRTUAL_ENV")):
        return sys.executable
    path = Path(named).expanduser()
    found = shutil.which(path / "bin/python" if path.is_dir() else path if "~" in named else named)
    if found is None:
        raise NotFound(
            f"{source} is {named}, which is neither a program nor a virtual environment. Name an "
            "interpreter that has jax with --python."
        )
    return str(Path(found).absolute())  # not resolved: a link's place decides its environment


def _ending(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(status - 128 if status > 0 else -status).name}"
    return f"exited with status {status}"


class Worker:
    """One process at a time, which answers one request at a time. No failure of it raises."""

    def __init__(self, python: str, *, x64: bool, timeout: float) -> None:
        self._python, self._x64, self._timeout = python, x64, timeout
        self._process: asyncio.subprocess.Process | None = None
        self._cyxla: Result | None = None
        self._printed = bytearray()
        self._platform: str | None = None
        self.jax_version = ""
        self.starting_seconds = 0.0

    def is_ready_for(self, platform: str) -> bool:
        """Whether it is running, and was started for that platform."""
        alive = self._process is not None and self._process.returncode is None
        return alive and self._platform == platform

    def _environment(self) -> dict[str, str]:
        settings = {
            "JAX_PLATFORMS": "cpu",  # until the worker has seen that another's hardware is there
            "JAX_ENABLE_COMPILATION_CACHE": "false",  # a hit would write no dump
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "PYTHONUNBUFFERED": "1",
        }
        return {**os.environ, **settings, **({"JAX_ENABLE_X64": "1"} if self._x64 else {})}

    async def _spawn(self, platform: str) -> None:
        ours, theirs = socket.socketpair()
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=_REPLY_BYTES)
        self._output, printing = os.pipe()
        os.set_blocking(self._output, False)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *(self._python, _LAUNCH, str(theirs.fileno()), platform),
                stdin=asyncio.subprocess.PIPE,
                stdout=printing,
                stderr=printing,
                pass_fds=[theirs.fileno()],
                env=self._environment(),
                start_new_session=True,  # so that it cannot open the terminal
            )
        except BaseException:
            self._writer.close()
            os.close(self._output)
            raise
        finally:
            theirs.close()
            os.close(printing)
        asyncio.get_running_loop().add_reader(self._output, self._collect)

    def _collect(self) -> None:
        """Keeps the end of what it prints."""
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._output, _PRINTED_BYTES)):
                asyncio.get_running_loop().remove_reader(self._output)
            self._printed += data
            if len(self._printed) > _PRINTED_BYTES:
                self._printed[: -_PRINTED_BYTES // 2] = b"[...]"

    async def start(self, platform: str) -> Result:
        """Replaces any earlier process, and waits until JAX is imported."""
        await self.stop()
        start = time.perf_counter()
        try:
            await self._spawn(platform)
        except OSError as error:
            message = f"Cannot run {self._python}: {error.strerror}. Name another with --python."
            return Result("failed", plain_lines(message))
        result = await self._exchange("start", _STARTING_SECONDS, f"starting {self._python}")
        if result.state != "ok":
            await self.stop()
            return Result("failed", result.lines, printed=result.printed)
        self._platform, self.jax_version = platform, result.facts["jax"]
        self.starting_seconds = time.perf_counter() - start
        return result

    async def stop(self) -> int:
        """Ends it, with all that it started, and returns its status."""
        process, self._platform, self._cyxla = self._process, None, None
        if process is None:
            return 0
        assert process.stdin is not None
        process.stdin.close()
        try:
            status = await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:  # it is not our launcher, then
            os.killpg(process.pid, signal.SIGKILL)
            status = await process.wait()
        self._process = None
        self._collect()
        asyncio.get_running_loop().remove_reader(self._output)
        os.close(self._output)
        self._writer.close()
        return status

    async def _exchange(self, request: Job | str, seconds: float, activity: str) -> Result:
        try:
            async with asyncio.timeout(seconds):
                self._writer.write(encode(request))
                result = Result(**json.loads(await self._reader.readline()))
            self._collect()
        except TimeoutError:
            await self.stop()
            advice = " Allow more with --timeout." if isinstance(request, Job) else ""
            message = f"Timed out after {seconds:g} s while {activity}.{advice}"
            result = Result("failed", plain_lines(message))
        except (OSError, ValueError, TypeError):
            with contextlib.suppress(TimeoutError):  # lest its own end be taken for our kill
                assert self._process is not None
                await asyncio.wait_for(self._process.wait(), 2)
            message = f"The worker crashed while {activity}: it {_ending(await self.stop())}."
            result = Result("failed", plain_lines(message))
        result.printed = self._printed.decode(errors="replace")
        self._printed.clear()
        return result

    async def run(self, job: Job) -> Result:
        """A stage's result. After a crash or a timeout, it has to be started again."""
        stage = STAGES[job.stage]
        if stage.uses_cyxla:
            imported = self._cyxla or await self._exchange(
                "import_cyxla", _STARTING_SECONDS, "importing cyxla"
            )
            self._cyxla = imported
            if imported.state != "ok":
                return imported
        activity = "running the snippet" if job.stage == "trace" else f"at the {stage.title} stage"
        result = await self._exchange(job, self._timeout, activity)
        if job.stage == "assembly" and result.state == "ok":
            from cyxla.explorer.assembly import disassemble

            result.lines, result.origins = await asyncio.to_thread(disassemble, result.facts)
            result.facts = {}
        return result
