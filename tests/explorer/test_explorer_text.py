"""Diffs, files and disassembly, which need no worker."""

import base64
import random
from pathlib import Path

import pytest

from cyxla import FileError
from cyxla.explorer import diff
from cyxla.explorer.assembly import disassemble
from cyxla.explorer.document import Document
from cyxla.explorer.protocol import Result
from cyxla.explorer.ui import keys


def changes(old, new, language):
    lines = diff.compare(Result(lines=old.split(";")), Result(lines=new.split(";")), language).lines
    return [line for line in lines if line[0] in "+-"]


@pytest.mark.parametrize(
    ("language", "form"),
    [
        ("mlir", "%{0} = sine %x;%{1} = cosine %x;%r = subtract %{2}, %{3} : tensor<f32>"),
        ("hlo", "%v.{0} = sine(%x);%v.{1} = cosine(%x);%r = f32[] subtract(%v.{2}, %v.{3})"),
        ("jaxpr", "{0}:f32[] = sin x;{1}:f32[] = cos x;r:f32[] = sub {2} {3}"),
    ],
)
def test_renaming_is_ignored_and_rewiring_is_not(language, form):
    old, renamed, rewired = (form.format(*names) for names in ("abab", "cdcd", "cddc"))
    assert changes(old, renamed, language) == [] and len(changes(old, renamed, "")) == 6
    assert changes(old, rewired, language) == ["-" + old.split(";")[2], "+" + rewired.split(";")[2]]


def test_a_long_diff_of_repeating_lines_is_right_and_small():
    chance = random.Random(0)
    old = [f"line {chance.randrange(20)}" for _ in range(20_000)]
    new = [*old[:5000], *["new"] * 1000, *old[5000:12_000], *old[12_030:]]
    pairs = diff.unchanged(old, new)
    assert all(old[i] == new[j] for i, j in pairs) and len(pairs) == len(old) - 30
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))


def test_lines_are_followed_through_an_edit():
    assert diff.follow_lines("a\nb\nc\nd\ne", "new\na\nB\nc\ne") == {1: 2, 2: 3, 3: 4, 5: 5}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb", b"a\n\xc3\xa9\nb"),
        (b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfa\r\n\xc3\xa9\r\nb\r\n"),
        (b"a\rb\r", b"a\r\xc3\xa9\rb\r"),
        (b"a\nb\r\nc\r\n", b"a\n\xc3\xa9\r\nb\r\nc\r\n"),
        (b"# coding: latin-1\nb = '\xe8'\n", b"# coding: latin-1\n\xe9\nb = '\xe8'\n"),
    ],
)
def test_saving_keeps_the_encoding_and_line_ends(tmp_path, before, after):
    file = tmp_path / "model.py"
    file.write_bytes(before)
    document = Document.open(str(file))
    document.save(document.text.replace("\nb", "\né\nb"), file)
    assert file.read_bytes() == after and not document.would_overwrite(file)


def test_text_that_the_encoding_lacks_is_not_saved(tmp_path):
    file = tmp_path / "model.py"
    file.write_text("# coding: latin-1\n")
    document = Document.open(str(file))
    with pytest.raises(FileError, match=r"has no 'π'\. Remove that, or change the coding line"):
        document.save(document.text + "π", file)
    assert file.read_text() == "# coding: latin-1\n"
    document.save("# coding: utf-8\nπ", file)
    assert file.read_bytes().endswith("π".encode())


def test_an_example_is_opened_as_a_scratch_copy():
    document = Document.open("mlp")
    assert (document.file, document.name) == (None, "mlp.py")


@pytest.mark.parametrize(
    ("architecture", "image", "text_bytes", "fix_ups", "expected"),
    [
        (
            "x86_64",
            "48b80000000000000000 f20f100503000000 75ec c3 000000000000f03f",
            21,
            [(0, 2, 1, 0)],
            [
                "movabs rax, sin",
                "movsd xmm0, qword ptr [rip + .C0]",
                "jne main",
                "ret",
                "",
                "; The first 8 bytes of each constant, low byte last",
                ".C0: 0x3ff0000000000000",
            ],
        ),
        (
            "aarch64",
            "03000094 20000054 c0035fd6 5000005800021fd6 0000000000000000",
            12,
            [(0, 20, 1, 0)],
            ["bl sin", "b.eq .L0", ".L0:", "ret"],
        ),
    ],
)
def test_disassembly_names_its_targets(architecture, image, text_bytes, fix_ups, expected):
    code = {
        "architecture": architecture,
        "image": base64.b64encode(bytes.fromhex(image)),
        "symbols": {"main": 0},
        "imports": ["sin"],
        "fix_ups": fix_ups,
        "origins": [],
        "text_ranges": [(0, text_bytes)],
    }
    assert [" ".join(line.split()) for line in disassemble(code)[0][2:]] == ["main:", *expected]


def test_the_manual_has_every_key():
    page = (Path(__file__).parents[2] / "docs/explore.md").read_text(encoding="utf-8")
    named = [name for key in (*keys.KEYS, *keys.OTHERS) for name in key[:2] if name]
    assert [name for name in named if f"`{name}`" not in page] == []
