"""`--print`: one pane, with no terminal."""

from cyxla.explorer.protocol import Result, chain
from cyxla.explorer.session import Session


async def _first_failure_or_last(session: Session, stage: str) -> tuple[Result, str]:
    printed = ""
    for step in chain(stage):
        job = session.job(step)
        if job not in session.results:
            session.results[job] = await session.worker.run(job)
            printed += session.results[job].printed
        if session.results[job].state != "ok":
            break
    return session.results[job], printed


async def compute(session: Session) -> tuple[Result, str]:
    """The pane's result or what stopped it, and all that the snippet printed."""
    chosen = session.settings
    try:
        started = await session.worker.start(chosen.platform)
        if started.state != "ok":
            return started, started.printed
        result, printed = await _first_failure_or_last(session, chosen.pane)
        if result.state == "ok" and chosen.timing:
            timed, more = await _first_failure_or_last(session, "timing")
            return result if timed.state == "ok" else timed, printed + more
        return result, printed
    finally:
        await session.worker.stop()
