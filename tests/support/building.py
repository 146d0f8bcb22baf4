"""Builds the tests' native helpers, and runs other processes."""

import functools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import cyxla as cx

ROOT = Path(__file__).parents[2]
NATIVE = Path(__file__).parent / "native"
XLA_ABI = ROOT / "subprojects/xla-abi/include"
CYXLA = sys.executable, "-m", "cyxla"
_folder = tempfile.TemporaryDirectory(prefix="cyxla-tests-")


def run(*command, status=0, env=None, **options):
    """Runs a command with this environment's programs on the path, and checks its status."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options.setdefault("cwd", _folder.name)
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **{k: str(v) for k, v in (env or {}).items()}},
        capture_output=True,
        text=True,
        timeout=options.pop("timeout", 120),
        **options,
    )
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def python(code, *arguments, **options):
    """Runs code in a fresh interpreter, and returns what it printed."""
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options).stdout


def compile_native(output, source, *flags):
    """Compiles one file against the installed libcyxla."""
    if sys.platform != "linux":
        import pytest  # which some benchmarks lack

        pytest.skip("the tests' C helpers are built only on Linux")
    library = Path(cx.get_library())
    cpp = Path(source).suffix == ".cc"
    compiler = os.environ.get("CXX", "c++") if cpp else os.environ.get("CC", "cc")
    strict = ["-std=c++17", "-w"] if cpp else ["-O2", "-Wall", "-Wextra", "-Werror"]
    includes = [f"-I{cx.get_include()}", f"-I{XLA_ABI}"]
    linking = [library, f"-Wl,-rpath,{library.parent}", "-lm", "-pthread"]
    run(*shlex.split(compiler), *strict, *includes, source, "-o", output, *flags, *linking)
    return Path(output)


def declared_functions():
    header = (ROOT / "subprojects/libcyxla/include/cyxla.h").read_text()
    return set(re.findall(r"^CYXLA_API [^(]*?(\w+)\(", header, re.MULTILINE))


def assert_statically(includes, conditions, *flags):
    source = "".join(f"#include <{header}>\n" for header in includes)
    source += "".join(f'_Static_assert({text}, "{text}");\n' for text in conditions)
    folders = f"-I{cx.get_include()}", f"-I{XLA_ABI}"
    run("cc", "-fsyntax-only", "-w", *folders, *flags, "-xc", "-", input=source)


@functools.cache
def helper(source, *flags, name=None):
    """A program of tests/support/native; or a library, if `name` ends in .so."""
    output = Path(tempfile.mkdtemp(dir=_folder.name)) / (name or Path(source).stem)
    shared = ["-shared", "-fPIC"] if output.suffix == ".so" else []
    return compile_native(output, NATIVE / source, *shared, *flags)


def mock_plugin(platform, *flags):
    gpu = ["-DMOCK_GPU"] if platform in ("cuda", "rocm") else []
    source = ROOT / "subprojects/libcyxla/tests/mock_plugin.c"
    return helper(source, f'-DMOCK_PLATFORM="{platform}"', *gpu, *flags, name="mock.so")


def handler_library():
    import jax.ffi

    return helper("handlers.cc", f"-I{jax.ffi.include_dir()}", name="handlers.so")
