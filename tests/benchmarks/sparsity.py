"""Time and memory of finding and colouring patterns, and the time of a compiled call.

Run it as `python tests/benchmarks/sparsity.py [VARIABLES ...]`. Each size gets a fresh process.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cyxla as cx
from cyxla import timing
from cyxla.examples._models import cartpole_step
from cyxla.sparse import sparse_hessian, sparse_jacobian


def defects(z):
    """Cart-pole by multiple shooting: `z` holds each stage's state and force, then the end."""
    states = jnp.append(z, 0).reshape(-1, 5)[:, :4]
    return jax.vmap(cartpole_step)(states[:-1], z[4::5]) - states[1:]


def lagrangian(z, multipliers):
    return jnp.sum(z * z) + jnp.vdot(multipliers, defects(z))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def casadi_loop(stages, is_hessian):
    """CasADi's generated C for the stages' own blocks, mapped, with nothing to assemble."""
    import casadi as ca
    from generated_c import GeneratedC
    from workloads import _stage

    both = ca.SX.sym("both", 9)
    z, multipliers = both[:5], both[5:]
    if is_hessian:
        block = ca.tril(ca.hessian(ca.sumsqr(z) + ca.dot(multipliers, _stage(z)), z)[0])
    else:
        block = ca.jacobian(_stage(z), z)
    mapped = ca.Function("stage", [both], [block], {"cse": True}).map(stages)
    whole = ca.MX.sym("whole", 9, stages)
    point = np.random.default_rng(0).normal(size=9 * stages)
    with tempfile.TemporaryDirectory() as folder:
        return GeneratedC(ca.Function("twin", [whole], [mapped(whole)]), point, Path(folder)).loop


def measure(variables, calls):
    stages, random = variables // 5, np.random.default_rng(0)
    z, multipliers = random.normal(size=5 * stages + 4), random.normal(size=4 * stages)
    before, start = peak_megabytes(), time.perf_counter()
    jacobian = sparse_jacobian(defects, z)
    hessian = sparse_hessian(lagrangian, z, multipliers)
    seconds, megabytes = time.perf_counter() - start, peak_megabytes() - before
    print(f"{z.size} variables: both patterns in {seconds:.2f} s and {megabytes:.0f} MB")
    for pattern, arguments in (jacobian, [z]), (hessian, [z, multipliers]):
        line = f"  {pattern.__name__}: {pattern.nnz} entries, {pattern.colors} colours"
        if calls:
            executable = cx.compile(pattern, *arguments, structural_zeros=True).executable
            loops = {
                "cyxla": timing.native_loop(executable, arguments),
                "CasADi": casadi_loop(stages, pattern is hessian),
            }
            for name, call in timing.seconds_per_call(loops).items():
                line += f", {name} {timing.duration(call)}"
        print(line, flush=True)
    return seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variables", type=int, nargs="*", default=[5_000, 50_000])
    parser.add_argument("--calls", action="store_true", help="also time calls, and CasADi's")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        figures = [pool.submit(measure, n, options.calls).result() for n in options.variables]
    seconds, megabytes = np.divide(figures[-1], figures[0])
    print(f"last over first: {seconds:.1f} times the time, {megabytes:.1f} times the memory")


if __name__ == "__main__":
    main()
