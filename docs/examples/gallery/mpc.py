"""A car follows a winding road, and steers round an obstacle that lies on it."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import cyxla as cx
from cyxla.solvers import ocp

DT, HORIZON, SPEED = 0.1, 25, 5.0
OBSTACLE, RADIUS = np.array([30.0, -0.2]), 1.5


def road(times):
    return np.column_stack([SPEED * times, 3 * np.sin(0.5 * times)])


@cx.jit
def step(state, control, wanted=None):
    """A bicycle with a wheelbase of 2.5 m."""
    _, _, heading, speed = state
    throttle, steering = control
    turning = speed * jnp.tan(steering) / 2.5
    rates = jnp.array([speed * jnp.cos(heading), speed * jnp.sin(heading), turning, throttle])
    return state + DT * rates


def cost(state, control, wanted):
    return jnp.sum((state[:2] - wanted) ** 2) + control[0] ** 2 + 10 * control[1] ** 2


def overlap(state, control, wanted):
    return RADIUS**2 - jnp.sum((state[:2] - OBSTACLE) ** 2)


state, ahead = np.array([0, -2, 0, SPEED]), DT * np.arange(HORIZON)
problem = ocp.Problem(
    step,
    cost,
    state,
    np.zeros(2),
    horizon=HORIZON,
    control_bounds=([-3, -0.4], [2, 0.4]),
    constraints=overlap,
    stage_params=road(ahead),
)

path = [state[:2]]
for now in DT * np.arange(120):
    plan = problem.solve(state, stage_params=road(now + ahead))
    assert plan.success, plan.message
    state = step(state, plan.controls[0])
    path.append(state[:2])
print(f"closest approach {np.linalg.norm(path - OBSTACLE, axis=1).min():.2f} m")

figure, axes = plt.subplots(figsize=(7, 2.2), layout="constrained")
axes.plot(*road(DT * np.arange(121)).T, "--", color="gray", label="road")
axes.plot(*np.transpose(path), label="car")
axes.add_patch(plt.Circle(OBSTACLE, RADIUS, color="tomato"))
axes.set(xlabel="m", ylabel="m", aspect="equal", ylim=(-6, 6))
axes.legend()
figure.savefig("mpc.png")
