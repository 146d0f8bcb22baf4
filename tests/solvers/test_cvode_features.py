"""Events, sensitivities and sparse matrices. Each test runs on CVODE, and as a residual on IDA.

Figures marked as published are the output of the examples that come with SUNDIALS 6.4.
"""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from solver_models import ctrl_c_after, failing, robertson

import cyxla as cx
from cyxla.solvers import cvode, ida

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def as_residual(rhs):
    return lambda t, y, rate, *params: jax.tree.map(jnp.subtract, rate, rhs(t, y, *params))


@pytest.fixture(params=["cvode", "ida"])
def make(request):
    if request.param == "cvode":
        return cvode.Problem
    return lambda rhs, y0, **options: ida.Problem(as_residual(rhs), y0, **options)


def fall(t, y):
    return jnp.array([y[1], -10.0])


def swing(t, y):
    return jnp.array([y[1], -y[0]])


def test_an_event_stops_the_solve(make):
    problem = make(fall, [5.0, 0.0], events=lambda t, y: y[0])
    solution = problem.solve([5.0, 0.0], [0, 0.5, 2, 3], **TIGHT)
    assert (solution.success, solution.status, solution.reached) == (True, 2, 2)
    np.testing.assert_allclose(solution.event_times, [1])
    np.testing.assert_allclose(solution.event_states, [[0, -10]], atol=1e-7)
    assert np.isnan(solution.y[2:]).all() and "stopped at t = 1, where events" in solution.message
    none = problem.solve([5.0, 0.0], [0, 0.5])
    assert none.status == 0 and none.event_states.shape == (0, 2)
    thrown = problem.solve([0.0, 5.0], [0, 9], **TIGHT)  # a zero at the start is no crossing
    np.testing.assert_allclose(thrown.event_times, [1])


@pytest.mark.parametrize(("direction", "turns"), [(0, [1, 3, 5]), (-1, [1, 5]), (1, [3])])
@pytest.mark.parametrize("sign", [1, -1])
def test_recorded_events_have_a_direction(make, direction, turns, sign):
    events = {"events": lambda t, y: y[0], "terminal": False, "direction": direction}
    times = sign * np.linspace(0, 9, 7)
    solution = make(swing, [1.0, 0.0], **events).solve([1.0, 0.0], times, **TIGHT)
    np.testing.assert_allclose(solution.event_times, sign * np.pi / 2 * np.array(turns), rtol=1e-7)
    np.testing.assert_allclose(solution.y[:, 0], np.cos(times), atol=1e-7)


def test_events_as_scipy_writes_them_with_pytrees_and_params(make):
    def apex(t, y, p):
        return y["speed"]

    apex.terminal, y0 = False, {"height": 0.0, "speed": 10.0}
    problem = make(
        lambda t, y, p: {"height": y["speed"], "speed": -p},
        y0,
        params=10.0,
        events=[apex, lambda t, y, p: y["height"] + 3 * p],
    )
    solution = problem.solve(y0, [0, 9], params=5.0, **TIGHT)
    np.testing.assert_allclose(solution.event_times, [2, 2 + 10**0.5])
    np.testing.assert_allclose(solution.event_states["height"], [10, -15])
    assert solution.event_indices.tolist() == [0, 1] and "events[1]" in solution.message


def test_events_at_a_requested_time_a_breakpoint_and_a_floor(make):
    def rhs(t, y):
        return jnp.where(t < 2, -1.0, 1.0)

    events = {"events": lambda t, y: jnp.array([t - 2, y, t - 3]), "terminal": [False, False, True]}
    solution = make(rhs, 1.0, **events).solve(1.0, [0, 2, 3, 4], nonnegative=True, **TIGHT)
    found = dict(zip(solution.event_indices[::-1], solution.event_times[::-1], strict=True))
    assert found == pytest.approx({1: 1, 0: 2, 2: 3}) and list(solution.event_indices).count(0) == 1
    np.testing.assert_allclose(solution.y, [1, 0, 1, np.nan], atol=1e-8)


