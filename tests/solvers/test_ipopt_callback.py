"""`callback=`, `args=`, and how a result prints."""

import jax.numpy as jnp
import numpy as np
import pytest
from solver_models import HS071, rosenbrock

import cyxla as cx
from cyxla.solvers import ipopt


def test_the_callback_sees_every_iterate():
    seen = []
    result = ipopt.minimize(lambda x: rosenbrock(x["v"]), {"v": [-1.2, 1]}, callback=seen.append)
    assert result.success and [state.nit for state in seen] == list(range(result.nit + 1))
    assert seen[0].x["v"].tolist() == [-1.2, 1] and seen[0].fun == pytest.approx(24.2)
    np.testing.assert_array_equal(seen[-1].x["v"], result.x["v"])
    assert np.all(np.diff([state.fun for state in seen]) <= 0)


def stop(state):
    if state.nit == 3:
        raise StopIteration


@pytest.mark.parametrize("callback", [lambda state: state.nit == 3, stop])
def test_it_stops_the_solve(callback):
    seen, problem = [], ipopt.Problem(**HS071)
    result = problem.solve(callback=lambda state: seen.append(state) or callback(state))
    assert (result.success, result.status, result.nit) == (False, 5, 3)
    np.testing.assert_allclose(result.x, seen[-1].x, atol=1e-7)
    assert problem.solve().success


def test_its_error_is_raised_with_the_last_iterate():
    problem = ipopt.Problem(**HS071)
    with pytest.raises(ZeroDivisionError) as raised:
        problem.solve(callback=lambda state: 0 / (state.nit - 2))
    assert raised.value.result.nit == 2 and problem.solve().success
    with pytest.raises(cx.ArgumentError, match="callback must be a function"):
        problem.solve(callback=[])


def test_args_go_to_each_function_that_takes_them():
    def objective(x, centre, kind):
        return jnp.sum((x - centre) ** {"square": 2}[kind])

    common = {"args": (np.array([1.0, 3.0]), "square"), "constraint_bounds": (0, 0)}
    plain = ipopt.minimize(objective, [0, 0], constraints=lambda x: x[0] - x[1], **common)
    taking = ipopt.minimize(objective, [0, 0], constraints=lambda x, c, _: x[0] - c[1], **common)
    np.testing.assert_allclose([plain.x, taking.x], [[2, 2], [3, 3]])
    assert ipopt.minimize(
        lambda x, p, a: (x - p / a) ** 2, 0.0, params=6.0, args=2
    ).x == pytest.approx(3)


def test_a_result_prints_as_a_short_table():
    lines = repr(ipopt.minimize(rosenbrock, np.zeros(500), options={"max_iter": 2})).splitlines()
    fields = dict(line.strip().split(": ", 1) for line in lines)
    assert fields["message"] == "The limit max_iter was reached." and fields["nit"] == "2"
    assert "..." in fields["x"] and max(map(len, lines)) <= 100
