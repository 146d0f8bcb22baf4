"""What release 0.1.0 saved, pickled and was linked with works on the installed cyxla.

Only `nox -s released` runs this. $CYXLA_RELEASE holds that release's `source`, installed in `site`.
"""

import functools
import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import jax.numpy as jnp
import models
import numpy as np
import pytest
from building import python, run
from models import FILES, X
from pyscipopt import Model
from scipy.integrate import quad

import cyxla as cx
from cyxla.direct.encoding import requirements
from cyxla.solvers import scip
from cyxla.storage import format

HERE = Path(__file__).parent
RELEASE = Path(os.environ["CYXLA_RELEASE"]).absolute()
SITE, SOURCE = RELEASE / "site", RELEASE / "source"
OLD_LIBRARY, NEW_LIBRARY = SITE / "cyxla/lib/libcyxla.so.0", Path(cx.get_library())
ON_THE_RELEASE = {"PYTHONPATH": SITE}
close = functools.partial(np.testing.assert_allclose, rtol=1e-11, atol=1e-13)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder of all that the release has made. No rpath leads back to its library."""
    folder = tmp_path_factory.mktemp("released")
    written = run(sys.executable, HERE / "write.py", cwd=folder, env=ON_THE_RELEASE)
    assert written.stdout == "0.1.0\n" != f"{cx.__version__}\n"

    def build(source, output, *flags):
        includes = SITE / "cyxla/include", SOURCE / "subprojects/xla-abi/include"
        run("cc", *(f"-I{x}" for x in includes), *flags, source, OLD_LIBRARY, "-o", folder / output)

    build(HERE / "version.c", "version")
    for name in ("run_raw", "own_program"):
        build(SOURCE / f"tests/support/native/{name}.c", name)
    translate = "cython", "--depfile", HERE / "extension.pyx", "-o", folder / "extension.c"
    run(sys.executable, "-m", *translate, "-I", SITE)
    assert "/site/cyxla/capi.pxd" in (folder / "extension.c.dep").read_text()
    flags = "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"
    build(folder / "extension.c", "extension.so", *flags)
    return folder


def on(library):
    """The environment in which a C program loads that libcyxla. Only today's finds a plugin."""
    return {"LD_LIBRARY_PATH": str(library.parent)}


def from_c(made, library, file, inputs):
    """Runs a file in the C program that was built for the release."""
    data = b"".join(x.tobytes() for x in inputs)
    command, env = [made / "run_raw", file], os.environ | on(library)
    return subprocess.run(command, input=data, env=env, capture_output=True, timeout=60)


def check_from_c(made, library, file, inputs, outputs):
    done = from_c(made, library, file, inputs)
    assert done.returncode == 0, done.stderr
    layout = [("", x.dtype, x.shape) for x in outputs]
    check_outputs(list(np.frombuffer(done.stdout, layout)[0]), outputs)


def check_outputs(found, expected):
    for ours, right in zip(found, expected, strict=True):
        close(ours, right, strict=True)


def check_executable(executable, name):
    """It runs its own code: compiling it again would hide a plan that is no longer understood."""
    inputs, outputs = FILES[name]
    assert executable.engine == ("pjrt" if "pjrt" in name else "direct")
    assert "compiled again" not in executable.explain()
    check_outputs(executable.run(inputs), outputs)


