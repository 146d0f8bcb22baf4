"""Python callbacks, and the libraries that hide them."""

import gc
import inspect
import pickle

import c_api
import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from building import python
from jax.experimental import io_callback

import cyxla as cx

X = np.array([1.0, 2.0, 3.0])


def test_refused_by_default_with_each_place():
    line = inspect.currentframe().f_lineno

    def function(x):
        jax.debug.print("{}", x)
        return jax.pure_callback(np.sin, x, x)

    with pytest.raises(cx.LoweringError) as raised:
        cx.lower(function, [X])
    for part in (f"{__file__}:{line + 3}", f"{__file__}:{line + 4}", "host_callbacks=True"):
        assert part in str(raised.value)
    for platform in ("cuda", "tpu"):
        with pytest.raises(cx.LoweringError, match="only on the CPU"):
            cx.lower(function, [X.astype(np.float32)], platform=platform, host_callbacks=True)


def test_every_kind_runs_in_order_and_in_float64(build, capsys):
    seen = []

    def function(x):
        for number in range(3):
            io_callback(lambda value: seen.append(float(value)), None, x[number], ordered=True)
        jax.debug.print("sum {}", x.sum(), ordered=True)
        return jax.pure_callback(lambda v: v + 1e-12, x, x)

    (result,) = build(function, X, host_callbacks=True).run([X])
    np.testing.assert_array_equal(result, X + 1e-12)
    assert seen == [1, 2, 3]
    assert capsys.readouterr().out == "sum 6.0\n"


def test_an_exception_fails_that_call_only(build):
    def checked(x):
        if x[0] < 0:
            raise ValueError("négatif")
        return x

    executable = build(lambda x: jax.pure_callback(checked, x, x) * 2, X, host_callbacks=True)
    with pytest.raises(
        cx.ExecutionError, match=r"test_callbacks.py:\d+ raised ValueError: négatif"
    ):
        executable.run([-X])
    assert executable.run([X])[0].tolist() == [2, 4, 6]


@pytest.mark.parametrize("inner_engine", ["direct", "pjrt"])
def test_a_callback_in_a_loop_that_calls_jax_and_cyxla(build, inner_engine):
    inner = cx.compile(lambda x: jnp.sort(jnp.sort(x) + 1), X, engine=inner_engine)

    def body(_, x):
        return jax.pure_callback(lambda v: inner(jnp.flip(v)), x, x)

    executable = build(lambda x: jax.lax.fori_loop(0, 20, body, x), X, host_callbacks=True)
    assert executable.run([X])[0].tolist() == [21, 22, 23]


def test_never_cached_saved_or_called_when_gone(cache_folder, tmp_path):
    program = cx.lower(
        lambda x: jax.pure_callback(np.cos, x, x), [X], host_callbacks=True, cache_key="k"
    )
    executable, _ = cx.compile_program(program)
    assert cx.compile_program(program)[1].compiled == 1
    assert not list(cache_folder.glob("*"))
    with pytest.raises(cx.Unsupported, match="host callbacks"):
        executable.save(tmp_path / "f.cyxla")
    with pytest.raises(cx.Unsupported, match="host callbacks"):
        pickle.dumps(executable)
    context = c_api.Context(executable)
    del program, executable
    gc.collect()
    assert context.execute([X], [X.copy()]) == c_api.EXECUTION_FAILED
    assert "Python object is gone" in c_api.last_error()


def decay(y0):
    term, steps = diffrax.ODETerm(lambda t, y, _: -y), diffrax.PIDController(rtol=1e-8, atol=1e-8)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, y0, stepsize_controller=steps).ys


def test_diffrax_tells_of_its_hidden_callback_and_runs_with_it():
    with pytest.raises(cx.LoweringError, match=r"equinox.*\.py:\d+[\s\S]*True[\s\S]*EQX_ON_ERROR"):
        cx.lower(decay, [np.array(1.0)])
    program = cx.lower(decay, [np.array(1.0)], host_callbacks=True)
    for engine in ("direct", "pjrt"):
        (result,) = cx.compile_program(program, engine=engine)[0].run([1.0])
        np.testing.assert_allclose(result, [np.exp(-1)], rtol=1e-6)


def test_diffrax_without_callbacks():
    code = f"import diffrax, numpy as np, cyxla as cx\n{inspect.getsource(decay)}"
    code += "print(cx.compile(decay, np.array(1.0))(1.0)[0].round(4))"
    assert python(code, env={"EQX_ON_ERROR": "nan"}) == "0.3679\n"


def test_optimistix():
    def fit(data):
        solver = optimistix.LevenbergMarquardt(1e-10, 1e-10)
        residuals = lambda p, _: p[0] * jnp.exp(p[1] * X) - data  # noqa: E731
        return optimistix.least_squares(residuals, solver, jnp.array([1.0, 0.1])).value

    program = cx.lower(fit, [X], host_callbacks=True)
    for engine in ("direct", "pjrt"):
        (result,) = cx.compile_program(program, engine=engine)[0].run([2 * np.exp(0.5 * X)])
        np.testing.assert_allclose(result, [2, 0.5], rtol=1e-7)


def test_equinox(way):
    network = eqx.nn.MLP(3, 2, 16, 2, activation=jnp.tanh, key=jax.random.key(0))
    weights, rest = eqx.partition(network, eqx.is_array)
    gradient = jax.grad(lambda w, x: eqx.combine(w, rest)(x).sum())
    x = X.astype(np.float32)
    ours = cx.compile(gradient, weights, x, **way)(weights, x)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, gradient(weights, x)
    )


def test_ctrl_c_inside_a_callback_is_no_failure_of_the_program(way):
    def interrupted(x):
        if x < 0:
            raise KeyboardInterrupt
        return x

    function = cx.compile(
        lambda x: jax.pure_callback(interrupted, x, x), 1.0, host_callbacks=True, **way
    )
    with pytest.raises(KeyboardInterrupt):
        function(-1.0)
    assert function(2.0) == 2
