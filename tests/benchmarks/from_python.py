"""Calls from Python: `cx.jit`, conversions, `cx.vectorize` beside numba, and a sampler."""

import functools
import math
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numba
import numpy as np
import walnutpie
from jax.flatten_util import ravel_pytree

import cyxla as cx
from cyxla import timing

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import eight_schools

jax.config.update("jax_enable_x64", True)
RANDOM = np.random.default_rng(0)


def seconds(**calls):
    return timing.seconds_per_call({name: timing.python_loop(f) for name, f in calls.items()})


def row(name, *values):
    print(f"| {name} | " + " | ".join(values) + " |", flush=True)


def calls():
    six, large = dict.fromkeys("abcdef", 1.5), {f"leaf{k}": np.ones(4) for k in range(89)}

    def halve(tree):
        return jax.tree.map(lambda x: x / 2, tree)

    cases = {
        "an array of 3": (jnp.sin, np.ones(3)),
        "three numbers": (lambda a, b, c: a * b + c, 1.0, 2.0, 3.0),
        "a dictionary of six numbers, in and out": (halve, six),
        "a dictionary of 89 arrays": (halve, large),
        "the same, by `cx.hold`": (halve, cx.hold(large)),
    }
    row("call", "`cx.compile`", "`cx.jit`", "`jax.jit`")
    for name, (function, *arguments) in cases.items():
        made = cx.compile(function, *arguments), cx.jit(function), jax.jit(function)
        each = (functools.partial(f, *arguments) for f in made)
        row(name, *map(timing.duration, seconds(**dict(zip("abc", each, strict=True))).values()))


def conversions():
    sine, x = cx.compile(jnp.sin, np.ones(3)), np.ones(3)
    given = {
        "float32": x.astype(np.float32),
        "integers": np.arange(3),
        "a list": [1.0, 2.0, 3.0],
        "strided": np.ones(6)[::2],
        "a JAX array": jnp.ones(3),
    }
    times = seconds(
        none=functools.partial(sine, x), **{k: functools.partial(sine, v) for k, v in given.items()}
    )
    row("converted from", "adds")
    for name in given:
        row(name, timing.duration(times[name] - times["none"]))


def c_norm(v, out):
    out[0] = math.sqrt(v[0] ** 2 + v[1] ** 2 + v[2] ** 2)


def c_cross(a, b, out):
    out[0], out[1] = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2]
    out[2] = a[0] * b[1] - a[1] * b[0]


def c_haversine(a, b, out):
    north, east = math.sin((a[0] - b[0]) / 2), math.sin((a[1] - b[1]) / 2)
    out[0] = math.sqrt(north**2 + math.cos(a[0]) * math.cos(b[0]) * east**2)


def haversine(a, b):
    north, east = jnp.sin((a - b) / 2)
    return jnp.sqrt(north**2 + jnp.cos(a[0]) * jnp.cos(b[0]) * east**2)


def c_softmax(x, out):
    top, total = x.max(), 0.0
    for k in range(len(x)):
        out[k] = math.exp(x[k] - top)
        total += out[k]
    for k in range(len(x)):
        out[k] /= total


def c_quadratic(matrix, x, out):
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total += x[i] * matrix[i, j] * x[j]
    out[0] = total


GUFUNCS = {
    "norm of 3": (jnp.linalg.norm, c_norm, "(n)->()", [(3,)]),
    "cross product": (jnp.cross, c_cross, "(n),(n)->(n)", [(3,), (3,)]),
    "haversine": (haversine, c_haversine, "(n),(n)->()", [(2,), (2,)]),
    "softmax of 10": (jax.nn.softmax, c_softmax, "(n)->(n)", [(10,)]),
    "quadratic form of 4": (lambda m, x: x @ m @ x, c_quadratic, "(n,n),(n)->()", [(4, 4), (4,)]),
}


def gufuncs():
    row("numba's time over ours", "100 items", "10,000", "1,000,000")
    for name, (function, kernel, signature, cores) in GUFUNCS.items():
        types = [numba.types.Array(numba.float64, len(core), "A") for core in [*cores, (1,)]]
        ours = cx.vectorize(function, signature=signature)
        theirs, ratios = numba.guvectorize([tuple(types)], signature)(kernel), []
        for count in 100, 10_000, 1_000_000:
            arrays = [RANDOM.uniform(size=(count, *core)) for core in cores]
            np.testing.assert_allclose(ours(*arrays), theirs(*arrays), atol=1e-12)
            times = seconds(
                ours=functools.partial(ours, *arrays), theirs=functools.partial(theirs, *arrays)
            )
            ratios.append(f"{times['theirs'] / times['ours']:.2f}")
        row(name, *ratios)


def sampling():
    function, start = eight_schools.density()
    flat, unravel = ravel_pytree(start)
    jitted = jax.jit(jax.value_and_grad(lambda x: function(unravel(x))))

    def best(density):
        times = []
        for _ in range(3):
            begin = time.perf_counter()
            walnutpie.walnuts_pyfunc(density, num_params=flat.size, seed=1, refresh=0)
            times.append(time.perf_counter() - begin)
        return min(times)

    ours, theirs = best(cx.log_density(function, start)), best(jitted)
    print(f"Eight schools: {ours:.3f} s, and {theirs:.2f} s by jax.jit: {theirs / ours:.0f} times")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["calls", "conversions", "gufuncs", "sampling"]:
        globals()[part]()
        print()
