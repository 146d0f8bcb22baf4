"""Patterns and values for each kind of operation, against dense derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from sparse_checks import check_hessian, check_jacobian

N = 12
INDICES = np.array([3, 3, 0, 11, 7])
BAND = np.eye(N) * 2 - np.eye(N, k=1) * 0.5
STENCIL = np.array([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])


def position(x):
    return (x[0] * 3).astype(int) % 3


def grouped_convolution(x):
    kernel = np.arange(8.0).reshape(4, 1, 2)
    return lax.conv_general_dilated(
        x.reshape(2, 2, 3), kernel, (2,), [(1, 2)], (2,), (2,), feature_group_count=2
    )


def recurrence(x):
    return lax.scan(lambda last, item: (item, last * item), 1.0, x)[1]


def solves(x):
    blocks = x.reshape(2, 6)
    return jax.vmap(lambda b: jnp.linalg.solve(b[:4].reshape(2, 2) + 4 * np.eye(2), b[4:]))(blocks)


def triangular(**options):
    matrix = np.arange(1.0, 10).reshape(3, 3)
    shape = (3, 4) if options["left_side"] else (4, 3)
    return lambda x: lax.linalg.triangular_solve(matrix, x.reshape(shape), **options)


#: Their patterns are exact.
EXACT = {
    "slices": lambda x: x[2:] * x[:-2] + x[::-1][1:-1],
    "pad": lambda x: lax.pad(x[:5], x[11], [(-1, 2, 1)]),
    "transpose": lambda x: x.reshape(3, 4).T * x[:3],
    "roll": lambda x: jnp.roll(x, 5) * x,
    "gather": lambda x: x[INDICES] * x[:5],
    "gather_outside": lambda x: x.at[np.array([1, 40])].get(mode="fill", fill_value=0),
    "computed_indices": lambda x: x[(jnp.arange(N) * 5 + 1) % N],
    "sorted_indices": lambda x: x[jnp.argsort(jnp.array([0.3, -1.0, 2.0, 0.1]))] * x[:4],
    "repeat": lambda x: jnp.repeat(x[:3], jnp.array([1, 3, 2]), total_repeat_length=6),
    "triangle_indices": lambda x: x.reshape(3, 4)[jnp.triu_indices(3)],
    "take_along_axis": lambda x: jnp.take_along_axis(x.reshape(3, 4), INDICES[:3, None], 1),
    "set": lambda x: x.at[INDICES[1:]].set(x[4:8] ** 2),
    "add_at": lambda x: x.at[INDICES].add(x[4:9] ** 2),
    "add_outside": lambda x: x.at[np.array([1, 40])].add(x[4:6]),
    "segment_sum": lambda x: jax.ops.segment_sum(x, jnp.arange(N) // 4, 3),
    "mask": lambda x: jnp.where(jnp.arange(N) % 2 == 0, x, x[::-1]) * (jnp.arange(N) > 2),
    "sum": lambda x: x.reshape(3, 4).sum(0),
    "prod": lambda x: x.reshape(4, 3).prod(1),
    "cumsum": lambda x: jnp.cumsum(x.reshape(3, 4), 1) + lax.cumsum(x[:4], reverse=True),
    "band": lambda x: BAND @ x,
    "diag": lambda x: jnp.diag(x) @ x[::-1],
    "einsum": lambda x: jnp.einsum("bij,bj->bi", x[:8].reshape(2, 2, 2), x[8:].reshape(2, 2)),
    "convolve": lambda x: jnp.convolve(x[:9], x[9:], "same"),
    "stencil": lambda x: jax.scipy.signal.convolve2d(x.reshape(3, 4), STENCIL, "same"),
    "grouped_convolution": grouped_convolution,
    "window": lambda x: lax.reduce_window(x, 0.0, lax.add, (3,), (2,), "SAME"),
    "scan": recurrence,
    "fori": lambda x: lax.fori_loop(0, 2, lambda k, y: y.at[k].mul(y[k + 5]), x),
    "fixed_branch": lambda x: lax.switch(1, [jnp.sin, jnp.flip], x),
    "special": lambda x: jnp.tanh(x) + jax.scipy.special.erf(x) + lax.lgamma(x * x + 1),
    "complex": lambda x: jnp.abs(x[:6] + 1j * x[6:]),
    "solves": solves,
    "stop_gradient": lambda x: x * lax.stop_gradient(x.sum()),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x[1:] * x[:-1])),
    **{
        f"triangular_{left:d}{lower:d}{flip:d}": triangular(
            left_side=left, lower=lower, transpose_a=flip
        )
        for left, lower, flip in [(True, True, False), (True, True, True), (False, False, False)]
    },
}

#: Their patterns have at most this many entries.
BOUNDED = {
    "unknown_row": (lambda x: x.reshape(3, 4)[position(x)], 12),
    "unknown_gather": (lambda x: x.reshape(3, 4)[position(x), np.array([0, 2])], 6),
    "partly_known": (lambda x: x[jnp.stack([position(x), 5])], 13),
    "unknown_update": (
        lambda x: lax.dynamic_update_slice(x.reshape(3, 4), x[None, :2], (position(x), 1)),
        18,
    ),
    "unknown_scatter": (lambda x: x.reshape(3, 4).at[position(x), 1].set(x[0] ** 2), 15),
    "repeated_set": (lambda x: x.at[INDICES].set(x[4:9]), 13),
    "max_at": (lambda x: x.at[INDICES].max(x[4:9]), 17),
    "branch": (lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.flip, x), 24),
    "sort": (lambda x: jnp.sort(x.reshape(3, 4)), 48),
    "top_k": (lambda x: lax.top_k(x.reshape(3, 4), 2)[0], 24),
    "max": (lambda x: x.reshape(3, 4).max(1), 12),
    "max_pool": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "VALID"), 15),
    "interp": (lambda x: jnp.interp(x, np.linspace(-3, 3, 5), np.arange(5.0) ** 2), 12),
    "fft": (lambda x: jnp.fft.rfft(x.reshape(3, 4)).real, 36),
    "cholesky": (
        lambda x: jnp.linalg.cholesky(x.reshape(3, 2, 2) ** 2 + 20 * np.eye(2)),
        48,
    ),
    "eigh": (lambda x: jnp.linalg.eigvalsh(x.reshape(3, 2, 2)), 24),
    "svd": (lambda x: jnp.linalg.svd(x.reshape(2, 3, 2), compute_uv=False), 24),
    "tridiagonal": (
        lambda x: lax.linalg.tridiagonal_solve(
            *(np.tile(d, (2, 1)) for d in (np.arange(6.0), np.full(6, 9.0), np.arange(6.0)[::-1])),
            x.reshape(2, 6, 1),
        ),
        72,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_pattern_is_exact(name):
    pattern, seen = check_jacobian(EXACT[name], N)
    np.testing.assert_array_equal(pattern.to_scipy().toarray(), seen)


@pytest.mark.parametrize("name", BOUNDED)
def test_pattern_is_dense_only_where_it_must_be(name):
    function, most = BOUNDED[name]
    assert check_jacobian(function, N)[0].nnz <= most


@pytest.mark.parametrize(
    "name", ["gather", "band", "convolve", "grouped_convolution", "scan", "special", "solves"]
)
def test_hessian_is_exact(name):
    pattern, seen = check_hessian(lambda x: jnp.sum(EXACT[name](x) ** 3), N)
    np.testing.assert_array_equal(pattern.to_scipy().toarray(), seen)


@pytest.mark.parametrize("name", ["unknown_update", "branch", "sort", "max_pool", "fft"])
def test_hessian_misses_nothing(name):
    pattern, _ = check_hessian(lambda x: jnp.sum(BOUNDED[name][0](x) ** 3), N)
    assert pattern.nnz < N * (N + 1) // 2
