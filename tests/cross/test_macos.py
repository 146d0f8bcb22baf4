"""What can be told of macOS without one: the linked files, and Apple's rules under qemu."""

import functools
import os
import re
from pathlib import Path

import pytest
from agreement import assert_agrees, reference
from building import ROOT, declared_functions, python, run
from conformance_cases import CASES
from emulation import APPLES_RULES, QEMU, build_for_aarch64, run_on_aarch64

import cyxla as cx
from cyxla.direct import choice

pytestmark = pytest.mark.cross
FOLDER = Path(os.environ.get("CYXLA_CROSS", ""))
DYLIB = FOLDER / "build/subprojects/libcyxla/libcyxla.0.dylib"
PACKAGES = FOLDER / "prefix/lib/python3.12/site-packages"


def symbols(path, *flags):
    return {x[1:] for x in run("llvm-nm", "-gj", *flags, path).stdout.split() if x[0] == "_"}


def load_commands(path):
    return run("llvm-objdump", "--macho", "--private-headers", path).stdout


@functools.cache
def in_lib_system():
    import ziglang

    stub = Path(ziglang.__file__).parent / "lib/libc/darwin/libSystem.tbd"
    return set(re.findall(r"\b_([\w$]+)", stub.read_text()))


def test_the_library_exports_the_header_and_needs_only_the_system():
    assert {x for x in symbols(DYLIB, "-U") if not x.startswith("_")} == declared_functions()
    names = set(re.findall(r"name (\S+\.dylib)", load_commands(DYLIB)))
    assert names == {"@rpath/libcyxla.0.dylib", "/usr/lib/libSystem.B.dylib"}
    assert "pthread_jit_write_protect_np" in symbols(DYLIB, "-u") <= in_lib_system()


def test_each_extension_module_finds_the_library_from_its_own_place():
    modules = sorted(FOLDER.glob("build/cyxla/**/*-darwin.so"))
    assert len(modules) == len(list(ROOT.glob("cyxla/**/*.pyx")))
    for module in modules:
        up = "../" if module.parent.name == "solvers" else ""
        assert f"path @loader_path/{up}lib " in load_commands(module)
        assert f"PyInit_{module.name.partition('.')[0]}" in symbols(module, "-U")
        rest = symbols(module, "-u") - in_lib_system() - declared_functions()
        assert [name for name in rest if not name.lstrip("_").startswith("Py")] == []


def test_the_solvers_and_lapack_are_found_in_their_wheels():
    """Linux's Python runs the search, as if on macOS."""
    code = """
        import sys, cyxla as cx, jax, scipy.linalg
        sys.platform = "darwin"
        from cyxla.plugins.lapack import _IN_WHEELS
        from cyxla.solvers.cvode.library import SEARCHES
        from cyxla.solvers.ipopt.library import SEARCH
        from cyxla.solvers.ocp import fatrop
        from pathlib import Path
        sys.path.insert(0, sys.argv[1])
        for search in SEARCH, fatrop.SEARCH, *SEARCHES.values():
            print(search.symbol, *search.in_wheels())
        print("scipy_dgemm_", *Path(sys.argv[1]).glob("scipy" + _IN_WHEELS))
    """
    found = [line.split(" ", 1) for line in python(code, PACKAGES).splitlines()]
    assert len(found) == 5
    assert [symbol for symbol, path in found if symbol not in symbols(path, "-U")] == []


@pytest.mark.parametrize("program", ["test_plans", "test_system"])
def test_the_c_tests_pass_under_apples_rules(program):
    tests = build_for_aarch64(*APPLES_RULES) / "tests"
    mocks = (tests / f"libmock_{name}.so" for name in ("cpu", "cuda", "tpu"))
    run(*QEMU, tests / program, *mocks)


@pytest.mark.parametrize("name", CASES)
def test_new_code_is_taken_and_imports_what_macos_has(name, tmp_path):
    function, args, _ = CASES[name]
    program = cx.lower(function, args)
    plan = choice.generate(program, generator="auto", structural_zeros=False, target="armv8-a").plan
    ours = r"(sincos|exp10)f?|__(trunc|extend)\w+"
    assert {x for x in plan.code.imports if not re.fullmatch(ours, x)} <= in_lib_system()
    executable, _ = cx.compile_program(program, target="armv8-a")
    if not executable._saved.notes.plan_targets:  # there is no LAPACK for aarch64 here
        executable.save(tmp_path / "f.cyxla")
        found = run_on_aarch64(tmp_path / "f.cyxla", args, *APPLES_RULES)
        assert_agrees(found, reference(function, *args))
