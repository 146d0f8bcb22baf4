"""Runs saved files on a libcyxla for aarch64, under qemu."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from building import NATIVE, ROOT, run

from cyxla.arguments import convert
from cyxla.storage import format

_folder = tempfile.TemporaryDirectory(prefix="cyxla-aarch64-")


#: What libcyxla does on macOS for the sake of Apple's rules for aarch64.
APPLES_RULES = "-ffixed-x18", "-DCX_SYSTEM_OWNS_X18", "-DCX_PACKS_STACK_ARGUMENTS"
QEMU = "qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"


@functools.cache
def build_for_aarch64(*flags):
    """The folder of libcyxla, with `run_raw` linked to it. Given flags, it has the C tests too."""
    build = Path(tempfile.mkdtemp(dir=_folder.name))
    cross = ROOT / "subprojects/libcyxla/cross/aarch64.ini"
    options = "-Dpython=disabled", "-Doptimization=1", f"-Dtests={str(bool(flags)).lower()}"
    run("meson", "setup", build, ROOT, f"--cross-file={cross}", *options, f"-Dc_args={[*flags]}")
    run("meson", "compile", "-C", build)
    folder = build / "subprojects/libcyxla"
    run(
        *("aarch64-linux-gnu-gcc", f"-I{ROOT}/subprojects/libcyxla/include", NATIVE / "run_raw.c"),
        *(folder / "libcyxla.a", "-lm", "-o", folder / "run_raw"),
    )
    return folder


def run_on_aarch64(path, arguments, *flags):
    """The results of a file on a Cortex-A53, which has nothing beyond the armv8-a baseline."""
    signature = format.decode(path.read_bytes()).signature
    arrays = (convert(*pair) for pair in zip(signature.inputs, arguments, strict=True))
    done = subprocess.run(
        [*QEMU, build_for_aarch64(*flags) / "run_raw", path],
        input=b"".join(array.tobytes() for array in arrays),
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()
    results, rest = [], done.stdout
    for spec in signature.outputs:
        results.append(np.frombuffer(rest[: spec.nbytes], spec.dtype).reshape(spec.shape))
        rest = rest[spec.nbytes :]
    return results
