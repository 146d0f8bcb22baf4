"""`cx.log_density`."""

import ctypes
import pickle

import eight_schools
import jax.numpy as jnp
import numpy as np
import pytest
import walnutpie
from solver_models import failing

import cyxla as cx


def call(density, x):
    x, gradient, value = np.array(x, float), np.zeros(len(x)), ctypes.c_double()
    arrays = map(np.ctypeslib.as_ctypes, (x, gradient))
    return density.ctypes(len(x), *arrays, value, None), value.value, gradient.tolist()


def test_the_value_and_the_gradient_of_a_pytree():
    density = cx.log_density(lambda p: jnp.log(p["a"]) - p["b"] @ p["b"], {"a": 1, "b": [2, 3]})
    for each in density, pickle.loads(pickle.dumps(density)):
        assert call(each, each.start) == (0, -13, [1, -4, -6])
    assert call(density, [-1, 0, 0])[:2] == (0, -np.inf)
    assert density.unflatten(np.zeros((4, 9, 3)))["b"].shape == (4, 9, 2)
    assert call(density, [1, 1])[0] < 0 and "compiled for 3 numbers" in density.error


def test_a_failure_is_negative_and_bad_functions_are_refused():
    density = cx.log_density(lambda x: x**2 + failing("broken", 0.0), 1.0, host_callbacks=True)
    assert call(density, [1])[0] < 0 and "broken" in density.error
    with pytest.raises(cx.ArgumentError, match="one real number"):
        cx.log_density(jnp.sin, np.ones(2))
    with pytest.raises(cx.ArgumentError, match="a number and then its gradient"):
        cx.function_pointer(jnp.sin, np.ones(2), convention="log_density")


def test_walnutpie_samples_a_numpyro_model():
    density = cx.log_density(*eight_schools.density())
    chains = walnutpie.walnuts_pyfunc(density, num_params=density.size, seed=1, refresh=0)
    draws = density.unflatten(np.concatenate([chain.data for chain in chains]))
    # The posterior means, by quadrature over the mean and the spread.
    mean, spread = np.meshgrid(np.linspace(-25, 35, 300), np.linspace(0.025, 60, 1200))
    variances = spread[..., None] ** 2 + eight_schools.ERRORS**2
    misfit = ((eight_schools.EFFECTS - mean[..., None]) ** 2 / variances + np.log(variances)).sum(
        -1
    )
    weights = np.exp(-misfit / 2 - mean**2 / 50) / (25 + spread**2)
    assert draws["mean"].mean() == pytest.approx(np.average(mean, weights=weights), abs=0.6)
    assert np.exp(draws["spread"]).mean() == pytest.approx(
        np.average(spread, weights=weights), abs=0.6
    )
