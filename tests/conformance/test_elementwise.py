"""Every elementwise function against jax.jit, in units in the last place and where it is exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from elementwise_functions import FUNCTIONS, arguments, round_arguments, ulps
from systems import IS_LINUX

import cyxla as cx
from cyxla import jax_private
from cyxla.direct import targets

WAYS = [{"generator": "unrolled"}, {"generator": "kernels"}, {"engine": "pjrt"}]

#: The bounds that the manual states. A compound function subtracts or exponentiates rounded parts.
ELEMENTARY, COMPOUND = 8, 1000
COMPOUNDS = """igamma igammac igamma_grad_a betainc polygamma digamma lgamma zeta logaddexp2
    sici fresnel expi exp1 expn beta betaln gamma factorial loggamma multigammaln poch comb kl_div
    log_ndtr rel_entr boxcox boxcox1p gammaincinv gammainccinv hyp1f1 hyp2f1 owens_t iv jn yn kn"""
#: These cross zero by cancelling, so their units are those of 1 where they are smaller.
CANCELLING = "digamma lgamma logaddexp logaddexp2 sici expi betaln loggamma kl_div fmuladd jn yn"
#: Where these come out exact, two roundings have cancelled.
EXACT_BY_CHANCE = "logaddexp2 boxcox boxcox1p beta"
#: Their loops take many seconds to compile.
SLOW = """igamma igammac igamma_grad_a betainc expi exp1 expn beta betaln poch comb gammaincinv
    gammainccinv hyp1f1 hyp2f1 iv jn yn kn sici gamma factorial multigammaln loggamma"""
#: An older jax.jit is itself far off for these, so agreeing with a wider type counts too.
TRUTHS = {
    **{name: getattr(np, name) for name in ("exp2", "log2", "log1p", "sinh", "cosh", "cbrt")},
    "atanh": np.arctanh,
    "erf": lambda x: scipy.special.erf(x.astype(float)),
    "erf_inv": lambda x: scipy.special.erfinv(x.astype(float)),
}


def short(name):
    return name.partition(".")[2]


def groups():
    """Several functions to a program, since compiling is what takes the time."""
    names = [name for name in FUNCTIONS if short(name) not in (*SLOW.split(), "fma")]
    for start in range(0, len(names), 12):
        yield pytest.param(names[start : start + 12], id=short(names[start]))
    for name in FUNCTIONS:
        if short(name) in SLOW.split():
            yield pytest.param([name], id=short(name), marks=pytest.mark.exhaustive)


def jitted(function, args):
    with jax_private.x64(jax.tree.leaves(args)[0].dtype == np.float64):
        return jax.tree.map(np.asarray, jax.jit(function)(*args))


def distance(name, args, ours, theirs):
    found = ulps(ours, theirs)
    if short(name) in CANCELLING.split():
        with np.errstate(invalid="ignore"):
            found = np.fmin(found, abs(ours - theirs) / np.finfo(ours.dtype).eps)
    if truth := TRUTHS.get(short(name)):
        with np.errstate(all="ignore"):
            found = np.minimum(found, ulps(ours, truth(args[0].astype("g")).astype(ours.dtype)))
    return found


@pytest.mark.filterwarnings("ignore::cyxla.errors.PrecisionWarning")  # of JAX's own tables
@pytest.mark.parametrize("names", list(groups()))
def test_functions_agree_with_jit(names):
    """A result is exact where jax.jit gives one number in float32 and in float64."""

    def function(*all_args):
        pairs = zip(names, all_args, strict=True)
        return [jnp.stack(jax.tree.leaves(FUNCTIONS[name][0](*args))) for name, args in pairs]

    size, inputs, expected = 1000, {}, {}
    for dtype in (np.float32, np.float64):
        both = ((arguments(name, dtype, size), round_arguments(name, dtype)) for name in names)
        inputs[dtype] = [list(map(np.concatenate, zip(*pair, strict=True))) for pair in both]
        expected[dtype] = jitted(function, inputs[dtype])
    exact = [a[:, size:] == b[:, size:] for a, b in zip(*expected.values(), strict=True)]
    faults = []
    for dtype, args in inputs.items():
        program = cx.lower(function, args)
        for way in WAYS if IS_LINUX else WAYS[:2]:
            executable, _ = cx.compile_program(program, disk_cache=False, **way)
            results = executable.run(jax.tree.leaves(args))
            for name, x, ours, theirs, is_exact in zip(
                names, args, results, expected[dtype], exact, strict=True
            ):
                found = distance(name, x, ours, theirs)
                bound = COMPOUND if short(name) in COMPOUNDS.split() else ELEMENTARY
                bounds = np.where(
                    is_exact & (short(name) not in EXACT_BY_CHANCE.split()), 0, np.inf
                )
                is_off = found > np.hstack([np.full((len(found), size), bound), bounds])
                if is_off.any():
                    part, at = np.argwhere(is_off)[0]
                    values = [column[at] for column in x], ours[part, at], theirs[part, at]
                    faults.append(f"{name}, {way}: {found[part, at]} units, {values}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_powers_of_two_are_exact(dtype, way):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp, limits.maxexp)
    powers = np.ldexp(dtype(1), exponents)

    def function(k, x):
        return jnp.exp2(k), jnp.log2(x), jnp.exp2(k[-limits.minexp + 3]).astype(int)

    args = exponents.astype(dtype), powers
    np.testing.assert_equal(cx.compile(function, *args, **way)(*args), (powers, exponents, 8))


def test_a_constant_that_only_rounds_to_log_2_stays(way):
    def function(x):
        return jnp.exp(0.69 * x.astype(jnp.bfloat16)).astype(np.float32)

    x = np.array([20, 60, 100], np.float32)
    np.testing.assert_array_equal(cx.compile(function, x, **way)(x), jax.jit(function)(x))


def test_floor_of_log2_of_eight(way):
    assert cx.compile(lambda x: jnp.floor(jnp.log2(x)), 1.0, **way)(8.0) == 3


@pytest.mark.parametrize("source", ["text", "exported", "artifact"])
def test_functions_stay_accurate_from_every_source(source, way):
    x, function = (
        np.array([3.0, 8, 500]),
        jax.jit(lambda x: (jnp.exp2(x), jnp.log2(x), jnp.cosh(x))),
    )
    with jax.enable_x64():
        exported = jax.export.export(function)(x)
        given = {
            "text": function.lower(x).as_text(),
            "exported": exported,
            "artifact": exported.mlir_module_serialized,
        }
    powers, logarithms, hyperbolic = cx.compile_program(cx.lower(given[source]), **way)[0].run([x])
    assert (powers.tolist(), logarithms[1]) == ([8, 256, 2.0**500], 3)
    assert ulps(hyperbolic, np.cosh(x)).max() <= ELEMENTARY


@pytest.mark.parametrize("name", [name for name in TRUTHS if name != "erf_inv"])
def test_our_own_formulas_at_the_edges(name, way):
    function = getattr(jax.lax, name, None) or getattr(jnp, name)
    for dtype in (np.float32, np.float64):
        top = np.log(np.finfo(dtype).max)
        sizes = [0, np.inf, np.nan, 1, 0.4, 1e-30, 1e30, np.finfo(dtype).max, top + 0.6, top + 0.8]
        x = np.array([*sizes, *np.negative(sizes)], dtype)
        ours = cx.compile(function, x, **way)(x)
        with np.errstate(all="ignore"):
            truth = TRUTHS[name](x.astype("g")).astype(dtype)
        assert ulps(ours, truth).max() <= ELEMENTARY, (ours, truth)
        assert (np.signbit(ours) == np.signbit(truth))[~np.isnan(truth)].all()


@pytest.mark.skipif("lax.fma" not in FUNCTIONS, reason="this JAX has no lax.fma")
def test_a_true_fused_multiply_add_runs_on_all_but_the_plugin():
    args = arguments("lax.fma", np.float64, 100)
    for way in (*WAYS[:2], {"target": next(iter(targets.BASELINES[targets.HOST]))}):
        found = cx.compile(jax.lax.fma, *args, **way)(*args)
        np.testing.assert_array_equal(found, jitted(jax.lax.fma, args))
    with pytest.raises(cx.CyxlaError, match="StableHLO" if IS_LINUX else "No PJRT plugin"):
        cx.compile(jax.lax.fma, *args, **WAYS[2])
