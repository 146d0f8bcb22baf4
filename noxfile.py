"""Every check of the project. Plain `nox` needs only pip and C and C++ compilers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"

# As pip does. Otherwise, where Python writes none, each process of a test compiles JAX anew.
os.environ.setdefault("UV_COMPILE_BYTECODE", "1")

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
WARNINGS_AS_ERRORS = "-Csetup-args=-Dwerror=true"
# Python 3.11 cannot have a later JAX than the oldest that we support.
MATRIX = [
    ("3.11", "0.10.2"),
    ("3.12", "0.10.2"),
    ("3.12", "0.11.2"),
    ("3.12", "newest"),
    ("3.13", "newest"),
    ("3.14", "newest"),
]
# What depends on the version of Python or of JAX, rather than on other tools.
CORE_TESTS = [
    *("tests/conformance", "tests/direct", "tests/plugins", "tests/program", "tests/storage"),
    *("tests/test_calls.py", "tests/test_function.py", "tests/test_native_calls.py"),
    *("tests/test_exit.py", "tests/test_jax_private.py"),
]


def group(name: str) -> tuple[str, ...]:
    """A dependency group of pyproject.toml."""
    return nox.project.dependency_groups(PROJECT, name)


def install(session: nox.Session, *more: str, extras: str = "cpu,cvode,explore,ipopt,scip") -> None:
    """Installs the package afresh, as a user would, beside the tests' dependencies."""
    if session.venv_backend == "uv":  # it would keep a build whose pyproject.toml is unchanged
        more += ("--reinstall-package=cyxla",)
    session.install(f".[{extras}]", *group("test"), *more, WARNINGS_AS_ERRORS)


def pytest(session: nox.Session, *arguments: str) -> None:
    """Runs these tests, or those named after `--`, against the installed package."""
    session.run("pytest", "-n", "auto", "--dist", "loadfile", *(session.posargs or arguments))


def fresh_folder(session: nox.Session) -> Path:
    """An empty folder of the session's own."""
    folder = Path(session.create_tmp()).absolute() / "work"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, on this Python and the newest JAX that it can have."""
    install(session)
    pytest(session)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy, the order of imports, cython-lint and clang-format."""
    project = PROJECT["project"]
    needed = *project["dependencies"], *project["optional-dependencies"]["explore"]
    session.install(*group("lint"), *needed)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", "--no-logo")
    tops = ("cyxla", "docs", "subprojects", "tests")
    sources = [path for top in tops for path in Path(top).rglob("*")]
    session.run("cython-lint", *(str(p) for p in sources if p.suffix in (".pyx", ".pxd")))
    c_files = [str(path) for path in sources if path.suffix in (".c", ".h", ".cc", ".hpp")]
    session.run("clang-format", "--dry-run", "--Werror", *c_files)


@nox.session(default=False)
@nox.parametrize("python, jax", MATRIX, ids=[f"{python}-{jax}" for python, jax in MATRIX])
def matrix(session: nox.Session, jax: str) -> None:
    """The core's tests on one Python and one JAX."""
    install(session, "jax" if jax == "newest" else f"jax=={jax}", extras="cpu")
    pytest(session, *CORE_TESTS)


@nox.session(default=False, python="3.11")
def oldest(session: nox.Session) -> None:
    """On the oldest Python and JAX, the tests that lean most on their versions."""
    install(session)
    pytest(
        session,
        *("tests/conformance/test_functions.py", "tests/program", "tests/sparse"),
        *("tests/solvers/test_cvode.py", *map(str, Path("tests/solvers").glob("test_ipopt*.py"))),
        *("tests/test_calls.py", "tests/test_exit.py", "tests/test_function.py"),
        *("tests/test_jax_private.py", "tests/test_jit.py", "tests/test_progress.py"),
    )


@nox.session(default=False, python="3.14t")
def free_threaded(session: nox.Session) -> None:
    """Calls from threads without a GIL. The other tests need packages that have no such wheel."""
    session.install(".[cpu]", "pytest", "pytest-timeout", "pytest-xdist", WARNINGS_AS_ERRORS)
    check = "import sys, cyxla as cx; cx.compile(abs, 1.0)(1.0); assert not sys._is_gil_enabled()"
    session.run("python", "-P", "-c", check)
    pytest(session, "tests/test_calls.py", "tests/test_native_calls.py")


@nox.session(default=False)
def system(session: nox.Session) -> None:
    """The tests that need the system's tools and solvers, which .ci/run installs."""
    install(session)
    pytest(session, "-m", "(system_tools or system_solvers) and not exhaustive")


def c_tests(session: nox.Session, *options: str, only: tuple[str, ...] = ()) -> None:
    """Builds libcyxla without Python, and runs its C tests. They need the system's LAPACK."""
    session.install("meson", "ninja")
    folder = fresh_folder(session)
    common = "-Dpython=disabled", "-Dtests=true", "-Dwerror=true"
    session.run("meson", "setup", folder, *common, *options, silent=True)
    # Older sanitizers cannot start where the kernel places mappings very randomly.
    fixed = subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0
    wrapper = ["--wrapper=setarch -R"] if fixed else []
    session.run("meson", "test", "-C", folder, *wrapper, *only)


