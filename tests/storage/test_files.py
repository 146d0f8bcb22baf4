"""Saving and loading, by both readers: Python's and libcyxla's."""

import ctypes
import dataclasses
import json
import os
import pickle
import struct
import sys
from pathlib import Path

import c_api
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import reference
from building import ROOT, helper, python, run
from systems import IS_LINUX, needs_cpu_plugin, needs_posix

import cyxla as cx
from cyxla import _runtime
from cyxla.compile_options import CompileOptions
from cyxla.direct import choice, targets
from cyxla.direct.encoding import requirements
from cyxla.direct.packing import with_plan
from cyxla.executable import instantiate
from cyxla.plugins import clients
from cyxla.program.packing import source_of
from cyxla.storage import container, format

X = np.array([3.0, 1.0, 2.0])
VERSION_1 = Path(__file__).parent / "version1"
ABSENT = next(f for f in ("xop", "avx512fp16", "sm4", "sve2") if _runtime.cpu_has(f) is False)


def model(x):
    return jnp.sort(x) * 2


@pytest.fixture(scope="module")
def executable():
    return cx.compile(model, X).executable


@pytest.fixture
def path(executable, tmp_path):
    executable.save(tmp_path / "a [model].cyxla")
    return tmp_path / "a [model].cyxla"


def from_c(path, *numbers, **options):
    done = run(helper("run_file.c"), path, *numbers, **options)
    return done.stderr or [list(map(float, line.split())) for line in done.stdout.splitlines()]


def test_a_round_trip(build, tmp_path):
    original = build(model, X)
    original.save(tmp_path / "f.cyxla")
    for copy in (cx.load(tmp_path / "f.cyxla"), pickle.loads(pickle.dumps(original))):
        assert copy.run([X])[0].tolist() == [2, 4, 6]
        assert (copy.signature, copy.explain()) == (original.signature, original.explain())
    file = (tmp_path / "f.cyxla").read_bytes()
    assert not [place for place in (ROOT, sys.prefix, tmp_path) if os.fsencode(place) in file]


def test_a_file_keeps_its_options():
    saved = format.decode((VERSION_1 / "unrolled.cyxla").read_bytes())
    assert saved.options == CompileOptions(generator="unrolled", target="x86-64")
    changed = dataclasses.replace(saved, options=CompileOptions(structural_zeros=True))
    assert format.decode(format.encode(changed)) == changed


# What released pickles name. Add to it; never change or remove an entry.
PICKLED = """
compiler.Statistics errors.ArgumentError program.lowered.LoweredProgram signature.Signature
solvers.cvode.problem.Solution solvers.scip.function.Function
function.CompiledFunction holding.Held holding._Structure jitting.JitFunction loading.unpickle
parameters.Parameter parameters.Parameters signature.Spec solvers.cvode.events.Events
solvers.cvode.jacobian.Jacobian solvers.cvode.ordering.SparseLayout solvers.cvode.problem.Problem
solvers.cvode.sensitivities.Sensitivities solvers.cvode.switches.Switches
solvers.cvode.system.Solution solvers.cvode.tape.Tape solvers.densities.LogDensity
solvers.ida.problem.Problem solvers.ida.structure.Structure solvers.ipopt.model.CompiledModel
solvers.ipopt.model.Model solvers.ipopt.problem.Problem solvers.ipopt.result.Callback
solvers.ipopt.result.Multipliers solvers.ipopt.result.Result solvers.ipopt.runs.Point
solvers.ocp.backends.WithFatrop solvers.ocp.backends.WithIpopt solvers.ocp.model.Stacked
solvers.ocp.problem.Problem solvers.ocp.problem.Solution solvers.ocp.tables.Tables
solvers.pointers.FunctionPointer solvers.pointers.Integrand solvers.programs.Params
solvers.trees.Layout sparse.coloring.Compression sparse.coloring.Sweep
sparse.derivative.SparseDerivative sparse.modes.Model sparse.modes.forward_gradient
sparse.modes.reverse_gradient vectorizing.VectorizedFunction
"""


def test_the_names_in_released_pickles_are_found():
    for module, _, name in (entry.rpartition(".") for entry in PICKLED.split()):
        assert callable(pickle.loads(f"ccyxla.{module}\n{name}\n.".encode()))


