"""`cyxla config`."""

import argparse
import shlex
from pathlib import Path

from cyxla import system
from cyxla.errors import ArgumentError
from cyxla.paths import get_include, get_library

_FLAGS = {
    "cflags": "the compiler's flags",
    "libs": "the linker's flags, with an rpath except on Windows",
    "static": "the linker's flags for the static library",
    "includedir": "the folder of cyxla.h",
    "library": "the shared library",
    "pkgconfigdir": "the folder for PKG_CONFIG_PATH",
    "cmakedir": "the folder for CMake's cyxla_DIR",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    for flag, meaning in _FLAGS.items():
        parser.add_argument(f"--{flag}", action="store_true", help=meaning)


def run(options: argparse.Namespace) -> int:
    """Prints flags on one line, quoted as make's shell needs them; then each path on its own."""
    if not any(getattr(options, flag) for flag in _FLAGS):
        raise ArgumentError(f"Ask for one or more of: --{', --'.join(_FLAGS)}.")
    library = Path(get_library())
    folder = library.parents[1] / "lib" if library.parent.name == "bin" else library.parent
    flags = [f"-I{Path(get_include()).as_posix()}"] if options.cflags else []
    if options.static:
        flags.append((folder / "libcyxla.a").as_posix())
        flags += system.choose(linux=["-ldl", "-lm", "-pthread"], macos=[], windows=[])
    elif options.libs and system.NAME == "Windows":  # it has clang-cl's import library, or MinGW's
        flags += [path.as_posix() for path in folder.glob("cyxla.*") if path.is_file()]
    elif options.libs:
        flags += [str(library), f"-Wl,-rpath,{folder}"]
    if flags:
        print(shlex.join(flags))
    paths = {
        "includedir": get_include() if options.includedir else None,
        "library": library,
        "pkgconfigdir": folder / "pkgconfig",
        "cmakedir": folder / "cmake/cyxla",
    }
    for flag, path in paths.items():
        if getattr(options, flag):
            print(path)
    return 0
