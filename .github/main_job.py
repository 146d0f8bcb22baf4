"""The main job on an installed wheel: each engine from Python, and then a saved file from C."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

EULER = Path(__file__).resolve().parents[1] / "docs/examples/c/euler.c"


def output(folder: Path, *command: str | Path) -> str:
    """What a command prints. It must succeed."""
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    done.check_returncode()
    return done.stdout.strip()


def check_engines(folder: Path) -> None:
    """`cyxla bench` itself fails if an engine disagrees with `jax.jit`."""
    table = output(folder, "cyxla", "bench", "robertson")
    for engine in ("direct", "pjrt") if sys.platform == "linux" else ("direct",):
        if f"{engine}: not run" in table:
            sys.exit(f"The {engine} engine did not run.")


def check_c(folder: Path) -> None:
    """Links against the wheel's own library, which a repair must leave under its name."""
    output(folder, "cyxla", "compile", "robertson")
    include = output(folder, "cyxla", "config", "--includedir")
    library = Path(output(folder, "cyxla", "config", "--library"))
    program = folder / "euler.exe"
    if sys.platform == "win32":
        imports = library.with_name("cyxla.lib")
        output(folder, "clang-cl", EULER, f"-I{include}", imports, f"-Fe{program}")
        os.environ["PATH"] += f"{os.pathsep}{library.parent}"
    else:
        rpath = f"-Wl,-rpath,{library.parent}"
        output(folder, "cc", EULER, f"-I{include}", library, rpath, "-o", program)
    if not output(folder, program).startswith("0.996078"):
        sys.exit("The C program's result is wrong.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["CYXLA_CACHE_DIR"] = str(Path(name, "cache"))
        check_engines(Path(name))
        check_c(Path(name))
