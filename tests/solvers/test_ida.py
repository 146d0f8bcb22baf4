"""Equations with algebraic variables. Published figures are from the examples of SUNDIALS 6.4."""

import jax.numpy as jnp
import numpy as np
import pytest
from solver_models import runs_while_the_gil_is_held
from systems import needs_linux

import cyxla as cx
from cyxla.solvers import ida

TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def robertson(t, y, rate):
    slow = -0.04 * y[0] + 1e4 * y[1] * y[2]
    return jnp.array([slow - rate[0], -slow - 3e7 * y[1] ** 2 - rate[1], jnp.sum(y) - 1])


@pytest.mark.parametrize("jacobian", ["auto", "banded", "sparse"])
def test_robertson_as_published(jacobian):
    solution = ida.solve(
        robertson,
        [1, 0, 0.5],
        [0, 0.4, 40, 4e5],
        atol=1e-12,
        events=lambda t, y: y[2] - 0.01,
        terminal=False,
        jacobian=jacobian,
    )
    published = [
        [1, 0, 0],
        [9.8517e-1, 3.3864e-5, 1.4794e-2],
        [7.1579e-1, 9.1838e-6, 2.8420e-1],
        [4.9369e-3, 1.9842e-8, 9.9506e-1],
    ]
    np.testing.assert_allclose(solution.y, published, rtol=5e-4, atol=1e-12)
    np.testing.assert_allclose(solution.event_times, [2.6402e-1], rtol=1e-4)


@pytest.mark.parametrize("options", [{"atol": 1e-14}, {"rtol": 1e-4, "nonnegative": True}])
def test_robertson_in_one_long_span(options):
    solution = ida.solve(robertson, [1, 0, 0], [0, 4e10], **options)
    assert solution.success and solution.y[1, 0] == pytest.approx(5.2083e-8, abs=1e-8)


@pytest.mark.parametrize("jacobian", ["auto", "sparse", "krylov"])
def test_heat_on_a_square_as_published(jacobian):
    def residual(t, u, rate):
        spread = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        return {
            "edges": [u[0], u[-1], u[1:-1, 0], u[1:-1, -1]],
            "inside": rate[1:-1, 1:-1] - 81 * spread,
        }

    bump = 4 * np.linspace(0, 1, 10) * np.linspace(1, 0, 10)
    u0 = np.where(np.outer(bump, bump), np.outer(bump, bump), 0.1)
    solution = ida.solve(residual, u0, [0, 0.01, 0.04, 0.16], jacobian=jacobian)
    published = [9.75461e-1, 8.24602e-1, 4.71178e-1, 4.53754e-2]
    np.testing.assert_allclose(solution.y.max(axis=(1, 2)), published, atol=1e-3)
    assert abs(solution.y[:, 0]).max() < 1e-12


@pytest.mark.parametrize("guess", [-3.0, 0.0, 2.0])
def test_a_poor_guess_for_a_diode(guess):
    def residual(t, y, rate):
        current = 1e-9 * jnp.expm1(y["diode"] / 0.026)
        return rate["stored"] + current, y["stored"] - y["diode"] - 100 * current

    solution = ida.solve(residual, {"stored": 5.0, "diode": guess}, [0, 1], **TIGHT)
    stored, diode = solution.y["stored"], solution.y["diode"]
    assert stored[0] == 5 and stored[1] < 4.96
    np.testing.assert_allclose(diode + 1e-7 * np.expm1(diode / 0.026), stored, rtol=1e-7)


def floating_capacitor(t, u, rate, p):
    """Between two resistors, so that neither of its ends is algebraic alone."""
    current = p * (rate[0] - rate[1])
    return jnp.array([u[0] - jnp.where(t < 1, 1.0, 3.0) + current, u[1] - current])


def test_a_singular_mass_matrix_with_a_jump_and_sensitivities():
    times = np.array([0, 0.5, 2])
    solution = ida.solve(floating_capacitor, [7, 7], times, params=0.1, sensitivities=True, **TIGHT)
    ages = np.array([times, np.where(times > 1, times - 1, 1e3)])
    lows = np.array([[0.5], [1]]) * np.exp(-ages / 0.2)
    np.testing.assert_allclose(solution.y[:, 1], lows.sum(0), atol=1e-7)
    np.testing.assert_allclose(solution.y.sum(1), [1, 1, 3], atol=1e-7)
    np.testing.assert_allclose(solution.sensitivities[:, 1], (lows * ages).sum(0) / 0.02, atol=1e-5)


