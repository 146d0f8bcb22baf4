"""Calls from C: what cyxla.h promises of `cyxla_execute`, in every way."""

import ctypes
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import c_api
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import helper, python, run
from c_api import Context, at_offset, footprint, guards_hold, last_error, lib, pointers

import cyxla as cx

X = np.arange(1.0, 38)


@pytest.fixture(scope="module")
def probes():
    return ctypes.CDLL(helper("probes.c", name="probes.so"))


def two_results(x, y):
    return x[::-1] * y + x.sum(), jnp.cumsum(x)


def test_any_alignment_and_nothing_outside_the_outputs(build):
    context = Context(build(two_results, X, X))
    for offsets in itertools.product((0, 8, 32), repeat=4):
        x, y, first, second = (at_offset(X, offset) for offset in offsets)
        assert context.execute([x, y], [first, second]) == c_api.OK
        np.testing.assert_array_equal(
            [first, second, x, y], [X[::-1] * X + X.sum(), X.cumsum(), X, X]
        )
        assert all(map(guards_hold, (x, y, first, second)))


@pytest.mark.parametrize("offset", [0, 8])
def test_outputs_that_are_inputs_or_null(build, offset):
    context = Context(build(two_results, X, X))
    x, y = at_offset(X, offset), at_offset(X, offset)
    assert context.execute([x, y], [y, x]) == c_api.OK
    np.testing.assert_array_equal([y, x], [X[::-1] * X + X.sum(), X.cumsum()])
    assert context.execute([x, x], [None, x]) == c_api.OK
    np.testing.assert_array_equal(x, X.cumsum().cumsum())
    assert context.execute([x, x], [None, None]) == c_api.OK


def test_the_contexts_own_arrays_in_any_position(build):
    context = Context(build(lambda x, y: x - 2 * y[::-1], X, X))
    first, second = (context.offered("input", index, len(X)) for index in (0, 1))
    result = context.offered("output", 0, len(X))
    assert first.ctypes.data % 64 == result.ctypes.data % 64 == 0
    first[:], second[:] = X, 1
    for inputs in ([first, second], [second, at_offset(X, 8)], [result, first]):
        expected = inputs[0] - 2 * inputs[1][::-1]
        assert context.execute(inputs, [result]) == c_api.OK
        np.testing.assert_array_equal(result, expected)
    assert lib.cyxla_context_input(context.pointer, 2) is None


def test_null_pointers(build):
    context, total = Context(build(lambda e, x: (e, e.sum() + x), np.ones(0), 1.0)), np.ones(())
    assert context.execute([None, None], [None, total]) == c_api.INVALID_ARGUMENT
    assert "Input 1 ('x') is NULL" in last_error()
    assert lib.cyxla_execute(context.pointer, None, None) == c_api.INVALID_ARGUMENT
    assert lib.cyxla_execute(None, None, None) == c_api.INVALID_ARGUMENT
    assert context.execute([None, np.zeros(())], [None, total]) == c_api.OK
    assert total == 0
    constant = Context(build(lambda: np.int32(7)))
    assert lib.cyxla_execute(constant.pointer, None, pointers([total])) == c_api.OK


def test_a_context_outlives_its_executable(build):
    context, result = Context(build(lambda x: x + 1, X)), X.copy()
    gc.collect()
    assert context.execute([X], [result]) == c_api.OK
    np.testing.assert_array_equal(result, X + 1)


def test_the_floating_point_mode_is_untouched(build, probes):
    context, status, result = Context(build(jnp.log, X)), ctypes.c_int(), X.copy()
    probes.twice_tiny_after.restype = ctypes.c_double
    for argument, expected in ((X, c_api.OK), (None, c_api.INVALID_ARGUMENT)):
        call = context.pointer, pointers([argument]), pointers([result])
        twice = probes.twice_tiny_after(*call, ctypes.byref(status))
        assert (twice.hex(), status.value) == ((2e-310).hex(), expected)
    assert probes.keeps_rounding_upward(context.pointer, pointers([X]), pointers([result]))


def test_each_thread_has_its_own_message(build):
    executable = build(lambda a, b, c, d: a + b + c + d, *[1.0] * 4)

    def work(missing):
        context, result = Context(executable), np.zeros(())
        good = [np.array(float(missing))] * 4
        for _ in range(300):
            assert context.execute([*good[:missing], None, *good[missing + 1 :]], [result])
            assert context.execute(good, [result]) == c_api.OK
            assert result == 4 * missing
            assert f"Input {missing}" in last_error()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_call_while_another_thread_holds_the_gil(build):
    holding = ctypes.PyDLL(helper("probes.c", name="probes.so"))  # keeps the GIL while it waits
    executable, result = build(jnp.cumsum, X), X.copy()
    handle = ctypes.c_void_p(executable.handle)
    assert holding.on_small_stack(None, handle, pointers([X]), pointers([result])) == c_api.OK
    np.testing.assert_array_equal(result, X.cumsum())


