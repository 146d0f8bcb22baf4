"""`cx.lower`."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import python
from jax.experimental.layout import Format, Layout

import cyxla as cx

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def results(program, *arguments, **options):
    return cx.compile_program(program, **options)[0].run(list(arguments))


def test_the_text_has_no_locations_and_names_are_the_parameters():
    program = cx.lower(lambda state, gain: {"u": state["x"] * gain}, [{"x": X}, 1.0])
    assert "stablehlo.multiply" in program.text
    assert __file__.encode() not in program.stablehlo
    assert str(program.signature) == (
        "(state['x']: float32[2, 3], gain: float64[]) -> (float32[2, 3])"
    )
    assert program.signature.outputs[0].name == "result['u']"


def test_exported(way):
    exported = jax.export.export(jax.jit(lambda a, unused, *, b: a * b), platforms=["cpu", "cuda"])
    program = cx.lower(exported(X, X, b=X))
    np.testing.assert_array_equal(results(program, X, X, X + 1, **way)[0], X * (X + 1))


def test_exported_with_symbolic_shapes_and_float64():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float64)
    with jax.enable_x64(True):
        exported = jax.export.export(jax.jit(lambda x: x / x.shape[0]))(shape)
    assert results(cx.lower(exported, [np.ones(3)]), np.ones(3))[0].tolist() == [1 / 3] * 3
    with pytest.raises(cx.ArgumentError, match="Give fixed lengths"):
        cx.lower(exported)
    with pytest.raises(cx.LoweringError, match="exported for cpu, not for cuda"):
        cx.lower(exported, [np.ones(3)], platform="cuda")


def test_text_and_bytecode(way):
    function = jax.jit(lambda x: jax.scipy.special.erf(x).T)
    text = function.lower(X).as_text(debug_info=True)
    sources = [text, "\ufeff" + text.replace("\n", "\r\n"), cx.lower(function, [X]).stablehlo]
    for source in sources:
        np.testing.assert_allclose(results(cx.lower(source), X, **way)[0], function(X), rtol=1e-6)
    with pytest.raises(cx.ArgumentError, match=r"the shapes are \(float32\[3, 2\]\)"):
        cx.lower(text, [X.T])


def test_donation_and_layouts_are_ignored(way):
    column_major = Format(Layout((1, 0)), jnp.zeros(()).sharding)
    jitted = jax.jit(lambda x: x + 1, donate_argnums=0, out_shardings=column_major)
    x = X.copy()
    with warnings.catch_warnings(action="ignore"):
        programs = cx.lower(jitted, [X]), cx.lower(jitted.lower(X).as_text())
    for program in programs:
        np.testing.assert_array_equal([results(program, x, **way)[0], x], [X + 1, X])


def test_shard_map_on_one_device(way):
    mesh, whole = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P()
    mapped = jax.shard_map(lambda x: x * 2, mesh=mesh, in_specs=whole, out_specs=whole)
    np.testing.assert_array_equal(results(cx.lower(mapped, [X]), X, **way)[0], 2 * X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x): pass", "not StableHLO"),
        ("", "no function `@main`"),
        ("func.func @main(%x: tensor<?xf32>) { return }", "'arg0'.*fixed shape"),
        ("func.func @main(%x: tensor<2xi4>) { return }", "'arg0' has the dtype i4"),
        (
            "module attributes {mhlo.num_partitions = 2 : i32} { func.func @main() { return } }",
            "spread over 2 devices",
        ),
    ],
)
def test_wrong_text(text, message):
    with pytest.raises(cx.LoweringError, match=message):
        cx.lower(text)


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.float8_e4m3fn])
def test_other_dtypes_are_refused_by_name(dtype):
    name = np.dtype(dtype).name
    with pytest.raises(cx.LoweringError, match=f"'x' has the dtype {name}"):
        cx.lower(lambda x: x, [jax.ShapeDtypeStruct((2,), dtype)])
    with pytest.raises(cx.LoweringError, match=f"'result' has the dtype {name}"):
        cx.lower(lambda x: x.astype(dtype), [X])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((jnp.sin, X), "must be a list"),
        ((jnp.sin,), "Give the arguments' shapes"),
        ((lambda mode: 0, ["fast"]), "'mode' must be an array.*str"),
        ((3, [X]), "takes a function"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(cx.ArgumentError, match=message):
        cx.lower(*arguments)


def test_hidden_state_is_refused():
    counter = jax.new_ref(jnp.zeros(()))

    def count(x):
        counter[...] += 1
        return x

    with pytest.raises(cx.LoweringError, match=r"jax\.Ref"):
        cx.lower(count, [X])


def test_widening_a_float32_constant_warns():
    narrow = jnp.array([0.1, 0.2])
    with pytest.warns(cx.PrecisionWarning, match=r"float32\[2\]") as caught:
        cx.lower(lambda x: x * narrow, [np.ones(2)])
    assert caught[0].filename == __file__
    with pytest.warns(cx.PrecisionWarning):
        cx.lower(jax.jit(lambda x: narrow @ x), [np.ones(2)])
    with warnings.catch_warnings(action="error"):
        cx.lower(lambda x: x * narrow, [np.ones(2, np.float32)])
        cx.lower(lambda x: x * np.array([0.1, 0.2]), [np.ones(2)])


@pytest.mark.parametrize(
    ("platform", "target"), [("cuda", "cusolver_getrf_ffi"), ("rocm", "hipsolver_getrf_ffi")]
)
def test_lowering_needs_no_hardware(platform, target):
    program = cx.lower(jnp.linalg.inv, [np.eye(3)], platform=platform)
    assert (program.platform, target in program.targets) == (platform, True)
    with pytest.raises(cx.Unsupported, match="only on the CPU"):
        cx.compile_program(program, engine="direct")


def test_float64_on_a_tpu_is_an_error():
    assert cx.lower(jnp.sin, [X], platform="tpu").platform == "tpu"
    for function in (jnp.sin, lambda x: x):
        with pytest.raises(cx.LoweringError, match=r"float64.*TPU"):
            cx.lower(function, [np.ones(2)], platform="tpu")


def test_importing_cyxla_imports_no_jax():
    code = "import sys, cyxla; print(sorted({'jax', 'jaxlib', 'llvmlite'} & set(sys.modules)))"
    assert python(code) == "[]\n"
