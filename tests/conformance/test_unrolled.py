"""The same suite on the unrolled generator, in the forms that `auto` does not give it.

Those are the oldest CPU, with narrow vectors and perhaps no fused multiply-add; structural zeros;
and the programs for which `auto` prefers XLA's kernels.
"""

import pytest
from conformance_cases import CASES
from random_programs import random_program
from unrolling import check

from cyxla.direct import targets

OLDEST = next(iter(targets.BASELINES[targets.HOST]))

#: LLVM takes many seconds over each of these.
SLOW = "einsum", "top_k_float32"


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.exhaustive] * (n in SLOW)) for n in CASES]
)
def test_agrees_with_jax(name):
    function, args, _ = CASES[name]
    check(function, *args, target=OLDEST)


@pytest.mark.parametrize("seed", range(100, 116))
def test_random_program_agrees_with_jax(seed):
    function, args = random_program(seed)
    check(function, *args, structural_zeros=seed % 2 == 0)
