"""Fits Lotka and Volterra's equations to the Hudson's Bay Company's counts of pelts."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

from cyxla.solvers import cvode

YEARS = np.arange(1900, 1921)
PELTS = np.array([  # thousands of hares and of lynxes
    (30, 4), (47.2, 6.1), (70.2, 9.8), (77.4, 35.2), (36.3, 59.4), (20.6, 41.7), (18.1, 19),
    (21.4, 13), (22, 8.3), (25.4, 9.1), (27.1, 7.4), (40.3, 8), (57, 12.3), (76.6, 19.5),
    (52.3, 45.7), (19.5, 51.1), (11.2, 29.7), (7.6, 15.8), (14.6, 9.7), (16.2, 10.1), (24.7, 8.6),
])  # fmt: skip


def rates(t, y, p):
    hares, lynxes = y
    return jnp.array([(p[0] - p[1] * lynxes) * hares, (p[3] * hares - p[2]) * lynxes])


guess = np.array([0.5, 0.02, 0.8, 0.02, *PELTS[0]])  # the four parameters, then the first state
problem = cvode.Problem(rates, guess[4:], params=guess[:4], sensitivities="all")


def solve(x, years=YEARS):
    return problem.solve(x[4:], years, params=x[:4], method="adams", rtol=1e-9)


def jacobian(x):
    solution = solve(x)
    return np.dstack([solution.sensitivities, solution.initial_sensitivities]).reshape(-1, 6)


fit = least_squares(lambda x: (solve(x).y - PELTS).ravel(), guess, jacobian, x_scale="jac")
print(f"hares grow by {fit.x[0]:.2f} a year, and lynxes die by {fit.x[2]:.2f}")

figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
fine = np.linspace(1900, 1920, 400)
for name, counts, curve in zip(["hares", "lynxes"], PELTS.T, solve(fit.x, fine).y.T, strict=True):
    (line,) = axes.plot(fine, curve, label=name)
    axes.plot(YEARS, counts, "o", color=line.get_color())
axes.set(ylabel="thousands of pelts", xticks=YEARS[::5])
axes.legend()
figure.savefig("fit.png")
