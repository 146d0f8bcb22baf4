"""The evaluator over a domain other than nodes: the inputs that each element depends on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from unrolling import check

import cyxla as cx
from cyxla.direct.unrolled.folding import fold
from cyxla.errors import Unsupported
from cyxla.program import module
from cyxla.program.evaluator import Evaluator, read
from cyxla.program.evaluator.domain import elements


class Dependencies:
    """An element is a known number, or the set of inputs that it depends on."""

    def constant(self, value):
        return value

    def known(self, element):
        return None if isinstance(element, frozenset) else element

    def apply(self, name, dtype, *operands):
        sets = [x for x in operands if isinstance(x, frozenset)]
        if sets:
            return frozenset().union(*sets)
        return (
            np.clip(operands[1], *operands[::2])
            if name == "clamp"
            else fold(name, dtype, *operands)
        )

    def pick(self, index, candidates):
        return self.apply("pick", None, index, *candidates)


def dependencies(function, size=4, budget=10_000):
    with module.parse(cx.lower(function, [np.zeros(size)])) as parsed:
        main = read(parsed)
    x = elements((frozenset([k]) for k in range(size)), (size,))
    (result,) = Evaluator(Dependencies(), budget).run(main, [x])
    return ["".join(map(str, sorted(x))) if isinstance(x, frozenset) else "" for x in result.flat]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x[1:] * jnp.sin(x[:-1]), ["01", "12", "23"]),
        (lambda x: jnp.pad(x[::-2], 1), ["", "3", "1", ""]),
        (lambda x: jnp.cumsum(x), ["0", "01", "012", "0123"]),
        (lambda x: x.reshape(2, 2).max(0), ["02", "13"]),
        (lambda x: x.at[np.array([0, 0, 9])].add(x[1:]), ["012", "1", "2", "3"]),
        (lambda x: x[:2][x[3].astype(int)], ["013"]),
        (lambda x: lax.cond(x[0] > 0, lambda: x[1], lambda: x[2]), ["012"]),
        (lambda x: lax.scan(lambda c, v: (v, c), 0.0, x)[1], ["", "0", "1", "2"]),
    ],
)
def test_dependencies(function, expected):
    assert dependencies(function) == expected


def test_a_loop_of_unknown_length_is_left_to_subclasses():
    with pytest.raises(Unsupported, match="trip count"):
        dependencies(lambda x: lax.while_loop(lambda v: v[0] < 1, jnp.exp, x))


def test_the_budget_ends_a_long_loop():
    with pytest.raises(Unsupported, match="more than 10,000"):
        dependencies(lambda x: lax.fori_loop(0, 10**9, lambda _, v: jnp.sin(v), x))


@pytest.mark.parametrize("batch", [(), (17,)])
def test_every_variant_of_the_triangular_solve(batch):
    def function(a, b):
        names = "left_side", "lower", "transpose_a", "unit_diagonal"
        choices = (dict(zip(names, map(bool, k), strict=True)) for k in np.ndindex(2, 2, 2, 2))
        return [lax.linalg.triangular_solve(a, b, **choice) for choice in choices]

    check(function, *np.random.default_rng(0).uniform(1, 2, (2, *batch, 3, 3)))


@pytest.mark.parametrize("shape", [(5, 5), (2, 4), (4, 2), (1, 1)])
def test_lu_takes_lapacks_pivots(shape):
    check(lax.linalg.lu, np.random.default_rng(1).normal(size=shape))


def test_windows_with_strides_dilations_and_padding():
    def function(x):
        shape = (2, 3), (2, 1), ((1, 0), (2, -1)), (2, 1), (1, 2)
        return lax.reduce_window(x, 0.0, lax.add, *shape), jax.lax.cumprod(x, 1, reverse=True)

    check(function, np.random.default_rng(2).normal(size=(4, 7)))
