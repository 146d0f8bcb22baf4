"""The package's example workloads, each with a twin in CasADi.

A workload maps one flat float64 vector to dense float64 results.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from cyxla.examples import network_grad


class Workload(NamedTuple):
    function: Callable[..., Any]
    point: np.ndarray
    twin: Callable[[ca.SX], list[ca.SX]]
    stages: int = 1  # CasADi maps the twin over this many equal parts of the point

    def casadi(self) -> ca.Function:
        """CasADi's fastest ordinary form. Transposing the results makes their memory row-major."""
        x = ca.SX.sym("x", self.point.size // self.stages)
        results = [ca.densify(result.T) for result in self.twin(x)]
        single = ca.Function("twin" if self.stages == 1 else "stage", [x], results, {"cse": True})
        if self.stages == 1:
            return single
        columns = ca.MX.sym("columns", x.numel(), self.stages)
        return ca.Function("twin", [columns], single.map(self.stages).call([columns]))


def _robertson(y):
    slow, fast = -0.04 * y[0] + 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [ca.vertcat(slow, -slow - fast, fast)]


def _rosenbrock(x):
    return ca.sum1(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _hs071_hessian(z):
    x, weights = z[:4], z[4:]
    objective = x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]
    constraints = weights[0] * (x[0] * x[1] * x[2] * x[3]) + weights[1] * ca.sum1(x * x)
    return [ca.hessian(weights[2] * objective + constraints, x)[0]]


def _stage(z, h=0.02):
    def rate(s):
        sin, cos, spin = ca.sin(s[1]), ca.cos(s[1]), s[3] * s[3]
        mass = 1 + 0.3 * sin * sin
        push = z[4] + 0.3 * sin * (0.5 * spin + 9.81 * cos)
        turn = -z[4] * cos - 0.15 * spin * cos * sin - 1.3 * 9.81 * sin
        return ca.vertcat(s[2], s[3], push / mass, turn / (0.5 * mass))

    slopes = [rate(z[:4])]
    for step in (h / 2, h / 2, h):
        slopes.append(rate(z[:4] + step * slopes[-1]))
    return z[:4] + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])


def _stage_jacobian(z):
    return [ca.jacobian(_stage(z), z)]


def _rollout_gradient(forces):
    state, cost = ca.SX([0, 3, 0, 0]), 0
    for force in ca.vertsplit(forces):
        state = _stage(ca.vertcat(state, force))
        cost += ca.sumsqr(state)
    return [ca.gradient(cost, forces)]


def _network(x):
    hidden = ca.tanh(ca.DM(network_grad.second) @ ca.tanh(ca.DM(network_grad.first) @ x))
    return ca.sum1(ca.DM(network_grad.last) * hidden)


def _cholesky(x):
    a = ca.reshape(x, 4, 4).T
    return [ca.chol(a @ a.T + ca.SX.eye(4)).T]


def _with_gradient(model):
    def twin(x):
        value = model(x)
        return [value, ca.gradient(value, x)]

    return twin


_TWINS = {
    "sin3": (lambda x: [ca.sin(x) * 2], 1),
    "robertson": (_robertson, 1),
    "rosenbrock10_grad": (_with_gradient(_rosenbrock), 1),
    "rosenbrock1000_grad": (_with_gradient(_rosenbrock), 1),
    "rosenbrock10_hessian": (lambda x: [ca.hessian(_rosenbrock(x), x)[0]], 1),
    "hs071_hessian": (_hs071_hessian, 1),
    "stage_jacobian": (_stage_jacobian, 1),
    "shooting100_jacobian": (_stage_jacobian, 100),
    "shooting1000_hessian": (lambda z: [ca.hessian(ca.sum1(_stage(z)), z)[0]], 1000),
    "rollout50_grad": (_rollout_gradient, 1),
    "network_grad": (_with_gradient(_network), 1),
    "cholesky4": (_cholesky, 1),
}


def _workload(name: str) -> Workload:
    example = importlib.import_module(f"cyxla.examples.{name}")
    return Workload(example.f, *example.args, *_TWINS[name])


WORKLOADS = {name: _workload(name) for name in _TWINS}
