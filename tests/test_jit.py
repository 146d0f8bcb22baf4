"""`cx.jit` and `cx.hold`."""

import collections
import copy
import inspect
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import python

import cyxla as cx

X = np.array([1.0, 2.0, 3.0])


def counted(function, **options):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    traced.__signature__ = inspect.signature(function)
    return cx.jit(traced, **options), traces


@cx.jit
def wave(x, phase=0.5, *, gain=2.0):
    """A sine."""
    return gain * jnp.sin(x + phase)


def test_it_keeps_the_functions_face():
    assert (wave.__name__, wave.__doc__) == ("wave", "A sine.")
    assert str(inspect.signature(wave)) == "(x, phase=0.5, *, gain=2.0)"
    np.testing.assert_allclose(wave(X), 2 * np.sin(X + 0.5))
    np.testing.assert_allclose(wave(gain=3, x=X, phase=X), 3 * np.sin(2 * X))


def test_it_compiles_once_for_each_shape_and_dtype():
    double, traces = counted(lambda x: 2 * x)
    values = [
        X,
        X[:2],
        X.astype(np.float32),
        np.arange(3),
        X[:, None],
        1.5,
        2,
        2**40,
        1j,
        np.float32(2),
    ]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for value in values * 2 + [X[::-1], X.astype(">f8"), X.view(np.ma.MaskedArray), X[:1]]:
            result = double(value)
            np.testing.assert_array_equal(result, 2 * value)
            assert result.dtype == np.asarray(value).dtype.newbyteorder("=")
    assert len(traces) == len(values) + 2  # a masked array counts as a pytree's leaf
    assert [x.category for x in caught] == [cx.PerformanceWarning]
    assert caught[0].filename == __file__ and "10th time" in str(caught[0].message)


def test_it_follows_jaxs_precision():
    single = X.astype(np.float32)
    grow = cx.jit(lambda x, n: (x + jnp.ones(3), n + 1))
    assert [x.dtype for x in grow(single, 1)] == [np.float32, np.int32]
    assert grow(single, 2**40)[1] == 2**40 + 1
    with jax.enable_x64(True):
        assert [x.dtype for x in grow(single, 1)] == [np.float64, np.int64]
    halves = cx.jit(jnp.multiply)
    assert halves(X.astype(np.float16), jnp.asarray(2.0)).dtype == np.float16
    assert halves(X.astype(np.float16), jnp.float32(2.0)).dtype == np.float32


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": ["n"]}])
def test_static_arguments_by_position_or_name(options):
    head, traces = counted(lambda x, n=1: x[:n] * n, **options)
    for _ in range(2):
        assert [len(x) for x in (head(X), head(X, 2), head(X, n=3), head(x=X, n=2))] == [1, 2, 3, 2]
    assert len(traces) == 4
    with pytest.raises(cx.ArgumentError, match="cannot be hashed"):
        head(X, [1])
    kind = cx.jit(lambda n: jnp.full(2, n), static_argnums=-1)
    assert [kind(n).dtype.kind for n in (1, 1.0, True)] == ["i", "f", "b"]


def test_pytrees_text_functions_and_keys():
    pair = collections.namedtuple("pair", "left right")

    @cx.jit(donate_argnums=0)
    def mix(tree, how, mode="sum", key=None):
        noise = 0 if key is None else jax.random.uniform(key)
        return {mode: pair(how(tree["a"]) + noise, sum(tree["b"]))}

    tree = {"a": X, "b": [1.0, 2]}
    np.testing.assert_allclose(mix(tree, jnp.sin)["sum"].left, np.sin(X))
    np.testing.assert_allclose(mix(tree, jnp.cos, "other")["other"].left, np.cos(X))
    assert mix({"a": X, "b": (4.0,)}, jnp.sin)["sum"].right == 4
    for key in jax.random.key(1), jax.random.key(2), jax.random.key(2, impl="rbg"):
        small = {"a": np.float32(0), "b": []}
        assert mix(small, jnp.sin, key=key)["sum"].left == jax.random.uniform(key)
    assert len(cx.jit(lambda *xs: xs)(*[X] * 100)) == 100