def test_loading_imports_no_compiler(path):
    code = """
        import sys, cyxla as cx
        print(cx.load(sys.argv[1]).run([[3, 1, 2]])[0], {"jax", "llvmlite"} & set(sys.modules))
    """
    assert python(code, path) == "[2. 4. 6.] set()\n"


def test_the_committed_file_of_version_1():
    """Never write these files again: they stand for what a release has saved."""
    recorded = json.loads((VERSION_1 / "expected.json").read_text())
    for name in ("kernels.cyxla", "unrolled.cyxla"):
        for engine in ("auto", "pjrt") if IS_LINUX else ("auto",):
            executable = cx.load(VERSION_1 / name, engine=engine)
            for ours, theirs in zip(
                executable.run(recorded["inputs"]), recorded[name], strict=True
            ):
                np.testing.assert_allclose(ours.ravel(), theirs, rtol=1e-12)
        file = (VERSION_1 / name).read_bytes()
        assert format.decode(format.encode(format.decode(file))) == format.decode(file)
        if targets.HOST == "x86_64":
            assert c_api.load_memory(file) == c_api.OK


def test_a_failed_save_keeps_the_old_file(executable, path, monkeypatch):
    path.write_text("precious")
    monkeypatch.setattr("os.fsync", lambda _: os.close(-1))
    with pytest.raises(cx.FileError, match="Cannot write"):
        executable.save(path)
    assert [p.read_text() for p in path.parent.iterdir()] == ["precious"]


