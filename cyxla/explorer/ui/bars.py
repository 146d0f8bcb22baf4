"""The one-line bars: the panes' names, and the status."""

from textual.content import Content
from textual.style import Style
from textual.widgets import Static

from cyxla.explorer import views
from cyxla.explorer.protocol import plain_lines
from cyxla.explorer.session import Session

_STATES = {"ok": "$text-success", "starting": "$text-warning", "compiling": "$text-warning"}
_SHORT = {"optimized_hlo": "Opt. HLO", "llvm_ir": "LLVM"}


class Bar(Static):
    """A line that is drawn again only when it changes, and never laid out again."""

    _last: object = None

    def set(self, *parts: str | tuple[str, str]) -> None:
        """Takes pieces of text, each with or without a style. None is taken for markup."""
        if parts != self._last:
            self._last = parts
            pairs = [(part, "") if isinstance(part, str) else part for part in parts]
            safe = [(" ".join(plain_lines(text)), style) for text, style in pairs]
            self.update(Content.assemble(*safe), layout=False)


class PaneTabs(Bar):
    """Textual's own tabs take two lines, and more than 80 columns for these."""

    def on_mount(self) -> None:
        """A link's colour would replace the tabs' own."""
        self.auto_links = False

    def show(self, session: Session, width: int) -> None:
        """Marks the pane in view, and Errors while there are any."""
        chosen, failed = session.settings.pane, bool(views.failures(session))
        if (state := (chosen, failed, width)) == self._last:
            return
        self._last = state
        room = width >= sum(len(title) + 2 for title in views.PANES.values())
        tabs = []
        for pane, title in views.PANES.items():
            style = "" if pane == "errors" or session.allows(pane) else "$text-disabled"
            style = "bold $text-error" if pane == "errors" and failed else style
            style = "bold $block-cursor-foreground on $primary" if pane == chosen else style
            label = f" {title} " if room else _SHORT.get(pane, title)
            click = Style.from_meta({"@click": f"app.pane('{pane}')"})
            tabs.append(Content.styled(label, style).stylize(click))
        self.update(Content("" if room else " ").join(tabs), layout=False)


class Status(Bar):
    """The state comes first, so that a narrow screen never cuts it off."""

    def show(self, session: Session) -> None:
        """As in "ok · function · cpu · jax 0.12.1 · 85 ms · 12 ns/call"."""
        chosen, state = session.settings, views.state(session)
        facts = views.facts(session) + ([chosen.mode] if chosen.mode != "function" else [])
        self.set(
            (f" {state}", f"bold {_STATES.get(state, '$text-error')}"),
            "".join(f" · {fact}" for fact in facts),
            (f" · {views.timing(session)}" if chosen.timing else "", "bold"),
            " · pinned" if session.pinned else "",
        )
