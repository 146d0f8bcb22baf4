"""Checks problems in a child process, so that a crash or a hang costs only one of them."""

import importlib
import itertools
import multiprocessing
import time
from collections import Counter


def _serve(connection, collection, ways, most_variables):
    import checks
    import jax

    jax.config.update("jax_enable_x64", True)
    problems = importlib.import_module(collection)
    connection.send(problems.NAMES)
    while True:
        name, stages = connection.recv(), []

        def announce(stage, stages=stages):
            stages.append((stage, time.process_time()))
            connection.send(stage)

        announce("loading")
        record = {"variables": problems.size(name)}
        if record["variables"] <= most_variables:
            record |= checks.check(problems.problem(name), ways, announce)
        jax.clear_caches()
        announce("done")
        seconds = Counter()
        for (stage, start), (_, stop) in itertools.pairwise(stages):
            seconds[stage] += round(stop - start, 2)
        connection.send(record | {"seconds": seconds})


class Worker:
    """One process, started when it is needed. `collection` names a module like collection.py."""

    def __init__(self, collection, ways, most_variables, timeout):
        self._settings, self._timeout = (collection, ways, most_variables), timeout
        self._process = None

    def names(self):
        """The problems that there are."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(theirs, *self._settings), daemon=True
            )
            self._process.start()
            theirs.close()
            self._names = self._connection.recv()
        return self._names

    def check(self, name):
        """The record of a problem. If the process dies or stalls, it says so under "lost"."""
        self.names()
        stage, how = "loading", f"no progress for {self._timeout:g} s"
        try:
            self._connection.send(name)
            while self._connection.poll(self._timeout):
                if isinstance(message := self._connection.recv(), dict):
                    return {"name": name, **message}
                stage = message
        except (EOFError, OSError):
            self._process.join()
            how = f"exit code {self._process.exitcode}"
        self.stop()
        return {"name": name, "lost": f"{how}, in the stage {stage!r}"}

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
        self._process = None
