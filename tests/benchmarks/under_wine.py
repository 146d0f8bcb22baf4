"""`under_wine.py RUN [SOURCES]`: a call from C on Linux, and of the same file under wine.

RUN starts a Windows program; `tests/cross/prepare.py` writes one. SOURCES is another checkout,
whose libcyxla is then timed on Linux too. The programs take turns, and each keeps its best.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
PROGRAMS = [
    *(
        (name, "unrolled")
        for name in ("robertson", "sin3", "rosenbrock10_grad", "cholesky4", "mlp")
    ),
    *((name, "kernels") for name in ("robertson", "sin3", "scan")),
]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build(folder, sources, is_windows):
    """Against the shared library, beside which the program is put."""
    cross = [f"--cross-file={ROOT}/subprojects/libcyxla/cross/windows.ini"] * is_windows
    run("meson", "setup", folder, sources, "-Dpython=disabled", *cross)
    run("meson", "compile", "-C", folder)
    folder /= "subprojects/libcyxla"
    run(
        "x86_64-w64-mingw32-gcc" if is_windows else "cc",
        *("-O2", f"-I{ROOT}/cyxla", f"-I{sources}/subprojects/libcyxla/include"),
        *(Path(__file__).with_suffix(".c"), f"-L{folder}", "-lcyxla", f"-Wl,-rpath,{folder}"),
        *("-o", folder / "timer.exe"),
    )
    return folder / "timer.exe"


def main(folder, runner, other=None):
    commands = {"Linux": [build(folder / "linux", ROOT, False)]}
    commands["wine"] = [runner, build(folder / "windows", ROOT, True)]
    if other:
        commands["other"] = [build(folder / "other", Path(other).absolute(), False)]
    print(f"{'ns: context, pointer':28}", *(f"{name:>15}" for name in commands))
    for name, generator in PROGRAMS:
        run("cyxla", "compile", name, "--generator", generator, cwd=folder)
        turns = [
            [run(*command, folder / f"{name}.cyxla").split() for command in commands.values()]
            for _ in range(5)
        ]
        best = np.array(turns, float).min(axis=0)
        print(f"{name + ', ' + generator:28}", *(f"{a:7.1f} {b:7.1f}" for a, b in best))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), *sys.argv[1:])
