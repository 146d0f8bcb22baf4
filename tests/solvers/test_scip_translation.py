"""Functions with no declared curvature, which SCIP solves globally."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pyscipopt
import pytest
from global_problems import PROBLEMS, build

import cyxla as cx
from cyxla.solvers import scip


def new_model():
    model = pyscipopt.Model()
    model.hideOutput()
    model.setParams({"limits/gap": 2e-5, "limits/absgap": 2e-5, "limits/time": 100})
    return model


def solve(model, objective, sense="minimize"):
    scip.set_objective(model, objective, sense)
    scip.optimize(model)
    assert model.getStatus() in ("optimal", "gaplimit")
    return model.getObjVal()


def on_points(function, points):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(jax.vmap(function))(np.asarray(points, float)))


def check_against_grid(function, low, high, size=1, vtype="C"):
    """No point of a grid beats the optimum, and JAX gives that value at SCIP's point."""
    line = np.linspace(low, high, 201) if vtype == "C" else range(low, high + 1)
    values = on_points(function, list(itertools.product(line, repeat=size)))
    for sign, sense in ((1, "minimize"), (-1, "maximize")):
        model = new_model()
        x = [model.addVar(lb=low, ub=high, vtype=vtype) for _ in range(size)]
        expression = scip.Function(function)(model, x)
        best, slack = solve(model, expression, sense), 2e-4 * max(1, np.nanmax(abs(values)))
        point = np.clip([model.getVal(v) for v in x], low, high)
        (true,) = on_points(function, [point if vtype == "C" else point.round()])
        assert sign * best <= np.nanmin(sign * values) + slack
        assert best == pytest.approx(true, abs=slack)
        assert expression.value() == pytest.approx(true, abs=1e-7 + slack * (vtype != "C"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_published_problems_reach_their_optima(name):
    model = build(PROBLEMS[name])
    scip.optimize(model)
    assert model.getStatus() in ("optimal", "gaplimit")
    assert model.getObjVal() == pytest.approx(PROBLEMS[name].optimum, rel=2e-5)


def huber(x):
    return jnp.where(abs(x) <= 1, 0.5 * x * x, abs(x) - 0.5)


OF_NUMPY = "sin cos tanh sinh cosh abs square expm1 exp2"
OF_NN = "relu sigmoid leaky_relu elu softplus silu gelu relu6 hard_tanh soft_sign"
UNARY = {
    **{name: getattr(jnp, name) for name in OF_NUMPY.split()},
    **{name: getattr(jax.nn, name) for name in OF_NN.split()},
    "huber": huber,
    "clip": lambda x: jnp.clip(x, -1, 0.5),
    "mask": lambda x: x * (x > 0),
    "cond": lambda x: jax.lax.cond(x < 1, lambda: x**3, lambda: 2 - x),
    "root": lambda x: jnp.where(x > 1, jnp.sqrt(x), x**2),
    "tan": lambda x: jnp.tan(x / 2),
    "atanh": lambda x: jnp.arctanh(x / 3),
    "logs": lambda x: jnp.log1p(x * x) - jnp.log10(x + 3),
    "powers": lambda x: 2.0**x - (x + 3) ** (x / 2) + jax.lax.rsqrt(x + 3),
    "quotient": lambda x: x / (1 + x**2),
}


@pytest.mark.parametrize("name", UNARY)
def test_elementwise_functions(name):
    check_against_grid(lambda x: UNARY[name](x[0]) - 0.4 * x[0], -2, 2)


MATRIX = np.array([[2.0, 1.0], [-1.0, 3.0]])
OF_PAIRS = {
    "max": lambda x: jnp.max(jnp.sin(MATRIX @ x)) - jnp.min(x),
    "larger": lambda x: jnp.where(x[0] > x[1], x[0], x[1]) * x[0],
    "gate": lambda x: jnp.where(x[0] > 0, x[0] * x[1], 0) + x[1] ** 2,
    "norm": lambda x: jnp.linalg.norm(x - 3) - x @ MATRIX @ x,
    "solve": lambda x: jnp.prod(jnp.linalg.solve(MATRIX, x)),
    "logsumexp": lambda x: jax.nn.logsumexp(x) - x[0] * x[1],
    "sums": lambda x: jnp.cumsum(x)[-1] * jnp.var(x) + jnp.polyval(MATRIX[0], x[0]),
}


@pytest.mark.parametrize("name", OF_PAIRS)
def test_array_functions(name):
    check_against_grid(OF_PAIRS[name], -1.5, 1.5, size=2)


TABLE = np.array([3.0, -1.0, 4.0, -1.5, 5.0])
OF_INTEGERS = {
    "fixed charge": lambda n: jnp.sum(jnp.where(n > 0, 2.5 + 0.1 * n, 0) - 0.3 * n**2),
    "table": lambda n: jnp.asarray(TABLE)[n[0].astype(int)] * (n[1] - 1),
    "logic": lambda n: jnp.where((n[0] != n[1]) & ~(n[0] <= 1.5) | (n[1] == 4), n[0] - 3, 0.5),
    "switch": lambda n: jax.lax.switch(n[0].astype(int), [jnp.sin, jnp.cos, jnp.negative], n[1]),
    "sort": lambda n: jnp.maximum(n[0], n[1]) - 2 * jnp.argmax(n),
}


@pytest.mark.parametrize("name", OF_INTEGERS)
def test_jumps_at_integer_variables_are_exact(name):
    check_against_grid(OF_INTEGERS[name], 0, 4, size=2, vtype="I")


@pytest.mark.parametrize("ends", [(30, 100), (-1000, 1000), (-500, -400)])
@pytest.mark.parametrize(
    "squash", [jnp.tanh, jax.nn.sigmoid, jax.nn.softplus, lambda x: 1 / (2 + 3 * jnp.exp(x))]
)
def test_saturated_functions_do_not_overflow(squash, ends):
    check_against_grid(lambda x: squash(x[0]) - 0.001 * x[0], *ends)


def network(activation, widths, seed=0):
    random = np.random.default_rng(seed)
    layers = [
        (random.normal(size=(n, m)) / m**0.5, 0.5 * random.normal(size=n))
        for m, n in itertools.pairwise(widths)
    ]

    def function(x):
        for weights, bias in layers[:-1]:
            x = activation(weights @ x + bias)
        return (layers[-1][0] @ x)[0]

    return function


@pytest.mark.parametrize(
    ("activation", "widths"), [(jax.nn.relu, (2, 16, 16, 1)), (jnp.tanh, (2, 8, 1))]
)
def test_networks(activation, widths):
    check_against_grid(network(activation, widths), -2, 2, size=2)


def test_a_piecewise_linear_function_in_a_nonlinear_use():
    function, model = network(jax.nn.relu, (2, 6, 6, 1)), new_model()
    x = [model.addVar(lb=-2, ub=2) for _ in range(2)]
    best = solve(model, scip.Function(function)(model, x) ** 2, "maximize")
    values = on_points(function, list(itertools.product(np.linspace(-2, 2, 401), repeat=2)))
    assert best == pytest.approx((values**2).max(), rel=1e-2)


def test_a_convex_use_of_kinks_needs_no_branching_until_it_gets_a_second_side():
    model = new_model()
    x = [model.addVar(lb=-1, ub=1) for _ in range(2)]
    norm = scip.Function(lambda x: jnp.max(abs(x)))(model, x)
    below = norm <= 0.75
    assert solve(model, norm) == pytest.approx(0, abs=1e-6)
    model.freeTransform()
    assert {c.getConshdlrName() for c in model.getConss()} == {"linear"}
    model.addCons(below >= 0.5)
    assert solve(model, x[0] ** 2 + x[1] ** 2) == pytest.approx(0.25, abs=1e-4)


def random_function(seed):
    random, names = np.random.default_rng(seed), "sin tanh abs square relu sigmoid elu huber clip"
    steps = [
        (random.choice(names.split()), random.integers(k, size=2), random.integers(4), weight)
        for k, weight in enumerate(random.normal(size=5), 2)
    ]

    def function(x):
        values = list(x)
        for name, (i, j), how, weight in steps:
            combine = (jnp.add, jnp.subtract, jnp.multiply, jnp.maximum)[how]
            values.append(combine(UNARY[name](weight * values[i] + 0.3), values[j]))
        return values[-1] - 0.5 * values[-2] + 0.2 * values[2]

    return function


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(k, marks=pytest.mark.exhaustive) for k in range(6, 120))]
)
def test_random_functions(seed):
    check_against_grid(random_function(seed), -1.5, 1.5, size=2)