@nox.session(default=False)
def c_only(session: nox.Session) -> None:
    """The C tests: every fault in turn, and threads."""
    c_tests(session)


@nox.session(default=False)
def asan(session: nox.Session) -> None:
    """The C tests under AddressSanitizer and UBSan."""
    session.env["CFLAGS"] = "-fno-sanitize-recover=all"
    c_tests(session, "-Db_sanitize=address,undefined", "-Doptimization=1", "-Ddebug=true")


@nox.session(default=False)
def tsan(session: nox.Session) -> None:
    """The C test of threads under ThreadSanitizer."""
    c_tests(session, "-Db_sanitize=thread", "-Doptimization=1", "-Ddebug=true", only=("threads",))


@nox.session(default=False)
@nox.parametrize("reader", ["loader", "jaxlib_reader"], ids=["loader", "jaxlib_reader"])
def fuzz(session: nox.Session, reader: str) -> None:
    """Ten minutes on one of our readers. The loader's needs Clang."""
    install(session, "atheris", extras="cpu")
    session.run("python", f"tests/fuzz/{reader}.py", "--seconds=600", *session.posargs)


@nox.session(default=False)
def programs(session: nox.Session) -> None:
    """2,000 random programs on our own generator, against jax.jit."""
    session.install(".[cpu]")
    arguments = session.posargs or ["0", "2000", f"--jobs={len(os.sched_getaffinity(0))}"]
    session.run("python", "tests/fuzz/programs.py", *arguments)


@nox.session(default=False)
def problems(session: nox.Session) -> None:
    """The values and derivatives of sif2jax's small problems, against jax.jit. It takes an hour."""
    session.install(".[cpu]", "pytest", "pytest-timeout", "sif2jax")
    session.env["PYTHONPATH"] = str(ROOT / "tests/support")
    session.run("pytest", "-q", "-o", "pythonpath=tests/problems", "tests/problems/selftest.py")
    session.run("python", "tests/problems/run.py", *(session.posargs or ["--jobs=2"]))


@nox.session(default=False)
def exhaustive(session: nox.Session) -> None:
    """The slow cases, and more seeds of the random tests."""
    install(session)
    session.run("pytest", "-n", "auto", "-m", "exhaustive and not system_tools", *session.posargs)


@nox.session(default=False)
def exports(session: nox.Session) -> None:
    """Every test of exports, and 300 random programs. It needs .ci/run's tools and micromamba."""
    install(session)
    julia = fresh_folder(session) / "julia"
    channel = "--override-channels", "-c", "conda-forge"
    session.run("micromamba", "create", "-y", "-q", "-p", julia, *channel, "julia", external=True)
    path = {"PATH": f"{os.environ['PATH']}{os.pathsep}{julia}/bin"}
    session.run("pytest", "-n", "auto", "-m", "", "tests/exporting", env=path)
    for first, count, kind in (("0", "200", "source"), ("200", "100", "library")):
        session.run("python", "tests/fuzz/programs.py", first, count, f"--way={kind}", "--jobs=2")


@nox.session(default=False)
def libraries(session: nox.Session) -> None:
    """Programs of JAX's libraries, beside jax.jit. jax-md does not import with a newer JAX."""
    names = "blackjax diffrax flax jax-md mujoco-mjx numpyro optax optimistix"
    session.install(".[cpu]", "jax<0.12", *names.split())
    session.run("python", "tests/benchmarks/libraries.py", *session.posargs)


@nox.session(default=False)
def robots(session: nox.Session) -> None:
    """Large robots, beside Pinocchio and MuJoCo."""
    session.install(".[cpu,ipopt]", "mujoco-mjx", "pin")
    session.run("python", "tests/benchmarks/robots.py", *session.posargs)


@nox.session(default=False)
def nlps(session: nox.Session) -> None:
    """Real power flows; then sparse derivatives and whole solves, beside CasADi."""
    session.install(".[cpu,ipopt]", "pypower")
    session.run("python", "tests/benchmarks/power_flow.py")
    session.run("python", "tests/benchmarks/against_casadi_nlps.py", "--c", *session.posargs)


@nox.session(default=False)
def mixed(session: nox.Session) -> None:
    """Complex numbers, FFTs, sorts, foreign calls and threads, beside numba and NumPy."""
    session.install(".[cpu]", "numba>=0.60")
    session.run("python", "tests/benchmarks/mixed_programs.py", *session.posargs)


@nox.session(default=False)
def soak(session: nox.Session) -> None:
    """100 million direct calls and a million through PJRT, from four threads."""
    session.install(".[cpu]")
    session.run("python", "tests/benchmarks/soak.py", *session.posargs)


