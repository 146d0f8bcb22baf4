"""The questions that the explorer asks, and its list of keys."""

from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Static

from cyxla.explorer.protocol import plain_lines
from cyxla.explorer.ui import keys


class Question(ModalScreen[str | None]):
    """Gives the answer whose button or first letter is pressed, or None for Cancel."""

    AUTO_FOCUS = "#Cancel"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "dismiss"),
        ("left", "app.focus_previous"),
        ("right", "app.focus_next"),
    ]

    def __init__(self, question: str, *answers: str) -> None:
        super().__init__()
        self._question, self._answers = question, (*answers, "Cancel")

    def compose(self) -> ComposeResult:
        """The question over its answers."""
        with Vertical(classes="dialog"):
            yield Static(" ".join(plain_lines(self._question)), markup=False)
            with Horizontal():
                for answer in self._answers:
                    yield Button(f"[u]{answer[0]}[/u]{answer[1:]}", id=answer, compact=True)

    def _answer(self, answer: str | None) -> None:
        if self.is_active:
            self.dismiss(None if answer == "Cancel" else answer)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        """Answers by a button."""
        self._answer(event.button.id)

    def on_key(self, event: events.Key) -> None:
        """Answers by a letter."""
        for answer in self._answers:
            if event.key.upper() == answer[0]:
                event.stop()
                self._answer(answer)


class FileName(ModalScreen[str | None]):
    """Gives a path to save to, or None."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, suggestion: str) -> None:
        super().__init__()
        self._suggestion = suggestion

    def compose(self) -> ComposeResult:
        """One field."""
        with Vertical(classes="dialog"):
            yield Static("Save as (escape cancels):")
            yield Input(self._suggestion)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """An empty name cancels."""
        event.stop()
        if self.is_active:
            self.dismiss(event.value.strip() or None)


class KeyList(ModalScreen[None]):
    """Every key."""

    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [("escape,f1,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        """A table, which scrolls on a small screen."""
        table = Table("anywhere", "in a pane", "(arrows scroll, escape closes)", box=None)
        for key in sorted((*keys.KEYS, *keys.OTHERS), key=lambda key: not key.anywhere):
            table.add_row(Text(key.anywhere, "bold"), Text(key.in_pane, "bold"), Text(key.meaning))
        with VerticalScroll(classes="dialog"):
            yield Static(table)
