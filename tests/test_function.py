"""`cx.compile`."""

import collections
import pickle
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from systems import needs_cpu_plugin

import cyxla as cx
from cyxla.examples._models import rosenbrock

X = np.arange(3.0)
State = collections.namedtuple("State", "position speed")


def model(params, x, power=1, *, scale):
    return {"y": scale * (params["w"] @ x) ** power, "state": State(x, [params["b"]])}


@pytest.fixture(scope="module")
def compiled():
    params = {"w": np.eye(3), "b": 1.0}
    return cx.compile(model, params, X, 2, kwargs={"scale": 1.0}, static_argnums=2)


def test_pytrees_keywords_and_static_arguments(compiled):
    params = {"w": 2 * np.eye(3), "b": 5.0}
    calls = [
        compiled(params, X, 2, scale=3.0),
        compiled(params, X, scale=3.0),
        compiled(x=X.tolist(), scale=3, params=params, power=2),
        pickle.loads(pickle.dumps(compiled))(params, X, scale=3.0),
    ]
    for result in calls:
        assert result["y"].tolist() == [0, 12, 48]
        assert result["state"].speed == [5]
    assert compiled.executable.signature.inputs[1].name == "params['w']"


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, 3), {"scale": 1}, "static argument 'power' was 2"),
        ((X,), {}, "'scale' is missing"),
        ((X,), {"scale": 1, "other": 1}, "also got 'other'"),
        ((X, 2, 1.0), {}, "got 4 by position"),
        ((X[:2],), {"scale": 1}, r"'x' must be float64\[3\]"),
    ],
)
def test_a_wrong_call_is_explained(compiled, args, kwargs, message):
    with pytest.raises(cx.ArgumentError, match=message):
        compiled({"w": np.eye(3), "b": 1.0}, *args, **kwargs)


def test_a_wrong_structure_is_named(compiled):
    with pytest.raises(cx.ArgumentError, match="'params' must have the structure"):
        compiled({"w": np.eye(3)}, X, scale=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 1.0}, "no option 'scale'.*kwargs="),
        ({"static_argnums": 5}, "static_argnums has 5"),
        ({"static_argnames": "y"}, "static_argnames has 'y'"),
        ({"kwargs": {"x": X}}, "'x' is given by position and in"),
        ({"engine": "fast"}, "engine='fast' is unknown"),
        ({"target": "pentium"}, "target='pentium' is no baseline"),
        ({"device": -1}, "device=-1"),
        pytest.param({"engine": "pjrt", "device": 99}, "no device 99", marks=needs_cpu_plugin),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(cx.ArgumentError, match=message):
        cx.compile(lambda x: x, X, **options)


def test_out(compiled):
    one, pair = cx.compile(lambda x: x + 1, X), cx.compile(lambda x: (x + 1, x.sum()), X)
    vector, scalar = np.empty(3), np.empty(())
    assert one(X, out=vector) is vector
    assert one(vector, out=[vector]) is vector
    assert vector.tolist() == [2, 3, 4]
    assert pair(X, out=(vector, scalar))[1] is scalar
    assert (vector.tolist(), scalar) == ([1, 2, 3], 3)
    out = {"y": vector, "state": State(np.empty(3), [scalar])}
    assert compiled({"w": np.eye(3), "b": 7.0}, X, scale=1, out=out)["y"] is vector
    assert (vector.tolist(), scalar) == ([0, 1, 4], 7)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ((np.empty(4), np.empty(3)), r"'result\[0\]'.*is float64\[4\]"),
        ((np.empty(3), np.empty(3, np.float32)), r"'result\[1\]'.*is float32"),
        ((np.empty(6)[::2], np.empty(3)), "not contiguous"),
        ((np.broadcast_to(X, 3), np.empty(3)), "read-only"),
        (([0, 0, 0], np.empty(3)), "is a list"),
        ((np.empty(3),) * 2, "overlapping"),
        ((np.empty(3),), "takes 2 `out` arrays"),
        (np.empty(3), "structure"),
    ],
)
def test_a_wrong_out_is_explained(out, message):
    with pytest.raises(cx.ArgumentError, match=message):
        cx.compile(lambda x: (x, -x), X)(X, out=out)


def test_a_parameter_named_out_goes_by_position():
    def function(x, out):
        return x - out

    assert cx.compile(function, 1.0, 1.0)(5, 2) == 3
    assert cx.compile(function, 1.0, kwargs={"out": 1.0})(5, 2) == 3
    with pytest.raises(cx.ArgumentError, match="by position"):
        cx.compile(lambda x, *, out: x, 1.0, kwargs={"out": 1.0})


def test_python_numbers_are_wide_and_weak():
    assert cx.compile(lambda x: x + 1, 0.0)(1e-12) > 1
    assert cx.compile(jnp.multiply, X.astype(np.float32), 2.0)(X, 3.0).dtype == np.float32


def test_keys_go_in_and_come_out_as_their_data():
    key = jax.random.key(3)
    split = cx.compile(jax.random.split, key)
    expected = jax.random.key_data(jax.random.split(key))
    np.testing.assert_array_equal([split(key), split(jax.random.key_data(key))], [expected] * 2)


def test_scipy_takes_it_unconverted():
    function = cx.compile(jax.value_and_grad(rosenbrock), np.zeros(2))
    result = scipy.optimize.minimize(function, [-1.2, 1], jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-4)


@pytest.mark.parametrize(
    "way",
    [{"generator": "kernels"}, {}, pytest.param({"engine": "pjrt"}, marks=needs_cpu_plugin)],
    ids=str,
)
def test_a_long_call_releases_the_gil(way):
    """With no forced switches, the main thread can run only if the worker lets go."""
    spin = cx.compile(lambda n: jax.lax.fori_loop(0, n, lambda _, x: jnp.cos(x), 0.0), 1, **way)
    order, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=lambda: order.append((spin(30_000_000), "worker")[1]))
        worker.start()
        order.append("main")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["main", "worker"]
