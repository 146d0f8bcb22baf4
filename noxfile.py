"""Every check of the project. Plain `nox` needs only pip and a C compiler."""

from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
WARNINGS_AS_ERRORS = "-Csetup-args=-Dwerror=true"
OLDEST_JAX, MIDDLE_JAX = "0.10.2", "0.11.2"


def group(name: str) -> tuple[str, ...]:
    """A dependency group of pyproject.toml."""
    return nox.project.dependency_groups(PROJECT, name)


def install(session: nox.Session, *more: str, extras: str = "cpu") -> None:
    """Installs the package afresh, as a user would, beside the tests' dependencies."""
    session.install(f".[{extras}]", *group("test"), *more, WARNINGS_AS_ERRORS)


def pytest(session: nox.Session, *arguments: str) -> None:
    """Runs tests against the installed package."""
    session.run("pytest", *(arguments or session.posargs or ("-n", "auto", "--dist", "worksteal")))


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, on this Python and the newest JAX that it can have."""
    install(session)
    pytest(session)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy, cython-lint and clang-format."""
    session.install(*group("lint"), *PROJECT["project"]["dependencies"])
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    sources = [
        path for top in ("cyxla", "subprojects", "tests", "docs") for path in Path(top).rglob("*")
    ]
    session.run("cython-lint", *(str(p) for p in sources if p.suffix in (".pyx", ".pxd")))
    c_files = [str(path) for path in sources if path.suffix in (".c", ".h", ".cc")]
    session.run("clang-format", "--dry-run", "--Werror", *c_files)
