"""Every key, in one place: the bindings, the footer and the key list are made from this."""

import contextlib
import importlib
from typing import NamedTuple

from textual.binding import Binding, BindingType

from cyxla.explorer.protocol import MODES
from cyxla.explorer.views import PANES


class Key(NamedTuple):
    """An action's key anywhere, and its shorter one in a pane, where letters type nothing."""

    anywhere: str
    in_pane: str
    action: str
    meaning: str
    footer: str = ""


KEYS = (
    Key("f1", "?", "app.keys", "List the keys", "Keys"),
    Key("f2", "", "app.next_mode", "Function, gradient, Jacobian or Hessian", "Derive"),
    Key("f3", "d", "app.flip('diff')", "Show the diff against the previous edit", "Diff"),
    Key("f4", "t", "app.flip('timing')", "Time a native call; this runs the function", "Time"),
    Key("f5", "r", "app.recompile", "Run the snippet again"),
    Key("f6", "tab", "app.switch_focus", "Go between the editor and the pane", "Focus"),
    Key("f7", "<", "app.next_pane(-1)", "Previous pane"),
    Key("f8", ">", "app.next_pane(1)", "Next pane", "Pane"),
    Key("f9", "", "app.next_platform", "Switch platform: cpu, gpu or tpu"),
    Key("ctrl+f", "/", "app.find", "Search in the pane", "Find"),
    Key("ctrl+s", "", "app.save", "Save"),
    Key("ctrl+t", "", "app.toggle_dark", "Light or dark"),
    Key("ctrl+q", "q", "app.quit", "Quit", "Quit"),
    Key("", "n", "next_match(1)", "Next match"),
    Key("", "N", "next_match(-1)", "Previous match"),
    Key("", "]", "next_section(1)", "Next pass, function or change"),
    Key("", "[", "next_section(-1)", "Previous pass, function or change"),
    Key("", "enter", "pick", "Select the source line, as a click does"),
    Key("", "y", "app.copy_pane", "Copy the pane"),
    Key("", "Y", "app.copy_line", "Copy the line"),
    Key("", "i", "app.flip('text_diff')", "Diff as text, or ignoring numbering"),
    Key("", "m", "app.flip('metadata')", "Show locations and metadata"),
    Key("", "p", "app.pin", "Pin this edit as the one to compare with"),
    Key("alt+i", "I", "app.pane('ir')", "Show cyxla's own IR"),
    Key("", "z", "app.zoom", "Give the pane the whole width"),
)
_PANE_DIGITS = dict(zip("1234567890", (pane for pane in PANES if pane != "ir"), strict=True))
# Bound in a loop below, or by the widgets themselves.
OTHERS = (
    Key("alt+1..0", "1..0", "", "Go to a pane"),
    Key("", "f g j h", "", "Function, gradient, Jacobian, Hessian"),
    Key("escape", "", "", "Close the search, or go to the other side"),
    Key("ctrl+z", "", "", "Undo"),
    Key("ctrl+y", "", "", "Redo"),
    Key("ctrl+c", "", "", "Copy the editor's selection; ctrl+x cuts it"),
)

APP_BINDINGS: list[BindingType] = [
    *(
        Binding(key.anywhere, key.action, key.footer, show=bool(key.footer), priority=True)
        for key in KEYS
        if key.anywhere
    ),
    *(
        Binding(f"alt+{n}", f"pane('{pane}')", show=False, priority=True)
        for n, pane in _PANE_DIGITS.items()
    ),
]
PANE_BINDINGS: list[BindingType] = [
    *(Binding(key.in_pane, key.action, show=False) for key in KEYS if key.in_pane),
    *(Binding(n, f"app.pane('{pane}')", show=False) for n, pane in _PANE_DIGITS.items()),
    *(Binding(mode[0], f"app.mode('{mode}')", show=False) for mode in MODES),
]


def free_alt_digits() -> None:
    """Textual reads alt+2 as the "™" of a Mac's keyboard, which the editor would then type."""
    with contextlib.suppress(ImportError, AttributeError):
        sequences = importlib.import_module("textual._ansi_sequences").ANSI_SEQUENCES_KEYS
        for digit in _PANE_DIGITS:
            sequences.pop(f"\x1b{digit}", None)
