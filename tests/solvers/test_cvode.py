import pickle
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import compile_native
from scipy.linalg import expm
from solver_models import ctrl_c_after, failing, robertson, runs_while_the_gil_is_held

import cyxla as cx
from cyxla.solvers import cvode
from cyxla.solvers.cvode.library import SEARCH

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


@pytest.fixture(scope="module")
def decay():
    return cvode.Problem(lambda t, y, rate: -rate * y, np.ones(2), params=1.0)


def test_robertson_reaches_its_reference_in_float64(way):
    with jax.enable_x64(False):
        solution = cvode.solve(robertson, [1, 0, 0], [0, 40], **TIGHT, **way)
        assert not jax.enable_x64.value
    assert solution.success and solution.counts["jacobian"] > 0
    reference = [[1, 0, 0], [0.7158270687, 0.9185534765e-5, 0.2841637457]]
    np.testing.assert_allclose(solution.y, reference, rtol=1e-7)


@pytest.mark.parametrize("method", ["bdf", "adams"])
@pytest.mark.parametrize("jacobian", ["auto", "numeric", "none"])
def test_a_forced_oscillator_as_a_pytree(method, jacobian):
    def rhs(t, y, p):
        return {"x": y["v"], "v": p["force"] * jnp.cos(2 * t) - y["x"]}

    times, start = np.linspace(0, 5, 7), {"x": 0.0, "v": 0.0}
    options = {"params": {"force": 3.0}, "method": method, "jacobian": jacobian}
    solution = cvode.solve(rhs, start, times, **options, **TIGHT)
    np.testing.assert_allclose(solution.y["x"], np.cos(times) - np.cos(2 * times), atol=1e-7)


@pytest.mark.parametrize(
    ("jacobian", "bandwidths"), [("auto", (2, 1)), ("dense", None), ((3, 3), (2, 1))]
)
def test_each_entry_of_an_unsymmetric_jacobian_is_in_its_place(jacobian, bandwidths):
    random = np.random.default_rng(0)
    bands = {-2: 3e4, -1: -1e4, 1: 4e3}
    matrix = sum(np.diag(v * random.uniform(0.5, 1, 30 - abs(k)), k) for k, v in bands.items())
    matrix -= np.diag(abs(matrix).sum(axis=1) + 1)

    def rhs(t, y):
        parts = (np.diag(matrix, k) * y[max(k, 0) : 30 + min(k, 0)] for k in (-2, -1, 0, 1))
        return 1e3 + sum(jnp.pad(p, (max(-k, 0), max(k, 0))) for k, p in enumerate(parts, -2))

    problem = cvode.Problem(rhs, np.ones(30), jacobian=jacobian)
    solution = problem.solve(np.ones(30), [0, 1e-4, 100], **TIGHT)
    rest = np.linalg.solve(matrix, np.full(30, -1e3))
    expected = [rest + expm(t * matrix) @ (1 - rest) for t in solution.t]
    np.testing.assert_allclose(solution.y, expected, rtol=1e-6, atol=1e-8)
    assert problem.bandwidths == bandwidths
    # With a misplaced entry the answer is still right, but Newton's method keeps failing.
    assert solution.counts["convergence_failures"] == 0


@pytest.mark.parametrize(
    "times",
    [
        [2],
        [0, 0],
        [1, 1, 2, 2, 3, 3],
        [3, 2, -1],
        [0.3, 0.1 + 0.2],
        [0.3, 0.1 + 0.2, 1],
        [0, 1 - 1e-16, 1],
        [1.7e12, 1.7e12 + 1e-3, 1.7e12 + 1],
        [1e16 + 8, 1e16],
    ],
)
def test_times_may_repeat_crowd_or_run_backwards(decay, times):
    solution = decay.solve([1, 2], times, params=0.5, **TIGHT)
    expected = np.outer(np.exp(-0.5 * np.subtract(times, times[0])), [1, 2])
    np.testing.assert_allclose(solution.y, expected, rtol=1e-7)


def test_rhs_gets_the_true_time_far_from_zero():
    ramp = cvode.Problem(lambda t, y: jnp.sqrt(1e6 + 1 - t), 0.0)
    assert ramp.solve(0.0, [1e6, 1e6 + 1], **TIGHT).y[1] == pytest.approx(2 / 3)
    assert "from the first time, 1000000" in ramp.solve(0.0, [1e6, 1e6 + 2], max_steps=999).message