def test_lu_on_a_small_stack(build, probes):
    matrix, result = np.random.default_rng(0).normal(size=(300, 300)), np.zeros(300)
    executable = build(lambda a: jnp.linalg.solve(a, a[:, 0]), matrix)
    handle = ctypes.c_void_p(executable.handle)
    assert probes.on_small_stack(None, handle, pointers([matrix]), pointers([result])) == c_api.OK
    np.testing.assert_allclose(result, np.eye(300)[0], atol=1e-9)


def test_after_fork():
    printed = python("""
        import os, warnings, numpy as np, jax.numpy as jnp, cyxla as cx
        warnings.simplefilter("ignore")
        x = np.eye(2)
        direct, pjrt = (cx.compile(jnp.linalg.inv, x, engine=e) for e in ("direct", "pjrt"))
        direct(x), pjrt(x)
        if os.fork() == 0:
            print(direct(2 * x)[0, 0])
            for attempt in (lambda: pjrt(x), lambda: cx.compile(jnp.fft.fft, x)):
                try:
                    attempt()
                except cx.CyxlaError as error:
                    print("fork" in str(error), flush=True)
            del pjrt
            os._exit(0)
        print(os.wait()[1], pjrt(x)[0, 0])
    """)
    assert printed.split() == ["0.5", "True", "True", "0", "1.0"]


@pytest.mark.parametrize("engine", ["direct", "pjrt"])
def test_memory_is_flat_over_a_million_calls(engine, probes):
    context, result = Context(cx.compile(jnp.negative, X, engine=engine).executable), X.copy()

    def failures(argument, count):
        return probes.repeat(context.pointer, pointers([argument]), pointers([result]), count)

    assert failures(X, 10_000) == 0
    before = footprint()
    assert (failures(X, 1_000_000), failures(None, 100_000)) == (0, 100_000)
    assert (footprint() - before < [4, 20]).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("way", [{"generator": "kernels"}, {"engine": "pjrt"}], ids=str)
def test_memory_is_flat_over_400_programs(way):
    text = cx.lower(lambda x: x + 777.0, [1.0]).text

    def churn(numbers):
        for number in numbers:
            program = cx.lower(text.replace("7.770000e+02", f"{number}.0"))
            executable, _ = cx.compile_program(program, disk_cache=False, **way)
            assert executable.run([1.0]) == [number + 1]

    churn(range(50))
    before = footprint()
    churn(range(50, 400))
    assert (footprint() - before < [40, 60]).all()


@pytest.mark.parametrize("generator", ["kernels", "auto"])
def test_a_direct_call_allocates_nothing(generator, tmp_path):
    def function(x):
        looped = jax.lax.scan(lambda c, v: (jnp.sort(jnp.sin(c + v)), 0), x, x)[0]
        return jax.lax.cond(x[0] > 0, jnp.cumsum, jnp.sort, looped)

    cx.compile(function, X, generator=generator).executable.save(tmp_path / "f.cyxla")
    loading, calling = run(helper("count_allocations.c"), tmp_path / "f.cyxla").stdout.split()
    assert int(loading) > 0  # the counter works
    assert int(calling) == 0


def test_code_is_never_writable_and_executable(tmp_path):
    cx.compile(jnp.sin, X).executable.save(tmp_path / "f.cyxla")
    printed = python(
        """
        import sys, cyxla as cx
        def anonymous(rights):
            lines = map(str.split, open("/proc/self/maps"))
            return sum(len(line) == 5 and line[1] == rights for line in lines)
        load = cx.load
        before = anonymous("r-xp"), anonymous("rwxp")
        executable = load(sys.argv[1])
        print(anonymous("r-xp") - before[0], anonymous("rwxp") - before[1])
        """,
        tmp_path / "f.cyxla",
    )
    assert printed.split() == ["1", "0"]


@pytest.mark.parametrize(
    ("examples", "convention", "message"),
    [
        ([1.0], -1, "is unknown"),
        ([1.0], 5, "is unknown"),
        ([1.0], 4, "A log density must"),
        ([1.0] * 5, 1, "room for 5 arguments, but the function needs 6"),
        ([1.0] * 9, 2, "room for 8 arguments"),
        ([X], 2, "float64 numbers"),
        ([np.int64(1)], 3, "float64 numbers"),
    ],
)
def test_a_pointer_is_refused_a_convention_that_does_not_fit(examples, convention, message):
    executable, pointer = cx.compile(lambda *x: sum(x), *examples).executable, ctypes.c_void_p(1)
    handle = ctypes.c_void_p(executable.handle)
    status = lib.cyxla_pointer_create(handle, convention, ctypes.byref(pointer))
    assert (status, pointer.value) == (c_api.INVALID_ARGUMENT, None)
    assert message in last_error()
