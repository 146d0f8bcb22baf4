"""Optimal control, by both solvers."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quadrotor
from solver_models import ctrl_c_after, failing, runs_while_the_gil_is_held
from systems import IS_WINDOWS, needs_linux

import cyxla as cx
from cyxla.solvers import ipopt, ocp

both = pytest.mark.parametrize("solver", ["fatrop", "ipopt"])
A, B = np.array([[1, 0.1], [0.2, 0.9]]), np.array([[0.0], [0.1]])


def linear(x, u):
    return A @ x + B @ u


def squares(x, u):
    return x @ x + 0.1 * u @ u


def regulator(solver, **options):
    return ocp.Problem(linear, squares, np.zeros(2), np.zeros(1), solver=solver, **options)


@both
@pytest.mark.parametrize("horizon", [1, 25])
def test_a_linear_regulator_agrees_with_riccati(solver, horizon):
    value = 3 * np.eye(2)
    for _ in range(horizon):
        gain = np.linalg.solve(0.1 + B.T @ value @ B, B.T @ value @ A)
        value = np.eye(2) + A.T @ value @ (A - B @ gain)
    start = np.array([1.0, -2.0])
    solution = regulator(solver, horizon=horizon, final_cost=lambda x: 3 * x @ x).solve(start)
    assert solution.success and solution.nit == 1
    assert (solution.states.shape, solution.controls.shape) == ((horizon + 1, 2), (horizon, 1))
    assert solution.fun == pytest.approx(start @ value @ start)
    np.testing.assert_allclose(solution.controls[0], -gain @ start)
    np.testing.assert_array_equal(solution.states[0], start)


def drive(x, u, params, way):
    heading = jnp.array([jnp.cos(x["angle"]), jnp.sin(x["angle"])])
    return {"at": x["at"] + params * u["speed"] * heading, "angle": x["angle"] + params * u["turn"]}


def stray(x, u, params, way):
    return jnp.sum((x["at"] - way) ** 2) + 0.1 * u["turn"] ** 2 + 0.01 * u["speed"] ** 2


def limits(x, u, params, way):
    return {"clear": jnp.sum((x["at"] - jnp.array([1, 0.1])) ** 2), "grip": u["speed"] * u["turn"]}


CAR = {"at": np.zeros(2), "angle": 0.0}
WAY = np.column_stack([np.linspace(0, 2, 21), np.zeros(21)])


def car(solver, **options):
    return ocp.Problem(
        *(drive, stray, CAR, {"speed": 1.0, "turn": -0.1}),
        horizon=20,
        state_bounds=({"at": None, "angle": -0.4}, {"at": None, "angle": 0.4}),
        control_bounds=({"speed": 0, "turn": None}, {"speed": 1.5, "turn": None}),
        constraints=limits,
        constraint_bounds=({"clear": 0.09, "grip": -1}, {"clear": None, "grip": 1}),
        final_constraints=lambda x, params, way: x["at"] - way,
        final_constraint_bounds=(0, 0),
        params=0.12,
        stage_params=WAY,
        solver=solver,
        **options,
    )


@both
def test_every_kind_of_constraint_agrees_with_single_shooting(solver):
    solution = car(solver).solve(CAR, params=0.1)

    def roll(u):
        def stage(x, inputs):
            u, way = inputs
            after = drive(x, u, 0.1, way)
            return after, (stray(x, u, 0.1, way), limits(x, u, 0.1, way), after["angle"])

        last, (costs, path, angles) = jax.lax.scan(stage, CAR, (u, WAY[:-1]))
        return costs.sum(), (path["clear"], path["grip"], angles, last["at"] - WAY[-1])

    reference = ipopt.minimize(
        lambda u: roll(u)[0],
        solution.controls,
        bounds=({"speed": 0, "turn": None}, {"speed": 1.5, "turn": None}),
        constraints=lambda u: roll(u)[1],
        constraint_bounds=((0.09, -1, -0.4, 0), (None, 1, 0.4, 0)),
    )
    assert solution.success and solution.fun == pytest.approx(reference.fun, abs=1e-6)
    np.testing.assert_allclose(solution.controls["turn"], reference.x["turn"], atol=1e-3)
    assert reference.constraints[0].min() == pytest.approx(0.09, abs=1e-6)
    np.testing.assert_allclose(solution.states["at"][-1], [2, 0], atol=1e-7)


@both
def test_constraints_are_at_most_zero_and_bounds_may_fix(solver):
    problem = ocp.Problem(
        lambda x, u: x + u[0] + u[1],
        lambda x, u: x**2,
        *(0.0, [0.0, 0.0]),
        horizon=3,
        constraints=lambda x, u: (-1 - u[0], x - 4.5),
        control_bounds=([None, 0.25], [None, 0.25]),
        solver=solver,
    )
    solution = problem.solve(5)  # the start breaks a constraint that no control can mend
    assert solution.success
    np.testing.assert_allclose(solution.states[:3], [5, 4.25, 3.5], atol=1e-6)


@both
def test_a_closed_loop_starts_warm_and_plans_as_well(solver):
    problem, counts = quadrotor.problem(solver=solver), []

    def control(state):
        warm = problem.solve(state)
        with ThreadPoolExecutor(1) as pool:  # another thread has no last plan
            cold = pool.submit(problem.solve, state).result()
        counts.append((warm.nit, cold.nit))
        assert warm.success and warm.fun <= cold.fun + 1e-4  # there are other local optima
        return warm.controls[0]

    assert abs(quadrotor.closed_loop(control, 50)[-1, :3]).max() < 0.05
    warm, cold = np.sum(counts[1:], axis=0)
    assert warm < 0.7 * cold


@both
def test_guesses_and_repeated_starts(solver):
    options = {"horizon": 5, "final_cost": lambda x: 9 * (x**2 - 1) ** 2, "solver": solver}
    problem = ocp.Problem(lambda x, u: x + u, lambda x, u: u**2, 0.0, 0.1, **options)
    first = problem.solve(0.01)
    assert first.states[-1] > 0.9 and problem.solve(0.01).states.tolist() == first.states.tolist()
    other = problem.solve(0.01, states=np.linspace(0, -1, 6), controls=[-0.2] * 5)
    assert other.states[-1] < -0.9
    assert problem.solve(0.02, warm_start=other).states[-1] < -0.9
    assert problem.solve(0.02, warm_start=False).states[-1] > 0.9


@both
def test_an_infeasible_problem_is_no_success(solver):
    problem = regulator(solver, state_bounds=(-1, 1), control_bounds=(-0.1, 0.1), horizon=5)
    solution = problem.solve([5, 0])
    assert not solution.success and "state[0] starts at 5, outside" in solution.message
    assert (good := problem.solve([0.1, 0])).success
    assert not problem.solve([0.15, 1.2], warm_start=good).success


@both
def test_what_is_not_finite_is_named_or_stepped_around(solver):
    options = {"horizon": 4, "solver": solver}
    problem = ocp.Problem(
        lambda x, u: jnp.sqrt(x) + u + 9, lambda x, u: 9 * u - jnp.log(u), 1.0, 5.0, **options
    )
    np.testing.assert_allclose(problem.solve(1.0).controls, 1 / 9, rtol=1e-5)
    solution = problem.solve(-1.0)
    assert not solution.success and "the dynamics of state at stage 0" in solution.message
    assert not problem.solve(0.0).success
    assert problem.solve(0.0, states=np.full(5, 12)).success  # the start needs no derivative


@both
def test_a_failing_function_leaves_the_problem_usable(solver):
    @jax.custom_jvp
    def checked(x):
        return failing("too far", x, lambda x: x > 3)

    checked.defjvp(lambda primals, tangents: (checked(*primals), tangents[0]))
    options = {"horizon": 3, "params": 9.0, "solver": solver, "host_callbacks": True}
    problem = ocp.Problem(
        lambda x, u, p: checked(x) + u, lambda x, u, p: (x - p) ** 2 + u**2, 0.0, 0.0, **options
    )
    with pytest.raises(cx.ExecutionError, match="too far") as raised:
        problem.solve(0.0)
    assert not raised.value.result.success and problem.solve(0.0, params=1.0).success


def endless(solver, iterations=10**8):
    """Each of its many iterations gains little."""
    options = {"max_iter": iterations, "tol": 1e-300}
    options |= {"acceptable_iter": 10**8 if solver == "fatrop" else 0}

    def cost(x, u, steep):
        return steep * (u[1] - jnp.sin(u[0])) ** 2 + 1e-6 * (u[0] - 1e4) ** 2 + x**2

    return ocp.Problem(
        lambda x, u, _: x / 2,
        cost,
        0.0,
        [0.0, 0.0],
        params=1e6,
        horizon=200,
        solver=solver,
        options=options,
    )


@both
def test_ctrl_c(solver):
    problem = endless(solver)
    with ctrl_c_after(0.2), pytest.raises(KeyboardInterrupt) as raised:
        problem.solve(0.0)
    assert raised.value.result.nit > 0 and not raised.value.result.success
    assert problem.solve(0.0, controls=np.tile([1e4, 0], (200, 1)), params=0.0).success


@needs_linux
def test_fatrop_runs_without_the_gil():
    problem = endless("fatrop", 1000)
    assert runs_while_the_gil_is_held(lambda: problem.solve(0.0))


@both
def test_it_pickles_and_serves_threads(solver):
    problem, starts = (
        regulator(solver, control_bounds=(-1, 1)),
        np.linspace([-0.3, 0], [0.3, 0.1], 40),
    )
    expected = [problem.solve(x, warm_start=False).fun for x in starts]
    for each in problem, pickle.loads(pickle.dumps(problem)):
        with ThreadPoolExecutor(4) as pool:
            assert [x.fun for x in pool.map(each.solve, starts)] == pytest.approx(
                expected, abs=1e-5
            )


@pytest.mark.skipif(IS_WINDOWS, reason="MinGW's C library keeps descriptors that capfd cannot move")
def test_fatrop_is_quiet_unless_asked(capfd):
    regulator("fatrop").solve([1, 0])
    assert capfd.readouterr() == ("", "")
    regulator("fatrop", options={"print_level": 5}).solve([1, 0])
    assert "inf_pr" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": lambda x, u: u}, r"step must return float64\[2\] for state"),
        ({"cost": lambda x, u: x}, "cost must return one real number"),
        ({"state_bounds": (1, [2, 0])}, r"state_bounds are crossed at state\[1\]"),
        ({"control_bounds": ([0, 0, 0], 1)}, r"shape \(3,\)"),
        ({"constraint_bounds": (0, 1)}, "Pass that function too"),
        ({"horizon": 0}, "no number of stages"),
        ({"stage_params": np.ones(7)}, "a row for each of the 30 stages"),
        ({"options": {"tolerence": 1.0}}, "is unknown"),
        ({"options": {"max_iter": 0.5}}, "takes a count"),
        ({"solver": "snopt"}, "fatrop, ipopt"),
        (
            {"constraints": lambda x, u: x + u, "constraint_bounds": (0, 0)},
            "Stage 0 has 2 equations",
        ),
    ],
)
def test_bad_problems(change, message):
    arguments = {"step": linear, "cost": squares, "state": np.zeros(2), "control": np.zeros(1)}
    with pytest.raises(cx.ArgumentError, match=message):
        ocp.Problem(**arguments | change)


def test_bad_solves(monkeypatch):
    problem = regulator("fatrop")
    for arguments, message in [
        ({"state": [1, 2, 3]}, r"must be float64\[2\]"),
        ({"state": [1, np.nan]}, r"nan at state\[1\]"),
        ({"controls": np.zeros(30)}, r"shape \(30, 1\)"),
        ({"stage_params": 1.0}, "made without stage_params"),
        ({"warm_start": np.zeros(3)}, "A guess goes in"),
    ]:
        with pytest.raises(cx.ArgumentError, match=message):
            problem.solve(**{"state": [1, 0]} | arguments)
    monkeypatch.setenv("CYXLA_FATROP", os.devnull)
    with pytest.raises(cx.NotFound, match=r"pip install.*casadi"):
        regulator("fatrop")


@pytest.mark.parametrize("solver", ["fatrop", "ipopt"])
@pytest.mark.parametrize(
    "wall", [{"state_bounds": (None, [1, None])}, {"constraints": lambda x, u: x[0] ** 3 - 1}]
)
def test_a_limit_that_no_control_reaches_may_be_touched_but_not_crossed(solver, wall):
    """With Euler's steps, the next position follows from the start alone."""
    problem = ocp.Problem(
        lambda x, u: x + 0.1 * jnp.array([x[1], u]),
        lambda x, u: (x[0] - 2) ** 2 + u**2,
        *([0, 0], 0),
        horizon=10,
        solver=solver,
        **wall,
    )
    assert problem.solve([0.9 + 1e-7, 1]).success
    assert not problem.solve([0.9 + 1e-3, 1]).success
