"""Extension modules of other packages, built against the installed cyxla."""

import itertools
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from building import ROOT, compile_native, python, run

import cyxla as cx


@pytest.fixture(scope="module")
def hs071(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hs071")
    source = shutil.copytree(ROOT / "docs/examples/hs071", folder / "source")
    options = "--no-build-isolation", "--no-deps", "--no-index", "--target", folder / "site"
    run(sys.executable, "-m", "pip", "install", *options, source, timeout=300)
    return {"PYTHONPATH": folder / "site"}


def test_ipopt_reaches_the_optimum(hs071):
    printed = run(sys.executable, "-m", "hs071", env=hs071).stdout
    assert printed.startswith("status 0: 17.014017")
    assert float(printed.split()[2]) == pytest.approx(17.0140173, abs=2e-7)


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["cyxla", "jax", "ipopt"])), ids="-".join
)
def test_imports_in_every_order(hs071, order):
    code = """
import ctypes, importlib.util, sys
ipopt = importlib.util.find_spec("casadi").submodule_search_locations[0] + "/libipopt.so"
for name in sys.argv[1:]:
    ctypes.CDLL(ipopt) if name == "ipopt" else __import__(name)
import cyxla, hs071
print(round(hs071.solve()[1], 5), cyxla.compile(lambda x: x + 1, 1.0, engine="pjrt")(1.0))
"""
    done = run(sys.executable, "-c", code, *order, env=hs071)
    assert (done.stdout, done.stderr) == ("17.01402 2.0\n", "")


MODULE = """
from cyxla cimport cyxla_check, cyxla_call, cyxla_executable_of, cyxla_input, cyxla_input_count

def describe(function):
    executable = cyxla_executable_of(function)
    return cyxla_input_count(executable), cyxla_input(executable, 0).name

def fail(function):
    executable = cyxla_executable_of(function)
    with nogil:
        cyxla_check(cyxla_call(executable, NULL, NULL))
"""


def build_module(folder, declarations, source):
    (folder / "downstream.pyx").write_text(source)
    run(sys.executable, "-m", "cython", "-I", declarations, "downstream.pyx", cwd=folder)
    flags = "-shared", "-fPIC", "-O0", "-w", f"-I{sysconfig.get_path('include')}"
    compile_native(folder / "downstream.so", folder / "downstream.c", *flags)


def test_the_helpers_and_the_manuals_example(tmp_path):
    example = (ROOT / "docs/extension-modules.md").read_text().split("```cython")[1].split("```")[0]
    build_module(tmp_path, Path(cx.__file__).parents[1], MODULE + example)
    code = """
        import downstream, numpy as np, cyxla as cx
        x = np.ones(2)
        downstream.iterate(cx.compile(lambda x: 2 * x, x), x, 10)
        assert x.tolist() == [1024, 1024]
        f = cx.compile(lambda speed: speed, 1.0)
        print(downstream.describe(f) == downstream.describe(f.executable) == (1, b"speed"))
        for attempt in (lambda: downstream.fail(f), lambda: downstream.describe(3)):
            try:
                attempt()
            except cx.ArgumentError as error:
                print(error)
    """
    same, null, wrong = python(code, cwd=tmp_path).splitlines()
    assert (same, "`inputs` is NULL" in null, "got a int" in wrong) == ("True", True, True)


def test_a_module_for_another_abi_is_refused_at_import(tmp_path):
    """It calls no helper, and never asks for the check."""
    future = tmp_path / "future/cyxla"
    future.mkdir(parents=True)
    for declarations in Path(cx.__file__).parent.glob("*.pxd"):
        (future / declarations.name).write_text(
            declarations.read_text().replace("_abi_0", "_abi_7")
        )
    build_module(tmp_path, future.parent, "from cyxla cimport cyxla_version\ncyxla_version()")
    refusal = run(sys.executable, "-c", "import downstream", cwd=tmp_path, status=1).stderr
    assert "ImportError: This extension module was built for cyxla's ABI 7" in refusal
