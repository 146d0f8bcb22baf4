"""What the tests of SCIP share."""

import pyscipopt

from cyxla.solvers import scip


def new_model(count=0, **kind):
    model = pyscipopt.Model()
    model.hideOutput()
    model.setParam("limits/time", 20)
    return model, [model.addVar(**kind) for _ in range(count)]


def solved(model):
    scip.optimize(model)
    assert model.getStatus() == "optimal"
    return model.getObjVal()


def convex(function, **options):
    return scip.Function(function, curvature="convex", **options)
