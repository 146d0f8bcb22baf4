"""The real CUDA plugin. These run only in their own nox sessions."""

import ctypes
import re

import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees, reference
from building import XLA_ABI, assert_statically, run
from conformance_cases import CASES

import cyxla as cx
from cyxla.plugins import discovery, handlers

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


@pytest.mark.cuda_plugin
def test_our_structs_are_as_large_as_it_demands():
    """Given a struct that claims no size, it tells the size that it expects. That needs no GPU."""
    plugin = ctypes.CDLL(discovery.find("cuda").path)
    plugin.GetPjrtApi.restype = ctypes.POINTER(ctypes.c_size_t)
    table = plugin.GetPjrtApi()
    header = (XLA_ABI / "xla_abi/pjrt.h").read_text()
    slots = {n: int(slot) for n, slot in re.findall(r"^PJRT_FUNCTION\((\w+), (\d+)", header, re.M)}

    def call(name, *words):
        arguments = (ctypes.c_size_t * 32)(*words)
        function = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(table[5 + slots[name]])
        return function(arguments), arguments

    def expected(name, *words):
        _, text = call("Error_Message", 40, 0, call(name, *words)[0])
        return int(re.search(rb"expected (\d+), got 0", ctypes.string_at(*text[3:5]))[1])

    options = (ctypes.c_size_t * 32)()
    demands = {f"{name}_Args": expected(name) for name, slot in slots.items() if slot > 1}
    demands["ExecuteOptions"] = expected(
        "LoadedExecutable_Execute", 80, 0, 0, ctypes.addressof(options)
    )
    assert len(demands) > 25
    conditions = [f"sizeof(pjrt_{name}) >= {size}" for name, size in demands.items()]
    assert_statically(["xla_abi/pjrt.h"], conditions)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_COMPARABLE])
def test_agrees_with_jax_on_a_gpu(name):
    case = CASES[name]
    executable, _ = cx.compile_program(cx.lower(case.f, case.args, platform="cuda"))
    assert_agrees(executable.run(case.args), reference(case.f, *case.args))
