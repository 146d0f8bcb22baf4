"""jaxlib's IR, emitted again by llvmlite, as it is for Arm and on Windows and macOS."""

import ctypes
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from building import run

from cyxla.direct.machine import find_machine
from cyxla.direct.xla import baseline


def test_llvm_prints_nothing():
    """In a fresh process: XLA has a log of its own, which is quiet only if jax is loaded first."""
    code = (
        "import jax.numpy as jnp, numpy as np, cyxla as cx\n"
        "from cyxla.direct.xla import generator\n"
        "program = cx.lower(lambda x: (jnp.exp(x), jnp.log(x)), [np.ones(9)])\n"
        "generator.generate(program, target='armv8-a')"
    )
    done = run(sys.executable, "-c", code)
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize(
    ("kind", "suffix", "dtype"), [("double", "f64", float), ("float", "f32", np.float32)]
)
@pytest.mark.parametrize(("text", "value"), [("+qnan", np.nan), ("9.000000e+00", 9)])
def test_apples_fill_needs_no_function_of_apples(kind, suffix, dtype, text, value):
    """Only for macOS does jaxlib make this intrinsic, which there is a call of memset_pattern16."""
    fill = f"@llvm.experimental.memset.pattern.p0.{suffix}.i64"
    module = f"""
        declare void {fill}(ptr, {kind}, i64, i1 immarg)
        define void @f(ptr %to) {{
          call void {fill}(ptr %to, {kind} {text}, i64 37, i1 false)
          ret void
        }}"""
    for_arm, for_here = (baseline._emit_again(module, find_machine(x)) for x in ("armv8-a", None))
    assert b"memset" not in for_arm + for_here
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine) as engine:
        engine.add_object_file(llvm.ObjectFileRef.from_data(for_here))
        engine.finalize_object()
        found = np.zeros(40, dtype)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("f"))(found.ctypes.data)
    np.testing.assert_array_equal(found, [value] * 37 + [0] * 3)
