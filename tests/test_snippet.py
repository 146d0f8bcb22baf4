"""The loader of snippets."""

import subprocess
import sys
from pathlib import Path

import pytest

from cyxla import snippet

CLEAN = "def f(x):\n    return 'é' * x\nargs = (2,)\n"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("    ", "\t").rstrip().encode(),
        f"# coding: latin-1\n{CLEAN}".encode("latin-1"),
        f"# coding: latin-1\n{CLEAN}".replace("\n", "\r").encode("latin-1"),
    ],
)
def test_any_form_of_a_file_loads_alike(tmp_path, data):
    (path := tmp_path / "my modèl.py").write_bytes(data)
    found = snippet.load(str(path))
    assert found.f(*found.args) == "éé"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_what_python_cannot_read_is_refused(tmp_path, encoding):
    (path := tmp_path / "model.py").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(snippet.SnippetError, match="Save it as UTF-8"):
        snippet.load(str(path))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("args = ()", "no function `f`. Add one"),
        ("f = abs", "no `args`. Add f's"),
        ("f = abs; args = (1)", "with the comma"),
        ("f = abs; args = (); kwargs = [1]", "`kwargs` must be a dict"),
        ("f = abs; args = (); static_argnums = 'n'", "`static_argnums` must be a tuple of int"),
        ("# \f\n1 / 0", "model.py:2: ZeroDivisionError: division by zero\n    1 / 0"),
        ("\nf = = 1", "model.py:2: SyntaxError: invalid syntax\n    f = = 1"),
        ("raise SystemExit(3)", "model.py:1: SystemExit: 3"),
    ],
)
def test_errors_name_the_buffers_line_or_the_fix(tmp_path, source, message):
    (path := tmp_path / "model.py").write_text("as it\nwas saved\n")
    with pytest.raises(snippet.SnippetError) as caught:
        snippet.load_source(source, path)
    assert message in str(caught.value)


def test_options_may_be_single_values():
    source = "f = abs; args = [1]; static_argnums = 0; static_argnames = 'x'; donate_argnums = [1]"
    found = snippet.load_source(source, Path("model.py"))
    assert (found.args, found.static_argnums) == ((1,), (0,))
    assert (found.static_argnames, found.donate_argnums) == (("x",), (1,))


def test_a_file_comes_before_an_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert snippet.locate("mlp.py") == snippet.locate("mlp") == snippet.EXAMPLES / "mlp.py"
    Path("mlp.py").touch()
    assert snippet.locate("mlp.py") == Path("mlp.py")


def test_every_example_has_a_summary():
    assert all(snippet.example_summary(name).endswith(".") for name in snippet.example_names())


def test_the_loader_needs_only_the_standard_library():
    assert subprocess.run([sys.executable, "-S", "-I", snippet.__file__]).returncode == 0
