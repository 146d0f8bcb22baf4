"""What a pane and the status line say, given a session's results."""

from dataclasses import dataclass

from cyxla.explorer import diff
from cyxla.explorer.protocol import PANE_STAGES, STAGES, TIMED, Job, Result, plain_lines
from cyxla.explorer.session import Session
from cyxla.timing import duration

PANES = {**{name: STAGES[name].title for name in PANE_STAGES}, "errors": "Errors"}


@dataclass(frozen=True)
class View:
    """A pane's contents. With a `baseline`, what is to be shown is `difference()`."""

    result: Result
    source: str = ""  # the text that the origins count lines of
    language: str = "prose"
    note: str = ""
    stale: bool = False
    baseline: Result | None = None
    text_diff: bool = False

    def difference(self) -> Result:
        """The changes from the baseline. This can take seconds."""
        assert self.baseline is not None
        # The baseline's origins count the lines of another text.
        old = Result(lines=self.baseline.lines)
        changes = diff.compare(old, self.result, "" if self.text_diff else self.language)
        return changes if changes.lines else Result(lines=["No change."])


def failures(session: Session) -> list[tuple[Job, Result]]:
    """The newest edit's stages that failed. A race fails only by the other edit's fault."""
    jobs = (session.job(stage) for stage in STAGES if stage != "race")
    found = ((job, session.results.get(job)) for job in jobs)
    return [(job, result) for job, result in found if result and result.state == "failed"]


def _errors(session: Session) -> View:
    shown = Result()

    def add(heading: str, result: Result) -> None:
        shown.lines += [f"== {heading}", *result.lines, ""]
        shown.origins += [(), *map(result.origin, range(len(result.lines))), ()]

    for job, result in failures(session):
        add("The snippet failed" if job.stage == "trace" else STAGES[job.stage].title, result)
    if not shown.lines:
        shown = Result(lines=["No errors yet." if session.pending else "No errors.", ""])
        shown.origins = [(), ()]
    results = filter(None, map(session.results.get, map(session.job, STAGES)))
    if printed := "".join(result.printed for result in results):
        add("Printed", Result(lines=plain_lines(printed)))
    return View(shown, session.edit.source)


def _comparison(session: Session) -> tuple[Result | None, str]:
    """The result to compare the pane with, and a note on it."""
    if (previous := session.previous) is None:
        return None, "diff: no earlier edit yet"
    name = "the pinned edit" if session.pinned else "the previous edit"
    baseline = session.result(session.settings.pane, previous)
    if baseline is None:
        return None, f"diff: compiling {name}"
    if baseline.state != "ok":
        return None, f"diff: {name} has no such output"
    return baseline, f"diff with {name}" + (", as text" if session.settings.text_diff else "")


def view(session: Session) -> View:
    """The pane in view. Until it has a good output for this edit, it keeps its last one."""
    pane = session.settings.pane
    if pane == "errors":
        return _errors(session)
    if not session.allows(pane):
        return View(Result(lines=[f"This stage is off. Add {pane} to --stages to see it."]))
    result, edit, language = session.result(pane), session.edit, STAGES[pane].language
    if result and result.state == "ok":
        traced = session.result("trace")
        subject = traced.facts["subject"] if traced and pane != "sparsity" else ""
        baseline, how = _comparison(session) if session.settings.diff else (None, "")
        note = "; ".join(filter(None, (how, subject)))
        return View(
            result, edit.source, language, note, False, baseline, session.settings.text_diff
        )
    if pane not in session.last_good or (result and result.state == "unavailable"):
        return View(result or Result(lines=["Compiling..."]), edit.source)
    job, last = session.last_good[pane]
    reason = result.lines[0].removeprefix(f"{edit.path}: ") if result else "compiling"
    note = "stale: " + reason.replace(f"{edit.path}:", "line ", 1)
    return View(last, job.edit.source, language, note, stale=result is not None)


def timing(session: Session) -> str:
    """The time of one native call, beside the previous edit's."""
    if not session.allows("timing"):
        return "timing needs plan in --stages"
    now = session.result("timing")
    if now is None or now.state != "ok":
        return "timing..." if now is None else "not timed"
    race = session.result("race")
    if race is None or race.state != "ok":
        return f"{duration(now.facts['now'])}/call"
    after, before = race.facts["now"], race.facts["before"]
    return f"{duration(after)}/call (was {duration(before)}, {after / before:.2f}x)"


def state(session: Session) -> str:
    """One word or two."""
    if count := len(failures(session)):
        return "error" if count == 1 else f"{count} errors"
    if session.starting:
        return "starting"
    return "compiling" if session.pending else "ok"


def facts(session: Session) -> list[str]:
    """The platform, the version of jax, and the time that this edit's stages have taken."""
    jobs = (session.job(stage) for stage in STAGES if stage not in TIMED)
    seconds = sum(session.results[job].seconds for job in jobs if job in session.results)
    traced = session.last_good.get("trace")
    return [
        session.settings.platform + (" x64" if traced and traced[1].facts["x64"] else ""),
        f"jax {session.worker.jax_version or '?'}",
        *([duration(seconds)] if seconds else []),
    ]