@pytest.fixture
def unpickled(made):
    return lambda name: pickle.loads((made / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_python(made, name):
    check_executable(cx.load(made / f"{name}.cyxla"), name)
    check_outputs(
        cx.load(made / f"{name}.cyxla", engine="pjrt").run(FILES[name][0]), FILES[name][1]
    )


def test_c_programs_get_the_library_that_is_named(made):
    assert run(made / "version", env=on(OLD_LIBRARY)).stdout == "0.1.0\n"
    assert run(made / "version", env=on(NEW_LIBRARY)).stdout == f"{cx.__version__}\n"


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_a_c_program(made, name):
    check_from_c(made, NEW_LIBRARY, made / f"{name}.cyxla", *FILES[name])


def test_a_c_program_with_its_own_plugin_and_handler(made):
    printed = run(made / "own_program", cx.initialize().path, env=on(NEW_LIBRARY)).stdout
    assert printed.splitlines() == ["1 device", "status 7", "6 of rank 2, and an int32"]


def test_an_extension_module(made):
    code = """
        import numpy as np, cyxla as cx, extension
        double, x = cx.compile(lambda speed: 2 * speed, np.ones(2)), np.ones(2)
        extension.iterate(double, x, 10)
        print(extension.version(), x, extension.describe(double.executable))
        try:
            extension.fail(double)
        except cx.ArgumentError as error:
            print(error)
    """
    values, failure = python(code, cwd=made).splitlines()
    assert values == f"{cx.__version__} [1024. 1024.] ('speed', 1, 2, 16)"
    assert "`inputs` is NULL" in failure


@pytest.mark.parametrize("name", FILES)
def test_a_pickled_executable(unpickled, name):
    check_executable(unpickled(f"executable-{name}"), name)


def test_pickled_functions(unpickled):
    wave, tree = unpickled("function"), unpickled("tree")
    for function in (wave, pickle.loads(pickle.dumps(wave))):
        close(function(x=X, out=np.empty(4)), *FILES["wave-unrolled"][1])
    found = tree(models.TREE, 2, scale=3.0)
    check_outputs([found["sum"], *found["parts"]], [3 * (X + 2) ** 2, X])
    with pytest.raises(cx.ArgumentError, match="power"):
        tree(models.TREE, 3, scale=3.0)


def test_a_pickled_program_and_other_records(unpickled):
    program = unpickled("program")
    assert str(program.signature) == "(x: float64[4]) -> (float64[4])" and "sine" in program.text
    check_executable(cx.compile_program(program)[0], "wave-unrolled")
    assert (unpickled("statistics").compiled, unpickled("statistics").loaded) == (1, 0)
    assert repr(unpickled("error")) == repr(cx.ArgumentError("a worker's"))


@pytest.mark.parametrize("name", ["jacobian", "hessian"])
def test_a_pickled_sparse_derivative(unpickled, name):
    derivative, (nonzeros,) = unpickled(name), FILES[name][1]
    close(derivative(X), nonzeros)
    close(cx.compile(derivative, X)(X), nonzeros)
    close(derivative.matrix(X)[derivative.rows, derivative.cols], nonzeros)
    close(pickle.loads(pickle.dumps(derivative))(X), nonzeros)


def test_pickled_pointers(unpickled):
    assert unpickled("pointer").ctypes(3, 4) == 5
    close(quad(unpickled("integrand"), 0, np.pi)[0], np.pi + 1 - np.exp(-np.pi))


def test_pickled_integrations(unpickled):
    tight = {"rtol": 1e-10, "atol": 1e-12}
    close(unpickled("cvode").solve(X, [0, 1], params=2.0, **tight).y[1], X / np.e**2, rtol=1e-7)
    solution, banded = unpickled("cvode-solution"), unpickled("cvode-banded")
    assert solution.success and "success=True" in repr(solution) and banded.bandwidths == (1, 1)
    close(solution.y[1], X / np.e, rtol=1e-7)
    mode, rate = np.sin(np.pi * np.arange(1, 100) / 100), 2 * np.cos(np.pi / 100) - 2
    close(banded.solve(mode, [0, 500], **tight).y[1], mode * np.exp(500 * rate), rtol=1e-7)


def test_pickled_optimisations(unpickled):
    problem, result = unpickled("ipopt"), unpickled("ipopt-result")
    assert result.success and "success: True" in repr(result)
    close(result.x, X - 0.125, atol=1e-6)
    close(problem.solve().x, X - 0.125, atol=1e-6)
    warm = problem.solve(result.x, params=X[::-1], multipliers=result.multipliers)
    close(warm.x, X[::-1] - 0.125, atol=1e-6)


def test_a_pickled_function_for_scip(unpickled):
    model = Model()
    model.hideOutput()
    x = [model.addVar(vtype="I", ub=5) for _ in X]
    scip.set_objective(model, unpickled("scip")(model, x, X + 0.125))
    scip.optimize(model)
    assert [round(model.getVal(variable)) for variable in x] == [1, 2, 1, 1]


@pytest.mark.parametrize("name", ["wave-unrolled", "wave-kernels", "control_flow-unrolled"])
def test_the_release_runs_a_simple_file_of_today(made, tmp_path, name):
    case, file = models.CASES[name], tmp_path / "new.cyxla"
    cx.compile(case.function, *case.inputs, **case.options).executable.save(file)
    check_from_c(made, OLD_LIBRARY, file, case.inputs, case.outputs)
    code = """
        import sys, cyxla as cx
        executable = cx.load(sys.argv[1])
        assert cx.__version__ == "0.1.0" and "compiled again" not in executable.explain()
        print(*executable.run([list(map(float, sys.argv[2:]))])[0])
    """
    close(list(map(float, python(code, file, *X, env=ON_THE_RELEASE).split())), case.outputs[0])


def test_the_release_refuses_a_newer_plan_by_name(made, tmp_path):
    a, file = models.MATRIX, tmp_path / "new.cyxla"
    cx.compile(jnp.linalg.eigvalsh, a, generator="unrolled").executable.save(file)
    assert requirements(format.decode(file.read_bytes()).plans[0])[0] == 2
    check_from_c(made, NEW_LIBRARY, file, [a], [np.linalg.eigvalsh(a)])
    refused = from_c(made, OLD_LIBRARY, file, [a])
    assert refused.returncode > 0 and not refused.stdout
    assert b"The plan has version 2, and cyxla 0.1.0 runs up to 1. Upgrade" in refused.stderr
