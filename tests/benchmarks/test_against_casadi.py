"""The benchmark checks every result against CasADi's before it times anything."""

from pathlib import Path
from xml.etree import ElementTree

from building import python


def test_the_benchmark_runs(tmp_path):
    names, chart = ["robertson", "arm_jacobian"], tmp_path / "chart.svg"
    code = "import against_casadi; against_casadi.main()"
    table = python(code, *names, "--rounds=1", f"--chart={chart}", cwd=Path(__file__).parent)
    labels = {element.text for element in ElementTree.parse(chart).iter()}
    for name in names:
        assert f"| `{name}` |" in table
        assert name in labels
