"""Work for the CPU starts none of JAX's backends. The accelerator here is a mock that notes it."""

import pytest
from building import python

SPY = """
import os
os.environ.pop("JAX_PLATFORMS", None)
import jax, jax.extend.backend, jax.numpy as jnp, numpy as np
import cyxla as cx
from cyxla.direct import targets

def start():
    print("started")
    raise RuntimeError("a mock")

jax.extend.backend.register_backend_factory("accelerator", start, priority=900)
x = np.array([1.0, 2.0])
"""

WORK = {
    "engines": """
def f(x):
    with jax.ensure_compile_time_eval():
        table = jnp.cumsum(jnp.arange(2.0))
    noise = jax.random.normal(jax.random.key(0), (2,))
    return jnp.linalg.solve(jnp.diag(x), table + noise)

for way in ({}, {"generator": "kernels"}, {"engine": "pjrt"}, {"target": "x86-64-v2"}):
    if "target" not in way or targets.HOST == "x86_64":
        cx.compile(f, x, **way)(x)
cx.lower(jnp.cumsum, [x], platform="cuda")
""",
    "sparse": """
assert cx.sparse_jacobian(jnp.sin, x, pattern=np.eye(2, dtype=bool)).matrix(x).nnz == 2
assert cx.compile(cx.sparse_hessian(jnp.prod, x), x)(x).size
""",
    "solvers": """
from cyxla.solvers import cvode, ipopt, scip
import pyscipopt

assert ipopt.minimize(lambda x: x @ x, x, constraints=jnp.sum, constraint_bounds=(1, 1)).success
assert cvode.solve(lambda t, y: (t < 0.5) - y, x, [0, 1]).success
model = pyscipopt.Model()
model.hideOutput()
scip.Function(jnp.exp, curvature="convex")(model, model.addVar(ub=1))
cx.low_level_callable(lambda x: x * x)
""",
    "callbacks": """
def f(x):
    jax.debug.callback(lambda x: None, x)
    return jax.pure_callback(jnp.negative, x, x)

assert cx.compile(f, x, host_callbacks=True)(x).tolist() == [-1, -2]
""",
}


@pytest.mark.parametrize("work", WORK)
def test_no_backend_starts_until_jax_itself_needs_one(work):
    after = "print('done')\nprint(jnp.ones(2).sum())"
    assert python(SPY + WORK[work] + after) == "done\nstarted\n2.0\n"
