"""Saving and following the file, with the questions that keep an edit from being lost."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import watchfiles
from textual.app import App

from cyxla.errors import FileError
from cyxla.explorer.document import Document
from cyxla.explorer.protocol import plain_lines
from cyxla.explorer.ui.dialogs import FileName, Question
from cyxla.snippet import SnippetError


def tell(app: App[Any], message: str, *, error: bool = False) -> None:
    """Shows a passing message, as text."""
    text = "\n".join(plain_lines(message))
    severity, seconds = ("error", 10) if error else ("information", 2)
    app.notify(text, severity=severity, timeout=seconds, markup=False)  # type: ignore[arg-type]


async def save(app: App[Any], document: Document, text: str) -> bool:
    """Whether the text was saved. Where it cannot be, another name is asked for."""
    path = document.file
    while True:
        if path is None:
            if (name := await app.push_screen_wait(FileName(document.name))) is None:
                return False
            path = Path(os.path.expanduser(name))  # noqa: PTH111, since Path's raises on ~nobody
        answer: str | None = "Overwrite"
        if document.would_overwrite(path):
            what = "was changed by another program" if path == document.file else "exists"
            question = Question(f"{path} {what}. Overwrite it?", "Overwrite", "Rename")
            answer = await app.push_screen_wait(question)
        if answer is None:
            return False
        if answer == "Overwrite":
            try:
                document.save(text, path)
                return True
            except FileError as error:
                if await app.push_screen_wait(Question(str(error), "Rename")) is None:
                    return False
        path = None


async def may_quit(app: App[Any], document: Document, text: str) -> bool:
    """Whether the text is saved, or the user has given it up."""
    if text == document.text:
        return True
    question = Question(f"{document.name} has unsaved edits.", "Save", "Discard")
    answer = await app.push_screen_wait(question)
    return answer == "Discard" or (answer == "Save" and await save(app, document, text))


async def _changes(file: Path) -> AsyncIterator[None]:
    # An editor that saves by renaming replaces the file, so it is the folder that is watched. The
    # timeouts cover what gives no event: a network disk, a link, a folder that was replaced.
    with contextlib.suppress(OSError, RuntimeError):
        async for _ in watchfiles.awatch(
            file.parent,
            watch_filter=lambda _, path: Path(path).name == file.name,
            recursive=False,
            step=20,
            rust_timeout=1000,
            yield_on_timeout=True,
        ):
            yield
    while True:  # the folder cannot be watched, or the system has no watches left
        await asyncio.sleep(0.5)
        yield


async def follow(document: Document) -> AsyncIterator[str]:
    """Reads the file whenever it may have changed, and yields why it could not, or nothing."""
    assert document.file is not None
    async for _ in _changes(document.file.resolve()):
        try:
            document.reload()
            yield ""
        except SnippetError as error:
            yield str(error)
