"""Runs saved files on a libcyxla for aarch64, under qemu."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from building import NATIVE, ROOT, XLA_ABI, run

from cyxla.arguments import convert
from cyxla.storage import format

_folder = tempfile.TemporaryDirectory(prefix="cyxla-aarch64-")


@functools.cache
def _runner():
    library, runner = ROOT / "subprojects/libcyxla", Path(_folder.name) / "run_raw"
    run(
        *("aarch64-linux-gnu-gcc", "-std=c11", "-O1", "-Wall", "-Werror", '-DCYXLA_VERSION="0"'),
        *(f"-I{folder}" for folder in (library / "include", library / "src", XLA_ABI)),
        *(NATIVE / "run_raw.c", *library.glob("src/**/*.c"), "-lm", "-o", runner),
    )
    return runner


def run_on_aarch64(path, arguments):
    """The results of a file on a Cortex-A53, which has nothing beyond the armv8-a baseline."""
    signature = format.decode(path.read_bytes()).signature
    arrays = (convert(*pair) for pair in zip(signature.inputs, arguments, strict=True))
    done = subprocess.run(
        ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu", _runner(), path],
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
