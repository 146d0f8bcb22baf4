"""`prepare.py SYSTEM FOLDER` cross-builds the package into a Python of another system.

It needs Python 3.12, micromamba, uv and the build's tools. Except for macOS, FOLDER/python then
runs that Python under wine or qemu, and FOLDER/run any other program of the system.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
WINE_SYSTEM = "wine/drive_c/windows/system32"
TESTING = "pytest pytest-timeout pytest-xdist hypothesis cffi capstone<6 numba>=0.60"


class System(NamedTuple):
    conda: str  # the platform's name there
    wheels: str  # and for uv
    extras: str
    packages: str
    headers: str
    suffix: str


SYSTEMS = {
    "windows": System(
        *("win-64", "x86_64-pc-windows-msvc", "cpu cvode explore ipopt scip"),
        *("Lib/site-packages", "include", ".cp312-win_amd64.pyd"),
    ),
    "aarch64": System(
        *("linux-aarch64", "aarch64-manylinux_2_28", "cpu ipopt"),
        *(
            "lib/python3.12/site-packages",
            "include/python3.12",
            ".cpython-312-aarch64-linux-gnu.so",
        ),
    ),
    "macos": System(
        *("osx-arm64", "aarch64-apple-darwin", "cpu cvode ipopt scip"),
        *("lib/python3.12/site-packages", "include/python3.12", ".cpython-312-darwin.so"),
    ),
}
# wine's own versions of these corrupt the heap once XLA runs, so Microsoft's, from conda, are used.
RUNTIMES = (
    "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1"
)


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def write_script(path, text):
    path.write_text(f"#!/usr/bin/env bash\nset -o pipefail\n{text}\n")
    path.chmod(0o755)


def write_runners(name, folder, prefix):
    """Under wine, Python cannot write to a file or a terminal of Linux, hence the pipes."""
    quoted = shlex.quote(str(folder))
    if name == "windows":
        write_script(
            folder / "run",
            f"export WINEPREFIX={quoted}/wine WINEDEBUG=-all\n"
            f'export WINEDLLOVERRIDES="mscoree,mshtml=;{RUNTIMES}=n,b;winedbg.exe="\n'
            "wine cmd /c exit </dev/null &>/dev/null  # or its services would hold the pipes open\n"
            '{ wine "$@" </dev/null 2>&1 >&3 | cat >&2; } 3>&1 | cat',
        )
        write_script(folder / "python", f'exec {quoted}/run {quoted}/prefix/python.exe "$@"')
        if not (folder / "wine").exists():
            run(folder / "run", "winecfg", "-v", "win10")
            shim = "-shared", Path(__file__).with_name("random.c"), "-lbcrypt"
            run(
                "x86_64-w64-mingw32-gcc", *shim, "-o", folder / WINE_SYSTEM / "bcryptprimitives.dll"
            )
    elif name == "aarch64":  # with -0, Python's child processes go through this script too
        qemu = "exec qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1"
        write_script(folder / "run", f'{qemu} -E LD_LIBRARY_PATH={quoted}/prefix/lib "$@"')
        inner = prefix / "bin/emulated"
        write_script(inner, f'{qemu} -0 "$0" {quoted}/prefix/bin/python3.12 "$@"')
        # Under qemu, jax.jit's own matrix products crash in YNNPACK.
        flags = "export XLA_FLAGS=--xla_cpu_experimental_ynn_fusion_type="
        write_script(folder / "python", f'{flags}\nexec {shlex.quote(str(inner))} "$@"')


def create_python(name, system, prefix):
    channel = "--override-channels", "-c", "conda-forge", "--platform", system.conda
    run("micromamba", "create", "-y", "-q", "-p", prefix, *channel, "python=3.12")
    if name == "windows":
        (prefix / "lib").rename(prefix / "noarch")  # to Windows it is the same folder as Lib
        (prefix / "DLLs/_wmi.pyd").unlink()  # wine lacks what it calls
    run(sys.executable, "-m", "compileall", "-qq", "-x", "test", (prefix / system.packages).parent)


def install_dependencies(system, prefix):
    """By pyproject.toml's own markers."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (x for name in system.extras.split() for x in project["optional-dependencies"][name])
    run(
        *("uv", "pip", "install", "-q", "--compile-bytecode", "--only-binary=:all:"),
        *("--target", prefix / system.packages, "--python-platform", system.wheels),
        *(*project["dependencies"], *extras, *TESTING.split()),
    )


def describe_python(name, system, prefix):
    """As PEP 739 has it, so that Meson need not run it."""
    library = {"dynamic": "python312.dll"} if name == "windows" else {}
    return {
        "schema_version": "1.0",
        "base_prefix": str(prefix),
        "platform": "win-amd64" if name == "windows" else system.conda,
        "language": {"version": "3.12"},
        "implementation": {"name": "cpython"},
        "abi": {"flags": [], "extension_suffix": system.suffix, "stable_abi_suffix": ""},
        "libpython": {"link_extensions": bool(library), **library},
        "c_api": {"headers": system.headers},
    }


def pose_as_macos(folder, prefix):
    """Meson takes no such description for macOS. So this Python gives that one's settings."""
    settings = "_sysconfigdata__darwin_darwin"
    shutil.copy(prefix / f"lib/python3.12/{settings}.py", folder)
    write_script(
        folder / "python",
        f"export _PYTHON_SYSCONFIGDATA_NAME={settings} _PYTHON_HOST_PLATFORM=macosx-11.0-arm64\n"
        f'PYTHONPATH={shlex.quote(str(folder))} exec {shlex.quote(sys.executable)} "$@"',
    )


def build(name, system, folder, prefix):
    packages = prefix / system.packages
    options = [f"--prefix={prefix}", "-Dwerror=true", "-Dtests=true"]
    options += [f"-Dpython.{kind}libdir={packages}" for kind in ("plat", "pure")]
    binaries = {"cython": "cython", "pkg-config": "pkg-config"}
    if name == "macos":
        pose_as_macos(folder, prefix)
        binaries["python"] = folder / "python"
    else:
        (folder / "python.json").write_text(json.dumps(describe_python(name, system, prefix)))
        options.append(f"-Dpython.build_config={folder}/python.json")
        binaries |= {"python": sys.executable, "exe_wrapper": folder / "run"}
    (folder / "python.ini").write_text(
        f"[properties]\nnumpy-include-dir = '{packages}/numpy/_core/include'\n[binaries]\n"
        + "".join(f"{key} = '{value}'\n" for key, value in binaries.items())
    )
    if not (folder / "build/build.ninja").exists():
        files = ROOT / f"subprojects/libcyxla/cross/{name}.ini", folder / "python.ini"
        run("meson", "setup", "build", ROOT, *options, *(f"--cross-file={x}" for x in files))
    run("meson", "compile", "-C", folder / "build")
    if name != "macos":  # that would need Apple's own tools
        run("meson", "install", "--quiet", "-C", folder / "build")


def main(name, folder):
    system, prefix = SYSTEMS[name], folder / "prefix"
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)  # zig leaves a file where Meson first tries it
    if not prefix.exists():
        create_python(name, system, prefix)
    install_dependencies(system, prefix)
    write_runners(name, folder, prefix)
    build(name, system, folder, prefix)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute())
