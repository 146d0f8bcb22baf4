"""All that differs between operating systems and processors. It needs no compiler."""

import ctypes
import json
import re
import shutil
from pathlib import Path

import capstone
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees, reference
from building import ROOT, python
from systems import IS_LINUX, IS_WINDOWS

import cyxla as cx
from cyxla import shared_libraries, system
from cyxla.direct import choice, targets
from cyxla.program.packing import program_of
from cyxla.solvers import ipopt
from cyxla.solvers.ipopt.library import SEARCH
from cyxla.storage import format

VERSION_1 = ROOT / "tests/storage/version1"
RELEASED = VERSION_1 / "aarch64" if targets.HOST == "aarch64" else VERSION_1
GENERATORS = ["unrolled", "kernels"]
X = np.linspace(0.5, 3, 40)


def every_kind_of_call(x):
    """libm, LAPACK, BLAS, a sort's comparator, intrinsics, and conversions of 16-bit floats."""
    factor = jnp.linalg.cholesky(jnp.outer(x, x) + jnp.eye(len(x)))
    angles = jnp.sin(1e10 * x[0]) * jnp.cos(1e10 * x[0]), jnp.cbrt(x), x[1] ** x[2], x % 0.7
    angles += (jax.lax.rsqrt(x.astype(jnp.float32)), jax.lax.rsqrt(x))
    return factor @ factor, jnp.sort(-x), angles, x.astype(jnp.float16)


@pytest.mark.parametrize("name", ["kernels.cyxla", "unrolled.cyxla"])
def test_a_file_of_the_first_release_for_linux_runs(name):
    recorded = json.loads((VERSION_1 / "expected.json").read_text())
    executable = cx.load(RELEASED / name)
    uses_x18 = (system.NAME, name) == ("macOS", "kernels.cyxla")
    assert ("compiled again" in executable.explain()) == uses_x18
    for ours, theirs in zip(executable.run(recorded["inputs"]), recorded[name], strict=True):
        np.testing.assert_allclose(ours.ravel(), theirs, rtol=1e-12)


@pytest.mark.parametrize("generator", GENERATORS)
def test_both_generators_run(generator):
    found = cx.compile(every_kind_of_call, X, generator=generator)(X)
    assert_agrees(list(map(np.asarray, jax.tree.leaves(found))), reference(every_kind_of_call, X))


def test_kernels_are_right_when_they_are_emitted_again_as_off_linux(monkeypatch):
    monkeypatch.setattr(system, "NAME", "macOS")
    found = cx.compile(every_kind_of_call, X, generator="kernels", disk_cache=False)(X)
    assert_agrees(list(map(np.asarray, jax.tree.leaves(found))), reference(every_kind_of_call, X))


def uses_of_x18(machine_code):
    reader = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    reader.skipdata = True
    return sum(bool(re.search(r"\b[wx]18\b", x[3])) for x in reader.disasm_lite(machine_code, 0))


def many_integers(x):
    for _ in range(2):
        x = [x[k] * x[(7 * k + 3) % 24] + x[23 - k] for k in range(24)]
    return jnp.stack(x)


@pytest.mark.parametrize("generator", GENERATORS)
def test_code_for_arm_leaves_x18_alone(generator):
    """Left to itself, LLVM uses it in both programs."""
    saved = format.decode((VERSION_1 / "aarch64/kernels.cyxla").read_bytes())
    assert uses_of_x18(bytes(saved.plans[0])) > 100
    program = (
        program_of(saved) if generator == "kernels" else cx.lower(many_integers, [np.arange(24)])
    )
    target = None if targets.HOST == "aarch64" else "armv8-a"
    code = choice.generate(
        program, generator=generator, structural_zeros=False, target=target
    ).plan.code
    assert [uses_of_x18(code.image[a:b]) for a, b in code.text_ranges] == [0] * len(
        code.text_ranges
    )
    assert code.text_ranges and code.image.endswith(b"no x18.\0")


def test_threads_and_a_callback_into_python():
    def function(x):
        return jax.pure_callback(np.flip, x, jnp.exp(jnp.sin(x))).sum()

    x = np.linspace(0, 1, 200_000)
    compiled = cx.compile(function, x, threads=3, host_callbacks=True)
    assert compiled(x) == pytest.approx(np.exp(np.sin(x)).sum(), rel=1e-12)


@pytest.mark.parametrize("count", [1, 4, 5, 8])
def test_a_function_pointer_takes_numbers_in_registers_and_on_the_stack(count):
    digits = [float(k + 1) for k in range(count)]
    compiled = cx.compile(lambda *x: sum(v * 10.0**k for k, v in enumerate(x)), *digits)
    function = cx.function_pointer(compiled, convention="scalars").ctypes
    assert function(*digits) == int("87654321"[-count:])


