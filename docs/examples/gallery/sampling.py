"""How the risk to the space shuttle's O-rings depended on the temperature at launch.

The 23 flights are those of Dalal, Fowlkes and Hoadley (1989).
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import walnutpie
from numpyro.infer.util import initialize_model

import cyxla as cx

DAMAGED = [53, 57, 58, 63, 70, 70, 75]  # °F
WHOLE = [66, 67, 67, 67, 68, 69, 70, 70, 72, 73, 75, 76, 76, 78, 79, 81]
TEMPERATURES, OUTCOMES = np.array(DAMAGED + WHOLE), np.repeat([1, 0], [len(DAMAGED), len(WHOLE)])


def model():
    level = numpyro.sample("level", dist.Normal(0, 5))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    logits = level + slope * (TEMPERATURES - 70)
    numpyro.sample("damage", dist.Bernoulli(logits=logits), obs=OUTCOMES)


start, potential, *_ = initialize_model(jax.random.key(0), model)
density = cx.log_density(lambda variables: -potential(variables), start.z)
chains = walnutpie.walnuts_pyfunc(density, num_params=density.size, refresh=0)
draws = density.unflatten(np.concatenate([chain.data for chain in chains]))


@cx.vectorize
def risk(temperature, level, slope):
    return jax.nn.sigmoid(level + slope * (temperature - 70))


grid = np.linspace(31, 85, 100)
low, middle, high = np.percentile(
    risk(grid[:, None], draws["level"], draws["slope"]), [5, 50, 95], 1
)
print(f"the median risk at 31 °F is {middle[0]:.2f}")

figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
axes.fill_between(grid, low, high, alpha=0.3, label="90% of the draws")
axes.plot(grid, middle, label="median")
axes.plot(TEMPERATURES, OUTCOMES, "ko", alpha=0.5, label="flights")
axes.set(xlabel="°F", ylabel="risk of damage")
axes.legend()
figure.savefig("sampling.png")
