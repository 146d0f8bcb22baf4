"""The value and gradient of Rosenbrock's function in 10 variables."""

import jax
import numpy as np

from cyxla.examples._models import rosenbrock

f = jax.value_and_grad(rosenbrock)


args = (np.random.default_rng(10).uniform(0.5, 1.0, 10),)
