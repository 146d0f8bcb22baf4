"""Models on which sparsity detection and colouring are known to go wrong."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from sparse_checks import check_hessian, check_jacobian

import cyxla as cx
from cyxla.examples._models import cartpole_step, rosenbrock
from cyxla.sparse import sparse_hessian, sparse_jacobian


def entries(pattern):
    return list(zip(pattern.rows.tolist(), pattern.cols.tolist(), strict=True))


def test_chained_rosenbrock_is_never_dense():
    x = np.linspace(-1, 1, 10_000)
    tracemalloc.start()
    pattern = sparse_hessian(rosenbrock, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (pattern.nnz, pattern.colors) == (19_999, 3)
    assert peak < x.size**2 / 2  # half of a matrix of booleans
    with jax.enable_x64(True):
        memory = jax.jit(pattern).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 50 * x.nbytes
    matrix = pattern.matrix(x)
    np.testing.assert_allclose(matrix.diagonal(-1), -400 * x[:-1], rtol=1e-12)
    inner = 1200 * x[1:-1] ** 2 - 400 * x[2:] + 202
    np.testing.assert_allclose(matrix.diagonal()[1:-1], inner, rtol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        lambda x: jnp.where(x[0] > 100, x[0] * x[1], 0),
        lambda x: lax.cond(x[0] > 100, lambda: x[0] * x[1], lambda: 0 * x[2]),
        lambda x: (x[0] > 100) * x[0] * x[1],
    ],
)
def test_inactive_term_is_in_the_pattern(term):
    pattern = sparse_hessian(term, np.zeros(3))
    assert entries(pattern) == [(1, 0)]
    assert pattern(np.array([101.0, 2, 3])).tolist() == [1]
    assert pattern(np.ones(3)).tolist() == [0]


def test_pattern_follows_a_custom_rule():
    rounded = jax.custom_jvp(lambda x: jnp.round(x))
    rounded.defjvp(lambda x, dx: (jnp.round(x[0]), dx[0][::-1]))
    pattern = sparse_jacobian(rounded, np.zeros(3))
    assert entries(pattern) == [(0, 2), (1, 1), (2, 0)]
    np.testing.assert_array_equal(pattern(np.zeros(3)), 1)
    assert sparse_jacobian(jnp.round, np.zeros(3)).nnz == 0


def test_solve_and_tanh_are_dense_only_for_themselves():
    def model(x):
        solution = jnp.linalg.solve(x[:4].reshape(2, 2) + 5 * np.eye(2), x[4:6])
        return jnp.sum(solution**2) + jnp.sum(jnp.tanh(x))

    assert check_hessian(model, 20)[0].nnz == 21 + 14


def coupled(x):
    return x[0] * jnp.sin(x[1:])


def summed(x):
    return jnp.append(x[1:] * x[:-1], jnp.sum(x**2))


@pytest.mark.parametrize(
    ("function", "colors"),
    [
        (coupled, 2),
        (summed, 3),
        (lambda x: jnp.append(coupled(x), jnp.sum(x**2)), 3),
        (lambda x: jnp.sum(x**2), 1),
        (lambda x: jnp.append(x[0] * x[1], (x.reshape(7, -1) ** 2).sum(1)), 3),
    ],
)
def test_dense_rows_and_columns_take_few_colors(function, colors):
    assert check_jacobian(function, 1001, points=1)[0].colors <= colors


@pytest.mark.parametrize("hub", [0, 500, 1000])
def test_dense_row_of_a_hessian_takes_one_color(hub):
    pattern, _ = check_hessian(lambda x: x[hub] * jnp.sum(x**2), 1001, points=1)
    assert (pattern.nnz, pattern.colors) == (2001, 2)


def test_dense_intermediate_costs_no_dense_sets():
    def spread(x):
        return jnp.cumsum(x / jnp.linalg.norm(x) - x.mean())[-1:]

    pattern = sparse_jacobian(spread, np.ones(20_000))
    assert (pattern.nnz, pattern.colors) == (20_000, 1)


def test_many_colors_are_taken_in_batches():
    def halves(x):
        return jnp.sin(x * x.reshape(-1, 1100).sum(1).repeat(1100))

    assert check_jacobian(halves, 2200, points=1)[0].colors == 1100


@jax.custom_vjp
def only_reverse(x):
    return x**3


only_reverse.defvjp(lambda x: (only_reverse(x), x), lambda x, dy: (3 * x**2 * dy,))


def only_forward(x):
    """Mixes each pair of neighbours for a number of steps that depends on x."""

    def step(state):
        return state[0] + 1, jnp.sin(state[1] + state[1][:, ::-1])

    return lax.while_loop(lambda s: s[0] < x[0] ** 2, step, (0.0, x.reshape(-1, 2)))[1].ravel()


def test_reverse_mode_alone():
    pattern, _ = check_jacobian(lambda x: only_reverse(x[1:] * x[:-1]), 9, jax.jacrev)
    assert (pattern.nnz, pattern.colors) == (16, 2)
    pattern, _ = check_hessian(
        lambda x: jnp.sum(only_reverse(x[1:] * x[:-1]) ** 2), 9, lambda f: jax.jacrev(jax.grad(f))
    )
    assert (pattern.nnz, pattern.colors) == (17, 3)


def test_forward_mode_alone():
    assert check_jacobian(only_forward, 10)[0].nnz == 20
    assert check_jacobian(lambda x: only_forward(x).sum(), 10)[0].colors == 10
    pattern, _ = check_hessian(
        lambda x: jnp.sum(only_forward(x) ** 2), 10, lambda f: jax.jacfwd(jax.jacfwd(f))
    )
    assert (pattern.nnz, pattern.colors) == (15, 2)


def test_no_mode_at_all():
    with pytest.raises(cx.LoweringError, match=r"(?s)any mode.*custom_vjp.*while_loop"):
        sparse_jacobian(lambda x: only_reverse(only_forward(x)), np.ones(4))


def test_indices_from_long_constants_stay_known():
    keys = np.random.default_rng(0).integers(50, size=(2, 3000))

    def shuffled(x):
        first = jnp.nonzero(jnp.asarray(keys[0]) == 7, size=5)[0]
        return x[jnp.concatenate([jnp.argsort(keys[0] / 2), jnp.lexsort(keys), first])]

    expected = [
        np.argsort(keys[0], stable=True),
        np.lexsort(keys),
        np.flatnonzero(keys[0] == 7)[:5],
    ]
    np.testing.assert_array_equal(
        sparse_jacobian(shuffled, np.ones(3000)).cols, np.hstack(expected)
    )


def test_open_loop_reaches_its_fixed_point():
    def shift(x):
        def step(state):
            return state[0] + 1, jnp.append(x[0], state[1][:-1])

        start = 0.0, jnp.zeros(30, x.dtype)
        return lax.while_loop(lambda state: state[0] < x[1], step, start)[1]

    assert entries(sparse_jacobian(shift, np.ones(3))) == [(row, 0) for row in range(30)]


def test_very_long_loop_is_not_stepped_through():
    pattern = sparse_jacobian(lambda x: lax.fori_loop(0, 10**9, lambda _, y: y * x, x), np.ones(3))
    assert entries(pattern) == [(0, 0), (1, 1), (2, 2)]


def test_long_scan_is_exact():
    def chain(x):
        return lax.scan(lambda last, item: (item, jnp.sin(last * item)), x[0], x[1:])[1]

    assert check_jacobian(chain, 400, points=1)[0].nnz == 798
    assert check_hessian(lambda x: chain(x).sum(), 400, points=1)[0].nnz == 799


def test_callback_in_a_rule_is_dense_for_itself():
    def doubled(x):
        return jax.pure_callback(lambda a: 2 * a, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    outside = jax.custom_jvp(doubled)
    outside.defjvp(lambda x, dx: (doubled(x[0]), doubled(dx[0])))

    def model(x):
        jax.debug.callback(lambda _: None, x, ordered=True)
        return jnp.append(outside(x[:2]), x[2:])

    x = np.ones(4, np.float32)
    pattern = sparse_jacobian(model, x)
    assert entries(pattern) == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 2), (3, 3)]
    np.testing.assert_array_equal(pattern(x), [2, 0, 0, 2, 1, 1])


def defects(z):
    stages = z.reshape(-1, 5)
    return jax.vmap(cartpole_step)(stages[:-1, :4], stages[:-1, 4]) - stages[1:, :4]


def test_multiple_shooting():
    jacobian, seen = check_jacobian(defects, 100, points=1)
    assert (jacobian.nnz, jacobian.colors) == (seen.sum(), 7)
    hessian, seen = check_hessian(lambda z: jnp.sum(defects(z) + z[:76].reshape(-1, 4) ** 2), 100)
    assert (hessian.nnz, hessian.colors) == (np.tril(seen).sum(), 3)
