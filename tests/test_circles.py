"""No Python module, and no file of libcyxla, depends on itself by way of others."""

import ast
import fnmatch
import importlib.util
import re

import numpy as np
import pytest
from building import ROOT, XLA_ABI, run
from scipy.sparse.csgraph import connected_components


def circles(needs):
    """The groups whose members all reach each other."""
    names = np.array(sorted(needs))
    edges = np.array([[other in needs[name] for other in names] for name in names])
    count, groups = connected_components(edges, connection="strong")
    members = (names[groups == group].tolist() for group in range(count))
    return sorted(group for group in members if len(group) > 1)


def python_source(path):
    """Of Cython, only the statements that import."""
    text = path.read_text()
    if path.suffix == ".py":
        return text
    statements = re.findall(r"^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))", text, re.M)
    return "\n".join(statements).replace("cimport", "import")


def imported(node, package, modules):
    """The patterns of the modules that one node of a syntax tree names."""
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            base = importlib.util.resolve_name("." * level + (module or ""), package)
            inner = (f"{base}.{alias.name}" for alias in names)
            return [name if name in modules else base for name in inner]
        case ast.Call(function, [name, *_]) if re.search("import_", ast.unparse(function)):
            parts = name.values if isinstance(name, ast.JoinedStr) else [name]
            text = "".join(part.value if isinstance(part, ast.Constant) else "*" for part in parts)
            return [] if text == "*" else [importlib.util.resolve_name(text, package)]
        case ast.Constant(str(text)) if re.fullmatch(r"\w+(\.\w+)+(:\w+)?", text):
            return [text.partition(":")[0]]  # it may reach importlib through a variable
    return []


def python_needs(top):
    paths = [path for path in top.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
    dotted = {path: ".".join(path.relative_to(top.parent).with_suffix("").parts) for path in paths}
    needs = {name.removesuffix(".__init__"): set() for name in dotted.values()}
    for path, name in dotted.items():
        for node in ast.walk(ast.parse(python_source(path))):
            for pattern in imported(node, name.rpartition(".")[0], needs):
                needs[name.removesuffix(".__init__")].update(fnmatch.filter(needs, pattern))
    return needs


def c_needs(top, scratch, *flags):
    """By the headers included and the symbols used. A `.c` file and its header are one."""
    needs, defined, used = {}, {}, {}
    for path in top.rglob("*.[ch]"):
        unit = str(path.relative_to(top).with_suffix(""))
        included = re.findall(r'^#include "(.+)\.h"', path.read_text(), re.M)
        needs.setdefault(unit, set()).update(included)
        if path.suffix == ".c" and not path.stem.startswith(("macos", "windows")):
            run("cc", "-c", f"-I{top}", *flags, path, "-o", scratch / "unit.o")
            listing = run("nm", "-gP", scratch / "unit.o").stdout
            symbols = re.findall(r"^(\S+) (\w)", listing, re.M)
            defined |= {name: unit for name, kind in symbols if kind != "U"}
            used[unit] = [name for name, kind in symbols if kind == "U"]
    for unit, names in used.items():
        needs[unit].update(defined[name] for name in names if name in defined)
    return needs


def test_python_modules_form_no_circle():
    needs = python_needs(ROOT / "cyxla")
    assert "cyxla._call" in needs["cyxla.executable"]
    assert circles(needs) == []


def test_libcyxla_forms_no_circle(tmp_path):
    library = ROOT / "subprojects/libcyxla"
    flags = f"-I{library / 'include'}", f"-I{XLA_ABI}", '-DCYXLA_VERSION=""'
    needs = c_needs(library / "src", tmp_path, *flags)
    assert "direct/dot" in needs["direct/run"]
    assert circles(needs) == []


@pytest.mark.parametrize(
    "name, text",
    [
        ("b.py", "def f():\n    from top import a"),
        ("b.py", "if TYPE_CHECKING:\n    from .a import A"),
        ("b.py", "importlib.import_module('.a', __package__)"),
        ("b.py", "importlib.import_module(f'top.{name}')"),
        ("b.py", "NAME = 'top.a'"),
        ("b.pyx", "from top.a cimport (\n    A,\n)\ncdef int x"),
    ],
)
def test_a_hidden_import_is_found(tmp_path, name, text):
    (top := tmp_path / "top").mkdir()
    (top / "a.py").write_text("import top.b")
    (top / name).write_text(text)
    assert circles(python_needs(top)) == [["top.a", "top.b"]]


@pytest.mark.parametrize("back", ['#include "a.h"', "extern int a; int *p = &a;"])
def test_a_circle_in_c_is_found(tmp_path, back):
    (tmp_path / "a.h").touch()
    (tmp_path / "a.c").write_text("extern int b; int a = 1, *q = &b;")
    (tmp_path / "b.c").write_text(f"{back}\nint b = 1;")
    assert circles(c_needs(tmp_path, tmp_path)) == [["a", "b"]]
