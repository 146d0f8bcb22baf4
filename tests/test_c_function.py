"""`cx.c_function`."""

import ctypes

import cffi
import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
import scipy.special
from building import NATIVE, compile_native, python, run
from scipy.special import cython_special
from systems import IS_WINDOWS

import cyxla as cx
from cyxla import shared_libraries
from cyxla.solvers import ipopt

LIBM = shared_libraries.libm()
J0 = "_j0" if IS_WINDOWS else "j0"
if IS_WINDOWS:
    LIBM.j0, LIBM.j1, LIBM.jn = LIBM._j0, LIBM._j1, LIBM._jn
X = np.linspace(0.1, 5, 7)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "libplain.so"
    return ctypes.CDLL(str(compile_native(path, NATIVE / "plain_functions.c", "-shared", "-fPIC")))


def from_cffi():
    (ffi := cffi.FFI()).cdef(f"double {J0}(double);")
    return cx.c_function(getattr(ffi.dlopen(LIBM._name), J0))


def from_python():
    return cx.c_function(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(scipy.special.j0))


SOURCES = {
    "address": lambda: cx.c_function(ctypes.cast(LIBM.j0, ctypes.c_void_p).value, "double(double)"),
    "ctypes": lambda: cx.c_function(LIBM.j0, "double j0(const double x);"),
    "cffi": from_cffi,
    "cython": lambda: cx.c_function(cython_special.__pyx_capi__["j0"]),
    "python": from_python,
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_source_on_each_engine(source, way):
    bessel = SOURCES[source]()
    np.testing.assert_allclose(
        cx.compile(lambda x: 2 * bessel(x), X, **way)(X), 2 * scipy.special.j0(X)
    )


def test_numba():
    square = cx.c_function(numba.cfunc("float64(float64, int32)")(lambda x, n: x**n))
    np.testing.assert_allclose(cx.jit(square)(X, 2), X**2)


@pytest.mark.parametrize("x64", [False, True])
def test_it_works_in_jax_itself(x64):
    bessel, expected = SOURCES["address"](), scipy.special.j0(X)
    with jax.enable_x64(x64):
        for way in bessel, jax.jit(bessel), jax.vmap(bessel), jax.vmap(jax.jit(bessel)):
            result = way(jnp.asarray(X))
            assert result.dtype == (np.float64 if x64 else np.float32)
            np.testing.assert_allclose(result, expected, rtol=1e-13 if x64 else 1e-5)
        assert bessel(0) == 1 and bessel(np.zeros((0, 2))).shape == (0, 2)


def test_a_derivative_rule_serves_a_solver():
    j0, j1 = (cx.c_function(f, "double(double)") for f in (LIBM.j0, LIBM.j1))
    with pytest.raises(cx.LoweringError, match="j0 has no derivative"):
        jax.grad(j0)(1.0)
    j0.defjvp(lambda x, dx: (j0(*x), -j1(*x) * dx[0]))
    j1.defjvp(lambda x, dx: (j1(*x), (j0(*x) - j1(*x) / x[0]) * dx[0]))
    result = ipopt.minimize(lambda x: jnp.sum(j0(x)), [3.0, 10.0])
    np.testing.assert_allclose(result.x, scipy.special.jn_zeros(1, 3)[::2], rtol=1e-8)


def test_every_kind_of_number_and_as_many_as_fit(library, build):
    mixed = cx.c_function(library.plain_mixed, "float(int, float, int64_t, double, unsigned)")
    arguments = np.array([[-1], [1]]), 0.5, np.int64(-3), X, np.uint32(7)
    expected = arguments[0] + 5 - 300 + 1000 * X + 7
    np.testing.assert_allclose(build(mixed, *arguments)(*arguments), expected, rtol=1e-6)
    many = cx.c_function(library.plain_many, f"double({'double,' * 8}{'int,' * 11}const double *)")
    call = lambda t: many(*[1.0] * 8, *range(-5, 6), t)  # noqa: E731
    assert build(call, X)(X) == pytest.approx(6 - 15 + 10 + 200 + 3 + 4 - 5 + X[1])


def test_arrays_and_their_lengths(library, build):
    declared = "int(size_t n, const double x[n], double sums[2], double reversed[n])"
    moments, rows = cx.c_function(library.plain_moments, declared), np.arange(6.0).reshape(2, 3)
    for function in moments, jax.vmap(moments):
        status, sums, backwards = build(function, rows)(rows)
        assert (status.tolist(), sums.tolist()) == ([-3, -3], [[3, 5], [12, 50]])
        np.testing.assert_array_equal(backwards, rows[:, ::-1])


LOAD = """
    import ctypes, sys, cyxla as cx
    {before}
    try:
        print(cx.load(sys.argv[1])(2.0), "jax" in sys.modules)
    except cx.NotFound as error:
        print(error)
"""


def test_a_file_names_its_symbols(library, tmp_path):
    def saved(function, **name):
        cx.compile(cx.c_function(function, "double(double)", **name), 1.0).save(
            tmp_path / "f.cyxla"
        )
        return lambda before="": python(
            LOAD.format(before=before), tmp_path / "f.cyxla", library._name
        )

    assert saved(LIBM.exp2)() == "4.0 False\n"
    load = saved(library.plain_cube)
    assert "needs the C function 'plain_cube'" in load()
    assert load("ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)") == "8.0 False\n"
    assert load("cx.c_function(ctypes.CDLL(sys.argv[2]).plain_cube, 'double(double)')")[:3] == "8.0"
    assert "needs the C function 'gamma'" in saved(library.gamma)()
    with pytest.warns(cx.SavingWarning, match="Give cx.c_function a name="):
        assert "anonymous#" in saved(numba.cfunc("float64(float64)")(lambda x: x))()

    saved(library.plain_cube, name="my_cube")
    (source := tmp_path / "main.c").write_text(r"""
        #include <cyxla.h>
        #include <stdio.h>
        static double cube(double x) { return x * x * x; }
        int main(void) {
          cyxla_executable *model;
          double x = 3, y = 0;
          if (cyxla_load("f.cyxla", NULL, &model) != CYXLA_NOT_FOUND) return 1;
          if (cyxla_register_function("my_cube", (cyxla_address)cube, NULL)) return 2;
          if (cyxla_load("f.cyxla", NULL, &model)) return 3;
          if (cyxla_call(model, (const void *[]){&x}, (void *[]){&y})) return 4;
          return printf("%g", y) < 0;
        }
    """)
    assert run(compile_native(tmp_path / "main", source), cwd=tmp_path).stdout == "27"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: cx.c_function(0, "double(double)"), "takes an address"),
        (lambda: cx.c_function(np.sin, "double(double)"), "takes an address"),
        (lambda: cx.c_function(LIBM.j0), "Give the C signature"),
        (lambda: cx.c_function(LIBM.j0, "double"), "no C signature"),
        (lambda: cx.c_function(LIBM.j0, "double(long double)"), "not understood"),
        (lambda: cx.c_function(LIBM.j0, "double(double complex)"), "not understood"),
        (lambda: cx.c_function(LIBM.j0, "double(char *)"), "not understood"),
        (lambda: cx.c_function(LIBM.j0, "void(double *)"), "size of .* is unknown"),
        (lambda: cx.c_function(LIBM.j0, "void(int n, double out[n])"), "no array that is read"),
        (lambda: cx.c_function(LIBM.j0, "void(double)"), "gives nothing"),
        (lambda: cx.c_function(LIBM.j0, f"double({'double,' * 8}float)"), "more than 8"),
        (lambda: cx.c_function(LIBM.j0, "double(double)")(1, 2), "got 2 arguments"),
        (lambda: cx.c_function(LIBM.jn, "double(int n, double)")(1.5, 2), "takes int32 as n"),
        (lambda: cx.c_function(LIBM.j0, "double(const double x[3])")(X), r"x\[3\], but got"),
        (
            lambda: [cx.c_function(f, "double(double)", name="taken") for f in (LIBM.j0, LIBM.j1)],
            "already another C function",
        ),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(cx.ArgumentError, match=message):
        use()
