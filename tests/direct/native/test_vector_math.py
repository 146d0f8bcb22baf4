"""The error of the vector functions over their whole range, against long double.

`pytest -s` prints the largest error found, and `CYXLA_SAMPLES` sets how many points are tried.
"""

import os

import jax.numpy as jnp
import numpy as np
import pytest
from unrolling import check, drafted, unrolled

from cyxla.direct import targets
from cyxla.direct.native import generator
from cyxla.direct.native.coefficients import HALF_PI, LOG_2

SAMPLES = int(os.environ.get("CYXLA_SAMPLES", 20_000))
TARGETS = [None, "x86-64"] if targets.HOST == "x86_64" else [None]  # with and without FMA

#: The most that each may be off, in units in the last place.
BOUNDS = {"sin": 2.5, "cos": 2.5, "tan": 4, "exp": 1.5, "expm1": 2.5, "log": 1.5, "log1p": 1.5}
BOUNDS |= {"tanh": 4, "power": 2.5, "arctan2": 2.5}


def arguments(name):
    random = np.random.default_rng(0)
    any_bits = random.integers(2**64, size=SAMPLES, dtype=np.uint64).view(np.float64)
    scales = (1e-8, 0.5, 2, 20, 750, 2**17.1)
    x = np.concatenate([any_bits, *(random.uniform(-s, s, SAMPLES) for s in scales)])
    if name in ("sin", "cos", "tan"):  # the nearest double to each zero and pole
        x = np.append(x, np.float64(np.arange(84_000) * np.arccos(np.longdouble(0))))
    if name == "arctan2":
        edges = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan])
        others = np.r_[np.tile(edges, 7), random.permutation(x), x * random.uniform(-3, 3, len(x))]
        return [np.r_[np.repeat(edges, 7), x, x], others]
    if name in ("log", "power"):
        x = np.concatenate([x[:SAMPLES], np.abs(x), 1 + x])
    return [x, random.uniform(-35, 35, len(x))] if name == "power" else [x]


def ulps(ours, exact):
    """Zero where both overflow or are NaN alike."""
    rounded = exact.astype(ours.dtype)
    error = np.abs(ours - exact) / np.spacing(np.abs(rounded))
    is_special = ~np.isfinite(rounded)
    np.testing.assert_array_equal(ours[is_special], rounded[is_special])
    return error[~is_special].max()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BOUNDS)
@np.errstate(all="ignore")
def test_error_is_within_its_bound(name, target, monkeypatch):
    monkeypatch.setattr(generator, "_FLUSHED_CYCLES", np.inf)  # as for a short program
    assert np.finfo(np.longdouble).nmant > 60
    for dtype, bound in ((np.float64, BOUNDS[name]), (np.float32, 2 if name == "tan" else 0.51)):
        xs = [x.astype(dtype) for x in arguments(name)]
        (ours,) = unrolled(getattr(jnp, name), *xs, target=target).run(xs)
        error = ulps(ours, getattr(np, name)(*(x.astype(np.longdouble) for x in xs)))
        print(f"\n{name} {dtype.__name__} {target or 'host'}: {error:.2f} ulp", end="")
        assert error <= bound


def test_a_long_program_takes_subnormal_arguments_as_jit_does():
    def function(x):
        return jnp.log(x), jnp.sqrt(x), jnp.sign(x), x > 0, jnp.exp(-720 - x), jnp.log2(x)

    x = np.resize([1e-310, -1e-310, 5e-324, 0.5], 10_000)
    check(function, x)
    (powers,) = unrolled(lambda x: x**-0.3, x).run([x])  # older versions of XLA make nonsense
    np.testing.assert_allclose(powers, np.resize([np.inf, np.inf, np.inf, 2**0.3], x.size))


def test_a_lane_does_not_depend_on_its_neighbours():
    x = np.linspace(0.1, 9, 64)
    executable = unrolled(lambda x: (jnp.sin(x), jnp.log(x)), x)
    mixed = np.where(np.arange(64) % 2, x, [-1e300, 0, np.nan, 0] * 16)
    for alone, among in zip(executable.run([x]), executable.run([mixed]), strict=True):
        np.testing.assert_array_equal(alone[1::2], among[1::2])


def test_sine_and_cosine_of_one_argument_are_one_call():
    costs = drafted(lambda x: jnp.sin(x) * jnp.cos(x) + jnp.sin(x), np.float64(1)).costs
    assert costs.operations["sincos"] == 1


def test_calls_beyond_those_that_are_inlined():
    def function(x):
        for _ in range(30):
            x = jnp.sin(x) + jnp.cos(x) * jnp.exp(-x)
        return x

    expected = x = np.array([0.5, 1e9])
    for _ in range(30):
        expected = np.sin(expected) + np.cos(expected) * np.exp(-expected)
    assert "@sincos" in drafted(function, x).text
    np.testing.assert_allclose(unrolled(function, x).run([x])[0], expected, rtol=1e-13)


def test_the_constants():
    assert (float(HALF_PI), float(LOG_2)) == (np.pi / 2, np.log(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scalar_roots_and_quotients_share_vectors_and_stay_exact(dtype):
    def function(x):
        return jnp.sqrt(x) / x[::-1]

    x = np.array([0, 2, 3, np.inf, 5, -1, 7], dtype)
    assert "@llvm.sqrt.v" in drafted(function, x).text
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(unrolled(function, x).run([x])[0], np.sqrt(x) / x[::-1])
