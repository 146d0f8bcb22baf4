"""The same suite on the unrolled generator, in the forms that `auto` does not give it.

Those are the oldest CPU, with narrow vectors and perhaps no fused multiply-add; structural zeros;
and the programs for which `auto` prefers XLA's kernels.
"""

import platform
import re

import pytest
from agreement import assert_agrees, reference
from conformance_cases import CASES
from random_programs import random_program

import cyxla as cx
from cyxla.direct import targets
from cyxla.direct.unrolled import generator
from cyxla.errors import Unsupported

OLDEST = next(iter(targets.BASELINES[platform.machine()]))

#: What it leaves to XLA's kernels. Any other refusal is a failure.
LACKS = re.compile(
    r"values of type (b?f16|f8|complex|u?i4)|bitcast between|the custom call|too large|more than"
    r"|it uses (convolution|fft|select_and_scatter|rng|lapack_(?!potrf|getrf|trsm))"
)


@pytest.fixture(autouse=True)
def _only_quick_compilations(monkeypatch):
    limits = generator.USUAL_LIMITS._replace(nodes=20_000, instructions=5000)
    monkeypatch.setattr(generator, "WIDE_LIMITS", limits)


def check(function, args, **options):
    program = cx.lower(function, args)
    try:
        executable, _ = cx.compile_program(
            program, generator="unrolled", disk_cache=False, **options
        )
    except Unsupported as refusal:
        assert LACKS.search(str(refusal))
    else:
        assert_agrees(executable.run(args), reference(function, *args))


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax(name):
    check(CASES[name].f, CASES[name].args, target=OLDEST)


@pytest.mark.parametrize("seed", range(100, 116))
def test_random_program_agrees_with_jax(seed):
    check(*random_program(seed), structural_zeros=seed % 2 == 0)
