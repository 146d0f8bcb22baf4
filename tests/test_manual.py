"""The manual's Python examples run as written, page by page."""

import re

import pytest
from building import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def case(page):
    needed = re.match(r"<!-- needs: (\w+) -->", page.read_text())
    return pytest.param(
        page, id=page.name, marks=[getattr(pytest.mark, needed[1])] if needed else []
    )


@pytest.mark.parametrize("page", [case(page) for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)))
    python(
        "import runpy; runpy.run_path('examples.py', run_name='__main__')",
        cwd=tmp_path,
        timeout=300,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
