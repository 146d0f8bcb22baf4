"""Sandgren's pressure vessel: the cheapest tank whose plates come in sixteenths of an inch."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from pyscipopt import Model

from cyxla.solvers import scip


@scip.Function
def cost(plates, radius, length):
    """Of the material, the forming and the welding."""
    shell, head = plates / 16
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return material + shell**2 * (3.1661 * length + 19.84 * radius)


@scip.Function
def margins(plates, radius, length, volume):
    """Both plates must bear the pressure, and the tank must hold the volume, in cubic feet."""
    held = jnp.pi * radius**2 * (length + 4 / 3 * radius) / 12**3
    return jnp.append(plates / 16 - jnp.array([0.0193, 0.00954]) * radius, held - volume)


def design(volume):
    model = Model()
    model.hideOutput()
    plates = [model.addVar(vtype="I", lb=1, ub=99) for _ in range(2)]
    radius, length = (model.addVar(lb=10, ub=200) for _ in range(2))
    model.addMatrixCons(margins(model, plates, radius, length, volume) >= 0)
    scip.set_objective(model, cost(model, plates, radius, length))
    scip.optimize(model)
    assert model.getStatus() == "optimal"
    return model.getObjVal(), round(model.getVal(plates[0]))


print("the tank costs {:.1f}, with a shell of {} sixteenths".format(*design(750.0)))

volumes = np.linspace(500, 1000, 26)
costs, shells = np.transpose([design(volume) for volume in volumes])

figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
points = axes.scatter(volumes, costs / volumes, c=shells)
axes.set(xlabel="cubic feet", ylabel="cost of a cubic foot")
axes.legend(*points.legend_elements(), title="shell", loc="center left", bbox_to_anchor=(1, 0.5))
figure.savefig("design.png")
