"""Decides what the worker does next, and keeps its results. It knows nothing of the screen."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from cyxla.explorer.process import Worker
from cyxla.explorer.protocol import PANE_STAGES, STAGES, TIMED, Edit, Job, Result, chain

# A stage cannot be interrupted, so those out of view wait for a pause in the typing.
_PAUSE_SECONDS = 0.6
# A superseded stage is waited for this long at least, and for as long as a restart would take.
_PATIENCE_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    """What the user has chosen to see."""

    pane: str = "jaxpr"  # a stage, or "errors"
    mode: str = "function"
    platform: str = "cpu"
    stages: tuple[str, ...] = PANE_STAGES  # those that may run
    passes: bool = False  # collect them, and LLVM IR, even out of view
    timing: bool = False
    diff: bool = False
    text_diff: bool = False
    metadata: bool = False
    structural_zeros: bool = False


class Session:
    """Only the newest edit is compiled, and of its stages the one in view first."""

    def __init__(self, worker: Worker, settings: Settings, source: str, path: str) -> None:
        self.worker, self.settings = worker, settings
        self.on_change: Callable[[], object] = lambda: None
        self.pinned = False
        self.starting = False
        self.results: dict[Job, Result] = {}
        self.last_good: dict[str, tuple[Job, Result]] = {}
        self._current = Edit(source, path)
        self._previous: Edit | None = None
        self._edited = 0.0
        self._wake = asyncio.Event()

    def _configured(self, edit: Edit) -> Edit:
        chosen = self.settings
        return edit._replace(
            mode=chosen.mode, platform=chosen.platform, structural_zeros=chosen.structural_zeros
        )

    @property
    def edit(self) -> Edit:
        """The newest one."""
        return self._configured(self._current)

    @property
    def previous(self) -> Edit | None:
        """The last different text that could be traced, or the pinned one."""
        return self._previous and self._configured(self._previous)

    def submit(self, source: str, path: str) -> None:
        """Supersedes the current edit, even with the same text."""
        traced = self.result("trace")
        if traced and traced.state == "ok" and source != self.edit.source and not self.pinned:
            self._previous = self._current
        self._current = Edit(source, path, self._current.revision + 1)
        self._edited = time.monotonic()
        kept = {edit.revision for edit in (self._current, self._previous) if edit}
        self.results = {job: r for job, r in self.results.items() if job.edit.revision in kept}
        self._changed()

    def choose(self, **settings: Any) -> None:
        """Changes some of the settings."""
        self.settings = replace(self.settings, **settings)
        self._changed()

    def pin(self, pinned: bool) -> None:
        """Makes the current edit the one that all later ones are compared with, or stops that."""
        self.pinned = pinned
        self._previous = self._current if pinned else self._previous
        self._changed()

    def _changed(self) -> None:
        self._wake.set()
        self.on_change()

    def job(self, stage: str, edit: Edit | None = None) -> Job:
        """A stage of an edit, by default the newest, in the form that the settings ask for."""
        metadata = self.settings.metadata
        raw = {"stablehlo": metadata, "optimized_hlo": metadata, "passes": self.settings.text_diff}
        rival = self.previous if stage == "race" else None
        return Job(edit or self.edit, stage, raw.get(stage, False), rival)

    def allows(self, stage: str) -> bool:
        """Whether `--stages` lets it run. Timing goes with the plan."""
        return ("plan" if stage in TIMED else stage) in self.settings.stages

    def result(self, stage: str, edit: Edit | None = None) -> Result | None:
        """The stage's result, or that of the earlier one that stopped it. None if it is to come."""
        for step in chain(stage):
            result = self.results.get(self.job(step, edit))
            if result is None or result.state != "ok":
                break
        return result

    def _jobs(self, stages: list[str], edit: Edit | None) -> Iterator[Job]:
        """What is still to do for these stages."""
        for stage in filter(self.allows, stages if edit else ()):
            if self.result(stage, edit) is None:
                jobs = (self.job(step, edit) for step in chain(stage))
                yield from (job for job in jobs if job not in self.results)

    def _wanted(self) -> tuple[list[Job], list[Job]]:
        """The jobs that the screen waits for, and the others."""
        chosen = self.settings
        eager = [name for name, stage in STAGES.items() if stage.eager]
        eager += ["passes", "llvm_ir"] if chosen.passes else []
        shown = eager if chosen.pane == "errors" else [chosen.pane]
        compared = [chosen.pane] if chosen.diff and chosen.pane != "errors" else []
        timed = ["race" if self.previous else "timing"] if chosen.timing else []
        urgent = [*self._jobs(shown, self.edit), *self._jobs(compared, self.previous)]
        return urgent, list(self._jobs(timed + eager, self.edit))

    @property
    def pending(self) -> list[Job]:
        """The jobs that are running or to come, in order."""
        urgent, later = self._wanted()
        return urgent + later

    async def _sleep(self, seconds: float | None) -> None:
        """Until something changes, at the latest."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)
        self._wake.clear()

    async def _start(self) -> None:
        self.starting, platform = True, self.settings.platform
        self.on_change()
        result = await self.worker.start(platform)
        if result.state != "ok" and platform == self.settings.platform:
            for edit in filter(None, (self.edit, self.previous)):
                self.results[self.job("trace", edit)] = result
        self.starting = False
        self.on_change()

    async def _run(self, job: Job) -> Result | None:
        """None if it was given up, for keeping a newer edit waiting."""
        deadline = time.monotonic() + max(_PATIENCE_SECONDS, self.worker.starting_seconds)
        task = asyncio.create_task(self.worker.run(job))
        task.add_done_callback(lambda _: self._wake.set())
        try:
            while not task.done():
                (urgent, later), left = self._wanted(), deadline - time.monotonic()
                superseded = bool(urgent or later) and job not in urgent + later
                superseded |= bool(urgent) and job.stage in TIMED  # a call may never return
                if superseded and left <= 0:
                    return None
                await self._sleep(left if superseded else None)
            return task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])
                await self.worker.stop()

    async def _step(self) -> None:
        """Starts the worker if need be; else does the next job, if there is one."""
        if not self.worker.is_ready_for(self.settings.platform):
            return await self._start()
        for job in self.pending[:1]:
            if (result := await self._run(job)) is not None:
                self.results[job] = result
                if result.state == "ok" and job.edit == self.edit:
                    self.last_good[job.stage] = job, result
            if not self.worker.is_ready_for(self.settings.platform):
                await self._start()
            self.on_change()

    async def run(self) -> None:
        """Works until it is cancelled, and then ends the worker."""
        try:
            while True:
                urgent, later = self._wanted()
                pause = self._edited + _PAUSE_SECONDS - time.monotonic()
                if urgent or (later and pause <= 0):
                    await self._step()
                else:
                    await self._sleep(pause if later else None)
        finally:
            await self.worker.stop()
