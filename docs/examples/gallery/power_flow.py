"""The cheapest way to supply the nine buses of MATPOWER's case9, as the demand grows."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from cyxla.solvers import ipopt

# Powers are in units of 100 MW. The generators stand at the first three buses.
LINES = [  # two buses, resistance, reactance, charging
    (0, 3, 0, 0.0576, 0),
    (3, 4, 0.017, 0.092, 0.158),
    (4, 5, 0.039, 0.17, 0.358),
    (2, 5, 0, 0.0586, 0),
    (5, 6, 0.0119, 0.1008, 0.209),
    (6, 7, 0.0085, 0.072, 0.149),
    (7, 1, 0, 0.0625, 0),
    (7, 8, 0.032, 0.161, 0.306),
    (8, 3, 0.01, 0.085, 0.176),
]
DEMAND = np.array([0, 0, 0, 0, 0.9 + 0.3j, 0, 1 + 0.35j, 0, 1.25 + 0.5j])
PRICES = np.array([[1100, 850, 1225], [500, 120, 100], [150, 600, 335]])  # of p², p and 1

admittance = np.zeros((9, 9), complex)
for a, b, resistance, reactance, charging in LINES:
    series = 1 / (resistance + 1j * reactance)
    admittance[[a, b], [a, b]] += series + 0.5j * charging
    admittance[[a, b], [b, a]] -= series


def cost(x, scale):
    return jnp.sum(jnp.polyval(PRICES, x["active"]))


def imbalance(x, scale):
    voltage = x["magnitude"] * jnp.exp(1j * x["angle"])
    supply = jnp.pad(x["active"] + 1j * x["reactive"], (0, 6))
    left = supply - scale * DEMAND - voltage * jnp.conj(admittance @ voltage)
    return left.real, left.imag, x["angle"][0]


problem = ipopt.Problem(
    cost,
    {"magnitude": np.ones(9), "angle": np.zeros(9), "active": np.ones(3), "reactive": np.zeros(3)},
    bounds=(
        {"magnitude": 0.9, "angle": None, "active": 0.1, "reactive": -3},
        {"magnitude": 1.1, "angle": None, "active": [2.5, 3, 2.7], "reactive": 3},
    ),
    constraints=imbalance,
    constraint_bounds=(0, 0),
    params=1.0,
)
print(f"an hour costs {problem.solve().fun:.2f}")

scales = np.linspace(0.4, 2, 33)
results = [problem.solve(params=scale) for scale in scales]
assert all(result.success for result in results)

figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
outputs = 100 * np.transpose([result.x["active"] for result in results])
axes.stackplot(100 * DEMAND.real.sum() * scales, outputs, labels=["1", "2", "3"])
axes.set(xlabel="demand, MW", ylabel="supply, MW")
axes.legend(title="generator", loc="upper left")
figure.savefig("power_flow.png")
