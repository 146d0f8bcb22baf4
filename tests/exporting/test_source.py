"""The C back end at the edges: of each type, of its own functions, and of its forms of code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiers
from agreement import assert_agrees, reference
from building import run
from edge_values import FUNCTIONS, TYPES, assert_same, edge_pairs
from exported import SANITIZERS, Loaded, run_exported
from jax import lax

import cyxla as cx
from cyxla.direct import targets
from cyxla.direct.native import generator, pipeline
from cyxla.direct.native.loops import parts
from cyxla.direct.native.lowering.tensors import Form
from cyxla.ir import inlining

FLAGS = [("-O2",), *[("-O3", "-march=native")] * (targets.HOST == "x86_64")]
Z = np.linspace(-1, 2, 60)


@pytest.mark.filterwarnings("ignore::cyxla.errors.PrecisionWarning")
@pytest.mark.parametrize("checks", [(), pytest.param(SANITIZERS, marks=pytest.mark.system_tools)])
def test_edge_values(checks, tmp_path):
    cases = []
    for dtype in map(np.dtype, TYPES):

        def everything(x, y, _, functions=FUNCTIONS[dtype.kind]):
            return [function(x, y) for function in functions.values()]

        cases.append((everything, (*edge_pairs(dtype), np.float64(0))))
    calls = [(cx.lower(*case), case[1]) for case in cases]
    runner = ("setarch", "-R") * bool(checks)
    found = run_exported(tmp_path, calls, compiler=("cc", "-O1", *checks), runner=runner)
    for (function, args), results in zip(cases, found, strict=True):
        names = FUNCTIONS[args[0].dtype.kind]
        for name, ours, theirs in zip(names, results, reference(function, *args), strict=True):
            assert_same(ours, theirs, f"{name} of {args[0].dtype}")


@np.errstate(all="ignore")
def test_float16_converts_as_in_numpy():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = np.sort(halves[np.isfinite(halves)].astype(np.float32))
    ties = (exact[1:] + exact[:-1]) / 2
    singles = np.r_[
        ties, np.nextafter(ties, np.inf), exact, [65520, 65519.99, -1e9, np.inf, np.nan]
    ]
    args = halves, singles.astype(np.float32)
    program = cx.lower(lambda h, s: (h.astype(np.float32), s.astype(np.float16)), args)
    wide, narrow = Loaded(program, "source").run(args)
    assert_same(wide, halves.astype(np.float32))
    assert_same(narrow.astype(np.float32), args[1].astype(np.float16).astype(np.float32))


@pytest.mark.parametrize("flags", [*FLAGS, ("-DCX_USE_LIBM",)], ids=" ".join)
@np.errstate(all="ignore")
def test_its_own_functions_keep_their_bounds(flags):
    random, bounds = np.random.default_rng(0), {"sin": 2.5, "cos": 2.5, "exp": 1.5, "tanh": 4}
    x = np.concatenate(
        [
            random.integers(2**64, size=20_000, dtype=np.uint64).view(np.float64),
            *(random.uniform(-s, s, 20_000) for s in (1e-8, 0.5, 2, 20, 750, 2**17.1)),
            np.float64(np.arange(84_000) * np.arccos(np.longdouble(0))),
            [0.0, -0.0, np.inf, -np.inf, np.nan],
        ]
    )
    program = cx.lower(lambda x: [getattr(jnp, name)(x) for name in bounds], [x])
    for name, ours in zip(bounds, Loaded(program, "source", flags).run([x]), strict=True):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
        is_plain = np.isfinite(rounded) & (x != 0)
        assert_same(ours[~is_plain], rounded[~is_plain], name)
        assert (abs(ours - exact) / np.spacing(abs(rounded)))[is_plain].max() <= bounds[name], name


@pytest.mark.parametrize("flags", FLAGS, ids=" ".join)
def test_rounding_that_the_program_relies_on(flags):
    """An exact square near the unit circle; a long sum; and a maximum that is computed twice."""

    def f(z, tenths, x):
        return (
            jnp.log(z).real,
            tenths.sum(),
            jax.grad(lambda x: jnp.max(x[1:] ** 2 - x[:-1] ** 2))(x),
        )

    z, tenths = np.exp(1j * Z) * (1 + 1e-12), np.full(10**6, 0.1, np.float32)
    loaded = Loaded(cx.lower(f, [z, tenths, Z]), "source", (*flags, "-std=gnu99"))
    for x in np.random.default_rng(0).normal(size=(20, 60)):
        logarithm, total, slope = loaded.run([z, tenths, x])
        assert np.count_nonzero(slope) == 2
    np.testing.assert_allclose(logarithm, np.log(abs(z.astype(np.clongdouble))), rtol=1e-6)
    assert abs(total - 100_000) < 0.1


@jax.jit
def stage(z, scale):
    return scale * jnp.cos(z) + jnp.sin(jnp.outer(z, Z)).sum(1) / 60 + jnp.argsort(z) / 100


def mixture(z):
    def trip(state, u):
        a, b, whole, count = state
        whole = lax.cond(u > 0, lambda: whole[::-1] * u / 9, lambda: jnp.tanh(whole + a))
        return (b, jnp.sin(a * b / 99 + u) + whole[3], whole, count + (u > a)), a

    state, path = lax.scan(trip, (z[0], z[1], stage(z, 2.0), 0), stage(stage(z, z[2]), 2.0))
    return (
        state,
        path,
        z.argmax(),
        lax.while_loop(lambda v: v @ v > 0.1, lambda v: stage(v, v[0]) / 99, z),
    )


@pytest.mark.parametrize("kind", ["source", "library"])
@pytest.mark.parametrize("longest", tiers.first(1, [40, 9]))
def test_parts_and_called_functions(kind, longest, monkeypatch):
    monkeypatch.setattr(parts, "_LONGEST_UNCUT", longest)
    monkeypatch.setattr(parts, "_LONGEST_PART", longest)
    monkeypatch.setattr(generator, "_MOST_INLINED", 10)
    monkeypatch.setattr(inlining, "_SMALLEST_SHARED", 10)
    loaded = Loaded(cx.lower(mixture, [Z]), kind, ("-O1",))
    assert kind == "library" or (b"_part1(" in loaded.text and b"_function0(" in loaded.text)
    for z in (Z, -Z):
        assert_agrees(loaded.run([z]), reference(mixture, z))


def test_an_address_that_a_branch_hands_on():
    def f(x, i, j, k):
        sums = lax.cumsum(x, 2, reverse=True) / 10.5
        column = lax.dynamic_slice(sums, [i, j, k], [32, 18, 1])
        place = (jnp.clip(sums.mean(), -9, 9) * 6 - 0.25).astype(np.int32) % 29 - 3
        updated = lax.dynamic_update_slice(sums, column, [jnp.int32(0), jnp.int32(0), place])
        return jnp.diagonal(updated, 0, -2, -1)

    args = np.cos(np.arange(32 * 18 * 23.0)).reshape(32, 18, 23) + 0.9, *np.int32([1, 2, 5])
    loaded = Loaded(cx.lower(f, args), "source", structural_zeros=True)
    assert_agrees(loaded.run(args), reference(f, *args))


@pytest.mark.parametrize("flags", FLAGS, ids=" ".join)
def test_integer_sums_that_gcc_vectorises(flags):
    def f(x, y, _):
        return (x + 1).sum((0, 1)), (y + 1).sum(0, dtype=y.dtype), (x * x).sum(1, dtype=x.dtype)

    random = np.random.default_rng(0)
    args = *(random.integers(-6, 24, s, np.int32) for s in ((32, 17, 5), (40, 17))), np.float64(0)
    assert_agrees(Loaded(cx.lower(f, args), "source", flags).run(args), reference(f, *args))


@pytest.mark.parametrize("flags", FLAGS, ids=" ".join)
def test_strided_choices_that_gcc_would_vectorise(flags, monkeypatch):
    def f(cube, x):
        def centred(x):
            return jnp.where((y := x - x.sum(0, keepdims=True) / 8.7) > 0.36, y, 0)

        (slope,) = jax.vjp(centred, x)[1](cube.mean(0).T)
        return lax.broadcast_in_dim(slope.T, (3, 47, 16, 18), [1, 3])

    monkeypatch.setattr(pipeline, "forms", lambda *_: [Form(16)])  # every axis is a loop
    args = [np.random.default_rng(0).uniform(-1, 1, shape) for shape in ((16, 47, 18), (18, 47))]
    loaded = Loaded(cx.lower(f, args), "source", flags, structural_zeros=True)
    assert_agrees(loaded.run(args), reference(f, *args))
    assert b"CX_SCALAR_LOOP;" in loaded.text


def test_fast_math_is_refused(tmp_path):
    cx.export(tmp_path / "model.c", {"f": cx.lower(jnp.sin, [Z])})
    assert "-fno-fast-math" in run("cc", "-Ofast", "-c", "model.c", cwd=tmp_path, status=1).stderr
    run("cc", "-Ofast", "-fno-fast-math", "-c", "model.c", cwd=tmp_path)
