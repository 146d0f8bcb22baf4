"""Results that must be more than close: long sums, ties, singular matrices and subnormals."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import tiers
from agreement import reference
from building import python
from kinked_programs import KINKS, kinked_program
from systems import IS_LINUX

import cyxla as cx
from cyxla.direct import targets

WAYS = {
    "unrolled": {"generator": "unrolled"},
    "kernels": {"generator": "kernels"},
    **({"pjrt": {"engine": "pjrt"}} if IS_LINUX else {}),
}


def every_way(function, *args, ways=WAYS):
    """For each way of running, a function from arguments to the flat results."""
    program = cx.lower(function, args)
    built = {name: cx.compile_program(program, disk_cache=False, **ways[name])[0] for name in ways}
    return {name: lambda *args, run=e.run: run(args) for name, e in built.items()}


def test_a_million_tenths():
    x = np.full(10**6, 0.1, np.float32)
    for way, run in every_way(jnp.sum, x, ways=WAYS | {"auto": {}}).items():
        assert run(x) == [100000.0], way


SEGMENTS = np.arange(20_000, dtype=np.int32) % 3
# The shapes of the arguments. Lengths are odd, so that vectors and blocks leave something over.
ACCUMULATIONS = {
    "sum": (lambda x: x.sum(), [(300_007,)]),
    "short_sum": (lambda x: x.sum(), [(1001,)]),
    "sum_beside_maximum": (lambda x: x.sum() * (x.max() > -1) + x[1:].sum(), [(50_003,)]),
    "columns": (lambda x: x.sum(0), [(20_003, 3)]),
    "rows_of_lanes": (lambda x: x.sum(0), [(501, 600)]),
    "vectors": (lambda x, y: x @ y, [(100_003,)] * 2),
    "batch_of_vectors": (lambda x, y: (x[:, None] @ y[..., None])[:, 0, 0], [(3, 9001)] * 2),
    "vector_times_matrix": (lambda x, y: x @ y, [(20_003,), (20_003, 5)]),
    "row_times_matrix": (lambda x, y: x @ y, [(1, 8192), (8192, 5)]),
    "transposed_matrix": (lambda x, y: x.T @ y, [(20_003, 5), (20_003,)]),
    "matrix_times_vector": (lambda x, y: x @ y, [(5, 20_003), (20_003,)]),
    "running_sum": (lambda x: x.cumsum(), [(100_003,)]),
    "running_rows": (lambda x: x.cumsum(0), [(201, 300)]),
    "scatter": (lambda x: jax.ops.segment_sum(x, SEGMENTS, 3), [(20_000,)]),
}


def exactly(name, args):
    """Each number is split, so that its high part's sums are exact in long double."""
    wide = [x.astype(np.longdouble) for x in args]
    if name == "scatter":
        return np.array([wide[0][k::3].sum() for k in range(3)])
    high = [np.round(x * 2**20) / 2**20 for x in wide]
    function = ACCUMULATIONS[name][0]
    if len(args) == 1:
        return function(high[0]) + function(wide[0] - high[0])
    return (
        function(*high)
        + function(wide[0] - high[0], wide[1])
        + function(high[0], wide[1] - high[1])
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ACCUMULATIONS)
def test_an_accumulation_is_as_accurate_as_jit(name, dtype):
    """Its worst error is at most half as large again as jit's, or 4 roundings."""
    (function, shapes), random = ACCUMULATIONS[name], np.random.default_rng(0)
    samples = [[np.full(shape, 0.1, dtype) for shape in shapes]]
    samples.append([random.uniform(size=shape).astype(dtype) for shape in shapes])
    truths = [exactly(name, args) for args in samples]

    def error(run):
        pairs = zip(samples, truths, strict=True)
        return max(np.max(abs(run(*args)[0] / truth - 1)) for args, truth in pairs)

    bound = max(1.5 * error(functools.partial(reference, function)), 4 * np.finfo(dtype).eps)
    for way, run in every_way(function, *samples[0]).items():
        assert error(run) <= bound, way


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_keep_infinities_and_nan(dtype):
    x = np.ones(5000, dtype)
    runs = every_way(lambda x: (x.sum(), x.cumsum()), x)
    for x[7], x[4000] in [(np.inf, 1), (np.inf, -np.inf), (1, np.nan), (-np.inf, -np.inf)]:
        for run in runs.values():
            with np.errstate(invalid="ignore"):
                np.testing.assert_equal(run(x), [x.sum(), x.cumsum()])


def test_the_gradient_of_a_stencils_maximum():
    points = np.random.default_rng(0).normal(size=(300, 100))
    gradient = jax.grad(lambda x: jnp.max(x[1:] ** 2 - x[:-1] ** 2))
    for way, run in every_way(gradient, points[0], ways=WAYS | {"auto": {}}).items():
        for x in points:
            expected, at = np.zeros(100), np.diff(x**2).argmax()
            expected[at : at + 2] = -2 * x[at], 2 * x[at + 1]
            np.testing.assert_array_equal(run(x)[0], expected, way)


def check_kinks(seed, ways=WAYS):
    """Against JAX without jit, which computes each expression once."""
    gradient, points = kinked_program(seed)
    with jax.enable_x64(points.dtype == np.float64):
        expected = np.asarray(jax.vmap(gradient)(points))
    tolerance = np.finfo(points.dtype).eps ** 0.5
    for way, run in every_way(gradient, points[0], ways=ways).items():
        for x, right in zip(points, expected, strict=True):
            np.testing.assert_allclose(run(x)[0], right, 0, tolerance * abs(right).max(), True, way)