def test_robertson_has_the_published_roots(make):
    events = {"events": lambda t, y: jnp.array([y[0] - 1e-4, y[2] - 0.01]), "terminal": False}
    problem = make(robertson, [1, 0, 0], **events)
    solution = problem.solve([1, 0, 0], [0, 0.4, 4e3, 4e10], atol=[1e-10, 1e-14, 1e-8])
    np.testing.assert_allclose(solution.event_times, [2.6391e-1, 2.0790e7], rtol=1e-3)
    published = [[9.851641e-1, 3.386242e-5, 1.480205e-2], [1.832299e-1, 8.944378e-7, 8.167692e-1]]
    np.testing.assert_allclose(solution.y[1:3], published, rtol=1e-3)


@pytest.mark.parametrize("jacobian", ["dense", "banded", "sparse", "krylov"])
def test_robertson_has_the_published_sensitivities(make, jacobian):
    def rhs(t, y, p):
        slow, fast = -p[0] * y[0] + p[1] * y[1] * y[2], p[2] * y[1] ** 2
        return jnp.array([slow, -slow - fast, fast])

    problem = make(rhs, [1, 0, 0], params=[0.04, 1e4, 3e7], sensitivities=True, jacobian=jacobian)
    solution = problem.solve([1, 0, 0], [0, 40], atol=[1e-8, 1e-14, 1e-6])
    published = [
        [-4.2475, 4.5913e-5, 4.2475],
        [1.3731e-5, -2.3573e-10, -1.3730e-5],
        [-2.2883e-9, -1.1380e-13, 2.2884e-9],
    ]
    np.testing.assert_allclose(solution.sensitivities[1].T, published, rtol=1e-3)
    assert problem.jacobian == jacobian and solution.initial_sensitivities is None


def test_sensitivities_have_the_shapes_and_trees_of_a_jacobian(make):
    matrix, y0 = np.array([[-1.0, 2.0], [-0.5, -0.3]]), {"pair": np.array([1.0, 2.0]), "sum": 0.0}
    params = {"matrix": matrix, "power": 2, "rate": 0.7}

    def rhs(t, y, p):
        return {"pair": p["matrix"] @ y["pair"], "sum": p["rate"] ** p["power"]}

    problem = make(rhs, y0, params=params, sensitivities="all")
    solution = problem.solve(y0, [0, 1, 2], **TIGHT)
    by_params, by_start = solution.sensitivities, solution.initial_sensitivities
    assert by_params["pair"]["matrix"].shape == (3, 2, 2, 2) and by_params["sum"]["power"] is None
    change = scipy.linalg.expm_frechet(matrix, np.array([[0.0, 1], [0, 0]]))[1] @ y0["pair"]
    np.testing.assert_allclose(by_params["pair"]["matrix"][1, :, 0, 1], change, rtol=1e-7)
    np.testing.assert_allclose(by_params["sum"]["rate"], [0, 1.4, 2.8], rtol=1e-7)
    np.testing.assert_allclose(
        by_start["pair"]["pair"][2], scipy.linalg.expm(2 * matrix), rtol=1e-6
    )
    np.testing.assert_allclose(by_start["sum"]["sum"], 1)


def infusion(t, y, p):
    return p[2] * ((p[0] <= t) & (t < p[0] + p[1])) + (t >= 7) - p[3] * y**2


@pytest.mark.parametrize("times", [[0, 2.5, 10], [8, 6, 1.9]])
def test_sensitivities_follow_jumps_that_the_parameters_move(make, times):
    params, y0 = np.array([2, 1.5, 3, 0.02]), 4.0
    problem = make(infusion, y0, params=params, sensitivities=True)
    found = problem.solve(y0, times, **TIGHT).sensitivities
    for k, step in enumerate(1e-4 * np.diag(params)):
        up, down = (problem.solve(y0, times, params=params + s * step, **TIGHT).y for s in (1, -1))
        np.testing.assert_allclose(found[:, k], (up - down) / (2 * step[k]), rtol=1e-3, atol=1e-5)


