"""The commands, called in this process where that shows as much."""

import sys

import numpy as np
import pytest
from building import ROOT, run
from systems import needs_cpu_plugin

import cyxla as cx
from cyxla import cli, snippet, timing
from cyxla.function import lower_call

SNIPPET = """import jax, jax.numpy as jnp, numpy as np
def f(x, power, *, key):
    return {"y": x**power, "noise": jax.random.uniform(key), "count": (x > 0).sum()}
args = (jax.ShapeDtypeStruct((4,), np.float32), 3)
kwargs = {"key": jax.random.key(0)}
static_argnums = 1
donate_argnums = (0,)
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing.seconds_per_call, "__kwdefaults__", {"rounds": 1, "seconds": 1e-4})

    def call(*arguments, status=0):
        assert cli.main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return call


@needs_cpu_plugin
def test_bench_shows_every_engine(command):
    rows = [line.split()[:2] for line in command("bench", "robertson").splitlines()[-5:]]
    assert rows == [
        ["direct", "C"],
        ["direct", "Python"],
        ["pjrt", "C"],
        ["pjrt", "Python"],
        ["jax.jit", "Python"],
    ]


def test_bench_takes_a_whole_snippet(command, tmp_path):
    path = tmp_path / "my [bold]model.py"
    path.write_bytes(b"\xef\xbb\xbf" + SNIPPET.replace("\n", "\r\n").encode())
    printed = command("bench", path)
    assert printed.startswith("my [bold]model(x: float32[4], key: uint32[2])")
    assert "agree with jax.jit" in printed


@needs_cpu_plugin
def test_bench_says_why_an_engine_is_left_out(command, tmp_path):
    (tmp_path / "fft.py").write_text(
        "import jax, numpy\nargs = [numpy.ones(64)]\n"
        "def f(x): return jax.numpy.fft.fft(x).at[numpy.array([1, 1])].multiply(2j)"
    )
    assert "direct: not run. The direct engine cannot run fft:" in command("bench", "fft.py")


def test_bench_fails_on_a_wrong_number(command, monkeypatch):
    monkeypatch.setattr(cx.Executable, "run", lambda self, values: [np.array([1.0, 2, 3])])
    assert "disagrees with jax.jit: result has 1.0 where" in command("bench", "sin3", status=1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("args = ()", "defines no function `f`"),
        (
            "def f(x):\n    return x @ x[:2]\nargs = (__import__('numpy').ones(3),)",
            "s.py:2: TypeError",
        ),
        ("def f(:", "s.py:1: SyntaxError"),
        ("raise ValueError('\\x1b[2J')", r"ValueError: \x1b[2J"),
        ("f, args = abs, ('text',)", "must be an array"),
    ],
)
def test_a_wrong_snippet(command, tmp_path, source, message):
    (tmp_path / "s.py").write_text(source)
    assert message in command("compile", "s.py", status=1)
    assert not (tmp_path / "s.cyxla").exists()


def test_wrong_names(command, tmp_path):
    assert "Did you mean robertson?" in command("bench", "robertsen", status=1)
    assert "Cannot read nothing.cyxla" in command("inspect", "nothing.cyxla", status=1)
    assert "--cflags" in command("config", status=1)
    (tmp_path / "s.py").write_text(SNIPPET)
    assert "is the snippet itself" in command("compile", "s.py", "-o", "s.py", status=1)
    assert (tmp_path / "s.py").read_text() == SNIPPET


@pytest.mark.parametrize("name", snippet.example_names())
def test_every_example_lowers(name):
    found = snippet.load(name)
    call = found.args, found.kwargs, found.static_argnums, found.static_argnames
    assert lower_call(found.f, *call)[0].signature.outputs


def test_compile_then_inspect(command):
    assert "direct engine, with no plugin" in command(
        "compile", "cholesky4", "--generator", "kernels"
    )
    described = command("inspect", "cholesky4.cyxla")
    for part in ("x: float64[16]", "float64[4, 4]", "lapack_dpotrf_ffi (served)", "CPU features"):
        assert part in described
    assert "func.func public @main" in command("inspect", "--stablehlo", "cholesky4.cyxla")
    assert cx.load("cholesky4.cyxla").run([np.zeros(16)])[0].tolist() == np.eye(4).tolist()


def test_compiling_for_a_gpu_needs_none(command):
    assert "plugin for cuda" in command("compile", "sin3", "--platform", "cuda", "-o", "gpu.cyxla")
    assert "cuda" in command("inspect", "gpu.cyxla")


def test_the_installed_package_is_found_from_inside_the_clone():
    printed = run(sys.executable, "-m", "cyxla", "--version", cwd=ROOT).stdout
    assert printed == f"cyxla {cx.__version__}\n"
    code = "import cyxla as cx; print(cx.compile(abs, 1.0)(-2.0))"
    assert run(sys.executable, "-c", code, cwd=ROOT).stdout == "2.0\n"
    bare = run(sys.executable, "-S", "-c", "import cyxla", cwd=ROOT, status=1).stderr
    assert 'Run `pip install ".[cpu]"`' in bare


def test_bench_tells_of_a_function_that_fails_as_it_runs(command, tmp_path):
    (tmp_path / "model.py").write_text(
        "import jax, numpy\nf, args = lambda x: jax.pure_callback(len, x, x), [numpy.ones(2)]"
    )
    assert "jax.jit cannot run" in command("bench", "model.py", "--host-callbacks", status=1)


def test_compile_checks_a_target_that_it_will_not_use(command):
    printed = command("compile", "sin3", "--engine", "pjrt", "--target", "v3", status=1)
    assert "no baseline" in printed
