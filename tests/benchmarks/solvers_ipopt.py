"""Swings a cart-pole up by multiple shooting, and times Ipopt's callbacks beside two peers."""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np
from generated_c import FLAGS
from workloads import _stage

from cyxla.examples._models import cartpole_step
from cyxla.solvers import ipopt
from cyxla.solvers.ipopt.library import SEARCH, open_ipopt
from cyxla.sparse import sparse_hessian, sparse_jacobian

HORIZON = 2.0
OPTIONS = {"print_level": 0, "sb": "yes", "honor_original_bounds": "yes"}
_random = np.random.default_rng(0)
WEIGHTS = [_random.normal(size=s) / s[1] ** 0.5 for s in [(128, 5), (128, 128), (4, 128)]]
CASES = {
    "plain100": (100, False),
    "plain1000": (1000, False),
    "network100": (100, True),
    "network1000": (1000, True),
}
CALLBACKS = {
    "objective": "f",
    "gradient": "grad_f",
    "constraints": "g",
    "jacobian": "jac_g",
    "hessian": "hess_l",
}


class Run(NamedTuple):
    optimum: float
    iterations: int
    callbacks: dict[str, float]  # seconds
    seconds: float


class SwingUp:
    """The variables are the forces, and then the states."""

    def __init__(self, stages: int, network: bool) -> None:
        self.stages, self.network, self.h = stages, network, HORIZON / stages
        states = np.outer(np.linspace(0, 1, stages + 1), [0, np.pi, 0, 0])
        upper = np.tile([2, np.inf, np.inf, np.inf], (stages + 1, 1))
        lower = -upper
        lower[[0, -1]] = upper[[0, -1]] = states[[0, -1]]
        pairs = [(0, states), (-20, lower), (20, upper)]
        self.trees = [{"forces": np.full(stages, float(u)), "states": s} for u, s in pairs]
        self.vectors = [np.concatenate(list(tree.values()), axis=None) for tree in self.trees]

    def step(self, state, force):
        after = cartpole_step(state, force, self.h)
        if not self.network:
            return after
        hidden = jnp.tanh(WEIGHTS[1] @ jnp.tanh(WEIGHTS[0] @ jnp.append(state, force) / 10))
        return after + self.h * (WEIGHTS[2] @ hidden)

    def effort(self, x):
        return self.h * jnp.sum(x["forces"] ** 2)

    def defects(self, x):
        return jax.vmap(self.step)(x["states"][:-1], x["forces"]) - x["states"][1:]


def with_cyxla(case: SwingUp, folder: Path) -> Callable[[], Run]:
    problem = ipopt.Problem(
        case.effort,
        case.trees[0],
        bounds=tuple(case.trees[1:]),
        constraints=case.defects,
        constraint_bounds=(0, 0),
        library=SEARCH.in_wheels()[0],
        disk_cache=False,
    )

    def run() -> Run:
        result = problem.solve()
        assert result.success, result.message
        spent = {name: callback.seconds for name, callback in result.callbacks.items()}
        return Run(result.fun, result.nit, spent, result.seconds)

    return run


