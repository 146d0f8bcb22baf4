"""The manual's examples run as written, and print what it says."""

import inspect
import re
import sys

import pytest
from building import ROOT, run

import cyxla as cx
from cyxla.solvers import cvode, ida, ipopt, ocp, scip

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
GALLERY = dict(
    re.findall(r"\(examples/gallery/(\w+)\.py\) prints `(.*?)`", (DOCS / "gallery.md").read_text())
)
WITH_COMMANDS = ["tutorial.md", "ocp.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_print_what_their_comments_say(page, tmp_path):
    examples = blocks(page, "python")
    for code in examples if page.name == "README.md" else ["\n".join(examples)]:
        (tmp_path / "example.py").write_text(code)
        printed = run(sys.executable, "example.py", cwd=tmp_path).stdout.splitlines()
        expected = re.findall(r"^print\(.*\)  # (.*)", code, re.M)
        assert printed[: len(expected)] == expected
    if page.name in WITH_COMMANDS:
        (tmp_path / "docs").symlink_to(DOCS)
        (tmp_path / "main.c").write_text("".join(blocks(page, "c")))
        (commands,) = blocks(page, "sh")
        assert run("sh", "-ec", commands, cwd=tmp_path).stdout == commands.split("# ")[-1]


@pytest.mark.parametrize("script", sorted(DOCS.glob("examples/gallery/*.py")), ids=lambda x: x.stem)
def test_the_gallery_prints_and_plots(script, tmp_path):
    assert run(sys.executable, script, cwd=tmp_path).stdout == f"{GALLERY[script.stem]}\n"
    assert (tmp_path / f"{script.stem}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_every_name_and_the_true_parameters():
    text = (DOCS / "api.md").read_text()
    assert [name for name in cx.__all__ if f"`cx.{name}" not in text] == ["__version__"]
    modules = {"cx": cx, "cvode": cvode, "ida": ida, "ipopt": ipopt, "ocp": ocp, "scip": scip}
    calls = re.findall(r"`(\w+\.[\w.]+)\(([^)]+)\)`", text)
    assert len(calls) > 15
    for name, listed in calls:
        kept = inspect.signature(eval(name, dict(modules))).parameters
        left_out = {"self", "library", "compile_options", "disk_cache"}
        assert re.findall(r"\w+", listed) == [x for x in kept if x not in left_out], name


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 18_000
