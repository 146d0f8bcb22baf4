"""`cx.vectorize`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import cyxla as cx

RANDOM = np.random.default_rng(0)


@cx.vectorize(signature="(3), (), (n,3) -> (n), ()")
def blend(point, weight, matrix):
    """Two results."""
    return matrix @ point * weight, jnp.sum(point) + weight


def scrambled(shape, how):
    """An array of this shape that lies in memory in one of several ways."""
    array = RANDOM.normal(size=shape)
    if how == 1:
        return np.asfortranarray(array).reshape(shape)
    if how == 2 and shape:
        return np.repeat(array, 2, axis=0)[::-2]
    return array.astype(">f8") if how == 3 else array


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=19, max_dims=3),
    st.tuples(*[st.integers(0, 3)] * 3),
    st.sampled_from([2, 12]),
)
def test_any_batches_in_any_layout_agree_with_numpy(shapes, layouts, n):
    cores = zip(shapes.input_shapes, [(3,), (), (n, 3)], layouts, strict=True)
    point, weight, matrix = (scrambled(batch + core, how) for batch, core, how in cores)
    first, second = blend(point, weight, matrix)
    assert (first.shape, second.shape) == ((*shapes.result_shape, n), shapes.result_shape)
    expected = (matrix @ point[..., None])[..., 0] * np.asarray(weight)[..., None]
    np.testing.assert_allclose(first, expected, atol=1e-12)
    np.testing.assert_allclose(
        second, np.broadcast_to(point.sum(-1) + weight, second.shape), atol=1e-12
    )


def test_one_compilation_serves_every_batch():
    norm = cx.vectorize(lambda v: jnp.sqrt(v @ v), signature="(3)->()")
    for batch in [(), (1,), (1025,), (7, 300), (0, 2)]:
        points = RANDOM.normal(size=(*batch, 3))
        np.testing.assert_allclose(norm(points), np.linalg.norm(points, axis=-1))
    assert len(norm._kernels) == 1 and norm([3, 4, 12]) == 13 and isinstance(norm([0.0] * 3), float)


def test_numbers_branch_loop_and_keep_their_dtypes():
    @cx.vectorize
    def steps(n):
        def turn(state):
            return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

        return jax.lax.while_loop(lambda state: state[0] != 1, turn, (n, 0))[1]

    assert steps([1, 6, 27]).tolist() == [0, 8, 111]  # it would never end at a padding of zeros
    assert cx.vectorize(jnp.multiply)(np.ones(3, np.float32), 2.5).dtype == np.float32


def test_out():
    shift, x = cx.vectorize(lambda a, b: a + b), np.arange(5000.0)
    out = np.empty(5000)
    assert shift(x, 1, out=out) is out and out[-1] == 5000
    wide = shift(x[:3], 1.0, out=np.empty((3, 2), np.float32).T)
    assert wide.tolist() == [[1, 2, 3]] * 2
    shift(x[:-1], x[:1], out=x[1:])
    np.testing.assert_array_equal(x[1:], np.arange(4999))
    pair = np.empty((4, 2)), np.empty(4)
    assert blend(np.ones(3), np.arange(4.0), np.ones((2, 3)), out=pair)[1] is pair[1]
    assert pair[0][:, 0].tolist() == [0, 3, 6, 9]


def test_it_is_traced_pickled_and_shared():
    arguments = np.ones((50, 3)), 2.0, np.ones((2, 3))
    assert jax.grad(lambda w: blend(arguments[0], w, arguments[2])[0].sum())(1.0) == 300
    assert pickle.loads(pickle.dumps(blend)) is blend and blend.__doc__ == "Two results."
    assert pickle.loads(pickle.dumps(cx.vectorize(jnp.sum, signature="(n)->()")))([1, 2]) == 3
    with ThreadPoolExecutor(4) as pool:
        assert {x[1].sum() for x in pool.map(lambda _: blend(*arguments), range(200))} == {250}


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: cx.vectorize(jnp.sin, signature="3->1"), "not that of a gufunc"),
        (lambda: blend(np.ones(4), 1.0, np.ones((2, 3))), r"'point' has the own axes \(4,\)"),
        (lambda: blend(1.0, 1.0, np.ones((2, 3))), r"'point' has the own axes \(\)"),
        (lambda: blend(np.ones((2, 3)), np.ones(5), np.ones((2, 3))), "do not broadcast"),
        (lambda: blend(np.ones(3)), "takes 3 arguments"),
        (lambda: cx.vectorize(jnp.sin, signature="(n)->()")(np.ones(3)), "result of sin has"),
        (lambda: cx.vectorize(lambda x: {"y": x})(1.0), "as a tuple"),
        (lambda: cx.vectorize(jnp.dot, signature="(n),(n)->()")([1], [1, 2]), r"says \(n=1\)"),
        (lambda: cx.vectorize(jnp.sin)(np.ones(3), out=np.empty(1)), r"must take float64\[3\]"),
        (lambda: cx.vectorize(jnp.sin)(np.ones(3), out=np.empty(3, int)), "must take float64"),
        (lambda: cx.vectorize(jnp.sin)(np.ones(3), out=[0, 0, 0]), "writable NumPy array"),
        (lambda: cx.vectorize(jnp.sin)(np.ma.masked_less([1, 2], 2)), "masked values"),
        (lambda: cx.vectorize(jnp.sin)(["a"]), "arrays of numbers"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(cx.ArgumentError, match=message):
        use()
