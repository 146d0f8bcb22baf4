import sys
from pathlib import Path

import pytest
from building import run


@pytest.mark.system_tools
def test_a_short_seeded_run(tmp_path):
    script = Path(__file__).with_name("loader.py")
    done = run(sys.executable, script, "--seed=1", "--runs=200000", cwd=tmp_path, timeout=390)
    assert "number_of_executed_units: 200000" in done.stderr
