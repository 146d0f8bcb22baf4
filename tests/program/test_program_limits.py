"""Absurd programs work, or are refused with a cause and a fix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import cyxla as cx
from cyxla.direct import choice
from cyxla.program.limits import DEEPEST

X = np.float32([1, 2])
T = "tensor<2xf32>"
WRAPPERS = {
    "loops": lambda f: lambda x: lax.while_loop(lambda v: v[0] < 1.2, f, x),
    "branches": lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.negative, x),
    "calls": lambda f: jax.jit(lambda x: f(x)),
}


def nested(wrap, depth, inner=lambda x: x * 1.5):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def calls(depth, width=1, last="stablehlo.negate %x0"):
    """Each function calls the next `width` times."""
    functions = []
    for level in range(depth):
        name = f"f{level}" if level else "main"
        body = (f"%x{k + 1} = call @f{level + 1}(%x{k}) : ({T}) -> {T}\n" for k in range(width))
        functions.append(f"@{name}(%x0: {T}) -> {T} {{ {''.join(body)} return %x{width} : {T} }}")
    functions.append(f"@f{depth}(%x0: {T}) -> {T} {{ %y = {last} : {T}\n return %y : {T} }}")
    return "".join(f"func.func {function}\n" for function in functions)


def branches(depth):
    opening = "".join(f'%r{level} = "stablehlo.if"(%p) ({{\n' for level in range(depth))
    closing = "".join(
        f"stablehlo.return %r{level + 1} : {T} }}, {{ stablehlo.return %x : {T} }}) "
        f": (tensor<i1>) -> {T}\n"
        for level in reversed(range(depth))
    )
    body = f"{opening} %r{depth} = stablehlo.negate %x : {T}\n {closing} return %r0 : {T}"
    return f"func.func @main(%p: tensor<i1>, %x: {T}) -> {T} {{ {body} }}"


@pytest.mark.parametrize("kind", WRAPPERS)
def test_nesting_works_until_python_gives_up(kind):
    assert cx.compile(nested(WRAPPERS[kind], 12), X)(X).tolist() == [1.5, 3]
    with pytest.raises(cx.LoweringError, match=r"too deeply.*setrecursionlimit"):
        cx.compile(nested(WRAPPERS[kind], 1000), X)


def test_a_pytree_that_is_too_deep():
    deep = nested(lambda tree: [tree], 20_000, X)
    for attempt in (
        lambda: cx.compile(lambda tree: tree, deep),
        lambda: cx.compile(lambda x: deep, X),
        lambda: cx.lower(lambda tree: tree, [deep]),
    ):
        with pytest.raises(cx.LoweringError, match="pytrees too deeply"):
            attempt()


def test_the_deepest_calls_that_are_allowed(way):
    executable, _ = cx.compile_program(cx.lower(calls(DEEPEST)), **way)
    assert executable.run([X])[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (calls(DEEPEST + 1), "more than 150 deep"),
        (calls(1, last=f"call @main(%x0) : ({T}) -> {T} //").replace("//", "\n//"), "150 deep"),
        (branches(DEEPEST + 1), "more than 150 deep"),
        (branches(20_000).encode(), "more than 150 deep"),
        (calls(60, width=2), "once its calls are inlined"),
    ],
    ids=["calls", "recursion", "branches", "what would crash the parser", "doubling calls"],
)
def test_text_that_is_too_deep_or_too_long(text, cause):
    with pytest.raises(cx.LoweringError, match=f"{cause}.*lax.scan"):
        cx.lower(text)


def test_what_is_too_deep_to_unroll_goes_to_the_kernels(monkeypatch):
    def endless():  # with *arguments, Python 3.13.0 would not count its depth
        return endless()

    monkeypatch.setattr(choice.unrolled, "read_program", lambda *_, **__: endless())
    assert "not unrolled: it nests" in cx.compile(jnp.sin, X, disk_cache=False).executable.explain()
    with pytest.raises(cx.Unsupported, match="nests too deeply"):
        cx.compile(jnp.sin, X, generator="unrolled", disk_cache=False)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1,) * 65, "has 65 axes.*Reshape"), ((2**20, 2**19), "1 TiB. Compile")],
)
def test_an_argument_or_a_result_that_is_too_large(shape, message):
    with pytest.raises(cx.LoweringError, match=f"'x'.*{message}"):
        cx.lower(lambda x: 0, [jax.ShapeDtypeStruct(shape, np.float32)])
    with pytest.raises(cx.LoweringError, match=f"'result'.*{message}"):
        cx.lower(lambda x: jnp.broadcast_to(x[0], shape), [X])


def test_the_most_axes_that_are_allowed(build):
    x = X.reshape((2,) + (1,) * 63)
    np.testing.assert_array_equal(build(jnp.negative, x).run([x])[0], -x)


def test_too_much_scratch_memory():
    def function(x):
        wide = lax.broadcasted_iota(np.float32, (2**19, 2**20), 1) * x[0]
        return lax.sort(wide)[5, x[1].astype(int)]

    with pytest.raises(cx.Unsupported, match=r'1 TiB of scratch memory. Leave generator="kernels"'):
        cx.compile(function, X, generator="kernels")


def test_thousands_of_arguments_and_results():
    arguments = list(np.arange(3000.0).reshape(-1, 2))
    function = cx.compile(lambda *xs: xs[::-1], *arguments)
    np.testing.assert_array_equal(function(*arguments), arguments[::-1])
