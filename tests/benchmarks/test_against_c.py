"""The benchmark checks every result against jax.jit's before it times anything."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
import tiers
from building import python

from cyxla.direct import targets
from cyxla.direct.targets import BASELINES

HERE = Path(__file__).parent


@pytest.mark.parametrize("target", tiers.first(1, [None, next(iter(BASELINES[targets.HOST]))]))
def test_each_twin_agrees_with_jax(target):
    """The oldest x86-64 has no fused multiply-add, so a kind that amplifies rounding fails."""
    code = f"""
        import contest, twins
        from against_c import KINDS, OTHER_KINDS

        library = twins.build(["kinds.c", "other_kinds.c"], {target!r})
        for name, kind in (KINDS | OTHER_KINDS).items():
            expected = contest.jax_results(*kind)
            contest.check(name, twins.Twin(library, name, kind.arguments, expected).run(), expected)
            print(name)
    """
    assert len(python(code, cwd=HERE).split()) == 19


@pytest.mark.exhaustive
def test_the_benchmark_runs(tmp_path):
    names, chart = ["gauss_seidel500", "american_put128"], tmp_path / "chart.svg"
    code = "import against_c; against_c.main()"
    table = python(code, *names, "--rounds=1", f"--chart={chart}", cwd=HERE)
    labels = {element.text for element in ElementTree.parse(chart).iter()}
    assert "| unrolled | kernels | jax.jit |" in table
    assert table.count(" MB |") == len(names)
    for name in names:
        assert f"| `{name}` |" in table
        assert name in labels
