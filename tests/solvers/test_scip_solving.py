"""Failures during a solve, and solves on threads."""

import ctypes
import gc
import signal
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from building import python
from scip_models import convex, new_model, solved
from solver_models import failing

import cyxla as cx
from cyxla.solvers import scip


def test_a_failure_at_any_point_is_raised_and_leaves_the_model_usable(capfd):
    calls, limit = [], []

    def is_due(_):
        calls.append(None)
        return limit and len(calls) > limit[0]

    def cost(x, c):
        return jnp.sum(jnp.cosh(x - failing("broken", c, is_due)))

    model, x = new_model(3, lb=-4, ub=4)
    model.chgVarType(x[0], "I")
    scip.set_objective(model, convex(cost, host_callbacks=True)(model, x, 0.25))
    gc.collect()
    calls.clear()
    assert solved(model) == pytest.approx(2 + np.cosh(0.25), abs=1e-5)
    model.freeTransform()
    for count in (0, 1, 3, 10, 20, 25, 30):
        limit[:], calls[:] = [count], []
        with pytest.raises(cx.ExecutionError, match="broken"):
            scip.optimize(model)
        assert len(calls) == count + 1
    limit.clear()
    assert solved(model) == pytest.approx(2 + np.cosh(0.25), abs=1e-5)
    assert "ERROR" not in "".join(capfd.readouterr())


def test_pyscipopts_own_optimize_prints_the_reason():
    printed = python("""
        import os, pyscipopt
        from cyxla.solvers import scip

        os.dup2(1, 2)
        model = pyscipopt.Model()
        x = model.addVar(ub=4)
        scip.set_objective(model, scip.Function(lambda x: x**3, curvature="convex")(model, x))
        model.chgVarLb(x, -9)
        try:
            model.optimize()
        except Exception as error:
            print(error, flush=True)
        os._exit(0)
    """)
    assert "declared curvature" in printed and "unspecified error" in printed


def sigint_handler():
    """As the kernel knows it. `signal.getsignal` tells only what Python last set."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return get(signal.SIGINT)


def test_many_threads_solve_and_leave_ctrl_c_to_python():
    distance = convex(lambda x, centre: jnp.sum((x - centre) ** 2))
    models = [new_model(2, lb=-4, ub=4) for _ in range(70)]
    for model, x in models:
        model.addCons(x[0] + x[1] >= 2)
        model.chgVarType(x[0], "I")
        scip.set_objective(model, distance(model, x, 0.0))
    before = sigint_handler()
    threads = [threading.Thread(target=scip.optimize, args=(model,)) for model, _ in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [model.getObjVal() for model, _ in models] == pytest.approx([2] * 70, abs=1e-5)
    assert not models[0][0].getParam("nlp/disable")
    assert sigint_handler() == before
