"""The application: it passes edits and keys to the session, and draws what the session has."""

import asyncio
import os
from collections.abc import Sequence
from typing import ClassVar

from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.timer import Timer
from textual.widgets import Footer, Input

from cyxla.explorer import diff, views
from cyxla.explorer.document import Document
from cyxla.explorer.protocol import MODES, PLATFORMS, Result
from cyxla.explorer.session import Session
from cyxla.explorer.ui import files, keys
from cyxla.explorer.ui.bars import Bar, PaneTabs, Status
from cyxla.explorer.ui.dialogs import KeyList
from cyxla.explorer.ui.editor import Editor
from cyxla.explorer.ui.listing import Listing

_TYPING_SECONDS = 0.08  # keys that come faster than this make one edit


def _after(items: Sequence[str], item: str, step: int = 1) -> str:
    return items[(items.index(item) + step) % len(items)]


class Explorer(App[None]):
    """An editor on the left, and one of the panes on the right."""

    TITLE = "cyxla explore"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Editor"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.APP_BINDINGS,
        Binding("escape", "leave", show=False, priority=True),
        Binding("enter", "accept_search", show=False, priority=True),
    ]

    def __init__(self, session: Session, document: Document, *, watch: bool = False) -> None:
        super().__init__()
        keys.free_alt_digits()
        self.session, self.document, self._follows = session, document, watch
        self.editor, self.listing = Editor(document.text, read_only=watch), Listing()
        self.view = views.view(session)
        self._tabs, self._status = PaneTabs(), Status()
        self._name_bar, self._note, self._count = Bar(id="name"), Bar(id="note"), Bar(id="count")
        self._find = Input(placeholder="Search", compact=True)
        self._search = Horizontal(self._find, self._count, id="search")
        self._typing: Timer | None = None
        self._compared: tuple[views.View, Result] | None = None
        self._diff_lock = asyncio.Lock()
        self._unreadable = ""

    def compose(self) -> ComposeResult:
        """The widgets."""
        yield self._tabs
        with Horizontal(id="sides"):
            yield Vertical(self._name_bar, self.editor, id="left")
            yield Vertical(self._note, self.listing, self._search, id="right")
        yield self._status
        yield Footer(compact=True)

    def on_mount(self) -> None:
        """Starts the worker, and takes a light theme if the terminal says that it is light."""
        if os.environ.get("COLORFGBG", "").endswith((";7", ";15")):
            self.theme = "textual-light"
        self.watch(self, "theme", self._match_theme)
        self.session.on_change = self._redraw
        self._compiling = asyncio.create_task(self.session.run())
        self._compiling.add_done_callback(self._stopped)
        if self._follows:
            self._follow()

    async def on_unmount(self) -> None:
        """Waits for the worker's end, so that nothing outlives the command."""
        self.session.on_change = lambda: None
        self._compiling.cancel()
        await asyncio.wait([self._compiling])

    def _stopped(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.call_later(task.result)  # a fault of ours, which must not pass for a slow compile

    def on_resize(self) -> None:
        """The tabs have a narrow form."""
        self.call_after_refresh(self._redraw)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While a dialog is open, its keys are its own."""
        if action == "accept_search":
            return self.focused is self._find
        return len(self.screen_stack) < 2 or action.startswith("focus_")

    def _match_theme(self) -> None:
        self.editor.theme = "vscode_dark" if self.current_theme.dark else "github_light"
        self.listing.refresh()

    def _redraw(self) -> None:
        self.view = view = views.view(self.session)
        pane, note = self.session.settings.pane, view.note
        if view.baseline is None:
            self.listing.show(pane, view.result, view.language, pane == "passes")
        elif self._compared and self._compared[0] == view:
            self.listing.show(f"{pane} diff", self._compared[1], view.language, True)
        else:
            note = "stale: comparing"
            self._compare()
        self._note.set(note)
        self._note.set_class(view.stale, "stale")
        self._tabs.show(self.session, self.size.width)
        self._status.show(self.session)
        self._show_name()
        self._link(reveal=False)

    @work(group="diff")
    async def _compare(self) -> None:
        """One diff at a time, off the thread that takes the keys."""
        async with self._diff_lock:
            view = self.view
            if view.baseline and not (self._compared and self._compared[0] == view):
                self._compared = view, await asyncio.to_thread(view.difference)
                self._redraw()

    def _show_name(self) -> None:
        state = "edited" if self.editor.source != self.document.text else ""
        state = state or ("watched" if self._follows else "" if self.document.file else "scratch")
        name = os.path.basename(self.document.name) + (f" ({state})" if state else "")  # noqa: PTH119
        self._name_bar.set((self._unreadable, "$text-error") if self._unreadable else name)

    def _link(self, reveal: bool) -> None:
        """The pane may show an older text, whose lines have moved since."""
        moves = diff.follow_lines(self.editor.source, self.view.source)
        self.listing.link(moves.get(self.editor.cursor_location[0] + 1), reveal)

    @on(Editor.SelectionChanged)
    def _cursor_moved(self) -> None:
        self._link(reveal=self.editor.has_focus)

    @on(Listing.Picked)
    def _picked(self, message: Listing.Picked) -> None:
        moves = diff.follow_lines(self.view.source, self.editor.source)
        if lines := [moves[line] for line in message.origin if line in moves]:
            self.editor.select_source_line(lines[0])

    @on(Editor.Changed)
    def _edited(self) -> None:
        self._show_name()
        if self._typing:
            self._typing.stop()
        self._typing = self.set_timer(_TYPING_SECONDS, self._submit)

    def _submit(self) -> None:
        if (self.editor.source, self.document.name) != self.session.edit[:2]:
            self.session.submit(self.editor.source, self.document.name)

    @work(group="watch")
    async def _follow(self) -> None:
        async for self._unreadable in files.follow(self.document):  # noqa: B020
            if self.document.text != self.editor.source:
                self.editor.follow(self.document.text)
            self._show_name()

    @on(Input.Changed, "#search Input")
    def _search_typed(self, message: Input.Changed) -> None:
        if message.value == self._find.value:  # else more letters have come already
            self.listing.search(message.value)

    @on(Listing.Searched)
    def _searched(self) -> None:
        matches, row = self.listing.matches, self.listing.row
        place = f"{matches.index(row) + 1:,} of " if row in matches else ""
        self._count.set(f"{place}{len(matches):,} lines " if matches else "no match ")

    def action_find(self) -> None:
        """Opens the search."""
        self._search.display = True
        self.set_focus(self._find)

    def action_accept_search(self) -> None:
        """Goes to the matches."""
        self.set_focus(self.listing)

    def action_leave(self) -> None:
        """Closes the search if it is open, and otherwise goes to the other side."""
        if not self._search.display:
            return self.action_switch_focus()
        if self._find.has_focus:
            self.set_focus(self.listing)
        self._find.clear()
        self._search.display = False

    def action_switch_focus(self) -> None:
        """Between the editor and the pane."""
        self.screen.remove_class("zoomed")
        self.set_focus(self.listing if self.focused is self.editor else self.editor)

    def action_zoom(self) -> None:
        """Hides the editor, or shows it again."""
        self.screen.toggle_class("zoomed")

    async def action_recompile(self) -> None:
        """Runs the buffer, whether or not it changed."""
        self.session.submit(await self.editor.settled_source(), self.document.name)

    def action_pane(self, pane: str) -> None:
        """Shows a pane."""
        self.session.choose(pane=pane)

    def action_next_pane(self, step: int) -> None:
        """Shows a neighbouring pane."""
        self.action_pane(_after(list(views.PANES), self.session.settings.pane, step))

    def action_mode(self, mode: str) -> None:
        """Compiles the function, or one of its derivatives."""
        self.session.choose(mode=mode)

    def action_next_mode(self) -> None:
        """Goes round the function and its derivatives."""
        self.action_mode(_after(MODES, self.session.settings.mode))

    def action_next_platform(self) -> None:
        """Goes round the platforms."""
        self.session.choose(platform=_after(PLATFORMS, self.session.settings.platform))

    def action_flip(self, setting: str) -> None:
        """Turns a setting on or off."""
        self.session.choose(**{setting: not getattr(self.session.settings, setting)})

    def action_pin(self) -> None:
        """Pins the current edit, or lets go of the pinned one."""
        self.session.pin(not self.session.pinned)

    def action_copy_pane(self) -> None:
        """To the terminal's clipboard."""
        self.copy_to_clipboard("\n".join(self.listing.result.lines) + "\n")
        files.tell(self, "Copied the pane.")

    def action_copy_line(self) -> None:
        """To the terminal's clipboard."""
        self.copy_to_clipboard(self.listing.line)
        files.tell(self, "Copied the line.")

    def action_keys(self) -> None:
        """Lists them."""
        self.push_screen(KeyList())

    @work(group="dialog")
    async def action_save(self) -> None:
        """Saves, unless the file is another editor's."""
        if self._follows:
            files.tell(self, "With --watch, the file is edited and saved elsewhere.")
        elif await files.save(self, self.document, await self.editor.settled_source()):
            self._show_name()
            self._submit()

    @work(group="dialog")
    async def action_quit(self) -> None:  # type: ignore[override]
        """Asks first if there are unsaved edits."""
        if await files.may_quit(self, self.document, await self.editor.settled_source()):
            self.exit()
