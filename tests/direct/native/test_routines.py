"""Factorisations, solves, convolutions and complex products that are written as loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from long_kinds import normal
from unrolling import check, drafted

import cyxla as cx
from cyxla.direct import targets


def definite(*shape):
    a = normal(*shape)
    return a @ np.swapaxes(a, -1, -2) / shape[-1] + np.eye(shape[-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(16, 16), (17, 17), (3, 22, 22), (70, 70)])
def test_factorisations(shape, dtype):
    def function(a):
        return jnp.linalg.cholesky(a), lax.linalg.lu(a[..., ::-1]), jnp.linalg.cholesky(a - 1)

    a = definite(*shape).astype(dtype)
    assert drafted(function, a).costs.operations["routine"] == 3
    check(function, a)


def test_a_panel_that_is_wider_than_the_registers():
    oldest = next(iter(targets.BASELINES[targets.HOST]))
    check(
        lambda a, b: (jnp.linalg.cholesky(a), lax.linalg.lu(b)),
        definite(150, 150),
        normal(150, 150),
        target=oldest,
    )


@pytest.mark.parametrize("shape", [(17, 40), (40, 17)])
def test_lu_of_a_rectangle_and_of_a_zero_column(shape):
    check(lambda a: (lax.linalg.lu(a), lax.linalg.lu(a.at[:, 3].set(0))), normal(*shape))


@pytest.mark.parametrize("count", [1, 3, 21])
def test_every_kind_of_triangular_solve(count):
    def function(a, b):
        return [
            lax.linalg.triangular_solve(
                a,
                b if left else b.T,
                left_side=left,
                lower=lower,
                transpose_a=flip,
                unit_diagonal=unit,
            )
            for left, lower, flip, unit in itertools.product((True, False), repeat=4)
        ]

    check(function, normal(19, 19) / 19 + 2 * np.eye(19), normal(19, count))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window_strides": (2, 3), "padding": [(1, 2), (-1, 3)]},
        {"lhs_dilation": (2, 1), "rhs_dilation": (1, 2)},
        {"feature_group_count": 2},
        {"batch_group_count": 2},
    ],
    ids=str,
)
def test_convolutions_and_their_gradients(options):
    def function(image, kernel):
        settings = {"window_strides": (1, 1), "padding": [(0, 0)] * 2} | options
        result, back = jax.vjp(lambda *x: lax.conv_general_dilated(*x, **settings), image, kernel)
        return result, back(result)

    check(
        function, normal(2, 2, 17, 19), normal(4, 2 // options.get("feature_group_count", 1), 3, 2)
    )


def test_the_gradient_of_pooling_goes_to_the_first_of_equal_elements():
    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 1), "SAME")

    check(jax.value_and_grad(lambda x: jnp.sum(pooled(x) ** 2)), np.round(normal(17, 21)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("length", [3, 20, 120])
def test_complex_arithmetic(length, dtype):
    table = (normal(length) / 3 + 1j * normal(length)[::-1]).astype(dtype)

    def function(a, x, at):
        last = lax.fori_loop(0, 20, lambda _, v: v - 0.01j * (a @ v), x * table)
        chosen = jnp.where(x.real > x.imag, last.conj(), 2)
        return last.sum(), chosen.at[at].add(1j).at[1].set(x[at]), jnp.flip(a).T, a.imag @ x

    a = ((normal(length, length) + 1j * normal(length, length).T) / length).astype(dtype)
    check(function, a, a[0] * length, np.int32(2))


def test_a_complex_array_that_is_shifted_onto_itself():
    """XLA's kernels overwrite what they have yet to read."""

    def function(x):
        y = x + 1
        return y.at[1:].set(y[:-1])[None]

    x = (normal(8, 16) * (1 + 2j)).astype(np.complex64)
    expected = np.concatenate([x[:1], x[:-1]])[None] + 1
    np.testing.assert_array_equal(cx.compile(function, x, disk_cache=False)(x), expected)