def with_casadi(case: SwingUp, folder: Path) -> Callable[[], Run]:
    """One stage in scalars, and a network in matrices; mapped, generated as C and compiled."""
    z = ca.SX.sym("z", 5)
    stage = ca.Function("stage", [z], [_stage(z, case.h)], {"cse": True})
    if case.network:
        z, (first, second, last) = ca.MX.sym("z", 5), map(ca.DM, WEIGHTS)
        learned = last @ ca.tanh(second @ ca.tanh(first @ z / 10))
        stage = ca.Function("learned", [z], [stage(z) + case.h * learned])
    x = ca.MX.sym("x", case.vectors[0].size)
    forces, states = x[: case.stages], ca.reshape(x[case.stages :], 4, -1)
    defects = stage.map(case.stages)(ca.vertcat(states[:, :-1], forces.T)) - states[:, 1:]
    nlp = {"x": x, "f": case.h * ca.sumsqr(forces), "g": ca.vec(defects)}
    options = {"ipopt": OPTIONS, "print_time": False, "record_time": True, "calc_lam_p": False}
    symbolic, generator = ca.nlpsol("nlp", "ipopt", nlp, options), ca.CodeGenerator("nlp")
    generator.add(symbolic.oracle())
    for name in symbolic.get_function():
        generator.add(symbolic.get_function(name))
    source, library = folder / "nlp.c", folder / "nlp.so"
    source.write_text(generator.dump())
    compiler = os.environ.get("CC", "gcc")
    subprocess.run([compiler, *FLAGS, "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    solver = ca.nlpsol("compiled", "ipopt", os.fspath(library), options)

    def run() -> Run:
        x0, lower, upper = case.vectors
        optimum, stats = (
            float(solver(x0=x0, lbx=lower, ubx=upper, lbg=0, ubg=0)["f"]),
            solver.stats(),
        )
        assert stats["success"], stats["return_status"]
        spent = {name: stats[f"t_wall_nlp_{theirs}"] for name, theirs in CALLBACKS.items()}
        return Run(optimum, stats["iter_count"], spent, stats["t_wall_total"])

    return run


def _view(address: int, size: int, kind=ctypes.c_double) -> np.ndarray:
    return np.frombuffer((kind * size).from_address(address), kind)


def with_jit(case: SwingUp, folder: Path) -> Callable[[], Run]:
    """Python callbacks on `jax.jit`, with the same sparse derivatives as cyxla has."""
    (x0, lower, upper), m = case.vectors, 4 * case.stages
    zeros, spent = np.zeros(m), dict.fromkeys(CALLBACKS, 0.0)

    def tree(x):
        return {"forces": x[: case.stages], "states": x[case.stages :].reshape(-1, 4)}

    def effort(x):
        return case.effort(tree(x))

    def defects(x):
        return case.defects(tree(x)).ravel()

    def callback(name: str, function, types: str, out: int):
        jitted = jax.jit(function)
        jitted(*([x0, 1.0, zeros] if name == "hessian" else [x0]))

        def call(n, x, _, *rest):
            start = time.perf_counter()
            if rest[out] is None:
                for address, indices in zip(
                    rest[-4:], (function.rows, function.cols), strict=False
                ):
                    _view(address, function.nnz, ctypes.c_int)[:] = indices
                return True
            weights = (rest[0], _view(rest[2], m)) if name == "hessian" else ()
            values = np.asarray(jitted(_view(x, n), *weights))
            _view(rest[out], values.size)[:] = values
            spent[name] += time.perf_counter() - start
            return True

        kinds = {"i": ctypes.c_int, "p": ctypes.c_void_p, "d": ctypes.c_double}
        return ctypes.CFUNCTYPE(ctypes.c_bool, *map(kinds.get, "ipi" + types))(call)

    jacobian = sparse_jacobian(defects, x0)
    hessian = sparse_hessian(lambda x, s, y: s * effort(x) + y @ defects(x), x0, 1.0, zeros)
    callbacks = [
        callback("objective", effort, "pp", -2),
        callback("constraints", defects, "ipp", -2),
        callback("gradient", jax.grad(effort), "pp", -2),
        callback("jacobian", jacobian, "iipppp", -2),
        callback("hessian", hessian, "dipiipppp", -2),
    ]
    api, iterations = open_ipopt(SEARCH.in_wheels()[0]), []
    count = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int, ctypes.c_int)(
        lambda _, iteration: iterations.append(iteration) or True
    )

    def run() -> Run:
        x, optimum = x0.copy(), ctypes.c_double()
        spent.update(dict.fromkeys(spent, 0.0))
        sides = [x0.size, lower.ctypes.data, upper.ctypes.data, m, *[zeros.ctypes.data] * 2]
        problem = api.CreateIpoptProblem(*sides, jacobian.nnz, hessian.nnz, 0, *callbacks)
        api.set_options(problem, OPTIONS)
        api.SetIntermediateCallback(problem, count)
        start = time.perf_counter()
        status = api.IpoptSolve(problem, x.ctypes.data, None, ctypes.byref(optimum), *[None] * 4)
        seconds = time.perf_counter() - start
        api.FreeIpoptProblem(problem)
        assert status == 0, status
        return Run(optimum.value, iterations[-1], dict(spent), seconds)

    return run


def build(name: str, folder: Path) -> dict[str, tuple[Callable[[], Run], float]]:
    """Each way's solve, and the seconds that it took to build."""
    case, built = SwingUp(*CASES[name]), {}
    for way, make in {"cyxla": with_cyxla, "CasADi": with_casadi, "jax.jit": with_jit}.items():
        start = time.perf_counter()
        built[way] = make(case, folder), time.perf_counter() - start
    return built


def report(name: str, built: dict[str, tuple[Callable[[], Run], float]], rounds: int) -> None:
    """Prints each way's best solve. They take turns, and must find the same optimum."""
    runs = [{way: run() for way, (run, _) in built.items()} for _ in range(rounds)]
    best = {w: min((r[w] for r in runs), key=lambda r: sum(r.callbacks.values())) for w in built}
    for way, run in best.items():
        np.testing.assert_allclose(run.optimum, best["cyxla"].optimum, rtol=1e-6)
        total = sum(run.callbacks.values())
        cells = [f"{1e3 * s:.2f}" for s in (*map(run.callbacks.get, CALLBACKS), total, run.seconds)]
        cells.insert(-1, f"{total / sum(best['cyxla'].callbacks.values()):.2f}")
        print(
            f"| {name} | {way} | {run.iterations} | {' | '.join(cells)} | {built[way][1]:.1f} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; by default, all")
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case named {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    print("Milliseconds in one solve. The ratio is the time in callbacks over cyxla's.\n")
    print(f"| case | way | iterations | {' | '.join(CALLBACKS)} | all | ratio | solve | build |")
    print("|---|---" + "|--:" * 10 + "|")
    for name in options.names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            report(name, build(name, Path(folder)), options.rounds)


if __name__ == "__main__":
    main()
