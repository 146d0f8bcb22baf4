"""What a new user tries first."""

import copy
import inspect
import json
import pickle
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import nlopt
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from building import ROOT, compile_native, run
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cyxla as cx
from cyxla import arguments, cli
from cyxla.solvers import cvode, ipopt

T = np.linspace(0, 2, 9)


def decay(t, height, rate):
    """An exponential."""
    return height * jnp.exp(-rate * t)


def test_curve_fit_needs_no_first_guess(tmp_path):
    compiled = cx.compile(decay, T, 1.0, 1.0)
    compiled.save(tmp_path / "decay.cyxla")
    assert (
        inspect.signature(compiled) == inspect.signature(decay)
        and compiled.__doc__ == decay.__doc__
    )
    for model in compiled, cx.jit(decay), cx.load(tmp_path / "decay.cyxla"):
        np.testing.assert_allclose(
            scipy.optimize.curve_fit(model, T, 3 * np.exp(-2 * T))[0], [3, 2]
        )


@pytest.mark.parametrize("make", [cx.jit, lambda f: cx.compile(f, np.zeros(2))])
def test_nlopt_takes_a_scalar_objective(make):
    objective, optimiser = make(lambda x: jnp.sum((x - 2) ** 2)), nlopt.opt(nlopt.LN_BOBYQA, 2)
    optimiser.set_min_objective(lambda x, gradient: objective(x))
    optimiser.set_xtol_abs(1e-9)
    np.testing.assert_allclose(optimiser.optimize([0, 0]), [2, 2])


def test_a_scalar_result_is_a_float_that_still_serves_as_an_array():
    total = cx.compile(jnp.sum, T)
    result = total(T)
    assert (result.shape, result.dtype, json.dumps(result), str(result)) == (
        (),
        np.float64,
        "9.0",
        "9.0",
    )
    assert total(2 * T, out=result) is result and result == 18
    result[...] = 5
    assert result[()] == copy.copy(result) == pickle.loads(pickle.dumps(result)) == 5
    assert jnp.sin(result) == jax.jit(jnp.sin)(result) and cx.jit(jnp.negative)(result) == -5


def clipped(x, limits):
    if limits["top"] > 0:
        return x
    return -x


@pytest.mark.parametrize(
    "use",
    [
        lambda *a: cx.jit(clipped)(*a),
        lambda *a: cx.compile(clipped, *a),
        lambda *a: cx.lower(clipped, a),
    ],
)
def test_a_python_if_names_the_users_function_argument_and_line(use):
    with pytest.raises(jax.errors.TracerBoolConversionError) as raised:
        use(T, {"top": 1.0})
    message = str(raised.value)
    assert f"function clipped at {__file__}:{clipped.__code__.co_firstlineno + 1}" in message
    assert "argument limits['top']" in message and not re.search(r"\b(main|leaves)\b ", message)


def test_a_solver_names_them_too():
    with pytest.raises(jax.errors.TracerBoolConversionError) as raised:
        cvode.solve(lambda t, y: y if y > 0 else -y, 1.0, [0, 1])
    assert __file__ in str(raised.value) and "argument y" in str(raised.value)
    with pytest.raises(jax.errors.TracerBoolConversionError) as raised:
        ipopt.minimize(lambda x, p: clipped(x, p), 1.0, params={"top": 1.0})
    assert __file__ in str(raised.value) and "params['top']" in str(raised.value)


def test_a_generator_that_refuses_is_the_one_to_change():
    with pytest.raises(cx.Unsupported, match='Leave generator="unrolled" out'):
        cx.compile(jnp.sin, np.ones((1,) * 32), generator="unrolled")


