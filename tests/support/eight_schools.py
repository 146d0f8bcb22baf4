"""Rubin's eight schools (1981) in NumPyro, without centring."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import initialize_model

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def model():
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    offsets = numpyro.sample("offsets", dist.Normal(np.zeros(8), 1))
    numpyro.sample("effects", dist.Normal(mean + spread * offsets, ERRORS), obs=EFFECTS)


def density():
    """The log density of the unconstrained variables, and an example of them."""
    start, potential, *_ = initialize_model(jax.random.key(0), model)
    return lambda variables: -potential(variables), start.z
