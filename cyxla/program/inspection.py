"""Follows one compilation for the explorer: the source lines of its code, and its stages.

Values, nodes and instructions each have an `origin`, which is an index into `Inspection.origins`.
Outside of an inspection it is always 0.
"""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from cyxla.program.places import frames_among


class Inspection:
    """For the code that the file at `path` makes."""

    def __init__(self, path: str) -> None:
        self._path = path
        #: Each is a line, and then the lines of its callers.
        self.origins: dict[tuple[int, ...], int] = {(): 0}
        self.main: Any = None  #: the tensor IR
        self.lowered: Any = None
        self.generated: Any = None
        self.objects: list[bytes] = []  #: their line tables have origins for lines

    def origin_of(self, locations: Iterable[Any]) -> int:
        """From the location of an operation, and those of the calls around it."""
        frames = frames_among(locations)
        lines = dict.fromkeys(int(line) for file, line in frames if file == self._path)
        return self.origins.setdefault(tuple(lines), len(self.origins))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Lower and compile within this."""
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)


CURRENT: ContextVar[Inspection | None] = ContextVar("inspection", default=None)