@nox.session(default=False, reuse_venv=False)
@nox.parametrize("route", ["clone", "sdist", "wheel", "git", "editable"])
def routes(session: nox.Session, route: str) -> None:
    """One way to install, into a clean environment, and the main job from outside the checkout."""
    folder = fresh_folder(session)
    source, options = [f"{ROOT}[cpu]"], []
    if route in ("sdist", "wheel"):
        session.install("build")
        session.run("python", "-m", "build", f"--{route}", "-o", folder, silent=True)
        source = [f"{next(folder.iterdir())}[cpu]"]
    elif route == "git":
        source = [f"cyxla[cpu] @ git+file://localhost{ROOT}"]
    elif route == "editable":
        session.install(*group("build"))
        options = ["--no-build-isolation", f"-Cbuild-dir={folder}/build", "-e"]
    session.install(*options, *source)
    session.chdir(folder)
    session.env["CYXLA_CACHE_DIR"] = str(folder / "cache")
    check_main_job(session)
    if route == "wheel":
        check_numpy_alone(session, next(folder.glob("*.whl")))


def check_main_job(session: nox.Session, *prefix: str) -> None:
    """Both engines from Python, and a saved file from C."""
    table = session.run(*prefix, "cyxla", "bench", "robertson", silent=True, external=True)
    session.log(table)
    if "not run" in table:
        session.error("An engine did not run.")
    session.run(*prefix, "cyxla", "compile", "robertson", external=True)
    build = 'cc "$0" $(cyxla config --cflags --libs) -o euler && env -i ./euler | grep ^0.996078'
    session.run(*prefix, "sh", "-c", build, ROOT / "docs/examples/c/euler.c", external=True)


def check_numpy_alone(session: nox.Session, wheel: Path) -> None:
    """A saved file, linear algebra included, with only NumPy beside cyxla."""
    session.run("cyxla", "compile", "cholesky4", "--generator", "kernels")
    session.run(sys.executable, "-m", "venv", "light", external=True)
    session.run("light/bin/pip", "install", "-q", "--no-deps", wheel, "numpy", external=True)
    code = "import cyxla as cx; assert cx.load('cholesky4.cyxla').run([[0] * 16])[0].trace() == 4"
    session.run("light/bin/python", "-c", code, external=True)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """The manual, into site/."""
    session.install(*group("docs"))
    session.run("mkdocs", "build", "--strict", "-f", ".mkdocs.yml")


@nox.session(default=False)
def conda(session: nox.Session) -> None:
    """Builds every conda package, runs cyxla-cpu, and solves the others. It needs micromamba."""
    folder = fresh_folder(session)
    create = "micromamba", "create", "-y", "-q", "--override-channels"
    tools = "-p", folder / "tools", "-c", "conda-forge", "rattler-build", "patchelf"
    session.run(*create, *tools, external=True)
    session.install("pip")
    session.run("pip", "download", "-q", "--no-deps", "-d", folder, "xla-cpu-pjrt==0.0.1")
    session.env["CYXLA_WHEELHOUSE"] = str(folder)
    build = "micromamba", "run", "-p", folder / "tools", "rattler-build", "build", "-r", "recipe"
    settings = (
        "-c",
        "conda-forge",
        "--output-dir",
        folder / "channel",
        "--package-format",
        "conda:3",
    )
    session.run(*build, *settings, "--test", "skip", external=True)
    channels = "-c", folder / "channel", "-c", "conda-forge"
    # The CUDA package's test would download gigabytes, so that one is only solved.
    for package in sorted(folder.glob("channel/linux*/*.conda")):
        if "cuda" not in package.name:
            session.run(*build[:5], "test", "-p", package, *channels, external=True, silent=True)
    for backend in ("cuda12", "rocm", "tpu"):
        solve = "--dry-run", "-p", folder / backend, *channels, f"cyxla-{backend}"
        session.run(*create, *solve, env={"CONDA_OVERRIDE_CUDA": "12.9"}, external=True)
    session.run(*create, "-p", folder / "cpu", *channels, "cyxla-cpu", external=True)
    session.chdir(folder)
    check_main_job(session, "micromamba", "run", "-p", str(folder / "cpu"))


@nox.session(default=False)
def cuda_plugin(session: nox.Session) -> None:
    """The real CUDA plugin on a machine without a GPU: alone, and on a stand-in driver."""
    session.install(".[cpu,cuda12]", "pytest", "pytest-timeout")
    files = "tests/plugins/test_cuda.py", "tests/plugins/test_gpu_script.py"
    session.run("pytest", "-m", "cuda_plugin", *files)
    session.run("python", "tests/gpu/run.py", "--stand-in")


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """The conformance suite on a CUDA GPU, and the time of a call, both beside jax.jit there."""
    session.install(".[cuda13]")
    session.run("python", "tests/gpu/run.py", *session.posargs)
