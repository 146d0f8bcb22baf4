"""From Linux on x86-64: files for aarch64, which that system's Python runs under qemu."""

import os
import sys
from pathlib import Path

import pytest
from building import run
from conformance_cases import CASES

pytestmark = [pytest.mark.cross, pytest.mark.timeout(1500)]
FOLDER = Path(os.environ.get("CYXLA_CROSS", ""))


def test_every_conformance_case_crosses_as_a_file(tmp_path):
    script = Path(__file__).with_name("exchange.py")
    run(sys.executable, script, "save", tmp_path, "armv8-a", timeout=600)
    done = run(FOLDER / "python", script, "check", tmp_path, timeout=900)
    count, *different = done.stdout.split()
    # XLA narrows a double with one rounding on Arm, and with two here.
    assert int(count) == len(CASES) and set(different) <= {"to_bfloat16", "to_float16"}, done.stderr
