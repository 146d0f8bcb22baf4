"""One test for each call into JAX's private modules, so that a new JAX breaks here first."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir import ir

import cyxla as cx
from cyxla import jax_private
from cyxla.jax_private import backends

X = np.ones(3, np.float32)


def test_lower_keeps_constants_and_gives_callbacks():
    table = jnp.arange(3.0)
    traced = jax.jit(lambda x: jax.pure_callback(np.negative, x, x) + table).trace(X)
    raw = jax_private.lower(traced, "cpu")
    with jax_private.ir_context():
        assert "@main(%arg0: tensor<3xf32>) ->" in str(ir.Module.parse(raw.bytecode))
    assert raw.callbacks[0](X)[0].tolist() == [-1] * 3


def test_tracing_settings_follow_the_configuration():
    before = jax_private.tracing_settings()
    with jax.default_matmul_precision("highest"):
        assert jax_private.tracing_settings() != before


def test_serialize_and_deserialize():
    with jax_private.ir_context() as context:
        module = ir.Module.parse(jax.jit(jnp.arccos).lower(X).as_text())
        artifact = jax_private.serialize(module, "1.13.3")
        assert b"StableHLO_v1.13.3" in artifact[:32]
        assert '"chlo.acos"' in str(jax_private.deserialize(artifact, context))


def test_compile_for_cpu_gives_objects_and_costs():
    compiled = jax_private.compile_for_cpu(cx.lower(lambda x: jnp.sin(x) * x, [X]).stablehlo)
    assert b"\x7fELF" in compiled.serialized
    assert min(compiled.flops, compiled.transcendentals, compiled.bytes_accessed) > 0


def test_cpu_topology():
    topology = jax_private.cpu_topology()
    assert topology is None if jax.__version_info__ < (0, 11) else b"CpuTopology" in topology


def test_registered_handlers():
    cx.compile(jnp.sin, X, generator="kernels", disk_cache=False)
    handler, typed = backends.registered_handlers("cpu")["lapack_dpotrf_ffi"]
    assert (list(handler), typed) == (["execute"], True)


def test_there_is_no_accelerator_here():
    assert backends.gpu_kernel_module("rocm", "_solver") is None
    assert backends.tpu_chip_count() == 0


def test_check_process(monkeypatch):
    jax_private.check_process()
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(cx.Unsupported, match="forked"):
        jax_private.check_process()


USES_OF_AN_ARRAY = {
    "product": lambda array: lambda x: x * array,
    "asarray": lambda array: lambda x: x * jnp.asarray(array),
    "scan": lambda array: lambda x: jax.lax.scan(lambda c, v: (c, c * v), x[0], array)[1],
    "jit": lambda array: jax.jit(lambda x: x * array),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("use", USES_OF_AN_ARRAY)
@pytest.mark.parametrize("jit_first", [True, False])
def test_a_closed_over_array_in_both_precisions(use, jit_first):
    array, x = np.array([0.1, 0.2, 0.3]), np.ones(3)
    function = USES_OF_AN_ARRAY[use](array)
    jitted = jax.jit(function)
    if jit_first:
        jitted(x)
    assert cx.compile(function, x)(x).tolist() == array.tolist()
    assert cx.sparse_jacobian(function, x).matrix(x).data.tolist() == array.tolist()
    assert jitted(x).tolist() == array.astype(np.float32).tolist()


def test_no_patch_outlives_a_lowering():
    from jax._src import api, dtypes, xla_bridge

    def fails(x):
        raise RuntimeError("while tracing")

    cx.lower(lambda x: x * np.ones(3), [np.ones(3)])
    with pytest.raises(RuntimeError, match="while tracing"):
        cx.lower(fails, [np.ones(3)])
    for function in (dtypes.canonicalize_value, api.canonicalize_value, xla_bridge.local_devices):
        assert not getattr(function, "__module__", "").startswith("cyxla")


def test_is_tracing_sees_each_transformation():
    seen = []

    def watch(x):
        seen.append(jax_private.is_tracing())
        return x.sum()

    for transform in (lambda f: f), jax.jit, jax.grad, jax.vmap:
        transform(watch)(X)
    assert seen == [False, True, True, True]