@pytest.mark.parametrize("first", ["int", "double"])
def test_a_c_function_takes_its_arguments_in_any_order(first):
    names = [
        first,
        *[
            "double",
            "int",
            "float",
            "long",
            "int",
            "double",
            "int",
            "int",
            "long",
            "int",
            "int",
            "int",
            "long",
            "int",
        ],
    ]
    types = [getattr(ctypes, f"c_{name}") for name in names]
    seen = []
    callback = ctypes.CFUNCTYPE(ctypes.c_double, *types)(lambda *x: seen.append(x) or 0.5)
    numbers = tuple(range(-1, -16, -1))
    function = cx.c_function(callback)
    assert cx.compile(lambda x: x * function(*numbers), 3.0)(3.0) == 1.5
    assert seen == [numbers]


def test_a_function_of_libm_is_saved_under_the_name_that_every_system_knows(tmp_path):
    j0 = cx.c_function(shared_libraries.libm()["_j0" if IS_WINDOWS else "j0"], "double(double)")
    cx.compile(j0, 1.0).save(tmp_path / "f.cyxla")
    assert b"libm.j0" in (tmp_path / "f.cyxla").read_bytes()
    code = "import sys, cyxla as cx; print(cx.load(sys.argv[1])(1.0))"
    assert float(python(code, tmp_path / "f.cyxla")) == pytest.approx(0.7651976865579666, rel=1e-7)


def test_ipopt_solves():
    result = ipopt.minimize(
        lambda x: jnp.sum((x - jnp.arange(3)) ** 2), np.ones(3), bounds=(0.5, 9)
    )
    assert result.success
    np.testing.assert_allclose(result.x, [0.5, 1, 2], atol=1e-6)


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere the solver's own tests capture it")
def test_fatrop_prints_only_if_asked():
    code = """
        import numpy as np
        from cyxla.solvers import ocp
        for options in {}, {"print_level": 5}:
            print("solving", flush=True)
            parts = lambda x, u: x + u, lambda x, u: x @ x + u @ u, np.ones(1), np.ones(1)
            assert ocp.Problem(*parts, horizon=3, options=options).solve([1]).success
    """
    _, quiet, loud = python(code).split("solving\n")
    assert quiet == "" and "inf_pr" in loud


def test_paths_may_have_spaces_and_accents(tmp_path, monkeypatch):
    folder = tmp_path / "mes modèles 模"
    monkeypatch.setenv("CYXLA_CACHE_DIR", str(folder))
    program = cx.lower(jnp.cos, [0.0])
    executable, _ = cx.compile_program(program)
    assert len(list(folder.glob("*.cyxla"))) == 1
    executable.save(folder / "é.cyxla")
    assert cx.load(folder / "é.cyxla")(0.0) == 1
    with pytest.raises(cx.FileError, match=r"Cannot read .*模.*à\.cyxla"):
        cx.load(folder / "à.cyxla")
    with pytest.raises(cx.FileError, match="not a regular file"):
        cx.load(folder)
    with pytest.raises(cx.NotFound, match=r"Cannot open the PJRT plugin .*模.*è\.so"):
        cx.initialize(folder / "è.so")


def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # permissions would not stop an administrator
    monkeypatch.setenv("CYXLA_CACHE_DIR", str(tmp_path / "file/cache"))
    assert cx.compile(jnp.exp, 0.0)(0.0) == 1


def test_a_missing_library_is_named(tmp_path):
    with pytest.raises(cx.NotFound, match=r"(?s)cannot be opened from .*none.*[Nn]o such file"):
        SEARCH.open(str(tmp_path / "none"))
    (tmp_path / "text").write_text("no library")
    with pytest.raises(cx.NotFound, match=r"(?s)cannot be opened from .*text.*pip install"):
        SEARCH.open(str(tmp_path / "text"))


def test_a_library_that_lacks_another_says_so(tmp_path):
    alone = shutil.copy(SEARCH.in_wheels()[0], tmp_path)
    code = """
        import sys, cyxla as cx
        from cyxla.solvers.ipopt.library import SEARCH
        for attempt in SEARCH.open, cx.initialize:
            try:
                attempt(sys.argv[1])
            except cx.NotFound as error:
                print(ascii(str(error)))
    """
    reason = system.choose(
        linux="cannot open shared object", macos="Library not loaded", windows="A DLL that it needs"
    )
    assert [reason in line for line in python(code, alone).splitlines()] == [True, True]


@pytest.mark.skipif(IS_LINUX, reason="Linux lacks nothing")
def test_what_the_system_lacks_says_so(tmp_path):
    entries = {"f": cx.compile(jnp.sin, 1.0)}
    with pytest.raises(cx.Unsupported, match=f"only for Linux. For {system.NAME}, write a .c"):
        cx.export(tmp_path / "f.o", entries)
    with pytest.raises(cx.Unsupported, match="needs Linux"):
        cx.to_casadi(jnp.sin, 1.0)
    with pytest.raises(cx.NotFound, match=f"None is published for {system.NAME}"):
        cx.compile(jnp.sin, 1.0, engine="pjrt")
    assert "int f_f(" in cx.export(tmp_path / "f.c", entries)[0].read_text()
    assert cx.export(tmp_path / "f.o", entries, target="armv8-a")[0].read_bytes()[:4] == b"\x7fELF"


def test_the_compiler_imports_before_jax():
    code = "import cyxla.program.module, cyxla as cx; print(cx.get_library())"
    assert Path(python(code).strip()).samefile(cx.get_library())
