"""Published nonconvex problems, written from their statements, with their known optima.

Each is a function of a list `x` and of a module `m` with `sin`, `cos`, `exp`, `log` and `sqrt`, so
that the same formula runs in JAX and in PySCIPOpt. It returns the objective, the values that must
be at most 0, and those that must be 0. The sources are Dixon and Szegő (1978), Hock and
Schittkowski (1981; "hs"), the CEC 2006 suite ("g"), Floudas and others (1999), Haverly (1978),
Kocis and Grossmann (1988), and Sandgren (1990).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import pyscipopt

from cyxla.solvers import scip


class Problem(NamedTuple):
    formula: Callable
    bounds: list
    optimum: float
    integers: tuple


PROBLEMS = {}


def problem(bounds, optimum, integers=()):
    def register(formula):
        PROBLEMS[formula.__name__] = Problem(formula, bounds, optimum, tuple(integers))

    return register


@problem([(-3, 3), (-2, 2)], -1.0316285)
def six_hump_camel(x, m):
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2, [], []


@problem([(-5, 10), (0, 15)], 0.3978874)
def branin(x, m):
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * m.cos(x[0]) + 10, [], []


@problem([(0, 1)] * 3, -3.86278)
def hartmann3(x, m):
    widths = [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    wells = (
        depth * m.exp(-sum(a * (v - p / 1e4) ** 2 for a, p, v in zip(row, at, x, strict=True)))
        for depth, row, at in zip([1, 1.2, 3, 3.2], widths, centres, strict=True)
    )
    return -sum(wells), [], []


@problem([(0, 10)] * 4, -10.1532)
def shekel5(x, m):
    centres = [[4] * 4, [1] * 4, [8] * 4, [6] * 4, [3, 7, 3, 7]]
    wells = (
        1 / (c + sum((v - p) ** 2 for v, p in zip(x, at, strict=True)))
        for c, at in zip([0.1, 0.2, 0.2, 0.4, 0.4], centres, strict=True)
    )
    return -sum(wells), [], []


@problem([(-5, 5)] * 5, -195.830829)
def styblinski_tang(x, m):
    return sum(v**4 - 16 * v**2 + 5 * v for v in x) / 2, [], []


@problem([(-1.5, 4), (-3, 3)], -1.9132230)
def hs5(x, m):
    return m.sin(x[0] + x[1]) + (x[0] - x[1]) ** 2 - 1.5 * x[0] + 2.5 * x[1] + 1, [], []


@problem([(-3, 3)] * 2, -math.sqrt(3))
def hs7(x, m):
    return m.log(1 + x[0] ** 2) - x[1], [], [(1 + x[0] ** 2) ** 2 + x[1] ** 2 - 4]


@problem([(0, 20), (0, 11), (0, 42)], -3300)
def hs36(x, m):
    return -x[0] * x[1] * x[2], [x[0] + 2 * x[1] + 2 * x[2] - 72], []


@problem([(1, 5)] * 4, 17.0140173)
def hs71(x, m):
    cost = x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]
    return cost, [25 - x[0] * x[1] * x[2] * x[3]], [sum(v**2 for v in x) - 40]


@problem([(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)], -15)
def g01(x, m):
    rows = [2 * x[i] + 2 * x[j] + x[9 + i] + x[9 + j] - 10 for i, j in ((0, 1), (0, 2), (1, 2))]
    rows += [x[9 + i] - 8 * x[i] for i in range(3)]
    rows += [x[9 + i] - 2 * x[3 + 2 * i] - x[4 + 2 * i] for i in range(3)]
    return sum(5 * v - 5 * v**2 for v in x[:4]) - sum(x[4:]), rows, []


@problem([(78, 102), (33, 45), (27, 45), (27, 45), (27, 45)], -30665.539)
def g04(x, m):
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    cost = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return cost, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w], []


@problem([(0, 1200)] * 2 + [(-0.55, 0.55)] * 2, 5126.498)
def g05(x, m):
    a, b, c, d = x
    balances = [
        1000 * m.sin(-c - 0.25) + 1000 * m.sin(-d - 0.25) + 894.8 - a,
        1000 * m.sin(c - 0.25) + 1000 * m.sin(c - d - 0.25) + 894.8 - b,
        1000 * m.sin(d - 0.25) + 1000 * m.sin(d - c - 0.25) + 1294.8,
    ]
    cost = 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3
    return cost, [c - d - 0.55, d - c - 0.55], balances


@problem([(13, 100), (0, 100)], -6961.8139)
def g06(x, m):
    a, b = x
    rings = [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81]
    return (a - 10) ** 3 + (b - 20) ** 3, rings, []


@problem([(0.1, 10)] * 2, -0.0958250)
def g08(x, m):
    a, b = x
    waves = m.sin(2 * math.pi * a) ** 3 * m.sin(2 * math.pi * b)
    return -waves / (a**3 * (a + b)), [a**2 - b + 1, 1 - a + (b - 4) ** 2], []


@problem([(-1, 1)] * 2, 0.75)
def g11(x, m):
    return x[0] ** 2 + (x[1] - 1) ** 2, [], [x[1] - x[0] ** 2]


@problem([(0, 10)] * 3, 961.71517)
def g15(x, m):
    a, b, c = x
    cost = 1000 - a**2 - 2 * b**2 - c**2 - a * b - a * c
    return cost, [], [a**2 + b**2 + c**2 - 25, 8 * a + 14 * b + 7 * c - 56]


@problem([(0, 3), (0, 4)], -5.5080133)
def g24(x, m):
    a, b = x
    rows = [
        -2 * a**4 + 8 * a**3 - 8 * a**2 + b - 2,
        -4 * a**4 + 32 * a**3 - 88 * a**2 + 96 * a + b - 36,
    ]
    return -a - b, rows, []


@problem([(0, 1)] * 5, -17)
def concave_knapsack(x, m):
    gains, weights = [42, 44, 45, 47, 47.5], [20, 12, 11, 7, 4]
    cost = sum(c * v - 50 * v**2 for c, v in zip(gains, x, strict=True))
    return cost, [sum(w * v for w, v in zip(weights, x, strict=True)) - 40], []


@problem([(0, 300)] * 2 + [(0, 100), (0, 200)] * 2 + [(1, 3)], -400)
def haverly_pooling(x, m):
    a, b, px, py, cx, cy, sulphur = x
    rows = [
        sulphur * px + 2 * cx - 2.5 * (px + cx),
        sulphur * py + 2 * cy - 1.5 * (py + cy),
        px + cx - 100,
        py + cy - 200,
    ]
    cost = 6 * a + 16 * b + 10 * (cx + cy) - 9 * (px + cx) - 15 * (py + cy)
    return cost, rows, [a + b - px - py, sulphur * (px + py) - 3 * a - b]


@problem([(0, 10)] * 2 + [(0, 1)] * 3, 7.6671801, integers=(2, 3, 4))
def process_synthesis(x, m):
    a, b, p, q, r = x
    rows = [a + p - 1.6, 1.333 * b + q - 3, r - p - q]
    return 2 * a + 3 * b + 1.5 * p + 2 * q - 0.5 * r, rows, [a**2 + p - 1.25, b**1.5 + 1.5 * q - 3]


@problem([(1, 99)] * 2 + [(10, 200)] * 2, 6059.7143, integers=(0, 1))
def pressure_vessel(x, m):
    shell, head, r, length = 0.0625 * x[0], 0.0625 * x[1], x[2], x[3]
    cost = 0.6224 * shell * r * length + 1.7781 * head * r**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * r
    volume = math.pi * r**2 * length + 4 / 3 * math.pi * r**3
    return cost, [0.0193 * r - shell, 0.00954 * r - head, 1296000 - volume], []


@problem([(0, 1)] * 2, 263.895843)
def three_bar_truss(x, m):
    a, b = x
    stiffness = math.sqrt(2) * a**2 + 2 * a * b
    stresses = [(math.sqrt(2) * a + b) / stiffness, b / stiffness, 1 / (a + math.sqrt(2) * b)]
    return 100 * (2 * math.sqrt(2) * a + b), [2 * stress - 2 for stress in stresses], []


@problem([(0, 1)] * 4 + [(1e-5, 16)] * 2, -0.3888114)
def reactor_network(x, m):
    a, b, c, d, first, second = x
    k1, k3 = 0.09755988, 0.0391908
    balances = [
        a + k1 * a * first - 1,
        b - a + 0.99 * k1 * b * second,
        c + a + k3 * c * first - 1,
        d - c + b - a + 0.9 * k3 * d * second,
    ]
    return -d, [m.sqrt(first) + m.sqrt(second) - 4], balances


def build(problem, translated=True):
    """A model of the problem: through JAX, or written in PySCIPOpt."""
    model = pyscipopt.Model()
    model.hideOutput()
    model.setParams({"limits/gap": 1e-6, "limits/time": 60})
    x = [
        model.addVar(lb=low, ub=high, vtype="I" if k in problem.integers else "C")
        for k, (low, high) in enumerate(problem.bounds)
    ]
    if translated:
        cost, rows, equations = scip.Function(lambda x: problem.formula(list(x), jnp))(model, x)
    else:
        cost, rows, equations = problem.formula(x, pyscipopt)
    for constraint in [row <= 0 for row in rows] + [row == 0 for row in equations]:
        model.addCons(constraint)
    scip.set_objective(model, cost)
    return model