@pytest.mark.parametrize(
    "seed", tiers.first(len(KINKS), [*range(2 * len(KINKS)), *range(100, 400)])
)
def test_random_gradients_through_kinks(seed):
    check_kinks(seed)


def test_a_comparison_with_the_maximum_of_flags(way):
    x = np.array([2.0, -1])
    assert cx.compile(lambda x: x > jnp.max(x > 0), x, **way)(x).tolist() == [True, False]


def test_a_product_is_rounded_the_same_for_all_its_uses():
    x = np.random.default_rng(0).uniform(1e10, 2e10, 40)

    def function(x):
        logits = x * x[::-1]
        return (x * x[::-1] - logits.max()).max(), x[:20] * 0.3 - x[:20][::-1][::-1] * 0.3

    largest, differences = cx.compile(function, x, generator="unrolled")(x)
    assert (largest, differences.any()) == (0, False)


def test_the_ends_of_a_stencil_are_rounded_as_its_interior():
    random = np.random.default_rng(0)
    first, second = random.uniform(1, 2, (2, 30))

    def function(x):
        y = x * first * second
        return y, jnp.pad(y[1:], (0, 1)) + jnp.pad(y[:1], (29, 0))

    compiled = cx.compile(function, first, generator="unrolled")
    for x in random.normal(size=(30, 30)):
        y, rolled = compiled(x)
        assert rolled.tolist() == np.roll(y, -1).tolist()


def test_singular_matrices(way):
    matrix = np.array([[9.0, 15], [15, 25]])
    assert np.isnan(cx.compile(jnp.linalg.cholesky, matrix, **way)(matrix)[:, 0]).all()
    matrix = np.array([[25.0, 10], [10, 4]])
    assert np.isinf(cx.compile(jnp.linalg.inv, matrix, **way)(matrix)).all()


@pytest.mark.parametrize("target", [None, next(iter(targets.BASELINES[targets.HOST]))])
@pytest.mark.parametrize(("size", "rank"), [(2, 1), (3, 1), (3, 2), (4, 3)])
def test_singular_matrices_are_noticed_as_often_as_by_lapack(size, rank, target):
    u, v = np.random.default_rng(0).integers(1, 13, (2, 2000, size, rank)).astype(float)
    general, symmetric = u @ v.mT, u @ u.mT

    def function(a, b):
        return jnp.linalg.inv(a), jnp.linalg.cholesky(b)

    compiled = cx.compile(function, general, symmetric, generator="unrolled", target=target)
    ours = [np.isfinite(x).all((1, 2)).sum() for x in compiled(general, symmetric)]
    lapack = scipy.linalg.lapack
    assert ours[0] <= 1.1 * sum(lapack.dgetrf(a)[2] == 0 for a in general) + 5
    assert ours[1] <= 1.1 * sum(lapack.dpotrf(b, lower=True)[1] == 0 for b in symmetric) + 5


def test_a_subnormal_pivot_counts_as_zero(way):
    matrix = np.array([[2e-39, 1], [0, 1]], np.float32)
    assert cx.compile(jax.lax.linalg.lu, matrix, **way)(matrix)[0][1].tolist() == [0, 1]


def test_a_long_program_flushes_subnormals_and_leaves_the_callers_mode(way):
    def smooth(values):
        return jax.lax.scan(lambda c, v: (0.9 * c + 0.1 * v, None), 0.0, values)[0]

    values = np.eye(1, 20_001)[0]
    assert cx.compile(smooth, values, **way)(values) == 0
    assert np.float64(1e-300) * 1e-10 > 0


def test_a_short_program_keeps_subnormals():
    assert cx.compile(lambda x: x / 1e10, 1.0, generator="unrolled")(1e-300) > 0


GRID = """
import sys
import jax, jax.numpy as jnp, numpy as np
import cyxla as cx

def peak():  # ru_maxrss would count the parent's too
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) // 1024

jax.config.update("jax_enable_x64", True)
t, a = jnp.linspace(0, 1, 10**6), np.linspace(1, 2, 30)
options = {sys.argv[1]: sys.argv[2], "disk_cache": False}
cx.compile(jnp.sin, a, **options)
before = peak()
series = cx.compile(lambda a: sum(a[k] * jnp.sin((k + 1) * t) for k in range(30)), a, **options)
print(peak() - before)
assert np.allclose(series(a)[::1000], np.sin(np.outer(t[::1000], np.arange(1, 31))) @ a)
"""


@pytest.mark.parametrize(
    "option", tiers.first(1, ["engine auto", "generator unrolled", "generator kernels"])
)
def test_expressions_of_a_large_constant_are_not_all_folded(option):
    """Folding them takes 1,100 to 2,600 MB."""
    assert int(python(GRID, *option.split())) < 300


def test_a_large_constant_that_does_not_grow_is_still_folded():
    a = np.random.default_rng(0).normal(size=(5000, 8))
    compiled = cx.compile(lambda x: jnp.matmul(a.T, jnp.asarray(a)) @ x, a[0], generator="kernels")
    assert "512 of constants" in compiled.executable.explain()
