"""The real CUDA plugin. These run only in their own nox sessions."""

import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees, reference
from building import run
from conformance_cases import CASES

import cyxla as cx
from cyxla.plugins import handlers

# JAX has no lowering of these for a GPU, or one whose signs and order are its own.
NOT_COMPARABLE = (
    "schur",
    "hessenberg",
    "sqrtm",
    "eig",
    "eigh",
    "svd",
    "qr",
    "pivoted_qr",
    "random_rbg",
)


@pytest.mark.cuda_plugin
def test_without_a_gpu_it_reaches_client_creation():
    with pytest.raises(cx.PluginError, match=r"PJRT_Client_Create failed[\s\S]*has a GPU"):
        cx.compile(jnp.sin, np.ones(3), platform="cuda")
    assert "cannot be used: The plugin" in run("cyxla", "info").stdout


@pytest.mark.cuda_plugin
def test_the_packages_kernels_are_found():
    def function(a):
        return jnp.linalg.solve(a, a), jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.qr(a)

    targets = cx.lower(function, [np.eye(3)], platform="cuda").targets
    assert "cu_lu_pivots_to_permutation" in targets
    assert handlers.bind(targets, "cuda") == targets


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_COMPARABLE])
def test_agrees_with_jax_on_a_gpu(name):
    case = CASES[name]
    executable, _ = cx.compile_program(cx.lower(case.f, case.args, platform="cuda"))
    assert_agrees(executable.run(case.args), reference(case.f, *case.args))