def test_a_jump_that_meets_another_has_no_derivative(make):
    problem = make(infusion, 0.0, params=[6.0, 1.0, 3.0, 0.0], sensitivities=True)
    solution = problem.solve(0.0, [0, 6.5, 9], **TIGHT)
    expected = [[-3, 0, 0.5], [np.nan, np.nan, 1]]
    np.testing.assert_allclose(solution.sensitivities[1:, :3], expected, atol=1e-6)
    assert "After t = 7 there is no derivative by params[1]" in solution.message


def test_an_empty_element_forgets_its_past(make):
    problem = make(lambda t, y, p: jnp.where(t < 3, -p, p), 1.0, params=1.0, sensitivities="all")
    solution = problem.solve(1.0, [0, 0.5, 2, 5], nonnegative=True)
    np.testing.assert_allclose(solution.y, [1, 0.5, 0, 2], atol=1e-5)
    np.testing.assert_allclose(solution.sensitivities, [0, -0.5, 0, 2], atol=1e-5)
    np.testing.assert_allclose(solution.initial_sensitivities, [1, 1, 0, 0], atol=1e-5)


def test_sensitivities_warn_of_a_switch_on_the_state(make):
    with pytest.warns(UserWarning, match="compares or rounds a function of the state"):
        make(lambda t, y: jnp.where(y > 1, 1.0, 2.0), 0.0, sensitivities="y0")


def diffusion(t, u):
    return sum(jnp.roll(u, s, axis) - u for axis in range(u.ndim) for s in (1, -1)) * 100


@pytest.mark.parametrize(
    ("shape", "jacobian", "form"),
    [
        ((12,), "auto", "dense"),
        ((2000,), "auto", "sparse"),
        ((100, 100), "auto", "krylov"),
        ((24, 24, 24), "auto", "krylov"),
        ((40, 40), "sparse", "sparse"),
    ],
)
def test_periodic_grids(make, shape, jacobian, form):
    u0 = np.random.default_rng(0).normal(size=shape)
    problem = make(diffusion, u0, jacobian=jacobian)
    rates = sum(np.meshgrid(*(2 * np.cos(2 * np.pi * np.fft.fftfreq(n)) - 2 for n in shape)))
    exact = np.fft.ifftn(np.fft.fftn(u0) * np.exp(100 * 0.3 * rates)).real
    np.testing.assert_allclose(problem.solve(u0, [0, 0.3], atol=1e-7).y[1], exact, atol=1e-5)
    assert problem.jacobian == form


@pytest.mark.parametrize("seed", range(4))
def test_sparse_matrices_that_need_pivoting(make, seed):
    random, size = np.random.default_rng(seed), 60
    fast = random.normal(size=(size, size)) * (random.random((size, size)) < 0.04) * 1e5
    fast[0] = random.normal(size=size)
    matrix, y0 = fast - fast.T - 1e-3 * np.eye(size), random.normal(size=size)
    # It starts in a steady state that drifts, so that steps are long and the diagonal is small.
    rhs = lambda t, y: matrix @ (y - y0 * (1 + t)) + y0  # noqa: E731
    solution = make(rhs, y0, jacobian="sparse").solve(y0, [0, 100], max_steps=2000)
    np.testing.assert_allclose(solution.y[1], 101 * y0, atol=1e-4)


def test_an_iteration_that_fails_gives_way_to_the_factors(make):
    def rhs(t, u):  # fast waves about a state that drifts, which an incomplete LU cannot follow
        v = u - u0 * (1 + t**2)
        return 1e7 * sum(jnp.roll(v, 1, k) - jnp.roll(v, -1, k) for k in range(3)) - v + 2 * t * u0

    u0 = np.random.default_rng(0).normal(size=(11, 11, 11))
    problem = make(rhs, u0)
    solution = problem.solve(u0, [0, 1], max_steps=100)
    np.testing.assert_allclose(solution.y[1], 2 * u0, atol=1e-5)
    assert problem.jacobian == "krylov"
    alone = make(rhs, u0, jacobian="krylov").solve(u0, [0, 1], max_steps=100)
    assert alone.counts["convergence_failures"] > solution.counts["convergence_failures"]


