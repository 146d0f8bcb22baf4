import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import Bounds
from solver_models import (
    HS071,
    HS071_FUN,
    HS071_X,
    ctrl_c_after,
    failing,
    rosenbrock,
    runs_while_the_gil_is_held,
)
from systems import needs_linux

import cyxla as cx
from cyxla.solvers import ipopt


@pytest.fixture(scope="module")
def hs071():
    return ipopt.Problem(**HS071)


@pytest.fixture(scope="module")
def chain():
    """From this start it takes more iterations than it has variables."""
    return ipopt.Problem(rosenbrock, np.tile([-1.2, 1], 5000))


def test_hs071_in_float64_and_in_silence(way, capfd):
    with jax.enable_x64(False):
        result = ipopt.minimize(**HS071, **way)
        assert not jax.enable_x64.value
    assert result.success and result.status == 0 and 0 < result.nit < 12
    np.testing.assert_allclose(result.x, HS071_X, atol=1e-6)
    assert result.fun == pytest.approx(HS071_FUN)
    assert result.x.min() >= 1
    assert capfd.readouterr().out == ""


def test_multipliers_and_counts(hs071):
    result = hs071.solve()
    weights, lower, upper = result.multipliers
    with jax.enable_x64(True):
        gradient = np.asarray(jax.grad(HS071["objective"])(result.x))
        jacobian = np.asarray(jax.jacfwd(HS071["constraints"])(result.x))
    np.testing.assert_allclose(gradient + jacobian.T @ weights - lower + upper, 0, atol=1e-6)
    np.testing.assert_allclose(result.constraints, [25, 40], atol=1e-6)
    assert list(result.callbacks) == ["objective", "gradient", "constraints", "jacobian", "hessian"]
    assert result.callbacks["hessian"].calls == result.nit <= result.nfev
    assert 0 < sum(callback.seconds for callback in result.callbacks.values()) < result.seconds


@pytest.mark.parametrize("upper", [[1.1, 5, 5, 1.5], [1.1, 4.5, 4, 1.5]])
def test_fixed_variables_have_their_multipliers(hs071, upper):
    bounds = [1.1, 4.5, 4, 1.5], upper
    result = hs071.solve(bounds=bounds, constraint_bounds=([25, 39], [None, 42]))
    weights, lower, upper = result.multipliers
    with jax.enable_x64(True):
        slopes = jax.grad(lambda x: HS071["objective"](x) + weights @ HS071["constraints"](x))
        np.testing.assert_allclose(slopes(result.x), lower - upper, atol=1e-6)


@pytest.mark.parametrize(("at", "name"), [([-1, 1], "objective"), ([1, -1], "constraints")])
def test_nothing_free_and_not_finite(at, name):
    logs = {"objective": lambda x: jnp.log(x[0]), "constraints": lambda x: jnp.log(x[1])}
    result = ipopt.minimize(**logs, x0=[1, 1], bounds=Bounds(at, at), constraint_bounds=(0, 1))
    assert result.status == -13 and f"The {name} was not finite" in result.message


def test_a_warm_start_is_shorter(hs071):
    cold = hs071.solve()
    warm = hs071.solve(cold.x, multipliers=cold.multipliers)
    assert warm.success and warm.nit <= 3 < cold.nit
    np.testing.assert_allclose(warm.x, HS071_X, atol=1e-6)


def test_new_bounds_and_options_last_for_one_solve(hs071):
    assert hs071.solve(bounds=Bounds(1, 4.5)).x.max() == pytest.approx(4.5)
    assert hs071.solve(constraint_bounds=([25, 41], [25, 41])).constraints[1] == pytest.approx(41)
    stopped = hs071.solve(options={"max_iter": 2.0, "tol": 1e-12, "max_cpu_time": 100})
    assert (stopped.success, stopped.nit) == (False, 2) and "max_iter" in stopped.message
    assert hs071.solve().fun == pytest.approx(HS071_FUN)


def test_pytrees_everywhere():
    def objective(x, p):
        return jnp.sum((x["matrix"] - p["target"][p["row"]]) ** 2) + (x["pair"][0] - 9) ** 2

    result = ipopt.minimize(
        objective,
        {"matrix": np.zeros((3, 2), np.float32), "pair": (0.0, np.zeros(2))},
        bounds=({"matrix": [None, 0], "pair": None}, {"matrix": 5, "pair": (4, None)}),
        constraints=lambda x, p: {"tied": x["pair"][1] - x["pair"][0], "sums": [x["matrix"].sum()]},
        constraint_bounds=({"tied": [1, 2], "sums": None}, {"tied": [1, 2], "sums": 100}),
        params={"target": np.array([[0.0, 0.0], [-7.0, -7.0]]), "row": 1},
    )
    np.testing.assert_allclose(result.x["matrix"], [[-7, 0]] * 3, atol=1e-6)
    np.testing.assert_allclose(result.x["pair"][1], [5, 6], atol=1e-6)
    assert result.multipliers.upper["pair"][0] == pytest.approx(10)
    assert result.constraints["sums"][0] == pytest.approx(-21)


