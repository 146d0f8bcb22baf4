"""The explorer's end of a worker: starting it, asking it, and ending it."""

import asyncio
import json
import os
import shutil
import sys
import time
from pathlib import Path

from cyxla.errors import NotFound
from cyxla.explorer import system
from cyxla.explorer.channel import Channel
from cyxla.explorer.protocol import STAGES, Job, Result, encode, plain_lines

_LAUNCH = Path(__file__).parent / "worker" / "launch.py"
_STARTING_SECONDS = 180  # imports from a cold network disk; no fault of the snippet's


def find_python(named: str | None) -> str:
    """The one named, else that of `$VIRTUAL_ENV`, else ours. A folder means the one inside it."""
    source = "--python" if named else "$VIRTUAL_ENV"
    if not (named := named or os.environ.get("VIRTUAL_ENV")):
        return sys.executable
    path = Path(named).expanduser()
    inside = [path / interpreter for interpreter in system.INTERPRETERS]
    choices = inside if path.is_dir() else [path if "~" in named else named]
    found = next(filter(None, (shutil.which(str(choice)) for choice in choices)), None)
    if found is None:
        raise NotFound(
            f"{source} is {named}, which is neither a program nor a virtual environment. Name an "
            "interpreter that has jax with --python."
        )
    return str(Path(found).absolute())  # not resolved: a link's place decides its environment


class Worker:
    """One process at a time, which answers one request at a time. No failure of it raises."""

    def __init__(self, python: str, *, x64: bool, timeout: float) -> None:
        self._python, self._x64, self._timeout = python, x64, timeout
        self._channel: Channel | None = None
        self._cyxla: Result | None = None
        self._platform: str | None = None
        self.jax_version = ""
        self.starting_seconds = 0.0

    def is_ready_for(self, platform: str) -> bool:
        """Whether it is running, and was started for that platform."""
        alive = self._channel is not None and self._channel.is_running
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

    async def start(self, platform: str) -> Result:
        """Replaces any earlier process, and waits until JAX is imported."""
        await self.stop()
        start = time.perf_counter()
        try:
            command = self._python, str(_LAUNCH), platform
            self._channel = await Channel.open(command, self._environment())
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
        self._platform, self._cyxla = None, None
        status = await self._channel.close() if self._channel else 0
        self._channel = None
        return status

    async def _exchange(self, request: Job | str, seconds: float, activity: str) -> Result:
        channel = self._channel
        assert channel is not None
        try:
            async with asyncio.timeout(seconds):
                result = Result(**json.loads(await channel.ask(encode(request))))
        except TimeoutError:
            await self.stop()
            advice = " Allow more with --timeout." if isinstance(request, Job) else ""
            message = f"Timed out after {seconds:g} s while {activity}.{advice}"
            result = Result("failed", plain_lines(message))
        except (ValueError, TypeError):
            ending = system.ending(await self.stop())
            message = f"The worker crashed while {activity}: it {ending}."
            result = Result("failed", plain_lines(message))
        result.printed = channel.take_printed()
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
