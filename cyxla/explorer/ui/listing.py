"""The pane. It draws only the lines in view, so its speed does not depend on how many there are."""

import bisect
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from cyxla.explorer.protocol import Origin, Result
from cyxla.explorer.ui import colours, keys

_COLOURED_COLUMNS = 2000  # a constant can make a line of megabytes
_SECTION = re.compile(r"== |@@ |ENTRY |%\S+ \(|define |  func\.func |[A-Za-z_][\w.]*:$")
_MOVES = {"up": "move(-1)", "down": "move(1)", "pageup": "page(-1)", "pagedown": "page(1)"}
_MOVES |= {"home": "edge(0)", "end": "edge(1)", "left": "pan(-8)", "right": "pan(8)"}


def _wrapped(result: Result, width: int) -> Result:
    wrapped = Result()
    for row, line in enumerate(result.lines):
        indent = " " * min(len(line) - len(line.lstrip()) + 2, width // 2)
        parts = [line]
        if width < len(line) < _COLOURED_COLUMNS:
            parts = textwrap.wrap(line, width, subsequent_indent=indent, break_on_hyphens=False)
        wrapped.lines += parts
        wrapped.origins += [result.origin(row)] * len(parts)
    return wrapped


class Listing(ScrollView, can_focus=True):
    """Lines with a cursor, a search, and a mark on those that one source line made."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.PANE_BINDINGS,
        *(Binding(key, action, show=False) for key, action in _MOVES.items()),
    ]

    @dataclass
    class Picked(Message):
        """A line was clicked."""

        origin: Origin

    class Searched(Message):
        """The matches changed, or the cursor went to another."""

    def __init__(self) -> None:
        super().__init__()
        self.result = self._shown = Result()
        self.row = 0
        self.matches: list[int] = []
        self._pane, self._language, self._is_diff = "", "text", False
        self._places: dict[str, tuple[int, int, int]] = {}
        self._query: re.Pattern[str] | None = None
        self._source_line: int | None = None

    def show(self, pane: str, result: Result, language: str, is_diff: bool) -> None:
        """Each pane keeps its place, through edits and while others are in view."""
        if pane == self._pane and (result is self.result or result == self.result):
            return
        if len(self.result.lines) > 1:  # a passing message has no place worth keeping
            self._places[self._pane] = (self.row, *self.scroll_offset)
        self._pane, self.result, self._language, self._is_diff = pane, result, language, is_diff
        self.row, x, y = self._places.get(pane, (0, 0, 0))
        self._lay_out()
        self.scroll_to(x, y, animate=False, force=True, immediate=True)

    def _lay_out(self) -> None:
        width = max(self.size.width - 1, 20)
        self._shown = _wrapped(self.result, width) if self._language == "prose" else self.result
        lines = self._shown.lines
        widest = max(map(len, lines), default=0)
        if len(lines) < 1000 and widest < _COLOURED_COLUMNS:
            widest = max(map(cell_len, lines), default=0)
        self.virtual_size = Size(widest, len(lines))
        self.row = max(0, min(self.row, len(lines) - 1))
        self._find_matches()

    def on_resize(self) -> None:
        """Prose is wrapped anew."""
        if self._language == "prose":
            self._lay_out()

    def _ground(self, row: int) -> str | None:
        if row == self.row and self.has_focus:
            return "cursor"
        if self._source_line in self._shown.origin(row):
            return "linked"
        signs = {"+": "added", "-": "removed"} if self._is_diff else {}
        return signs.get(self._shown.lines[row][:1])

    def render_line(self, y: int) -> Strip:
        """One line of the screen."""
        x, row = self.scroll_offset.x, self.scroll_offset.y + y
        width, base, dark = self.size.width, self.rich_style, self.app.current_theme.dark
        if row >= len(self._shown.lines):
            return Strip.blank(width, base)
        start = x if x > _COLOURED_COLUMNS else 0
        line = self._shown.lines[row][start : x + 2 * width]
        if ground := self._ground(row):
            base += colours.style(ground, dark)
        strip = Strip(colours.coloured(line, self._language, self._query, base, dark))
        return strip.crop_extend(x - start, x - start + width, base)

    def _reveal(self, row: int, context: int = 0) -> None:
        top, height = self.scroll_offset.y, self.scrollable_content_region.height
        if not top <= row < top + height:
            y = row - context if context or row < top else row - height + 1
            self.scroll_to(y=max(y, 0), animate=False, immediate=True)

    def _go(self, row: int, context: int = 0) -> None:
        self.row = max(0, min(row, len(self._shown.lines) - 1))
        self._reveal(self.row, context)
        self.refresh()

    @property
    def line(self) -> str:
        """The cursor's."""
        return "".join(self._shown.lines[self.row : self.row + 1])

    @property
    def linked(self) -> list[int]:
        """The rows that the editor's line made."""
        line = self._source_line
        return [row for row, origin in enumerate(self._shown.origins) if line in origin]

    def link(self, source_line: int | None, reveal: bool) -> None:
        """Marks what a line of the source made, and scrolls to that unless some is in view."""
        if source_line == self._source_line:
            return
        self._source_line = source_line
        top, height = self.scroll_offset.y, self.scrollable_content_region.height
        if reveal and (rows := self.linked) and not any(top <= r < top + height for r in rows):
            self._go(rows[0], 2)
        self.refresh()

    def _find_matches(self) -> None:
        self.matches = []
        if query := self._query:
            wanted, lines = re.sub(r"\\(.)", r"\1", query.pattern), self._shown.lines
            folded = map(str.lower, lines) if query.flags & re.IGNORECASE else lines
            self.matches = [row for row, line in enumerate(folded) if wanted in line]
        self.post_message(self.Searched())
        self.refresh()

    def search(self, text: str) -> None:
        """Finds the text literally, from the cursor on. Case counts only if it has a capital."""
        flags = re.IGNORECASE if text == text.lower() else re.NOFLAG
        self._query = re.compile(re.escape(text), flags) if text else None
        self._find_matches()
        self.action_next_match(0)

    def _following(self, rows: Sequence[int], step: int) -> int:
        """The next of the rows after the cursor, or before it, or with a step of 0 from it on."""
        at = bisect.bisect_left(rows, self.row + max(step, 0)) + min(step, 0)
        return rows[at % len(rows)]

    def action_next_match(self, step: int) -> None:
        """Wraps around at the ends."""
        if not self.matches or self._query is None:
            return
        self._go(self._following(self.matches, step), self.size.height // 3)
        match, width = self._query.search(self.line), self.scrollable_content_region.width
        start, end = match.span() if match else (0, 0)
        if not self.scroll_offset.x <= start <= end <= self.scroll_offset.x + width:
            x = 0 if end <= width else start - width // 3
            self.scroll_to(x=x, animate=False, immediate=True)
        self.post_message(self.Searched())

    def action_next_section(self, step: int) -> None:
        """Goes by headings where there are any, and otherwise by functions or changes."""
        lines = self._shown.lines
        rows = [row for row, line in enumerate(lines) if _SECTION.match(line)]
        if rows := [row for row in rows if lines[row].startswith("==")] or rows:
            self._go(self._following(rows, step))
            self.scroll_to(y=self.row, animate=False, immediate=True)

    def action_move(self, step: int) -> None:
        """Moves the cursor by lines."""
        self._go(self.row + step)

    def action_page(self, step: int) -> None:
        """Moves the cursor and the view by a page."""
        lines = step * self.scrollable_content_region.height
        self.scroll_relative(y=lines, animate=False, immediate=True)
        self._go(self.row + lines)

    def action_edge(self, end: int) -> None:
        """Goes to the first line or the last."""
        self.scroll_to(x=0, animate=False, immediate=True)
        self._go(end * len(self._shown.lines))

    def action_pan(self, columns: int) -> None:
        """Scrolls sideways."""
        self.scroll_relative(x=columns, animate=False, immediate=True)

    def action_pick(self) -> None:
        """Asks for the source of the cursor's line."""
        self.post_message(self.Picked(self._shown.origin(self.row)))

    def on_click(self, event: events.Click) -> None:
        """Puts the cursor there, and picks that line."""
        offset = event.get_content_offset(self) if event.widget is self else None
        if offset is not None and (row := self.scroll_offset.y + offset.y) < len(self._shown.lines):
            self._go(row)
            self.action_pick()
