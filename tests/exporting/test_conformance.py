"""Exported code agrees with jax.jit, on the conformance cases and on random programs."""

import pytest
import tiers
from agreement import assert_agrees, reference
from building import run
from conformance_cases import CASES
from exported import SANITIZERS, WARNINGS, run_exported
from long_kinds import KINDS
from random_programs import random_program

import cyxla as cx
from cyxla.direct import targets

#: These need a routine of LAPACK that has no code of ours, LAPACK's signs, or a kernel of jaxlib.
NEED_A_HANDLER = [
    *[
        "hessenberg",
        "schur",
        "eigh",
        "sqrtm",
        "svd",
        "pivoted_qr",
        "eig",
        "solve_complex",
        "tridiagonal",
    ],
    "sparse_product",
]
NAMES = [name for name in CASES if name not in NEED_A_HANDLER]
GROUPS = 12
#: An older sanitizer cannot start where the kernel places mappings very randomly.
FIXED_ADDRESSES = "setarch", "-R"


def check(folder, cases, *arguments, **options):
    """`cases` has a function and its arguments for each name."""
    calls = [(cx.lower(function, args), args) for function, args, *_ in cases.values()]
    found = run_exported(folder, calls, *arguments, **options)
    for (name, (function, args, *_)), results in zip(cases.items(), found, strict=True):
        try:
            assert_agrees(results, reference(function, *args))
        except AssertionError as error:
            error.add_note(f"The case is {name}.")
            raise


def group(number):
    return {name: CASES[name] for name in NAMES[number::GROUPS]}


@pytest.mark.parametrize("name", NEED_A_HANDLER)
def test_what_needs_a_handler_is_refused(name, tmp_path):
    with pytest.raises(cx.Unsupported, match=r"needs a handler for \w+_ffi \(\w+ is first used at"):
        cx.export(tmp_path / "model.c", {"f": cx.lower(*CASES[name][:2])})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", tiers.first(1, range(GROUPS)))
def test_source(number, tmp_path):
    native = ["-march=native"] * (targets.HOST == "x86_64")
    check(tmp_path, group(number), compiler=("cc", "-O3", *native))


@pytest.mark.system_tools
@pytest.mark.parametrize("number", tiers.first(2, range(GROUPS)[::-1]))
def test_source_under_sanitizers_and_other_compilers(number, tmp_path):
    check(tmp_path, group(number), compiler=("gcc", "-O1", *SANITIZERS), runner=FIXED_ADDRESSES)
    for compiler in ("clang -std=c99", "x86_64-w64-mingw32-gcc -std=c99 -O1", "g++ -std=c++11 -O1"):
        run(*compiler.split(), *WARNINGS, "-c", "model.c", cwd=tmp_path, timeout=380)


@pytest.mark.parametrize("number", tiers.first(1, [*range(1, GROUPS), 0]))
def test_libraries(number, tmp_path):
    check(tmp_path, group(number), ("model.o", "libmodel.so", "libmodel.a")[number % 3])


@pytest.mark.system_tools
@pytest.mark.parametrize("number", tiers.first(1, [*range(4, GROUPS), *range(4)]))
def test_libraries_for_arm_under_qemu(number, tmp_path):
    file, compiler = ("model.o", "libmodel.so", "libmodel.a")[number % 3], ["aarch64-linux-gnu-gcc"]
    runner = "qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"
    check(tmp_path, group(number), file, compiler, runner, target="armv8-a")


@pytest.mark.parametrize("number", tiers.first(1, range(6)))
def test_long_axes(number, tmp_path):
    cases = {name: KINDS[name](203) for name in [*KINDS][number::6]}
    check(tmp_path, {name: (function, args) for name, (function, *args) in cases.items()})


@pytest.mark.parametrize("start", tiers.first(1, range(200, 280, 8)))
def test_random_programs(start, tmp_path):
    check(tmp_path, {seed: random_program(seed) for seed in range(start, start + 8)})
