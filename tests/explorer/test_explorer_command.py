"""`cyxla explore` without a terminal: its options, and other interpreters."""

import asyncio
import functools
import os
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest
from building import python
from exploring import PATIENCE, SOURCE

from cyxla.cli import main
from cyxla.explorer.document import SCRATCH
from cyxla.explorer.process import Worker, find_python
from cyxla.explorer.protocol import Edit, Job
from cyxla.explorer.ui.app import Explorer

PYTHON = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


@pytest.fixture
def explore(capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.chdir(tmp_path)

    def explore(*arguments):
        try:
            status = main(["explore", *map(str, arguments)])
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return explore


def environment(folder, startup):
    """A virtual environment with our packages, whose interpreter starts with that statement."""
    venv.create(folder, symlinks=sys.platform != "win32")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    lines = sysconfig.get_path("purelib"), f"import os, sys; {startup}"
    (packages / "ours.pth").write_text("\n".join(lines), encoding="locale")
    return folder


def without(package):
    return f"sys.modules[{package!r}] = None"


def test_print_gives_the_pane_alone(explore):
    source = "print('héllo')\n" + SOURCE.replace("    ", "\t").replace("np.lins", "jnp.lins")
    Path("my model.py").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    status, out, err = explore("my model.py", "--print", "stablehlo", "--x64", "--platform", "gpu")
    assert (status, err) == (0, "héllo\n")
    assert out.startswith("module @jit_f") and "tensor<4xf64>" in out


def test_print_can_time_a_derivative(explore):
    status, out, _ = explore("mlp", "--print", "plan", "--mode", "jacobian", "--time")
    assert status == 0 and "-> (float32[4, 8])" in out and out.endswith("s/call\n")


def test_print_fails_with_the_snippets_line(explore):
    Path("model.py").write_text(SOURCE.replace("jnp.sin", "jnp.sine"))
    status, out, err = explore("model.py", "--print", "optimized_hlo")
    assert (status, out) == (1, "")
    assert "model.py:5: AttributeError" in err and "return jnp.sine(x)" in err


def test_a_timeout_is_reported(explore):
    Path("model.py").write_text("while True: print('x' * 999)")
    status, _, err = explore("model.py", "--print", "jaxpr", "--timeout", 0.2)
    assert status == 1 and "Timed out after 0.2 s" in err and len(err) < 200_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mlp", "use --print PANE"),
        ("mpl --print jaxpr", "Did you mean mlp?"),
        ("mlp --watch", "Give a file's path"),
        ("--print plan --stages jaxpr,stablehlo", "--stages leaves out"),
        ("--stages jaxpr,hlo", "must be some of jaxpr,"),
        ("--timeout nan", "positive number"),
        ("--print jaxpr --python nowhere/python", "neither a program nor"),
    ],
)
def test_bad_options_name_the_fix(explore, arguments, message):
    status, _, err = explore(*arguments.split())
    assert status and message in err


def test_a_fault_of_the_screen_loses_no_edit(explore, monkeypatch, tmp_path):
    async def type_and_fail(pilot):
        await pilot.press("x")
        pilot.app.call_later(lambda: 1 / 0)

    monkeypatch.setattr(os, "isatty", lambda _: True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run = functools.partialmethod(Explorer.run, headless=True, auto_pilot=type_and_fail)
    monkeypatch.setattr(Explorer, "run", run)
    status, _, err = explore()
    (rescued,) = tmp_path.glob("unsaved-*.py")
    assert status == 1 and str(rescued) in err and rescued.read_text() == "x" + SCRATCH


def test_examples_are_listed(explore):
    status, out, _ = explore("--examples")
    assert status == 0 and {"attention", "mlp", "scan"} <= {s.split()[0] for s in out.splitlines()}


@pytest.mark.parametrize(
    ("startup", "message"),
    [
        (without("jax"), f"{'env' / PYTHON} cannot import jax"),
        ("os._exit(7)", "exited with status 7"),
    ],
    ids=["no jax", "no start"],
)
def test_an_interpreter_that_cannot_serve(explore, tmp_path, startup, message):
    status, _, err = explore("--print", "jaxpr", "--python", environment(tmp_path / "env", startup))
    assert status == 1 and message in err


def test_an_interpreter_that_prints_as_it_starts(explore, tmp_path):
    noisy = environment(tmp_path / "env", "print('{}'); print('a banner', end='')")
    status, out, _ = explore("--print", "jaxpr", "--python", noisy)
    assert status == 0 and "= sin " in out and "banner" not in out


def test_an_interpreter_without_cyxla(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(environment(tmp_path / "an env", without("cyxla"))))
    assert find_python(sys.executable) == sys.executable

    source = SOURCE + "from _cyxla_sources import jax_private  # which counts TPUs\n"

    async def states():
        worker = Worker(find_python(None), x64=False, timeout=PATIENCE)
        await worker.start("cpu")
        stages = ("plan", "sparsity", "optimized_hlo")
        results = [await worker.run(Job(Edit(source, "model.py"), stage)) for stage in stages]
        await worker.stop()
        return results

    plan, sparsity, hlo = asyncio.run(states())
    assert (plan.state, sparsity.state, hlo.state) == ("unavailable", "unavailable", "ok")
    assert "needs cyxla" in plan.lines[0] and str("an env" / PYTHON) in plan.lines[0]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="CUDA would be taken first")
def test_rocm_is_found_after_cuda_was_not():
    printed = python("""
        from jax.extend.backend import register_backend_factory
        from jaxlib.xla_client import make_cpu_client
        from cyxla.explorer.worker import backend

        register_backend_factory("rocm", make_cpu_client)
        print(*backend.start("gpu"))
    """)
    assert printed == "rocm True\n"