def test_a_counted_loop_of_integer_controls():
    def cost(controls):
        def step(level, push):
            level = 0.8 * level + 0.3 * jnp.sin(level) + 0.5 * push
            return level, (level - 1.3) ** 2 + 0.05 * push

        return jnp.sum(jax.lax.scan(step, 0.0, controls)[1])

    model = new_model()
    controls = [model.addVar(vtype="B") for _ in range(10)]
    best = on_points(cost, list(itertools.product((0, 1), repeat=10))).min()
    assert solve(model, scip.Function(cost)(model, controls)) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("step", [lambda y: jnp.sin(y) + 0.3 * y, jnp.sin])
def test_long_loops_grow_linearly(step):
    model = new_model()
    x = model.addVar(lb=0.7, ub=0.7)
    iterate = lambda y: jax.lax.fori_loop(0, 500, lambda _, y: step(y), y)  # noqa: E731
    expression = scip.Function(iterate)(model, x)
    assert solve(model, expression) == pytest.approx(on_points(iterate, [0.7])[0], abs=1e-3)
    assert 10 < model.getNVars(transformed=False) < 500


def test_vector_results_equations_and_implied_bounds():
    model = new_model()
    x, y = model.addMatrixVar(2, lb=None), model.addMatrixVar(2, lb=None)
    model.addCons(x[0] ** 2 + x[1] ** 2 <= 4)
    curve = scip.Function(lambda v: {"at": jnp.sin(v), "gap": v[0] * v[1]})
    results = curve(model, [x[0] + x[1], x[0] - 1])
    model.addMatrixCons(results["at"] == y)
    model.addCons((results["gap"] <= 0.5) >= -1)
    a, b = np.meshgrid(*[np.linspace(-2, 2, 2001)] * 2)
    inside = (a**2 + b**2 <= 4) & (abs((a + b) * (a - 1) + 0.25) <= 0.75)
    best = (np.sin(a + b) + 2 * np.sin(a - 1))[inside].min()
    assert solve(model, (results["at"] * [1, 2]).sum()) == pytest.approx(best, abs=5e-3)
    np.testing.assert_allclose(results["at"].value(), model.getVal(y).astype(float), atol=1e-5)


