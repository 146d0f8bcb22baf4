"""Every check of the project. Plain `nox` needs only pip and C and C++ compilers."""

import os
import re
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
CHECKED_AGAINST = [
    *PROJECT["project"]["dependencies"],
    *PROJECT["project"]["optional-dependencies"]["explore"],
]
WARNINGS_AS_ERRORS = "-Csetup-args=-Dwerror=true"
MICROMAMBA_CREATE = "micromamba", "create", "-y", "-q", "--override-channels"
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
# What every system runs: these need no more than the package, or say which cases need Linux.
PORTABLE_TESTS = [
    *("tests/conformance", "tests/storage", "tests/test_systems.py", "tests/solvers/test_ipopt.py"),
]
# On the systems that have each solver's wheel, and are not emulated slowly.
MORE_PORTABLE_TESTS = [
    *("tests/cli", "tests/explorer", "tests/test_c_function.py", "tests/test_calls.py"),
    "tests/test_function.py",
    *(f"tests/solvers/test_{x}.py" for x in ("cvode_features", "ida", "ocp", "pointers", "scip")),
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
    session.install(*group("lint"), *CHECKED_AGAINST)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("mypy", "recipe/build_channel.py", ".github/main_job.py")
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
    install(session, "jax" if jax == "newest" else f"jax=={jax}")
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
    session.run(*MICROMAMBA_CREATE, "-p", julia, "-c", "conda-forge", "julia", external=True)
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
def released(session: nox.Session) -> None:
    """The files, pickles, C programs and a Cython module of release 0.1.0, on this cyxla."""
    install(session, extras="cpu,cvode,ipopt,scip")
    folder = fresh_folder(session)
    session.run("git", "archive", "-o", folder / "source.zip", "5f8869e", external=True)
    shutil.unpack_archive(folder / "source.zip", folder / "source")
    only = "--no-deps", "--no-build-isolation", f"--target={folder / 'site'}"
    session.install(*only, "-Csetup-args=-Doptimization=0", str(folder / "source"))
    session.env["CYXLA_RELEASE"] = str(folder)
    paths = "-o", "pythonpath=tests/support tests/released"
    session.run("pytest", *paths, "tests/released/check.py", *session.posargs)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """The manual, into site/."""
    session.install(*group("docs"))
    session.run("mkdocs", "build", "--strict", "-f", ".mkdocs.yml")


@nox.session(default=False)
def conda(session: nox.Session) -> None:
    """Builds and tests the conda packages, and runs cyxla-cpu. It needs micromamba."""
    folder = fresh_folder(session)
    session.run("python", "recipe/build_channel.py", folder / "channel", "--test")
    create = *MICROMAMBA_CREATE, "-c", folder / "channel", "-c", "conda-forge"
    # The CUDA package's test would download gigabytes, so that one is only solved.
    solve = "--dry-run", "-p", folder / "cuda12", "cyxla-cuda12"
    session.run(*create, *solve, env={"CONDA_OVERRIDE_CUDA": "12.9"}, external=True)
    session.run(*create, "-p", folder / "cpu", "cyxla-cpu", external=True)
    session.chdir(folder)
    check_main_job(session, "micromamba", "run", "-p", str(folder / "cpu"))


@nox.session(default=False)
def workflows(session: nox.Session) -> None:
    """actionlint on the GitHub workflow. It needs micromamba."""
    tools = fresh_folder(session) / "tools"
    create = *MICROMAMBA_CREATE, "-c", "conda-forge"
    session.run(*create, "-p", tools, "actionlint", "shellcheck", external=True)
    session.run("micromamba", "run", "-p", tools, "actionlint", external=True)


FIND_LAPACK = "from cyxla.plugins import lapack; print(lapack.open_for_libcyxla())"


@nox.session(default=False)
def native(session: nox.Session) -> None:
    """On a real Windows, macOS or Arm machine: the tests that suit it, and the C tests."""
    install(session)
    has_sundials = sys.platform != "linux" or os.uname().machine == "x86_64"  # in a wheel
    more = [x for x in MORE_PORTABLE_TESTS if has_sundials or not re.search("cvode|ida", x)]
    pytest(session, *PORTABLE_TESTS, *more)
    session.env["CYXLA_LAPACK"] = session.run("python", "-Pc", FIND_LAPACK, silent=True).strip()
    c_tests(session)


def prepare(session: nox.Session, system: str) -> Path:
    """The folder of the package as cross-built for a system, whose C tests have then passed."""
    session.install(*group("build"), "uv")
    folder = Path(session.create_tmp()).absolute() / system
    session.run("python", "tests/cross/prepare.py", system, folder, silent=True)
    session.env["CYXLA_CROSS"] = str(folder)
    if system != "macos":
        lapack = session.run(folder / "python", "-Pc", FIND_LAPACK, silent=True, external=True)
        session.run("meson", "test", "-C", folder / "build", env={"CYXLA_LAPACK": lapack.strip()})
    return folder


def emulated_pytest(session: nox.Session, folder: Path, *arguments: str) -> None:
    """Runs these tests, or those named after `--`, on the other system's Python."""
    command = folder / "python", "-P", "-m", "pytest", "-q", "-n", "auto", "--timeout=1500"
    session.run(*command, *(session.posargs or arguments), external=True)


@nox.session(default=False, python="3.12")
def windows(session: nox.Session) -> None:
    """Cross-builds for Windows, and tests under wine. It needs .ci/tools and micromamba."""
    folder = prepare(session, "windows")
    emulated_pytest(session, folder, *PORTABLE_TESTS, *MORE_PORTABLE_TESTS)
    if not session.posargs:
        install(session, extras="cpu")
        session.run("pytest", "-n", "auto", "-m", "cross", "tests/cross/test_windows.py")


@nox.session(default=False, python="3.12")
def aarch64(session: nox.Session) -> None:
    """Cross-builds for Linux on Arm, and tests under qemu. It needs .ci/tools and micromamba."""
    folder = prepare(session, "aarch64")
    # A case takes ten seconds to compile there, so most are compiled here and only run there.
    some = "test_systems or edge_ or sort or dtype_ or while or cholesky"
    emulated_pytest(
        session, folder, "tests/test_systems.py", "tests/conformance/test_functions.py", "-k", some
    )
    if not session.posargs:
        install(session, extras="cpu")
        session.run("pytest", "-m", "cross", "tests/cross/test_aarch64.py")


@nox.session(default=False, python="3.12")
def macos(session: nox.Session) -> None:
    """Compiles and links for macOS, and tries its rules under qemu. It needs the same."""
    install(session, "ziglang", "capstone<6", extras="cpu")
    prepare(session, "macos")
    session.run("pytest", "-n", "auto", "-m", "cross", "tests/cross/test_macos.py")


@nox.session(default=False)
def cross_builds(session: nox.Session) -> None:
    """mypy as for Windows and macOS, and libcyxla with each cross file. It needs .ci/tools."""
    session.install("meson", "ninja", "ziglang", "mypy", *CHECKED_AGAINST)
    for platform in ("win32", "darwin"):
        session.run("mypy", "--platform", platform)
    folder = fresh_folder(session)
    session.chdir(folder)
    for file in sorted(ROOT.glob("subprojects/libcyxla/cross/*.ini")):
        options = "-Dpython=disabled", "-Dwerror=true", f"--cross-file={file}"
        session.run("meson", "setup", folder / file.stem, ROOT, *options, silent=True)
        session.run("meson", "compile", "-C", folder / file.stem, silent=True)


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
