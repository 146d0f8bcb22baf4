"""Whole solves as C source, built against the solver alone."""

import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from solver_models import HS071, HS071_X, failing, rosenbrock

import cyxla as cx
from cyxla.solvers import ipopt, ocp
from cyxla.solvers.ipopt.library import SEARCH

WHEEL = Path(SEARCH.in_wheels()[0]).parent
LIBRARIES = {"fatrop": ["-lfatrop", "-lblasfeo"], "ipopt": ["-lipopt"]}
LOOP = Path(__file__).parents[2] / "docs/examples/mpc/loop.c"


def run(source, main, solver, libraries=None):
    """The numbers that a program prints."""
    if isinstance(main, str):
        text = f'#include <stdio.h>\n#include "{source.stem}.h"\nint main(void) {{\n{main}\n}}\n'
        (main := source.with_name("main.c")).write_text(text)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-fsanitize=undefined"]
    linking = libraries or [f"-L{WHEEL}", f"-Wl,-rpath,{WHEEL}", *LIBRARIES[solver]]
    program = source.with_name("program")
    subprocess.run(
        ["cc", *strict, f"-I{source.parent}", main, source, "-o", program, *linking, "-lm"],
        check=True,
    )
    done = subprocess.run([program], check=True, capture_output=True, text=True, env={})
    assert not done.stderr
    return np.array(done.stdout.split(), float)


def swing(x, u, target):
    rate = x[1] + 0.1 * (u - jnp.sin(x[0]))
    return jnp.array([x[0] + 0.1 * rate, rate])


def miss(x, u, target):
    return (x[0] - target) ** 2 + 0.1 * x[1] ** 2 + 0.01 * u**2


@pytest.mark.parametrize("solver", LIBRARIES)
def test_a_c_program_runs_a_closed_loop(tmp_path, solver):
    problem = ocp.Problem(swing, miss, [0, 0], 0, control_bounds=(-2, 2), params=0.0, solver=solver)
    source, _ = problem.export(tmp_path / "mpc.c")
    assert run(source, LOOP, solver).tolist() == [3.142]


@pytest.mark.parametrize("solver", LIBRARIES)
def test_c_plans_as_python_does_and_tells_of_failure(tmp_path, solver):
    problem = ocp.Problem(
        lambda x, u, p, s: swing(x, u, s),
        lambda x, u, p, s: miss(x, u, s) * p["int"],
        *([0, 0], 0),
        horizon=8,
        state_bounds=([None, -0.5], [None, 0.5]),
        constraints=lambda x, u, p, s: u**2 + x[1] - p["state"],
        params={"int": 2, "state": 4.0},
        stage_params=np.ones(8),
        solver=solver,
    )
    main = """
        my_mpc_solver *solver = my_mpc_create();
        double states[9][2] = {{0}}, x[2] = {0, 0}, controls[8], most = 1, far[2] = {0, 9};
        my_mpc_report report;
        for (int k = 0; k < 3; k++) {
          printf("%d ", my_mpc_solve(solver, x, NULL, &most, NULL, *states, controls, &report));
          printf("%.17g %.17g %d ", report.fun, controls[0], report.iterations);
          x[0] = states[1][0], x[1] = states[1][1];
        }
        printf("%d ", my_mpc_solve(solver, far, NULL, NULL, NULL, NULL, NULL, NULL));
        my_mpc_reset(solver);
        printf("%d ", my_mpc_solve(solver, x, NULL, NULL, NULL, NULL, NULL, NULL));
        my_mpc_destroy(solver);
    """
    printed, state = run(problem.export(tmp_path / "my mpc.c")[0], main, solver), [0, 0]
    rows = printed[:12].reshape(3, 4)
    for row in rows:
        plan = problem.solve(state, params={"int": 2, "state": 1.0})
        np.testing.assert_allclose(row[:3], [0, plan.fun, plan.controls[0]], atol=1e-5)
        state = plan.states[1]
    assert rows[2, 3] < rows[0, 3] and printed[12:].tolist() == [1, 0]


MINIMISE = """
    nlp_solver *solver = nlp_create();
    double x[NLP_START_SIZE];
    nlp_report report;
    for (int k = 0; k < NLP_START_SIZE; k++) x[k] = nlp_start[k];
    printf("%d ", nlp_solve(solver, x, &report));
    for (int k = 0; k < NLP_START_SIZE; k++) printf("%.17g ", x[k]);
    nlp_destroy(solver);
"""
SCALED = {
    "objective": lambda x: x[1],
    "x0": [1e-12, 1],
    "bounds": ([0.5e-12, None], [1.5e-12, None]),
    "constraints": lambda x: x[1] - 1e12 * x[0],
    "constraint_bounds": (0, 0),
}
QUASI_NEWTON = {"hessian_approximation": "limited-memory", "output_file": "", "max_iter": 500}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (HS071, HS071_X),
        (SCALED, [0, 0.5]),
        ({"objective": rosenbrock, "x0": np.zeros(3)}, [1] * 3),
        ({"objective": rosenbrock, "x0": np.zeros(3), "options": QUASI_NEWTON}, [1] * 3),
    ],
)
def test_a_nonlinear_program(tmp_path, arguments, expected):
    source, _ = ipopt.Problem(**arguments).export(tmp_path / "nlp.c")
    np.testing.assert_allclose(run(source, MINIMISE, "ipopt"), [0, *expected], atol=1e-5)


@pytest.mark.system_solvers
def test_with_ipopt_3_11(tmp_path):
    source, _ = ipopt.Problem(**HS071).export(tmp_path / "nlp.c")
    printed = run(source, MINIMISE, "ipopt", ["-l:libipopt.so.1"])
    np.testing.assert_allclose(printed, [0, *HS071_X], atol=1e-5)


def test_an_option_stays_text(tmp_path):
    log = tmp_path / 'a"b\\??/é %s.txt'.replace("/", "")
    options = {"output_file": log, "file_print_level": 5}
    source, _ = ipopt.Problem(**HS071 | {"bounds": (1, 2)}, options=options).export(
        tmp_path / "nlp.c"
    )
    assert run(source, MINIMISE, "ipopt")[0] == 1 and "infeasib" in log.read_text()


def test_what_cannot_be_exported_writes_nothing(tmp_path):
    with pytest.raises(cx.ArgumentError, match=r"End .* in \.c"):
        ipopt.Problem(**HS071).export(tmp_path / "nlp.so")
    calling = ipopt.Problem(
        lambda x, p: x**2 + failing("", p), 1.0, params=1.0, host_callbacks=True
    )
    with pytest.raises(cx.Unsupported, match="callback"):
        calling.export(tmp_path / "nlp.c")
    assert not list(tmp_path.iterdir())
