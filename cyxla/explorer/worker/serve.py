"""The worker's loop: one reply for each request, on a pipe that the snippet does not print to."""

import contextlib
import functools
import importlib
import json
import os
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

from ... import snippet
from .. import system
from ..protocol import MARK, Edit, Job, Result, encode, plain_lines
from . import Unavailable

_OLDEST_JAX = (0, 9)


def _import_jax() -> str:
    try:
        import jax
    except ImportError as error:
        raise Unavailable(
            f"{sys.executable} cannot import jax ({error}). Install jax there, or name another "
            "interpreter with --python."
        ) from None
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:2])) < _OLDEST_JAX:
        raise Unavailable(
            f"{sys.executable} has jax {jax.__version__}, and the explorer needs 0.9 or newer. "
            "Upgrade it, or name another interpreter with --python."
        )
    return str(jax.__version__)


def _failure(error: BaseException, path: str) -> Result:
    """The message, and then the calls from the snippet to where it was raised."""
    if isinstance(error, snippet.SnippetError):
        message, error = str(error), error.__cause__ or error
    else:
        message = snippet.describe(error, Path(path))
    frames = traceback.extract_tb(error.__traceback__)
    ours = [at for at, frame in enumerate(frames) if frame.filename == path]
    if ours and len(frames) - ours[0] > 1:
        message += "\n\nCalls, the innermost last:\n" + "".join(
            traceback.StackSummary.from_list(frames[ours[0] :]).format()
        )
    lines = plain_lines(message)
    shown = re.escape(plain_lines(path)[0])
    place = re.compile(rf'{shown}(?::|", line )(\d+)')
    origins = [[int(number) for number in place.findall(line)[:1]] for line in lines]
    return Result("failed", lines, list(origins))


def _attempt(work: Callable[[], Result], path: str = "") -> Result:
    start = time.perf_counter()
    try:
        with warnings.catch_warnings():  # so that each edit shows its warnings anew
            result = work()
    except Unavailable as error:
        result = Result("unavailable", plain_lines(str(error)))
    except BaseException as error:  # a snippet may raise SystemExit or KeyboardInterrupt
        result = _failure(error, path)
    result.seconds = time.perf_counter() - start
    return result


class _Server:
    def __init__(self, platform: str, folder: Path) -> None:
        self._platform, self._folder = platform, folder

    def start(self) -> Result:
        version = _import_jax()
        from . import backend, pipeline

        chosen = backend.start(self._platform)
        # The edit in view, and the one that it is compared with.
        self._pipeline = functools.lru_cache(2)(
            functools.partial(pipeline.Pipeline, backend=chosen, folder=self._folder)
        )
        return Result(facts={"jax": version})

    def import_cyxla(self) -> Result:
        """Apart from any stage, so that the wait does not count against that stage's timeout."""
        importlib.import_module(".native", __package__)
        return Result()

    def run(self, job: Job) -> Result:
        rival = job.rival and self._pipeline(job.rival)
        return self._pipeline(job.edit).run(job.stage, job.raw, rival)


def _serve(server: _Server) -> None:
    process, streams = os.getpid(), (sys.stdout, sys.stderr)
    # The pipes move to descriptors that neither the snippet nor a program that it starts will use.
    requests, replies, printed = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), os.dup(2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(MARK)
    replies.flush()
    for request in map(json.loads, requests):
        if isinstance(request, str):
            result = _attempt(getattr(server, request))
        else:
            edit, stage, raw, rival = request
            job = Job(Edit(*edit), stage, raw, rival and Edit(*rival))
            result = _attempt(functools.partial(server.run, job), job.edit.path)
        if os.getpid() != process:  # the snippet forked, and only one may answer
            return
        for stream in streams:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        sys.stdout, sys.stderr = streams
        os.write(printed, MARK)
        replies.write(encode(vars(result)))
        replies.flush()


def main(platform: str, folder: str) -> None:
    """Answers until the explorer hangs up, and exits without waiting for a snippet's threads."""
    try:
        system.confine(Path(folder).name)
        _serve(_Server(platform, Path(folder)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
