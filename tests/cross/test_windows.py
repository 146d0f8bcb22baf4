"""From Linux: files that cross to Windows and back, and C programs there. All run under wine."""

import itertools
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from building import ROOT, XLA_ABI, declared_functions, run
from conformance_cases import CASES

pytestmark = [pytest.mark.cross, pytest.mark.timeout(1500)]
FOLDER = Path(os.environ.get("CYXLA_CROSS", ""))
LIBRARY = ROOT / "subprojects/libcyxla"
EULER = ROOT / "docs/examples/c/euler.c"
MINGW = "x86_64-w64-mingw32-gcc"
CLANG_CL = "clang", "--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "/c", "/W3", "/WX"
MINGW_HEADERS = "-imsvc", "/usr/share/mingw-w64/include", "/clang:-fgnuc-version=12"


@pytest.mark.parametrize("way", ["to Windows", "to Linux"])
def test_every_conformance_case_crosses_as_a_file(way, tmp_path):
    writer, reader = (sys.executable, FOLDER / "python")[:: 1 if way == "to Windows" else -1]
    script = Path(__file__).with_name("exchange.py")
    run(writer, script, "save", tmp_path, timeout=1200)
    done = run(reader, script, "check", tmp_path, timeout=300)
    assert done.stdout.split() == [str(len(CASES))], done.stderr


@pytest.fixture
def euler(tmp_path):
    """Builds the manual's C program with these flags, and runs it on a file that Linux saved."""
    run(sys.executable, "-m", "cyxla", "compile", "robertson", cwd=tmp_path)

    def build_and_run(flags, dlls=""):
        run(MINGW, EULER, *flags, "-o", tmp_path / "euler.exe")
        done = run(FOLDER / "run", "euler.exe", cwd=tmp_path, env={"WINEPATH": dlls})
        assert done.stdout.startswith("0.996078")

    return build_and_run


@pytest.mark.parametrize("kind", ["libs", "static"])
def test_a_c_program_builds_with_the_flags_of_cyxla_config(kind, euler):
    printed = run(FOLDER / "python", "-m", "cyxla", "config", "--cflags", f"--{kind}").stdout
    dlls = FOLDER / "prefix/Lib/site-packages/cyxla/lib" if kind == "libs" else ""
    euler(shlex.split(printed.replace("Z:/", "/")), dlls)


def test_the_library_installs_alone_for_pkg_config_and_cmake(euler, tmp_path):
    prefix = tmp_path / "a préfix"
    options = "-Dpython=disabled", f"--cross-file={LIBRARY}/cross/windows.ini", f"--prefix={prefix}"
    run("meson", "setup", tmp_path / "build", ROOT, *options)
    run("meson", "install", "-C", tmp_path / "build")
    prefix = prefix.rename(tmp_path / "moved")
    flags = run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/cyxla.pc").stdout
    euler(shlex.split(flags), prefix / "bin")
    settings = "SYSTEM_NAME=Windows", f"C_COMPILER={MINGW}", f"PREFIX_PATH={prefix}"
    run("cmake", EULER.parent, "-B", tmp_path / "cmake", *(f"-DCMAKE_{x}" for x in settings))
    run("cmake", "--build", tmp_path / "cmake")
    done = run(FOLDER / "run", "cmake/euler.exe", cwd=tmp_path, env={"WINEPATH": prefix / "bin"})
    assert done.stdout.startswith("0.996078")


def test_the_dll_exports_the_header_and_needs_only_the_system():
    dll = FOLDER / "prefix/Lib/site-packages/cyxla/lib/cyxla-0.dll"
    lines = run("llvm-readobj", "--coff-exports", "--coff-imports", dll).stdout.split()
    names = {name for key, name in itertools.pairwise(lines) if key == "Name:"}
    assert names == {"KERNEL32.dll", "msvcrt.dll", *declared_functions()}


def test_the_c_tests_pass_when_clang_compiles_them(tmp_path):
    """Its code for the two calling conventions is clang-cl's too."""
    runtime = Path(run(MINGW, "-print-libgcc-file-name").stdout.strip()).parent
    (tmp_path / "clang.ini").write_text(
        f"[binaries]\nc = ['clang', '--target=x86_64-w64-mingw32']\nexe_wrapper = '{FOLDER}/run'\n"
        f"[built-in options]\nc_link_args = ['-L{runtime}']\n"
    )
    files = f"--cross-file={LIBRARY}/cross/windows.ini", f"--cross-file={tmp_path}/clang.ini"
    run("meson", "setup", tmp_path / "build", ROOT, "-Dpython=disabled", "-Dtests=true", *files)
    (lapack,) = FOLDER.glob("prefix/Lib/site-packages/scipy.libs/*openblas*.dll")
    done = run("meson", "test", "-C", tmp_path / "build", env={"CYXLA_LAPACK": lapack}, timeout=600)
    assert re.search(r"Ok: +2\s", done.stdout)


def test_the_sources_suit_clang_cl(tmp_path):
    """With MinGW's headers for Microsoft's, which cannot be had here. So nothing is linked."""
    others = {"posix.c", "linux.c", "macos.c", "x18.c"}
    sources = [path for path in LIBRARY.glob("src/**/*.c") if path.name not in others]
    defines = "-DCYXLA_BUILDING", '-DCYXLA_VERSION="0"', "-D_WIN32_WINNT=0x0A00"
    includes = f"-I{LIBRARY}/include", f"-I{LIBRARY}/src", f"-I{XLA_ABI}"
    flags = "/std:c11", "/O2", *MINGW_HEADERS, *defines, *includes
    for source in sources:
        run(
            *CLANG_CL, *flags, f"/Fo{tmp_path}/{source.parent.name}_{source.stem}.obj", "--", source
        )
    assert len(list(tmp_path.glob("*.obj"))) == len(sources) > 30


@pytest.mark.parametrize("language", ["/TC", "/TP"])
def test_the_header_has_nothing_that_msvc_lacks(language):
    """As MSVC sees it: without __GNUC__, and with no extension of C."""
    header = LIBRARY / "include/cyxla.h"
    strict = "/Zs", "/clang:-ffreestanding", "/clang:-pedantic", "-Wno-c++98-compat-pedantic"
    run(*CLANG_CL, *strict, language, "-D__attribute__(x)=!", "--", header)