@needs_posix
def test_saving_keeps_links_and_permissions(executable, path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    path.chmod(0o640)
    executable.save(tmp_path / "link")
    assert ((tmp_path / "link").is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    for wrong in (tmp_path, tmp_path / "no/folder.cyxla"):
        with pytest.raises(cx.FileError, match=f"Cannot write {wrong}"):
            executable.save(wrong)


def with_section(file, *, required):
    return container.seal(file[24:] + container.section("NEXT", b"x", required=required))


DAMAGE = {
    "not a .cyxla file": lambda file: b"\x7fELF" + file,
    "This is not a": lambda file: b"",
    "is not a .cyxla": lambda file: file.replace(b"\r\n", b"\n"),
    "truncated inside its header": lambda file: file[:20],
    "truncated: it has": lambda file: file[:-8],
    "damaged: it has": lambda file: file + b"\n",
    "checksum is wrong": lambda file: file[:-20] + bytes([file[-20] ^ 4]) + file[-19:],
    "newer format version 2": lambda file: file[:8] + struct.pack("<I", 2) + file[12:],
    "requires the section": lambda file: with_section(file, required=True),
    "holds no function": lambda file: container.seal(b""),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_refused_with_its_path_and_the_cause(path, cause):
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    with pytest.raises(cx.FileError) as raised:
        cx.load(path)
    assert c_api.lib.cyxla_load(bytes(path), None, ctypes.byref(ctypes.c_void_p())) != c_api.OK
    for message in (str(raised.value), c_api.last_error()):
        assert message.startswith(str(path))
        assert cause in message


def test_the_checksum_covers_every_byte(path):
    file = path.read_bytes()
    for at in range(len(file)):
        assert c_api.load_memory(file[:at] + bytes([file[at] ^ 16]) + file[at + 1 :]) != c_api.OK


def test_pythons_reader_with_any_word_changed(path):
    """The checksum is repaired. Nothing is run."""
    body, refusals = path.read_bytes()[24:], 0
    for at in range(0, len(body), 8):
        for word in (0, 1, 9, 2**40, 2**64 - 1):
            file = container.seal(body[:at], struct.pack("<Q", word), body[at + 8 :])
            try:
                instantiate(format.decode(file))
            except cx.CyxlaError:
                refusals += 1
    assert 100 < refusals < 5 * len(body) // 8


@needs_posix
def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for wrong in (tmp_path / "missing", tmp_path, tmp_path / "pipe", Path("/dev/zero")):
        with pytest.raises(cx.FileError, match=str(wrong)):
            cx.load(wrong)
        assert str(wrong) in from_c(wrong, status=c_api.IO_ERROR)


def test_a_skippable_section_is_skipped(path):
    path.write_bytes(with_section(path.read_bytes(), required=False))
    assert cx.load(path).run([X])[0].tolist() == from_c(path, *X)[0] == [2, 4, 6]


@needs_cpu_plugin
def test_code_for_a_cpu_feature_that_is_absent_is_never_run(path, monkeypatch):
    program = cx.lower(model, [X])
    plan = choice.generate(program, generator="kernels", structural_zeros=False, target=None).plan
    poisoned = dataclasses.replace(plan.code, image=bytes(len(plan.code.image)))
    plan = dataclasses.replace(plan, features=(ABSENT,), code=poisoned)
    path.write_bytes(format.encode(with_plan(source_of(program), plan)))
    plugin = clients.plugin_for("cpu").path

    def loaded():
        executable = cx.load(path)
        assert executable.run([X])[0].tolist() == [2, 4, 6]
        assert ABSENT in executable.explain()
        return executable.engine

    assert loaded() == "direct"
    assert from_c(path, *X, env={"CYXLA_PJRT_PLUGIN": plugin}) == [[2, 4, 6]]
    assert ABSENT in from_c(path, env={"CYXLA_PJRT_PLUGIN": "/none"}, status=c_api.UNSUPPORTED)
    monkeypatch.setitem(sys.modules, "jax", None)
    assert loaded() == "pjrt"
    monkeypatch.setattr("cyxla.plugins.discovery.installed", lambda platform: iter(()))
    with pytest.raises(cx.Unsupported, match=f"needs the CPU feature {ABSENT}"):
        cx.load(path)


def busy(x):
    wide = jnp.tanh(jnp.outer(x, jnp.arange(40.0))).astype(np.float32).astype(float)
    wide += jnp.where(x[0] > 9, jnp.nan, jnp.minimum(jnp.inf, x.astype(np.float32)[1] * 0.1))
    return jnp.sort(jnp.floor(9 * wide).sum(1) + jnp.sin(x) * x)


@pytest.mark.parametrize("target", targets.BASELINES[targets.HOST])
@pytest.mark.parametrize("generator", ["kernels", "auto"])
def test_a_baseline_needs_only_its_own_features(target, generator):
    function = cx.compile(busy, X, target=target, generator=generator)
    np.testing.assert_allclose(function(X), reference(busy, X)[0])
    features = requirements(function.executable._saved.plans[0])[2]
    assert set(features) - {"evex512"} == set(targets.baseline_features(target))


@pytest.mark.system_tools
@pytest.mark.parametrize("function", [busy, lambda x: jnp.sin(x) * x + x], ids=["busy", "small"])
def test_an_old_cpu_runs_its_baseline_and_refuses_the_rest(function, tmp_path):
    """On an emulated CPU without AVX."""
    command = "qemu-x86_64", "-cpu", "Nehalem", helper("run_file.c"), tmp_path / "f.cyxla", *X
    compiled = cx.compile(function, X, target="x86-64-v2")
    compiled.executable.save(tmp_path / "f.cyxla")
    np.testing.assert_allclose(list(map(float, run(*command).stdout.split())), compiled(X))
    cx.compile(function, X, target="x86-64-v3").executable.save(tmp_path / "f.cyxla")
    refusal = run(*command, env={"CYXLA_PJRT_PLUGIN": "/none"}, status=c_api.UNSUPPORTED).stderr
    assert "needs the CPU feature avx" in refusal


@needs_cpu_plugin
def test_a_file_holds_no_plugins_executable(tmp_path):
    """So it loads under any other build of the plugin, from its StableHLO."""
    for _compiled_then_cached in range(2):
        cx.compile(model, X, engine="pjrt").executable.save(tmp_path / "f.cyxla")
        assert not format.decode((tmp_path / "f.cyxla").read_bytes()).plugin_executable


def test_thousands_of_kernels_on_a_small_stack(tmp_path):
    def chain(x):
        for _ in range(2000):
            x = jax.lax.optimization_barrier(jnp.roll(x, 1) + 1)
        return x

    x, result = np.arange(200.0), np.zeros(200)
    executable = cx.compile(chain, x, generator="kernels").executable
    executable.save(tmp_path / "f.cyxla")
    probes = ctypes.CDLL(helper("probes.c", name="probes.so"))
    arrays = c_api.pointers([x]), c_api.pointers([result])
    assert probes.on_small_stack(bytes(tmp_path / "f.cyxla"), None, *arrays) == c_api.OK
    np.testing.assert_array_equal(result, x + 2000)
    assert "steps: 2000 kernel" in executable.explain()
