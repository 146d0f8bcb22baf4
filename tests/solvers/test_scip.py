import gc
import itertools
import sys

import jax.numpy as jnp
import numpy as np
import pyscipopt
import pytest
from scip_models import convex, new_model, solved

import cyxla as cx
from cyxla.solvers import scip
from cyxla.solvers.scip import library


@pytest.fixture(scope="module")
def soft_maximum():
    return convex(lambda x, a, b: jnp.log(jnp.sum(jnp.exp(a @ x + b))))


@pytest.fixture(scope="module")
def distance():
    return convex(lambda x, centre: jnp.sum((x - centre) ** 2))


@pytest.mark.parametrize("seed", range(6))
def test_integer_optima_agree_with_enumeration(soft_maximum, distance, seed):
    random = np.random.default_rng(seed)
    a, b, centre = random.normal(size=(6, 4)), random.normal(size=6), random.uniform(-2, 2, 4)
    model, x = new_model(4, vtype="I", lb=-3, ub=3)
    cost = soft_maximum(model, x, a, b) + 0.3 * x[0]
    reach = distance(model, x, centre)
    model.addCons(reach <= 5 + x[1])
    scip.set_objective(model, cost)
    grid = np.array(list(itertools.product(range(-3, 4), repeat=4)))
    costs = np.log(np.exp(grid @ a.T + b).sum(axis=1)) + 0.3 * grid[:, 0]
    best = costs[((grid - centre) ** 2).sum(axis=1) <= 5 + grid[:, 1]].min()
    assert solved(model) == pytest.approx(best, abs=1e-5)
    assert cost.value() == pytest.approx(best, abs=1e-5)
    assert reach.value() == pytest.approx(((list(map(model.getVal, x)) - centre) ** 2).sum())


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_problem_agrees_with_scips_own_expressions(seed):
    gains, fees = np.random.default_rng(seed).uniform([[1], [0.2]], [[3], [2]], (2, 5))
    utility = scip.Function(lambda x, gain: gain * jnp.log(1 + x), curvature="concave")

    def optimum(term):
        model, x = new_model(5, ub=4)
        used = [model.addVar(vtype="B") for _ in x]
        model.addCons(pyscipopt.quicksum(x) <= 6)
        for amount, switch in zip(x, used, strict=True):
            model.addCons(amount <= 4 * switch)
        gained = pyscipopt.quicksum(term(model, *pair) for pair in zip(x, gains, strict=True))
        scip.set_objective(model, gained - fees @ np.array(used) - x[0] ** 2 / 9, "maximize")
        return solved(model)

    own = optimum(lambda model, x, gain: gain * pyscipopt.log(1 + x))
    assert optimum(utility) == pytest.approx(own, abs=1e-4)


def test_variables_that_only_the_function_tells_apart():
    model, x = new_model(6, vtype="B")
    model.addCons(pyscipopt.quicksum(x) == 2)
    weights = np.array([5.0, 3, 1, 6, 0.5, 4])
    scip.set_objective(model, convex(lambda x: jnp.exp(weights @ x / 4))(model, x))
    model.resetParams()
    model.hideOutput()
    assert model.getParam("misc/usesymmetry") == 0
    assert solved(model) == pytest.approx(np.exp(1.5 / 4), abs=1e-5)


@pytest.mark.parametrize(
    ("function", "bounds", "best"),
    [
        (lambda x: x[0] - jnp.log(x[0]) + x[1] - jnp.log(x[1]), (0, 9), 2),
        (lambda x: x[0] - x[1] - jnp.log(x[0] - x[1] - 1), (0, 9), 2),
        (lambda x: 4 * jnp.sum(x) - jnp.sum(jnp.sqrt(x)), (0, 9), -1 / 16),
        (lambda x: jnp.linalg.norm(x) + x[0] / 2, (-3, 3), 0),
        (lambda x: jnp.sum(abs(x - 0.25)), (-3, 3), 0.25),
        (lambda x: jnp.sum(jnp.cosh(x - 2)), (-900, 400), 2),
        (lambda x: jnp.sum(x**2) + 1, (2, 2), 9),
    ],
)
def test_domains_kinks_and_steep_slopes(function, bounds, best):
    model, _ = new_model()
    x = [model.addVar(vtype=kind, lb=bounds[0], ub=bounds[1]) for kind in "CI"]
    scip.set_objective(model, convex(function)(model, x))
    assert solved(model) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("widened", [False, True])
