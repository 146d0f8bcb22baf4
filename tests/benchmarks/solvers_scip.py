"""SCIP's time on translated functions, beside the same formulas written in PySCIPOpt."""

import statistics
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pyscipopt

from cyxla.solvers import scip

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from global_problems import PROBLEMS, build

SEEDS = range(3)


def seconds(problem, translated):
    times = []
    for seed in SEEDS:
        model = build(problem, translated)
        model.setParam("randomization/randomseedshift", seed)
        start = time.perf_counter()
        model.optimize()
        times.append(time.perf_counter() - start)
        assert np.isclose(model.getObjVal(), problem.optimum, rtol=2e-5), model.getObjVal()
    return statistics.median(times)


def seconds_to_build(count):
    model = pyscipopt.Model()
    x = [model.addVar(lb=-2, ub=2) for _ in range(count)]
    start = time.perf_counter()
    terms = scip.Function(lambda x, c: jnp.sum(jnp.sin(c * x) + 0.1 * (x - c) ** 2))
    scip.set_objective(model, terms(model, x, np.linspace(1, 2, count)))
    return time.perf_counter() - start


def main():
    print(f"10,000 terms build in {seconds_to_build(10_000):.2f} s")
    ratios = []
    for name, problem in PROBLEMS.items():
        ours, theirs = (seconds(problem, translated) for translated in (True, False))
        ratios.append(ours / theirs)
        print(f"{name:20} {ours:7.3f} s  PySCIPOpt {theirs:7.3f} s  {ratios[-1]:5.2f}", flush=True)
    print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