def test_tracers_reach_the_original():
    np.testing.assert_allclose(jax.grad(wave)(1.0), 2 * np.cos(1.5), rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(lambda g: wave(1.0, gain=g))(X), X * np.sin(1.5), rtol=1e-6)
    np.testing.assert_allclose(cx.jit(lambda x: wave(wave(x)))(X), wave(wave(X)))
    closing = jax.grad(lambda a: cx.jit(lambda x: a * x)(3.0))
    assert closing(1.0) == closing(2.0) == 3
    np.testing.assert_allclose(cx.jit(jax.grad(wave))(1.0), 2 * np.cos(1.5))


class Spring:
    def __init__(self):
        self.stiffness, self.rest, self.power, self.log = 2.0, np.zeros(3), 1, {"a", "set"}

    @cx.jit
    def force(self, x):
        return -self.stiffness * self.stretch(x) ** self.power

    @cx.jit
    def stretch(self, x):
        return x - self.rest

    @cx.jit(static_argnums=0)
    def size(self):
        return np.linalg.norm(self.rest + 1)


def test_a_method_sees_its_instance_change():
    spring = Spring()
    np.testing.assert_allclose(spring.force(X), -2 * X)
    spring.rest[0], spring.stiffness, spring.power = 1, 3.0, 2
    np.testing.assert_allclose(spring.force(X), [0, -12, -27])
    np.testing.assert_allclose(Spring.force(Spring(), x=X), -2 * X)
    np.testing.assert_allclose(jax.jacfwd(spring.stretch)(X), np.eye(3))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(spring.force))(X), [0, -12, -27])
    assert spring.size() == pytest.approx(6**0.5) and list(
        inspect.signature(spring.force).parameters
    ) == ["x"]


class Network(eqx.Module):
    layers: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    repeats: int

    @cx.jit
    def __call__(self, x):
        return jnp.tile(self.dropout(self.layers(x)), self.repeats)


def test_equinox_modules():
    x, keys = X.astype(np.float32), jax.random.split(jax.random.key(0))
    for key, repeats in zip([*keys, keys[0]], (1, 1, 2), strict=True):
        network = Network(eqx.nn.MLP(3, 2, 8, 1, key=key), eqx.nn.Dropout(inference=True), repeats)
        expected = np.tile(network.layers(x), repeats)
        for result in network(x), cx.jit(lambda m, x: m(x))(network, x), cx.jit(network)(x):
            assert type(result) is np.ndarray
            np.testing.assert_allclose(result, expected, rtol=1e-5)
    slopes = eqx.filter_grad(lambda m: m(x).sum())(network)
    assert slopes.layers.layers[1].bias.tolist() == [2, 2]


@pytest.mark.parametrize("keep", [lambda x: x, cx.hold], ids=["plain", "held"])
def test_a_training_step_returns_its_module_with_what_is_static(keep):
    def step(network, x):
        slopes = eqx.filter_grad(lambda m: jnp.sum(m(x) ** 2))(network)
        return eqx.apply_updates(network, jax.tree.map(lambda g: -0.01 * g, slopes)), "done"

    x, layers = X.astype(np.float32), eqx.nn.MLP(3, 2, 8, 1, key=jax.random.key(0))
    expected = Network(layers, eqx.nn.Dropout(inference=True), 2)
    network, fast = keep(expected), cx.jit(step)
    for _ in range(12):  # which would warn, if each compiled
        (network, word), (expected, _) = fast(network, x), eqx.filter_jit(step)(expected, x)
    assert word == "done" and type(network.repeats) is int and network.dropout.inference is True
    np.testing.assert_allclose(network.layers(x), expected.layers(x), atol=1e-5)


def test_threads_compile_each_variant_once():
    double, traces = counted(lambda tree: tree["x"] * 2)
    with ThreadPoolExecutor(8) as pool:
        sizes = list(pool.map(lambda k: double({"x": np.ones(k % 4)}).sum(), range(4000)))
    assert sizes == [2 * (k % 4) for k in range(4000)] and len(traces) == 4