@pytest.mark.parametrize("seed", [13, 17])
def test_a_pole_on_a_bound_is_never_seen_from_outside(seed, widened):
    random = np.random.default_rng(seed)
    a, b, tie = random.normal(size=(4, 4)), random.normal(size=4), random.integers(-2, 3, 3) / 2
    prices, offset = random.normal(size=4) * 0.3, random.integers(3)

    def cost(x, a, b):
        return (1 / x).sum(axis=-1) + abs(x @ a.T + b).sum(axis=-1) / 4

    model, _ = new_model()
    x = [model.addVar(vtype=kind, lb=2 * widened, ub=4) for kind in "IIIC"]
    model.addCons(x[3] == tie @ x[:3] + offset)
    objective = convex(cost)(model, x, a, b) + prices @ x
    scip.set_objective(model, objective)
    for variable in x:
        model.chgVarLb(variable, 0)
    grid = np.array(list(itertools.product(range(1, 5), repeat=3)))
    grid = np.column_stack([grid, grid @ tie + offset])
    grid = grid[(grid[:, 3] > 0) & (grid[:, 3] <= 4)]
    best = (cost(grid, a, b) + grid @ prices).min()
    assert [solved(model), objective.value()] == pytest.approx([best, best], abs=1e-5)


def test_pytrees_matrices_and_integer_constants(way):
    model, _ = new_model()
    matrix, scale = model.addMatrixVar((2, 3), vtype="I", ub=9), model.addVar(ub=9)
    targets = np.arange(6.0).reshape(2, 3) + 0.25

    def cost(v, goal, row):
        return jnp.sum((v["matrix"] - goal) ** 2) + (v["scale"] - goal[row, 0]) ** 2

    variables = {"matrix": matrix, "scale": scale}
    scip.set_objective(model, convex(cost, **way)(model, variables, targets, 1))
    assert solved(model) == pytest.approx(6 / 16, abs=1e-4)
    np.testing.assert_allclose(model.getVal(matrix).astype(float), targets - 0.25, atol=1e-6)
    assert model.getVal(scale) == pytest.approx(3.25, abs=1e-2)


def test_arithmetic_from_either_side(distance):
    model, (x, y) = new_model(2, vtype="I", lb=-9, ub=9)
    square = distance(model, x, 0.0)
    model.addCons(np.float64(2) * square / 4 - 8 <= y)
    model.addCons(3 - y - square >= -14)
    model.setObjective(x, "maximize")
    model.optimize()
    assert (model.getObjVal(), square.value()) == (pytest.approx(4), pytest.approx(16))


def test_a_model_outlives_the_function_and_can_be_changed_and_copied():
    model, x = new_model(2, vtype="I", ub=9)
    scip.set_objective(model, convex(lambda x: jnp.sum((x - 4.25) ** 2))(model, x))
    gc.collect()
    assert solved(model) == pytest.approx(0.125, abs=1e-5)
    model.freeTransform()
    model.addCons(x[0] == x[1] + 2)
    model.addCons(convex(jnp.exp)(model, x[1]) <= 10)
    copy = pyscipopt.Model(sourceModel=model, origcopy=True)
    del model, x
    gc.collect()
    copy.hideOutput()
    assert solved(copy) == pytest.approx(0.25**2 + 2.25**2, abs=1e-5)


@pytest.mark.parametrize("bounds", [(0.5, 9), (-3, -3), (-3, -1)])
def test_infeasible_models(bounds):
    model, (x,) = new_model(1, vtype="I", lb=-9, ub=9)
    model.addCons(convex(lambda x: x * x - jnp.log(x))(model, x) <= 0.9)
    model.addCons(bounds[0] <= (x <= bounds[1]))
    scip.optimize(model)
    assert model.getStatus() == "infeasible"


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: jnp.sum(jnp.sin(x) + x * x / 4), 1),
        (lambda x: x[0] * x[1], 2),
        (lambda x: jnp.sum(jnp.round(x) ** 2), 2),
        (lambda x: x @ x - 1.05 * jnp.sum(x * (-1) ** np.arange(40)) ** 2 / 40, 40),
    ],
)
def test_a_false_declaration_is_an_error_and_leaves_the_model_alone(function, count):
    model, x = new_model(count, lb=-4, ub=4)
    with pytest.raises(cx.ArgumentError, match="declared convex, but is not"):
        convex(function)(model, x)
    assert (model.getNVars(), model.getNConss()) == (count, 0)