def test_a_cvode_that_runs_on_to_the_stop_time_as_6_6_does(tmp_path):
    source, real = tmp_path / "hasty.c", SEARCH.in_wheels()[0]
    source.write_text(f"""
        #include <dlfcn.h>
        int CVodeGetCurrentTime(void *, double *);
        int CVode(void *memory, double to, void *y, double *at, int task) {{
          __typeof__(&CVode) real = dlsym(dlopen("{real}", RTLD_NOW), "CVode");
          int status = real(memory, to, y, at, task);
          double now;
          CVodeGetCurrentTime(memory, &now);
          return status == 0 && now > 1 - 1e-12 ? real(memory, 1, y, at, task) : status;
        }}
    """)
    linking = [real, f"-Wl,-rpath,{Path(real).parent}", "-ldl"]
    hasty = compile_native(tmp_path / "hasty.so", source, "-shared", "-fPIC", *linking)
    times = np.linspace(0, 1, 101)
    solution = cvode.solve(lambda t, y: 1.0, 0.0, times, library=hasty)
    np.testing.assert_allclose(solution.y, times, atol=1e-12)


@pytest.mark.parametrize("times", [[0, 1], [0, 1 - 1e-16, 1]])
def test_rhs_is_not_called_beyond_the_last_time(times):
    def rhs(t, y):
        return failing("beyond", t, lambda t: t > 1)

    solution = cvode.solve(rhs, 0.0, times, host_callbacks=True, jacobian="numeric", **TIGHT)
    np.testing.assert_allclose(solution.y, np.square(times) / 2, atol=1e-8)


def test_max_step_size_finds_a_pulse():
    pulse = cvode.Problem(lambda t, y: jnp.exp(-(((t - 70) / 0.1) ** 2)), 0.0)
    solution = pulse.solve(0.0, [0, 100], max_step_size=0.1, **TIGHT)
    assert solution.y[-1] == pytest.approx(0.1 * np.pi**0.5)


def test_an_infinite_slope_does_not_stop_it():
    solution = cvode.solve(lambda t, y: jnp.array([-jnp.sqrt(y[0]), -y[1]]), [0, 1], [0, 1])
    np.testing.assert_allclose(solution.y[-1], [0, np.exp(-1)], atol=1e-5)


def test_a_failure_is_told_and_unreached_rows_are_nan(capfd):
    solution = cvode.solve(lambda t, y: jnp.sqrt(1 - t), 0.0, [0, 0.5, 2, 3], max_steps=999)
    assert (solution.success, solution.reached) == (False, 2)
    assert solution.y[1] == pytest.approx(2 / 3 * (1 - 0.5**1.5), rel=1e-4)
    assert np.isnan(solution.y[2:]).all()
    assert "At t = " in solution.message and "not finite" in solution.message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rate", [1e30, 1e55, 1e100, 1e200, 1e300])
def test_a_rate_that_dwarfs_the_tolerances(rate):
    def rhs(t, y):
        return jnp.array([-rate * y[0], rate * y[0] - 0.01 * y[1]])

    solution = cvode.solve(rhs, [1, 0], [0, 100])
    assert solution.success
    np.testing.assert_allclose(solution.y[1], [0, np.exp(-1)], atol=1e-4)
    assert not cvode.solve(rhs, [1, 0], [0, 100], jacobian="none", max_steps=999).success


def test_rates_whose_rounding_swamps_the_state_give_no_wrong_success():
    def rhs(t, y, rate):
        fast = rate * y[0] * abs(y[0])
        return jnp.array([-fast, fast - 0.01 * y[1]])

    problem = cvode.Problem(rhs, [1, 0], params=1.0)
    for rate in np.geomspace(1e28, 1e70, 40):  # any of them may fail
        solution = problem.solve([1, 0], [0, 100], params=rate, rtol=1e-3, atol=1e-3, max_steps=999)
        assert not solution.success or abs(solution.y[1, 1] - np.exp(-1)) < 0.02


@pytest.mark.parametrize(
    ("rhs", "options"),
    [
        (lambda t, y: 1e308, {}),
        (lambda t, y: 1e308, {"jacobian": "none"}),
        (lambda t, y: -y, {"max_step_size": 1e-320}),
    ],
)
def test_no_success_without_a_finite_state_at_the_last_time(rhs, options):
    solution = cvode.solve(rhs, 1.0, [0, 100], max_steps=999, **options)
    assert (solution.success, solution.reached) == (False, 1) and np.isnan(solution.y[1])


def test_times_so_small_that_cvode_cannot_compare_them():
    times = np.array([0, 1e-300, 1e-200, 1e-170, 1])
    solution = cvode.solve(lambda t, y: 1e200, 0.0, times)
    np.testing.assert_allclose(solution.y, 1e200 * times, rtol=1e-6)