def test_translated_expressions_compose_and_mix_with_declared_ones():
    model = new_model()
    x = model.addVar(lb=-3, ub=3)
    wave = scip.Function(jnp.sin)(model, 3 * x)
    nested = scip.Function(lambda v: v[0] * v[1])(model, [wave, x**2])
    bowl = scip.Function(jnp.cosh, curvature="convex")(model, x)
    total = nested + wave * wave / 2 + 1 / (wave + 2) + bowl
    grid = np.linspace(-3, 3, 200001)
    waves = np.sin(3 * grid)
    best = (waves * grid**2 + waves**2 / 2 + 1 / (waves + 2) + np.cosh(grid)).min()
    with pytest.raises(cx.ArgumentError, match="convex function can only"):
        _ = total == 1
    assert solve(model, total) == pytest.approx(best, abs=1e-4)
    assert total.value() == pytest.approx(best, abs=1e-4)


def test_later_bounds_count_and_unused_results_restrict_nothing():
    model = new_model()
    x = model.addVar(lb=1, ub=2)
    used, _ = scip.Function(lambda v: (jnp.tanh(v) + abs(v), abs(jnp.log(v))))(model, x)
    assert solve(model, used) == pytest.approx(np.tanh(1) + 1, abs=1e-4)
    model.freeTransform()
    model.chgVarLb(x, -5)
    assert solve(model, used, "maximize") == pytest.approx(5 - np.tanh(5), abs=1e-4)


def test_an_infeasible_model_is_no_success():
    model = new_model()
    model.addCons(
        scip.Function(lambda v: jnp.sin(v) * jnp.tanh(v))(model, model.addVar(ub=9)) >= 1.1
    )
    scip.optimize(model)
    assert model.getStatus() == "infeasible"


REFUSED = {
    "floor": lambda x: jnp.floor(x[0]),
    "erf": lambda x: jax.scipy.special.erf(x[0]),
    "the comparison": lambda x: jnp.where(x[0] > 0, 5 + x[0], 0.0),
    "while": lambda x: jax.lax.while_loop(lambda y: y < 9, lambda y: 2 * y + 1, x[0]),
    "select": lambda x: jnp.where(x[0] > 0, x[0] * jnp.log(x[1]), 0.0),
    "complex": lambda x: jnp.abs(jnp.fft.fft(x)).sum(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_line_and_changes_nothing(cause):
    model, function = new_model(), REFUSED[cause]
    x = [model.addVar(lb=-1, ub=1) for _ in range(2)]
    with pytest.raises(cx.Unsupported, match=cause) as raised:
        scip.Function(lambda x: jnp.sum(jax.nn.leaky_relu(x)) + function(x))(model, x)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(raised.value)
    assert (model.getNVars(), model.getNConss()) == (2, 0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m, x: scip.Function(lambda v: v > 0)(m, x), "real numbers"),
        (lambda m, x: scip.Function(jnp.add)(m, x, np.inf), "the constant inf"),
        (lambda m, x: scip.Function(jnp.sin)(new_model(), x + 1), "another model"),
        (lambda m, x: scip.set_objective(m, scip.Function(jnp.sin)(m, [x, x])), "Add its elements"),
        (lambda m, x: scip.Function(jnp.sin)(m, [x, x]) <= [1, 2, 3], "do not broadcast"),
    ],
)
def test_bad_input(use, message):
    model = new_model()
    with pytest.raises(cx.ArgumentError, match=message):
        use(model, model.addVar())


def wave(x, phase):
    return jnp.sin(x + phase) + 0.1 * x


def test_a_function_pickles_and_serves_threads():
    def least(function):
        model = new_model()
        return solve(model, function(model, model.addVar(ub=9), 0.5))

    first = least(function := scip.Function(wave))
    with ThreadPoolExecutor(3) as pool:
        again = list(pool.map(least, [function, function, pickle.loads(pickle.dumps(function))]))
    assert again == pytest.approx([first] * 3, abs=1e-5)