def test_a_declaration_that_the_solve_contradicts_is_an_error():
    model, (x,) = new_model(1, lb=0, ub=4)
    scip.set_objective(model, convex(lambda x: x**3)(model, x))
    model.chgVarLb(x, -9)
    with pytest.raises(cx.ExecutionError, match="declared curvature"):
        solved(model)


def outside_the_domain(kind):
    model, x = new_model(3, vtype=kind, lb=-3, ub=3)
    scip.set_objective(model, convex(lambda x: -jnp.log(jnp.sum(x)))(model, x))
    model.addCons(x[0] + x[1] + 2 * x[2] <= -4)
    return model


def test_integers_that_are_all_outside_the_domain_are_infeasible():
    model = outside_the_domain("I")
    scip.optimize(model)
    assert model.getStatus() == "infeasible"


def test_a_continuum_outside_the_domain_is_an_error_and_no_endless_search():
    with pytest.raises(cx.ExecutionError, match="State the function's domain"):
        scip.optimize(outside_the_domain("C"))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m, f, x: scip.Function(jnp.exp, curvature="linear"), "not 'linear'"),
        (lambda m, f, x: f(m, x, 0.0) >= 1, "bounded above"),
        (lambda m, f, x: x + f(m, x, 0.0) >= 1, "bounded above"),
        (lambda m, f, x: f(m, x, 0.0) == 1, "bounded above"),
        (lambda m, f, x: (f(m, x, 0.0) <= 2) >= 1, "bounded above"),
        (lambda m, f, x: f(m, x, 0.0) - f(m, x, 1.0) <= 0, "bounded above"),
        (lambda m, f, x: scip.set_objective(m, f(m, x, 0.0), "maximize"), "bounded above"),
        (lambda m, f, x: x * f(m, x, 0.0), "scaled only by a finite number"),
        (lambda m, f, x: f(m, x * x, 0.0), "add a variable"),
        (lambda m, f, x: f(m, [x, x * x], 0.0), "add a variable"),
        (lambda m, f, x: f(m, x, np.ma.masked), "masked values"),
        (lambda m, f, x: f(m, np.ma.array([x, x], object, mask=[0, 1]), 0.0), "masked values"),
        (lambda m, f, x: f(m, x, 0.0) <= np.ma.masked, "masked values"),
        (lambda m, f, x: (m.addCons(x >= 4), f(m, m.addVar(), 0.0)), "admit no point"),
        (lambda m, f, x: f(m, 1.0, 0.0), "No argument"),
        (lambda m, f, x: f(m, m.addVar("free"), 0.0), "free has the bounds 0 and 1e"),
        (lambda m, f, x: f(new_model(1)[0], x, 0.0), "another model"),
        (lambda m, f, x: f(x, 0.0), "must be a pyscipopt.Model"),
        (lambda m, f, x: f(m, x, 0.0).value(), "no solution"),
        (lambda m, f, x: (m.free(), scip.optimize(m)), "has been freed"),
        (lambda m, f, x: (f(m, x, 0.0), m.free())[0].value(), "has been freed"),
        (lambda m, f, x: (m.optimize(), f(m, x, 0.0)), "freeTransform"),
        (lambda m, f, x: convex(lambda x: -jnp.log(-1 - x))(m, x), "not finite at any"),
        (lambda m, f, x: convex(jnp.exp)(m, [x, x]), "one real number"),
    ],
)
def test_bad_input(distance, use, message):
    model, (x,) = new_model(1, ub=3)
    with pytest.raises(cx.ArgumentError, match=message):
        use(model, distance, x)


def test_a_missing_pyscipopt_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt.scip", None)
    library.pyscipopt.cache_clear()
    with pytest.raises(cx.NotFound, match="pip install"):
        convex(jnp.exp)