@pytest.mark.parametrize("jacobian", ["auto", "numeric"])
@pytest.mark.parametrize("rate", [1e6, 1e12])
def test_a_stiffness_that_fades_does_not_freeze_the_state(jacobian, rate):
    def rhs(t, y):
        return 1e-3 * t**2 - rate * jnp.exp(-50 * t) * (y - 1)

    solution = cvode.solve(rhs, 1.0, [0, 10], jacobian=jacobian)
    assert solution.y[1] == pytest.approx(4 / 3, rel=1e-3)


def test_a_matrix_that_memory_cannot_hold_is_no_crash():
    problem = cvode.Problem(lambda t, y: -y, np.ones(40_000), jacobian="numeric")
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**32, before[1]))
    try:
        with pytest.raises(MemoryError, match="matrices of 40000 equations"):
            problem.solve(np.ones(40_000), [0, 1])
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_too_many_steps(decay):
    solution = decay.solve([1, 1], [0, 10], max_steps=3)
    assert not solution.success and "max_steps" in solution.message


def test_a_failing_program_raises_with_the_rows_so_far():
    def rhs(t, y):
        return 0 * failing("too late", t, lambda t: t > 5) - y

    with pytest.raises(cx.ExecutionError, match=r"rhs failed.*too late") as caught:
        cvode.solve(rhs, 1.0, [0, 1, 9], host_callbacks=True)
    assert caught.value.result.y[1] == pytest.approx(np.exp(-1), rel=1e-4)


def test_ctrl_c_stops_a_solve(decay):
    with pytest.raises(KeyboardInterrupt) as caught, ctrl_c_after(0.3):
        decay.solve([1, 1], [0, 1e9], max_step_size=1e-3, max_steps=np.inf)
    assert caught.value.result.reached == 1


def test_callbacks_need_no_gil(decay):
    assert runs_while_the_gil_is_held(
        lambda: decay.solve([1, 1], [0, 2], max_step_size=1e-6, max_steps=np.inf)
    )


def test_threads_share_an_unpickled_problem(decay):
    copy, rates = pickle.loads(pickle.dumps(decay)), np.linspace(0, 2, 64)
    with ThreadPoolExecutor(4) as pool:
        ends = pool.map(lambda r: copy.solve([1, 1], [0, 1], params=r, **TIGHT).y[-1, 0], rates)
    np.testing.assert_allclose(list(ends), np.exp(-rates), rtol=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y0": [1, 2, 3]}, r"must be float64\[2\]"),
        ({"y0": [1, np.nan]}, r"nan at y0\[1\]"),
        ({"y0": [1, 1j]}, "complex"),
        ({"times": 5.0}, r"pass \[0, T\]"),
        ({"times": []}, "starts with the time"),
        ({"times": [0, 2, 1]}, r"times\[2\] = 1.0 follows 2.0"),
        ({"times": [0, np.inf]}, "finite"),
        ({"times": np.array([0, 1], "timedelta64[ms]")}, "must hold numbers"),
        ({"rtol": -1}, "rtol"),
        ({"rtol": None}, "rtol"),
        ({"atol": [1, 2, 3]}, "atol has the shape"),
        ({"atol": [1, np.nan]}, r"nan for y0\[1\]"),
        ({"method": "rk4"}, "adams, bdf"),
        ({"max_steps": 0}, "max_steps"),
        ({"params": [1.0, 2.0]}, "'params' must be"),
    ],
)
def test_bad_input_to_solve(decay, change, message):
    with pytest.raises(cx.ArgumentError, match=message):
        decay.solve(**{"y0": [1, 1], "times": [0, 1]} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rhs": lambda t, y: y[:2]}, r"must return float64\[3\] for y0"),
        ({"rhs": None}, "must be a JAX function"),
        ({"y0": []}, "no numbers"),
        ({"y0": "abc"}, "must hold numbers"),
        ({"jacobian": (0, 0)}, r"bandwidths are \(1, 2\)"),
        ({"jacobian": "full"}, "auto, dense"),
        ({"y0": np.ones(2**16), "rhs": lambda t, y: y, "jacobian": "dense"}, "32 GiB.*auto"),
        ({"reltol": 1}, "no keyword 'reltol'"),
    ],
)
def test_bad_problems(change, message):
    with pytest.raises(cx.ArgumentError, match=message):
        cvode.solve(**{"rhs": robertson, "y0": [1, 0, 0], "times": [0, 1]} | change)


@pytest.mark.parametrize(("options", "drops"), [({}, True), ({"structural_zeros": False}, False)])
def test_structural_zeros_are_dropped_unless_that_is_declined(options, drops):
    solution = cvode.solve(lambda t, y: 0 * jnp.log(y) - y, -1.0, [0, 1], **options)
    assert solution.success is drops
