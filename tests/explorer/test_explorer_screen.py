"""The whole explorer under Textual's pilot, against a real worker."""

import re

import pytest
from exploring import ABORTED, EARLY, SOURCE, explore, is_running
from textual import events

from cyxla.explorer import views
from cyxla.explorer.document import Document
from cyxla.explorer.protocol import Result


def test_every_pane_mode_and_the_timing():
    expected = {
        "jaxpr": "= sin ",
        "stablehlo": "stablehlo.sine",
        "optimized_hlo": "HloModule",
        "analysis": "bytes accessed",
        "passes": "== 1. ",
        "llvm_ir": "ModuleID",
        "plan": "engine: direct",
        "assembly": "instructions in",
        "sparsity": "· ■ ■ ■",
        "errors": "No errors.",
    }

    async def scenario(user):
        for digit, (pane, text) in zip("1234567890", expected.items(), strict=True):
            await user.press(f"alt+{digit}")
            await user.see(text)
            assert user.session.settings.pane == pane
        await user.press("alt+i")
        await user.see("tensor IR")
        await user.settle()
        assert re.search(r"ok · cpu x64 · jax \d\S+ · [\d.]+ m?s\b", user.screen)
        assert re.match(r" *Jaxpr .* Sparsity Errors\n", user.screen)
        await user.pilot.click("PaneTabs", offset=(user.screen.index("Jaxpr"), 0))
        await user.press("f2")
        await user.see("gradient of f by x")
        assert "= cos " in user.pane
        await user.press("f6", "h")
        await user.see("Hessian of f by x")
        assert "f64[4,4]" in user.pane
        await user.press("f", "t")
        await user.see("s/call")
        await user.edit("jnp.sin", "jnp.tanh")
        assert re.search(r"[\d.]+ [nu]s/call \(was [\d.]+ [nu]s, [\d.]+x\)", user.screen)
        await user.press("t", "f9", "f9", "2")
        await user.settle()
        assert "ok · tpu" in user.screen and "stablehlo.tanh" in user.pane
        await user.press("3")
        await user.see("Compiling for tpu needs")

    explore(scenario)


def test_typing_diffs_links_and_stale_output():
    async def scenario(user):
        editor, listing = user.app.editor, user.app.listing

        def linked():
            return " ".join(listing.result.lines[row] for row in listing.linked)

        await user.settle()
        await user.press(*["down"] * 4)
        assert re.findall(r"stablehlo\.(\w+)", linked()) == ["sine"]
        await user.press("end", *"*2")
        await user.settle()
        assert "dense<2.0" in user.pane

        await user.press("f3")
        await user.see("@@ line")
        changed = [line for line in listing.result.lines if line[0] in "+-"]
        assert not any("reduce" in line for line in changed)  # it was only renumbered
        await user.press("f6", "i")
        await user.until(lambda: re.search(r"(?m)^\+.*reduce", user.pane))
        await user.press("i", "p")
        await user.see("No change.")
        await user.edit("*2", "*4")
        await user.edit("*4", "*8")
        await user.until(lambda: re.search(r"(?m)^-.*<2\.0.*\n\+.*<8\.0", user.pane))
        await user.press("p", "d")

        await user.edit("import numpy as np", "import numpy as np\n(")
        assert "stale: line 3: SyntaxError" in user.screen and "dense<8.0" in user.pane
        row = next(at for at, line in enumerate(listing.result.lines) if "sine" in line)
        await user.pilot.click(listing, offset=(5, row))
        await user.until(lambda: editor.selected_text == "    return jnp.sin(x)*8")  # a line lower
        await user.press("0", "down", "enter")
        await user.until(lambda: editor.selected_text == "(")
        await user.press("2", "f6", "ctrl+z")
        await user.settle()
        assert "stale" not in user.screen and " ok " in user.screen

        dark = listing.render_line(2)
        await user.press("ctrl+t")
        assert listing.render_line(2).text == dark.text and listing.render_line(2) != dark
        await user.press("f1")
        await user.see("Switch platform")
        await user.press("escape", "f6", "y")
        assert user.app.clipboard == user.pane + "\n"

    explore(scenario, pane="stablehlo", stages=EARLY)


def test_superseded_edits_a_crash_and_an_endless_loop(tmp_path):
    log, record = tmp_path / "log", tmp_path / "process"
    noise = r"print('\x1b[2J[bold]{}\n' * 9999); os.write(1, b'\xff end'); "

    async def scenario(user):
        await user.settle()
        for number in range(5):
            user.session.submit(f"open({str(log)!r}, 'a').write('{number}')", document.name)
        await user.until(lambda: not user.session.pending)
        assert log.read_text() == "4"

        await user.edit("pass", noise + "os.abort()")
        assert ABORTED in user.pane and r"\x1b[2J[bold]{}" in user.screen
        assert "\x1b" not in user.pane and user.pane.rstrip().endswith(" end")

        endless = f"open({str(record)!r}, 'w').write(str(os.getpid())); time.sleep(9999)"
        user.app.editor.replace(endless, (1, 0), (1, 999))
        await user.until(lambda: record.exists() and record.read_text())
        await user.press("down", "home", "#")  # typing goes on, and supersedes it
        await user.settle()
        assert views.state(user.session) == "ok" and not is_running(int(record.read_text()))

    document = Document("import os, time\npass\n" + SOURCE)
    explore(scenario, document, timeout=9999, pane="errors", stages=EARLY)