def test_constraints_as_a_list_take_an_array_of_bounds():
    listed = {
        "constraints": lambda x: [jnp.prod(x), x @ x],
        "constraint_bounds": (np.array([25, 40]), [np.inf, 40]),
    }
    assert ipopt.minimize(**HS071 | listed).fun == pytest.approx(HS071_FUN)


def test_chained_rosenbrock_of_10000_variables_stays_sparse(chain):
    assert chain.nonzeros == {"jacobian": 0, "hessian": 19_999}
    np.testing.assert_allclose(chain.solve(np.full(10_000, 1.2)).x, 1, atol=1e-6)


def test_a_negative_trial_point_is_a_failed_evaluation():
    result = ipopt.minimize(lambda x: x - jnp.log(x), 5.0)
    assert result.success and result.x == pytest.approx(1)
    assert result.callbacks["objective"].not_finite > 0


def test_a_term_that_is_inactive_at_the_start_is_in_the_hessian():
    def objective(x):
        coupling = jnp.where(x[0] > 100, (x[0] - 100) * x[1], 0)
        return (x[0] - 203) ** 2 + x[1] ** 2 + coupling

    problem = ipopt.Problem(objective, [0, 0])
    assert problem.nonzeros["hessian"] == 3
    np.testing.assert_allclose(problem.solve().x, [712 / 3, -206 / 3])


def test_linalg_solve_and_tanh_inside_the_model():
    def constraints(x):
        return jnp.tanh(jnp.linalg.solve(jnp.diag(x) + 1, jnp.ones(2))) - np.tanh(0.2)

    result = ipopt.minimize(jnp.sum, [1, 1], constraints=constraints, constraint_bounds=(0, 0))
    np.testing.assert_allclose(result.x, [3, 3], atol=1e-6)


def test_a_while_loop_is_differentiated_forwards():
    def root(a):
        return jax.lax.while_loop(lambda r: abs(r * r - a) > 1e-13, lambda r: (r + a / r) / 2, a)

    result = ipopt.minimize(lambda x: (root(x) - 3) ** 2, 5.0, bounds=(2, 20))
    assert result.x == pytest.approx(9, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "x"),
    [
        ({}, 1),
        ({"bounds": (3, 3)}, 3),
        ({"constraints": lambda x: 1.0, "constraint_bounds": (0, 2)}, 1),
        ({"constraints": lambda x: x[:0], "constraint_bounds": (0, 0)}, 1),
        ({"objective": lambda x: 0, "constraints": jnp.square, "constraint_bounds": (4, 4)}, 2),
    ],
)
def test_degenerate_problems(arguments, x):
    result = ipopt.minimize(**{"objective": jnp.sum, "x0": [3, 3], "bounds": (1, 5)} | arguments)
    assert result.success
    np.testing.assert_allclose(result.x, x, atol=1e-6)


def test_limited_memory_compiles_no_hessian():
    problem = ipopt.Problem(**HS071, options={"hessian_approximation": "limited-memory"})
    assert "hessian" not in problem.executables
    assert problem.solve().fun == pytest.approx(HS071_FUN)
    with pytest.raises(cx.ArgumentError, match="no Hessian"):
        problem.solve(options={"hessian_approximation": "exact"})


def test_an_infeasible_problem_is_no_success(hs071):
    result = hs071.solve(constraint_bounds=([25, 400], [None, 400]))
    assert not result.success and "infeasible" in result.message


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"objective": lambda x: jnp.log(x[0] - 1)}, "objective"),
        ({"objective": jnp.linalg.norm}, "gradient"),
        ({"objective": lambda x: jnp.sum(abs(x) ** 1.5 + x)}, "hessian"),
        ({"constraints": lambda x: jnp.log(x - 1), "constraint_bounds": (0, 1)}, "constraints"),
        ({"constraints": jnp.sqrt, "constraint_bounds": (1, 2)}, "jacobian"),
    ],
)
def test_a_start_that_is_not_finite_names_the_callback(arguments, name):
    result = ipopt.minimize(**{"objective": rosenbrock, "x0": [0, 0]} | arguments)
    assert not result.success and f"The {name} was not finite" in result.message