def test_advection_and_diffusion_as_published(make):
    dx, dy = 2 / 11, 1 / 6
    x, y = np.meshgrid(dx * np.arange(1, 11), dy * np.arange(1, 6), indexing="ij")

    def rhs(t, u):
        v = jnp.pad(u, 1)
        left, right, below, above = v[:-2, 1:-1], v[2:, 1:-1], v[1:-1, :-2], v[1:-1, 2:]
        spread = (left - 2 * u + right) / dx**2 + (below - 2 * u + above) / dy**2
        return spread + 0.25 * (right - left) / dx

    u0 = x * (2 - x) * y * (1 - y) * np.exp(5 * x * y)
    solution = make(rhs, u0, jacobian="sparse").solve(u0, [0, 0.1, 0.3, 0.6])
    published = [8.954716e1, 4.132889, 2.979829e-1, 7.830425e-3]
    np.testing.assert_allclose(abs(solution.y).max(axis=(1, 2)), published, atol=5e-5)


def test_everything_pickles_and_serves_threads(make):
    u0 = np.sin(np.arange(80.0))
    options = {"events": lambda t, u, p: u[1] - 0.5, "sensitivities": True, "jacobian": "sparse"}
    problem = make(lambda t, u, p: p * diffusion(t, u), u0, params=0.01, **options)
    first = problem.solve(u0, [0, 1, 9])
    with ThreadPoolExecutor(3) as pool:
        problems = [problem, problem, pickle.loads(pickle.dumps(problem))]
        for again in pool.map(lambda each: each.solve(u0, [0, 1, 9]), problems):
            np.testing.assert_array_equal(again.sensitivities, first.sensitivities)
            assert again.event_times == first.event_times
    assert pickle.loads(pickle.dumps(first)).status == 2


def test_a_failing_event_and_ctrl_c_leave_the_problem_usable(make):
    def event(t, y):
        return failing("too late", t, lambda t: (t > 5) & (t < 1e3)) + 1

    problem = make(swing, [1.0, 0.0], events=event, host_callbacks=True)
    with pytest.raises(cx.ExecutionError, match=r"events failed.*too late") as raised:
        problem.solve([1, 0], [0, 1, 9])
    assert raised.value.result.reached == 2 and problem.solve([1, 0], [0, 1]).success
    endless = make(swing, [1.0, 0.0], events=lambda t, y: y[0] + 2)
    with ctrl_c_after(0.1), pytest.raises(KeyboardInterrupt):
        endless.solve([1, 0], [0, 1e12], max_steps=2**60, **TIGHT)
    assert endless.solve([1, 0], [0, 1]).success


def test_an_event_that_is_nan_is_no_success(make):
    solution = make(fall, [5.0, 0.0], events=lambda t, y: jnp.sqrt(y[0]) + 1).solve([5, 0], [0, 2])
    assert not solution.success and "events was not finite" in solution.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": 3}, "events must be a JAX function"),
        ({"events": lambda t, y: y[0] > 0}, "must be real numbers"),
        ({"events": lambda t, y: y, "direction": [1, 1, 1]}, r"direction has the shape \(3,\)"),
        ({"events": lambda t, y: y, "terminal": 2}, "True or False"),
        ({"terminal": True}, "Pass events"),
        ({"sensitivities": True}, "there are none"),
        ({"sensitivities": "yes"}, "is unknown"),
    ],
)
def test_bad_input(make, options, message):
    with pytest.raises(cx.ArgumentError, match=message):
        make(swing, [1.0, 0.0], **options)
