"""Starts beyond an array, and integers beyond their type. An older XLA gets both wrong.

An older `jax.jit` does too, so the right values come from NumPy.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from systems import needs_cpu_plugin

import cyxla as cx

WAYS = {"pjrt": {"engine": "pjrt"}, "kernels": {"generator": "kernels"}, "auto": {}}
STARTS = np.array([-20, -1, 0, 1, 2, 5, 6, 8, 30, 2**31 - 1], np.int32)
X = np.arange(1.0, 11.0)
_GATHER = lax.GatherDimensionNumbers((0,), (), (0,))
_SCATTER = lax.ScatterDimensionNumbers((0,), (), (0,))


def _slice(x, i, n):
    return lax.dynamic_slice(x, [i], [n], allow_negative_indices=False)


def _update(x, new, i):
    return lax.dynamic_update_slice(x, new, [i], allow_negative_indices=False)


def _true_slice(x, i, n):
    start = min(max(int(i), 0), len(x) - n)
    return x[start : start + n]


def _true_update(x, new, i):
    _true_slice(x := x.copy(), i, len(new))[:] = new
    return x


def _true_scatter(x, new, i):
    return _true_update(x, new, i) if 0 <= i <= len(x) - len(new) else x


def _with_start(dtype):
    return tuple(
        lambda x, i, n, read=read: read(x, i.astype(dtype), n) for read in (_slice, _true_slice)
    )


#: Each in JAX, and in NumPy.
READS = {
    "slice": (_slice, _true_slice),
    "uint8": _with_start(np.uint8),
    "uint64": _with_start(np.uint64),
    "constant": (lambda x, _, n: _slice(x, 99, n), lambda x, _, n: x[-n:]),
    "static": (lambda x, _, n: x[1 : n + 1],) * 2,
    "gather": (lambda x, i, n: lax.gather(x, i[None], _GATHER, (n,), mode="clip"), _true_slice),
    "batch_of_one": (
        lambda x, i, n: jax.vmap(_slice, (0, 0, None))(x[None], i[None], n)[0],
        _true_slice,
    ),
}
WRITES = {
    "update": (_update, _true_update),
    "update_at_the_end": (
        lambda x, new, _: _update(x, new, 99),
        lambda x, new, _: _true_update(x, new, 99),
    ),
    "set": (lambda x, new, i: lax.scatter(x, i[None], new, _SCATTER, mode="drop"), _true_scatter),
    "add": (
        lambda x, new, i: lax.scatter_add(x, i[None], new, _SCATTER, mode="drop"),
        lambda x, new, i: _true_scatter(x, _true_slice(x, i, len(new)) + new, i),
    ),
}


def check(function, truth, way):
    compiled = cx.compile(function, X, *STARTS[:2], disk_cache=False, **WAYS[way])
    for i, j in itertools.product(STARTS, repeat=2):
        np.testing.assert_equal(compiled(X, i, j), truth(X, i, j), f"at {i} and {j}")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("first", READS)
def test_what_follows_a_slice(first, way):
    def function(side):
        def of(x, i, j):
            part, writes = READS[first][side](x, i, 4), WRITES.items()
            results = {name: read[side](part, j, 2) for name, read in READS.items()}
            return results | {name: write[side](part, -x[:2], j) for name, write in writes}

        return of

    check(function(0), function(1), way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("inner", "outer"), [(name, "update") for name in WRITES] + [("add", "set")]
)
def test_a_slice_that_is_changed_and_put_back(inner, outer, way):
    def function(side):
        read, change, put = READS["slice"][side], WRITES[inner][side], WRITES[outer][side]
        return lambda x, i, j: put(x, change(read(x, i, 4), -x[:2], j), i)

    check(function(0), function(1), way)


@pytest.mark.parametrize("way", WAYS)
def test_an_element_of_a_block(way):
    def function(x, i, j):
        block = lax.dynamic_slice(jnp.outer(x, x), [i, j], [3, 4], allow_negative_indices=False)
        return block.at[j, i].add(0.5, wrap_negative_indices=False)

    def truth(x, i, j):
        block = np.outer(_true_slice(x, i, 3), _true_slice(x, j, 4))
        return block + 0.5 * np.outer(np.arange(3) == j, np.arange(4) == i)

    check(function, truth, way)


@needs_cpu_plugin
def test_a_scatter_into_two_slices():
    text = """
    func.func @main(%x: tensor<10xf64>, %i: tensor<i32>, %j: tensor<1xi32>)
        -> (tensor<4xf64>, tensor<4xf64>) {
      %a = stablehlo.dynamic_slice %x, %i, sizes = [4]
          : (tensor<10xf64>, tensor<i32>) -> tensor<4xf64>
      %u = stablehlo.constant dense<0.5> : tensor<2xf64>
      %r:2 = "stablehlo.scatter"(%a, %a, %j, %u, %u) ({
      ^bb0(%p: tensor<f64>, %q: tensor<f64>, %v: tensor<f64>, %w: tensor<f64>):
        %sum = stablehlo.add %p, %v : tensor<f64>
        stablehlo.return %sum, %w : tensor<f64>, tensor<f64>
      }) {scatter_dimension_numbers = #stablehlo.scatter<
          update_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 0>}
          : (tensor<4xf64>, tensor<4xf64>, tensor<1xi32>, tensor<2xf64>, tensor<2xf64>)
          -> (tensor<4xf64>, tensor<4xf64>)
      return %r#0, %r#1 : tensor<4xf64>, tensor<4xf64>
    }"""
    executable, _ = cx.compile_program(cx.lower(text), engine="pjrt", disk_cache=False)
    for i, j in itertools.product(STARTS, repeat=2):
        part = _true_slice(X, i, 4)
        truth = [WRITES[name][1](part, np.full(2, 0.5), j) for name in ("add", "set")]
        np.testing.assert_equal(list(executable.run([X, i, j[None]])), truth)


def test_starts_that_are_stated_and_in_range_are_left_alone():
    def function(x):
        return _update(x, x[:2], 8), x.reshape(2, 5).at[1, 4].add(1.0)

    assert "composite" not in cx.lower(function, [X]).text


@pytest.mark.parametrize("way", ["pjrt", "auto"])
@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.int2, jnp.uint2])
def test_packed_integers_wrap(dtype, way):
    low, high, bits = (getattr(jnp.iinfo(dtype), name) for name in ("min", "max", "bits"))
    byte = np.int8 if low else np.uint8
    a, b = np.meshgrid(*[np.arange(low, high + 1)] * 2)

    def wrapped(x):
        return (x - low) % 2**bits + low

    def function(a, b):
        a, b = a.astype(dtype), b.astype(dtype)
        results = lax.add(a, b), lax.sub(a, b), lax.mul(a, b), lax.bitwise_not(a)
        results += lax.max(lax.add(a, b), b), lax.population_count(a), lax.iota(dtype, 40)
        results += (lax.dot(a, b),) if bits == 4 else ()  # the plugin refuses narrower ones
        return [result.astype(byte) for result in results]

    truth = [a + b, a - b, a * b, ~a]
    truth += np.maximum(wrapped(a + b), b), np.bitwise_count(a % 2**bits).astype(int), np.arange(40)
    truth += [a @ b] * (bits == 4)
    arguments = a.astype(byte), b.astype(byte)
    compiled = cx.compile(function, *arguments, disk_cache=False, **WAYS[way])
    np.testing.assert_equal(compiled(*arguments), list(map(wrapped, truth)))
