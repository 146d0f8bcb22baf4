"""The Jacobian of one RK4 step of a pole on a cart."""

import jax
import numpy as np

from cyxla.examples._models import stage

f = jax.jacfwd(stage)


args = (np.random.default_rng(5).uniform(0.5, 1.0, 5),)
