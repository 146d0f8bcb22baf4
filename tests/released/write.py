"""`python write.py`, on the released cyxla, saves files and pickles in the working folder."""

import pickle
from pathlib import Path

import jax.numpy as jnp
import models
import numpy as np
from models import X
from pyscipopt import Model

import cyxla as cx
from cyxla.solvers import cvode, ipopt, scip

jacobian, hessian = cx.sparse_jacobian(models.chain, X), cx.sparse_hessian(models.cubes, X)
compiled = {
    name: cx.compile(case.function, *case.inputs, **case.options)
    for name, case in models.CASES.items()
}
compiled["jacobian"] = cx.compile(jacobian, X, structural_zeros=True)
compiled["hessian"] = cx.compile(hessian, X, structural_zeros=True)
for name, function in compiled.items():
    function.executable.save(f"{name}.cyxla")

program = cx.lower(models.wave, [X])
decay = cvode.Problem(models.decay, X, params=1.0)
nearest = ipopt.Problem(
    models.distance,
    np.zeros(4),
    bounds=(0, None),
    constraints=models.total,
    constraint_bounds=(4, 4),
    params=X,
)
convex, model = scip.Function(models.distance, curvature="convex"), Model()
convex(model, [model.addVar(ub=5) for _ in X], X)  # so that it holds an executable
objects = {
    **{f"executable-{name}": function.executable for name, function in compiled.items()},
    "function": compiled["wave-unrolled"],
    "tree": cx.compile(models.tree, models.TREE, 2, kwargs={"scale": 1.0}, static_argnums=1),
    "program": program,
    "statistics": cx.compile_program(program, disk_cache=False)[1],
    "jacobian": jacobian,
    "hessian": hessian,
    "pointer": cx.function_pointer(jnp.hypot, 0.0, 0.0, convention="scalars"),
    "integrand": cx.low_level_callable(models.wave),
    "cvode": decay,
    "cvode-banded": cvode.Problem(models.diffusion, np.zeros(99), jacobian="banded"),
    "cvode-solution": decay.solve(X, [0, 1], rtol=1e-10, atol=1e-12),
    "ipopt": nearest,
    "ipopt-result": nearest.solve(),
    "scip": convex,
    "error": cx.ArgumentError("a worker's"),
}
for name, value in objects.items():
    Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
print(cx.__version__)
