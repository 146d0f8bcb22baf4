"""Steps of a quadrotor's controller in closed loop: fatrop and Ipopt, beside CasADi with fatrop.

CasADi's solver is generated whole as C and compiled with -O3 -march=native, for the same libfatrop.
It too starts each step from the last plan, shifted. A step's time is the least of three flights.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import casadi
import numpy as np

from cyxla.solvers.ocp import fatrop

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import quadrotor

N = quadrotor.HORIZON


def casadi_solver(options, folder):
    x, u = casadi.SX.sym("x", 13), casadi.SX.sym("u", 4)
    step = casadi.Function("step", [x, u], [quadrotor.step(x, u, casadi.vcat)], {"cse": True})
    cost = casadi.Function("cost", [x, u], [quadrotor.cost(x, u)])
    w, start = casadi.MX.sym("w", 17 * N + 13), casadi.MX.sym("start", 13)
    stages = casadi.reshape(w[: 17 * N], 17, N)
    xs, us = casadi.horzcat(stages[:13, :], w[17 * N :]), stages[13:, :]
    gaps = xs[:, 1:] - step.map(N)(xs[:, :-1], us)
    total = casadi.sum2(cost.map(N)(xs[:, :-1], us)) + quadrotor.final_cost(xs[:, -1])
    rows = casadi.vertcat(gaps[:, 0], xs[:, 0] - start, casadi.vec(gaps[:, 1:]))
    structure = {"structure_detection": "auto", "equality": [True] * rows.numel()}
    settings = {**structure, "print_time": False, "fatrop": {"print_level": 0, **options}}
    solver = casadi.nlpsol(
        "solver", "fatrop", {"x": w, "p": start, "f": total, "g": rows}, settings
    )
    generator, home = casadi.CodeGenerator("solver.c"), Path(casadi.__file__).parent
    generator.add(solver)
    generator.generate(f"{folder}/")
    flags = [f"-I{home}/include", f"-L{home}", f"-Wl,-rpath,{home}", "-lfatrop", "-lblasfeo"]
    build = [
        "cc",
        "-O3",
        "-march=native",
        "-shared",
        "-fPIC",
        "solver.c",
        "-o",
        "solver.so",
        *flags,
    ]
    subprocess.run(build, cwd=folder, check=True)
    return ctypes.CDLL(f"{folder}/solver.so")


def casadi_controller(solver):
    lower = np.resize([-np.inf] * 13 + [0] * 4, 17 * N + 13)
    upper = np.resize([np.inf] * 13 + [quadrotor.MOST_THRUST] * 4, 17 * N + 13)
    guess = np.resize([*quadrotor.START, *[quadrotor.HOVER] * 4], 17 * N + 13)
    first = guess.copy()
    zeros, duals = np.zeros(13 * N + 13), np.zeros_like(guess)
    arguments = [guess, np.zeros(13), lower, upper, zeros, zeros, duals, zeros]
    results = [np.zeros(size) for size in (guess.size, 1, zeros.size, guess.size, zeros.size, 13)]
    sizes = [ctypes.c_longlong() for _ in range(4)]
    solver.solver_work(*map(ctypes.byref, sizes))
    tables = [np.zeros(size.value + 1, np.int64) for size in sizes]
    for table, arrays in zip(tables, (arguments, results), strict=False):
        table[: len(arrays)] = [array.ctypes.data for array in arrays]
    solver.solver_incref()
    call = [*(ctypes.c_void_p(table.ctypes.data) for table in tables), solver.solver_checkout()]

    def control(state, keep=tables):
        if np.array_equal(state, quadrotor.START):  # a new flight
            guess[:] = first
        arguments[1][:] = guess[:13] = state
        assert solver.solver(*call) == 0
        guess[:] = np.append(results[0][17:], results[0][-17:])
        return results[0][13:17]

    return control


def own_controller(problem):
    def control(state):
        solution = problem.solve(state)
        assert solution.success
        return solution.controls[0]

    return control


def fly(name, controller):
    times = []

    def timed(state):
        start = time.perf_counter()
        thrusts = controller(state)
        times.append(time.perf_counter() - start)
        return thrusts

    for _ in range(3):
        states = quadrotor.closed_loop(timed)
    steps = 1e3 * np.reshape(times, (3, -1)).min(axis=0)
    figures = np.median(steps), steps[1:].max(), steps[0]
    print(f"| {name} | " + " | ".join(f"{x:.2f}" for x in figures) + " |", flush=True)
    return states


def main():
    start = time.perf_counter()
    ours = quadrotor.problem(disk_cache=False)
    print(f"Set-up: {time.perf_counter() - start:.1f} s\n")
    print("| ms | median step | worst warm step | first step |\n|---|--:|--:|--:|")
    flights = [fly("cyxla, fatrop", own_controller(ours))]
    with_ipopt = quadrotor.problem(solver="ipopt")
    flights.append(fly("cyxla, Ipopt", own_controller(with_ipopt)))
    for name, options in (("its defaults", {}), ("cyxla's warm options", fatrop.WARM)):
        with tempfile.TemporaryDirectory() as folder:
            solver = casadi_solver(options, folder)
            flights.append(fly(f"CasADi, {name}", casadi_controller(solver)))
    for flight in flights[1:]:
        np.testing.assert_allclose(flight, flights[0], atol=1e-4)


if __name__ == "__main__":
    main()
