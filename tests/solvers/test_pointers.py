import ctypes
import gc
import math
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cffi
import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from scipy import integrate, optimize
from solver_models import failing, rosenbrock
from systems import needs_cpu_plugin

import cyxla as cx
from cyxla.solvers.pointers import function_pointer, low_level_callable


def addresses(*arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def test_quad_is_float64_whatever_jax_is_set_to(way):
    with jax.enable_x64(False):
        integrand = low_level_callable(lambda x: jnp.exp(-x * x), **way)
        assert not jax.enable_x64.value
    assert integrate.quad(integrand, -np.inf, np.inf)[0] == pytest.approx(math.pi**0.5, rel=1e-13)


def test_quad_passes_args_and_nquad_its_variables():
    integrand = low_level_callable(lambda x, y, power: x**power * y)
    assert integrate.quad(integrand, 0, 1, args=(6, 2))[0] == pytest.approx(2)
    assert integrate.nquad(integrand, [(0, 1), (0, 2)], args=(3,))[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("function", "integral"),
    [
        (jnp.sin, 1 - math.cos(1)),
        (jax.grad(jnp.sin), math.sin(1)),
        (lambda x, scale=4: scale * x, 2),
        (lambda x: x > 0.5, 0.5),
        (lambda x: 3, 3),
    ],
)
def test_integrands_of_each_kind(function, integral):
    assert integrate.quad(low_level_callable(function), 0, 1)[0] == pytest.approx(integral)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_a_wrong_count_of_args_gives_nan_and_the_reason():
    integrand = low_level_callable(lambda x, scale=4: scale * x)
    assert integrand.error is None
    assert math.isnan(integrate.quad(integrand, 0, 1, args=(2,))[0])
    assert "arguments=2" in integrand.error
    wider = low_level_callable(lambda x, scale=4: scale * x, arguments=2)
    assert integrate.quad(wider, 0, 1, args=(2,))[0] == pytest.approx(1)


def test_a_failure_gives_nan_or_a_status_and_the_first_is_kept():
    def function(x):
        return failing("second", failing("first", x, lambda v: v < 0), lambda v: v > 1)

    compiled = cx.compile(function, 0.0, host_callbacks=True)
    pointer = function_pointer(compiled, convention="scalars")
    assert math.isnan(pointer.ctypes(-1)) and math.isnan(pointer.ctypes(2))
    assert pointer.ctypes(0.5) == 0.5
    assert "ValueError: first" in pointer.error
    x, y = np.array(-1.0), np.array(0.0)
    assert function_pointer(compiled).ctypes(addresses(x), addresses(y)) != 0


def test_a_call_from_within_a_call_has_its_own_memory():
    def inner(n):
        return np.float64(pointer.ctypes(float(n) - 1) if n > 0 else 0)

    def triangle(n):
        return n + jax.pure_callback(inner, jax.typeof(n), n)

    pointer = function_pointer(triangle, 0.0, convention="scalars", host_callbacks=True)
    assert pointer.ctypes(4) == 10


def test_a_jacobian_for_a_column_major_solver():
    jacobian = jax.jacfwd(lambda x: jnp.array([x[0] * x[1], x[0] + 2 * x[2]]))
    pointer = function_pointer(lambda x: jacobian(x).T, np.zeros(3))
    x, memory = np.array([1.0, 2, 3]), np.empty(6)
    assert pointer.ctypes(addresses(x), addresses(memory)) == 0
    assert memory.tolist() == [2, 1, 1, 0, 0, 2]


def test_lbfgsb_takes_a_compiled_function_unconverted():
    compiled = cx.compile(jax.value_and_grad(rosenbrock), np.zeros(2))
    result = optimize.minimize(compiled, [-1.2, 1], jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-4)


def test_ctypes_and_cffi_functions_keep_the_code_alive():
    def digits(*x):
        return sum(10**place * digit for place, digit in enumerate(x))

    def make():
        return function_pointer(digits, *[0.0] * 8, convention="scalars")

    functions = make().ctypes, make().cffi(cffi.FFI())
    gc.collect()
    assert [function(*range(1, 9)) for function in functions] == [87654321] * 2


def test_numba_calls_each_convention():
    x = np.arange(3.0)
    power = function_pointer(lambda a, b: a**b, 0.0, 0.0, convention="scalars").ctypes
    split = function_pointer(lambda a, b, c: (a + b, a * c), x, x, x, convention="arrays").ctypes
    double = function_pointer(lambda a: 2 * a, x).ctypes

    @numba.njit(nogil=True)
    def use(x, inputs, outputs, total, product):
        status = split(x.ctypes, x.ctypes, x.ctypes, total.ctypes, product.ctypes)
        return power(2.0, 5.0), status, double(inputs.ctypes, outputs.ctypes)

    total, product, twice = np.empty((3, 3))
    pointers = [np.array([array.ctypes.data], np.uintp) for array in (x, twice)]
    assert use(x, *pointers, total, product) == (32, 0, 0)
    assert [total.tolist(), product.tolist(), twice.tolist()] == [[0, 2, 4], [0, 1, 4], [0, 2, 4]]


def test_more_threads_than_slots():
    def largest(a):
        return jnp.sort(a * jnp.arange(64.0))[-1]

    function = function_pointer(largest, 0.0, convention="scalars").ctypes
    barrier = threading.Barrier(24)

    def work(number):
        barrier.wait()
        right = all(function(number + step) == 63 * (number + step) for step in range(2000))
        barrier.wait()
        return right

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(work, range(24)))


def test_an_integrand_pickles_and_runs_without_jax():
    script = (
        "import pickle, sys; from scipy.integrate import quad;"
        "print(quad(pickle.load(sys.stdin.buffer), 0, 3)[0], 'jax' in sys.modules)"
    )
    data = pickle.dumps(low_level_callable(lambda x: x * x))
    output = subprocess.check_output([sys.executable, "-P", "-c", script], input=data).split()
    assert (float(output[0]), output[1]) == (pytest.approx(9), b"False")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: low_level_callable(lambda x: jnp.array([x, x])), "return one"),
        (lambda: low_level_callable(lambda x: 1j * x), "complex128"),
        (lambda: low_level_callable(3), "takes a function"),
        (lambda: low_level_callable(jnp.sin, arguments=0), "no count"),
        (lambda: function_pointer(jnp.sin, np.float32(0), convention="scalars"), "float32"),
        (lambda: function_pointer(jnp.sin, 0.0, convention="c"), "generic, arrays"),
        (lambda: function_pointer(lambda *x: x, 0, 0, 0, convention="arrays"), "room for 5"),
        (lambda: function_pointer(cx.compile(jnp.sin, 0.0), 0.0), "compiled already"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(cx.ArgumentError, match=message):
        make()


@needs_cpu_plugin
def test_an_integrand_that_would_deadlock_is_refused():
    with pytest.raises(cx.Unsupported, match="GIL"):
        low_level_callable(lambda x: failing("", x), host_callbacks=True, engine="pjrt")
