"""The editor: Textual's, made safe for any file and given Python's indentation."""

import asyncio
import re
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset
from textual.widgets import TextArea
from textual.widgets.text_area import Selection

# Textual would send these to the terminal as they are, or break lines at them. So in the editor
# each is a private-use character, and comes back out as itself.
_UNSAFE = (*range(9), *range(11, 32), *range(127, 160), 0x2028, 0x2029)
_HIDE = {code: 0x10D000 + code for code in _UNSAFE}
_RESTORE = {stand_in: code for code, stand_in in _HIDE.items()}


class Editor(TextArea):
    """Use `source`, not `text`."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+a", "select_all", show=False)]

    def __init__(self, source: str, read_only: bool) -> None:
        super().__init__(
            source.translate(_HIDE),
            language="python",
            soft_wrap=False,
            tab_behavior="indent",
            read_only=read_only,
            show_line_numbers=True,
            max_checkpoints=1000,
            compact=True,
        )
        self.cursor_blink = False
        self.indent_type = "tabs" if re.search(r"^\t", source, re.MULTILINE) else "spaces"

    @property
    def source(self) -> str:
        """The buffer, with plain newlines."""
        return self.text.translate(_RESTORE)

    async def settled_source(self) -> str:
        """The buffer, once it has taken the keys that a shortcut has overtaken."""
        settled = asyncio.Event()
        self.call_later(settled.set)
        await settled.wait()
        return self.source

    def follow(self, source: str) -> None:
        """Takes a file's new text, and keeps the place in it."""
        place, scroll = self.cursor_location, self.scroll_offset
        self.load_text(source.translate(_HIDE))
        self.move_cursor(self.clamp_visitable(place))
        self.scroll_to(*scroll, animate=False)

    def select_source_line(self, number: int) -> None:
        """Counts from 1. The cursor is left at the start, so that a long line stays in view."""
        row = min(number, self.document.line_count) - 1
        self.selection = Selection((row, len(self.document[row])), (row, 0))

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        """Textual's undo calls this, and raises, while the cursor is in lines that it removed."""
        if self.cursor_location[0] >= self.document.line_count:
            return Offset(0, 0)
        return super().scroll_cursor_visible(center, animate)

    def _type(self, text: str) -> None:
        if not self.read_only:
            self.move_cursor(self.replace(text, *self.selection).end_location)

    async def on_key(self, event: events.Key) -> None:
        """Takes keys in order: left to Textual, a letter overtakes the backspace before it."""
        bound = None if event.is_printable else self.screen.active_bindings.get(event.key)
        if event.key == "enter":
            self._break_line()
        elif bound and bound.node is self:
            await self.run_action(bound.binding.action)
        else:
            return
        event.stop()
        event.prevent_default()

    def _break_line(self) -> None:
        """A new line keeps the indentation, and adds to it after a colon."""
        row, column = min(self.selection)
        before = self.document[row][:column]
        indent = before[: len(before) - len(before.lstrip(" \t"))]
        step = "\t" if self.indent_type == "tabs" else " " * self.indent_width
        self._type("\n" + indent + (step if before.rstrip().endswith(":") else ""))

    def on_paste(self, event: events.Paste) -> None:
        """Terminals paste a line's end as a carriage return."""
        event.stop()
        event.prevent_default()
        self._type(re.sub(r"\r\n?", "\n", event.text).translate(_HIDE))