def test_a_mass_matrix_among_the_params():
    def residual(t, y, rate, mass):
        return mass @ rate - jnp.array([-y[1], y[1] - 2 * y[0]])

    solution = ida.solve(residual, [1.0, 0.0], [0, 1], params=np.diag([1.0, 0]), **TIGHT)
    np.testing.assert_allclose(solution.y, np.outer(np.exp([0, -2]), [1, 2]), rtol=1e-6)


def test_an_algebraic_variable_jumps_across_an_event():
    def residual(t, y, rate):
        return jnp.array([rate[0] - y[1], y[1] - jnp.where(t < 2, -1.0, 1.0)])

    solution = ida.solve(residual, [0, 0], [0, 1, 3], events=lambda t, y: y[1], direction=1)
    np.testing.assert_allclose(solution.event_times, [2])
    np.testing.assert_allclose(solution.event_states, [[-2, 1]], rtol=1e-6)


def test_rate0_chooses_among_rates():
    problem = ida.Problem(lambda t, y, rate: rate**2 - 4, 0.0)
    ends = [problem.solve(0.0, [0, 1], rate0=guess).y[1] for guess in (1.0, -1.0)]
    assert ends == pytest.approx([2, -2])


def test_times_that_repeat_or_nearly_do():
    times = [1, 1, 1 + 2e-16, 2]
    solution = ida.solve(lambda t, y, rate: rate + y, 1.0, times, **TIGHT)
    np.testing.assert_allclose(solution.y, np.exp(1 - np.array(times)), rtol=1e-7)
    assert ida.solve(robertson, [1, 0, 7], [0]).y.tolist() == [[1, 0, 0]]


def test_losing_the_solution_is_no_success():
    residual = lambda t, y, rate: jnp.array([rate[0] + 1, y[1] ** 2 - y[0]])  # noqa: E731
    solution = ida.solve(residual, [1, 2], [0, 0.75, 2], max_steps=5000)
    assert not solution.success and solution.reached == 2 and np.isnan(solution.y[2]).all()
    negative = ida.solve(
        lambda t, y, r: [r[0] + 1, y[1] - y[0]], [1, 1], [0, 2], nonnegative=[False, True]
    )
    assert not negative.success and "nonnegative element negative" in negative.message


@needs_linux
def test_it_runs_without_the_gil():
    problem = ida.Problem(lambda t, y, rate: rate - jnp.array([y[1], -y[0]]), [1.0, 0.0])
    assert runs_while_the_gil_is_held(lambda: problem.solve([1, 0], [0, 3e4], **TIGHT))


def pendulum(t, y, rate):
    position, speed, tension = y[:2], y[2:4], y[4]
    force = -tension * position - jnp.array([0, 9.8])
    return rate[:2] - speed, rate[2:4] - force, position @ position - 1


@pytest.mark.parametrize(
    ("residual", "y0", "message"),
    [
        (
            lambda t, y, r: jnp.array([r[0], y[1] ** 2 + 1]),
            [0, 3],
            r"inconsistent.*residual\[1\] is 10",
        ),
        (lambda t, y, r: jnp.array([r[0] - jnp.log(y[0]), y[1]]), [-1, 3], r"residual\[0\] is nan"),
        (pendulum, [1, 0, 0, 0, 0], r"index above 1: residual\[2\]"),
        (lambda t, y, r: jnp.array([r[0], y[0]]), [0, 3], r"determine y0\[1\]"),
        (lambda t, y, r: r[0], [0, 3], "returns 1 numbers, but y0 has 2"),
        (lambda t, y, r: y, [0, 3], "does not use rate"),
    ],
)
def test_bad_input(residual, y0, message):
    with pytest.raises(cx.ArgumentError, match=message):
        ida.solve(residual, y0, [0, 1])