@pytest.mark.parametrize("odd", [pd.Series(T), pd.Series(T, dtype="Float64"), T.astype(">f8")])
def test_a_series_or_a_big_endian_array_is_its_numpy_array(odd):
    for compiled in cx.compile(jnp.sin, odd), cx.jit(jnp.sin), cx.vectorize(jnp.sin):
        np.testing.assert_allclose(compiled(odd), np.sin(T), rtol=1e-14)
    assert cx.lower(jnp.sin, [odd]).signature == cx.lower(jnp.sin, [T]).signature
    jacobian = cx.sparse_jacobian(lambda x, w: w * jnp.sin(x), odd, odd)
    np.testing.assert_allclose(jacobian(odd, odd), T * np.cos(T), rtol=1e-14)
    hessian = cx.sparse_hessian(lambda x: jnp.sum(x**3), odd)
    np.testing.assert_allclose(hessian.matrix(odd).diagonal(), 6 * T)
    np.testing.assert_allclose(
        ipopt.minimize(lambda x, p: jnp.sum((x - p) ** 2), odd, params=odd).x, T, atol=1e-9
    )


def test_explain_opens_with_a_plain_sentence():
    openings = [
        cx.compile(jnp.sin, T, engine=e).explain().partition("\n")[0] for e in ("auto", "pjrt")
    ]
    assert openings == [
        "Runs as native code in your thread, with no plugin.",
        "Runs on the CPU through a PJRT plugin, which compiled it.",
    ]


def test_bench_times_a_saved_file(tmp_path, capsys):
    cx.save(tmp_path / "model.cyxla", {"decay": cx.compile(decay, T, 1, 1.0), "times": T})
    assert cli.main(["bench", str(tmp_path / "model.cyxla")]) == 0
    assert re.search(r"decay +C +[\d.]+ [nu]s\ndecay +Python", capsys.readouterr().out)


def test_info_and_bench_need_only_numpy(tmp_path):
    cx.compile(decay, T, 1.0, 1.0).save(tmp_path / "model.cyxla")
    absent = "jax jaxlib llvmlite ml_dtypes platformdirs elftools rich scipy"
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    code += "from cyxla.cli import main; sys.exit(main(sys.argv[1:]))"
    assert "libcyxla" in run(sys.executable, "-c", code, "info", env={"CYXLA_CACHE_DIR": ""}).stdout
    assert (
        "time per call" in run(sys.executable, "-c", code, "bench", tmp_path / "model.cyxla").stdout
    )


@pytest.mark.parametrize("suffix", [".c", ".cc"])
def test_the_manuals_c_compiles_as_c_and_as_cpp(tmp_path, suffix):
    snippet = re.search(r"```c\n(#include.*?\n)(.*?)```", (ROOT / "docs/c.md").read_text(), re.S)
    source = tmp_path / f"main{suffix}"
    source.write_text(
        f"#include <stdio.h>\n{snippet[1]}int main(void) {{{snippet[2]}return status;}}"
    )
    cx.compile(lambda y: -y, np.zeros(3)).save(tmp_path / "robertson.cyxla")
    assert not run(compile_native(tmp_path / "main", source), cwd=tmp_path).stderr


def test_the_manuals_git_requirement_is_one_that_old_pips_read():
    """They refuse a URL without a host."""
    found = re.findall(r"@ (git\+\w+://\S*?)/", Path(ROOT, "docs/installation.md").read_text())
    assert found == ["git+file://localhost"]


DTYPES = [np.float64, np.float32, np.int64, np.int32, np.uint8, np.bool_]
NUMBERS = st.one_of(st.floats(), st.integers(-(2**65), 2**65), st.booleans(), st.integers(-9, 9))


@pytest.fixture(scope="module")
def identities():
    shapes = [(), (2,), (2, 2)]
    return [cx.compile(lambda x: x, np.zeros(s, t)) for s in shapes for t in DTYPES]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.one_of(
        st.recursive(NUMBERS, lambda inner: st.lists(inner, min_size=1, max_size=2), max_leaves=4),
        arrays.arrays(arrays.scalar_dtypes(), st.sampled_from([(), (2,), (2, 2)])).map(
            lambda x: x.T[()]
        ),
    )
)
def test_quick_conversions_keep_the_rules(identities, value):
    for identity in identities:
        try:
            expected = arguments.convert(identity.signature.inputs[0], value)
        except cx.ArgumentError:
            with pytest.raises(cx.ArgumentError):
                identity(value)
        else:
            np.testing.assert_array_equal(identity(value), expected)