def test_search_in_fifty_thousand_lines():
    lines = [f"%{row} = add [b]%{row - 1}" for row in range(50_000)]
    lines[30_000] = "x" * 100_000 + " Needle"
    lines[49_999] = "== a needle"

    async def scenario(user):
        listing = user.app.listing
        await user.settle()
        user.session.results[user.session.job("jaxpr")] = Result(lines=lines)
        user.session.on_change()
        await user.press("ctrl+f", *"needle", "enter")
        await user.see("1 of 2 lines")
        await user.see("x Needle")
        await user.press("n")
        await user.see("== a needle")
        await user.press("n")
        assert listing.row == 30_000
        await user.press("slash", *"[b]%777", "enter", "N", "Y")
        assert user.app.clipboard == "%7780 = add [b]%7779" and len(listing.matches) == 11
        await user.press("escape", "home", "pagedown")
        await user.until(lambda: not listing.matches)
        assert listing.row == listing.scroll_offset.y > 10
        await user.press("right_square_bracket")
        assert listing.row == 49_999

    explore(scenario, stages=("jaxpr",))


def test_saving_and_quitting_ask_before_anything_is_lost(tmp_path):
    file, other = tmp_path / "a [b] é.py", tmp_path / "other.py"
    original = b"\xef\xbb\xbf# \xc3\xa9 \x0c \x1b[2J \xe2\x80\xa8\r\nif 1:\r\n\tpass\r\n"
    file.write_bytes(original)

    async def scenario(user):
        await user.see("a [b] é.py")
        assert "\x1b" not in user.screen
        await user.press("down", "end", "enter", "x", "ctrl+s")
        saved = original.replace(b"\tpass", b"\tx\r\n\tpass")
        await user.until(lambda: file.read_bytes() == saved)

        file.write_text("theirs")
        await user.press("y", "ctrl+q")
        await user.see("has unsaved edits")
        await user.press("s")
        await user.see("Overwrite")
        await user.press("escape")
        await user.see("(edited)")
        assert user.app.is_running and file.read_text() == "theirs"

        await user.press("ctrl+s")
        await user.see("Overwrite")
        for path, outcome in ((tmp_path / "no" / "such.py", "Cannot write"), (other, "other.py")):
            await user.press("r")
            await user.see("Save as")
            user.app.screen.query_one("Input").value = str(path)
            await user.press("enter")
            await user.see(outcome)
        assert other.read_bytes() == saved.replace(b"\tx", b"\txy") and file.read_text() == "theirs"

        await user.press("z", "ctrl+q")
        await user.see("has unsaved edits")
        await user.press("d")
        await user.until(lambda: user.app.return_code == 0)
        assert b"xyz" not in other.read_bytes()

    explore(scenario, Document.open(str(file)), stages=())


@pytest.mark.parametrize("lines", [3, 200])
def test_a_paste_can_be_undone(lines):
    async def scenario(user):
        user.app.post_message(events.Paste("a = 1\r" * lines))
        await user.until(lambda: user.app.editor.source == "a = 1\n" * lines + SOURCE)
        await user.press("ctrl+z")
        assert user.app.editor.source == SOURCE
        await user.press("ctrl+y")
        assert user.app.editor.source == "a = 1\n" * lines + SOURCE

    explore(scenario, stages=())


def test_keys_that_arrive_together_keep_their_order(tmp_path):
    (file := tmp_path / "model.py").write_text("")

    async def scenario(user):
        for key in ("a", "b", "backspace", "c", "left", "d", "ctrl+s"):
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.until(file.read_text)
        assert file.read_text() == "adc"

    explore(scenario, Document.open(str(file)), stages=())


def test_watch_follows_writes_renames_and_a_deletion(tmp_path):
    file, draft = tmp_path / "my model.py", tmp_path / "draft"
    file.write_text(SOURCE)

    async def scenario(user):
        await user.see("= sin ")
        await user.press("x")
        file.write_text(SOURCE.replace("sin", "cos"))
        await user.see("= cos ")
        for name in ("tan", "exp"):
            draft.write_text(SOURCE.replace("sin", name))
            draft.replace(file)
            await user.see(f"= {name} ")
        file.unlink()
        await user.see("Cannot read")
        file.write_text(SOURCE)
        await user.see("= sin ")
        assert user.app.editor.source == SOURCE

    explore(scenario, Document.open(str(file)), watch=True, stages=EARLY)