@pytest.mark.parametrize("when", [lambda x: True, lambda x: x < 4])
def test_the_objectives_failure_is_seen_and_not_the_gradients(when):
    @jax.custom_jvp
    def objective(x):
        return failing("A", x, when) ** 2

    objective.defjvp(lambda x, dx: (x[0] ** 2, 2 * failing("B", x[0], when) * dx[0]))
    options = {"hessian_approximation": "limited-memory"}
    with pytest.raises(cx.ExecutionError, match=r"objective failed.*ValueError: A") as caught:
        ipopt.minimize(objective, 5.0, options=options, host_callbacks=True)
    assert not caught.value.result.success and caught.value.result.x >= 4


def test_ctrl_c_stops_a_solve_and_keeps_the_iterate(chain):
    with pytest.raises(KeyboardInterrupt) as caught, ctrl_c_after(0.3):
        chain.solve(options={"max_iter": 10**6})
    result = caught.value.result
    assert not result.success and result.nit < 5000 and result.x.shape == (10_000,)
    assert chain.solve(options={"max_iter": 1}).nit == 1


@needs_linux
def test_callbacks_need_no_gil(chain):
    assert runs_while_the_gil_is_held(lambda: chain.solve(options={"max_iter": 60}))


def test_threads_share_an_unpickled_problem():
    projection = ipopt.Problem(
        lambda x, target: jnp.sum((x - target) ** 2),
        np.ones(60),
        constraints=lambda x, target: x @ x,
        constraint_bounds=(1, 1),
        params=np.ones(60),
    )
    copy = pickle.loads(pickle.dumps(projection))
    targets = np.random.default_rng(0).uniform(1, 2, (64, 60))
    with ThreadPoolExecutor(4) as pool:
        found = [result.x for result in pool.map(lambda p: copy.solve(params=p), targets)]
    np.testing.assert_allclose(found, targets / np.linalg.norm(targets, axis=1)[:, None], atol=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bounds": ([1, 1], 5)}, r"lower side of bounds has the shape \(2,\)"),
        ({"bounds": ([1, 1, 6, 1], 5)}, r"crossed at x0\[2\]: the lower is 6"),
        ({"bounds": (np.nan, 5)}, "admit no number"),
        ({"bounds": (np.inf, None)}, "admit no number"),
        ({"bounds": [(1, 5)] * 3}, r"list of 4 \(min, max\) pairs"),
        ({"bounds": [(1, 5)] * 2}, r"list of 4 \(min, max\) pairs"),
        ({"bounds": [(1, 5)] * 3 + [(5, 1)]}, r"crossed at x0\[3\]"),
        ({"x0": {"b": 1.0, "a": 1.0}, "bounds": [(0, 1), (2, 3)]}, r"tuple\(zip"),
        ({"bounds": ("low", 5)}, "must hold numbers"),
        ({"x0": {"a": 1.0}, "bounds": ({"b": 0}, None)}, "must have the structure"),
        ({"constraint_bounds": (0, [1, 2, 3])}, "upper side of constraint_bounds"),
        ({"constraint_bounds": ([0, 2], 1)}, r"crossed at constraints\[1\]"),
        ({"constraint_bounds": None}, "go together"),
        ({"constraints": None}, "go together"),
        ({"constraints": lambda x: x[:2] > 0}, "must be real numbers, but is bool"),
        ({"objective": lambda x: x}, r"one real number, but returns float64\[4\]"),
        ({"objective": lambda x: None}, "returns nothing"),
        ({"x0": [1, np.inf, 1, 1]}, r"inf at x0\[1\]"),
        ({"options": {"maxiter": 5}}, "'maxiter'.*Did you mean 'max_iter'"),
        ({"options": {"tol": -1}}, "'tol' = -1"),
        ({"options": {"tol": np.nan}}, "'tol' = nan"),
        ({"options": {"max_iter": 2**40}}, "'max_iter'"),
        ({"options": {"mu_strategy": "quick"}}, "'mu_strategy' = 'quick'"),
        ({"options": ["tol"]}, "must map"),
        ({"tol": 1e-9}, "no keyword 'tol'. Ipopt's options go in"),
    ],
)
def test_bad_problems(change, message):
    with pytest.raises(cx.ArgumentError, match=message):
        ipopt.minimize(**HS071 | change)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x0": [1, 2]}, r"must be float64\[4\]"),
        ({"params": 1.0}, "made without params"),
        ({"multipliers": np.ones(2)}, "earlier result"),
        ({"multipliers": ipopt.Multipliers(np.ones(3), 0, 0)}, r"must be float64\[2\]"),
        ({"options": {"linear_solver": "ma57"}}, "linear_solver"),
        ({"options": {"nlp_scaling_method": "equilibration-based"}}, "nlp_scaling_method"),
    ],
)
def test_bad_input_to_solve(hs071, arguments, message):
    with pytest.raises(cx.ArgumentError, match=message):
        hs071.solve(**arguments)