def test_it_pickles_by_name_or_with_its_options():
    assert pickle.loads(pickle.dumps(wave)) is wave is copy.deepcopy(wave)
    again = pickle.loads(pickle.dumps(cx.jit(jnp.repeat, static_argnums=1)))
    assert again(X, 2).tolist() == [1, 1, 2, 2, 3, 3]


def test_callbacks_run_and_a_variant_can_be_saved(tmp_path):
    seen = []
    cx.jit(lambda x: jax.debug.callback(seen.append, x))(1.5)
    assert seen == [1.5]
    wave.compile(X, gain=1.0).save(tmp_path / "wave.cyxla")
    np.testing.assert_allclose(cx.load(tmp_path / "wave.cyxla")(X, 3.0), wave(X, gain=3.0))


@pytest.mark.parametrize(
    "make", ["cx.jit(f, **options)", "lambda *a: cx.compile(f, *a, **options)(*a)"]
)
def test_a_cache_key_spares_later_processes_the_tracing(cache_folder, make):
    code = f"""
        import sys, cyxla as cx
        def f(x, power):
            print("traced")
            return {{"y": [x**power]}}
        options = {{"cache_key": "v1", "static_argnums": 1}}
        print(({make})(2.0, int(sys.argv[1]))["y"][0])
    """
    assert [python(code, n).split() for n in (2, 2, 3)] == [
        ["traced", "4.0"],
        ["4.0"],
        ["traced", "8.0"],
    ]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: cx.jit(3), "takes a function"),
        (lambda: cx.jit(lambda x: x, static_argnums=1), "takes 1 arguments"),
        (lambda: cx.jit(lambda x: x, static_argnames="y"), "no argument here"),
        (lambda: cx.jit(jnp.sin, egnine="direct"), "no option 'egnine'"),
        (lambda: wave(object()), "holds a object"),
        (lambda: wave(np.array(["a"])), "no array of numbers"),
        (lambda: wave(np.ma.masked_less(X, 2)), "masked values"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(cx.ArgumentError, match=message):
        use()


def advance(data, push):
    return {**data, "x": data["x"] + push * data["rates"][0]}, data["x"].sum()


@pytest.mark.parametrize(
    "compiler", [lambda *_: cx.jit(advance), lambda *a: cx.compile(advance, *a)]
)
def test_a_held_pytree_stays_flat(compiler):
    first = data = cx.hold({"x": np.zeros(3), "rates": [X, 1.0]})
    step = compiler(data, 1.0)
    for _ in range(4):
        data, total = step(data, 0.5)
    assert type(data) is type(first) and total == 9
    assert data["x"].tolist() == data.value["x"].tolist() == [2, 4, 6] and not first["x"].any()
    assert step(cx.hold(data.value), 1.0)[1] == step(pickle.loads(pickle.dumps(data)), 1.0)[1] == 12
    data["x"][0] = 3
    assert step(data, 1.0)[1] == 13
    narrow = cx.hold({"x": np.zeros(3, np.float32), "rates": [X, 1.0]})
    assert cx.compile(advance, narrow, 1.0)(data, 1.0)[1].dtype == np.float32
    with pytest.raises(cx.ArgumentError, match=r"data\['x'\]"):
        cx.compile(advance, data, 1.0)(cx.hold({"x": np.zeros(2), "rates": [X, 1.0]}), 1.0)


def test_a_held_pytree_is_changed_through_its_arrays_alone():
    step = cx.jit(lambda data: {"x": data["x"] + 1})
    data = step(cx.hold({"x": np.zeros(2)}))
    data["x"][0] = 5
    data.value["x"] = None
    assert data["x"].tolist() == [5, 1] and step(data)["x"].tolist() == [6, 2]
    for replace in data.__setitem__, data.__setattr__:
        with pytest.raises(cx.ArgumentError, match="'x' cannot be replaced"):
            replace("x", np.ones(2))
