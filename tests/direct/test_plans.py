"""Plans written by hand: what libcyxla runs, and what its validator refuses."""

import dataclasses
import struct

import c_api
import jax.numpy as jnp
import numpy as np
import pytest
from building import run

import cyxla as cx
from cyxla import _runtime
from cyxla.direct import encoding, targets
from cyxla.direct import plan as p
from cyxla.direct.linker import link
from cyxla.executable import instantiate
from cyxla.signature import BY_NAME
from cyxla.storage import format

ARRAY = cx.Spec("x", (2, 3), np.dtype(np.float64))
SIGNATURE = cx.Signature((ARRAY,), (ARRAY,))
IN, OUT = p.Slice(p.Space.INPUT, 0, 0, 48), p.Slice(p.Space.OUTPUT, 0, 0, 48)
NO_CODE = p.Code(targets.HOST)
F64 = BY_NAME["float64"]


def saved(*steps, code=NO_CODE, signature=SIGNATURE, features=(), **more):
    plan = encoding.encode(p.Plan(code, steps, features, **more), signature)
    return format.SavedFunction("f", signature, "cpu", b"", (1, 0, 0), plans=(plan,))


def part(whole, offset, size):
    return dataclasses.replace(whole, offset=offset, size=size)


def with_word(function, before, after):
    """The function with one word of its plan changed."""
    old, new = struct.pack("<Q", before), struct.pack("<Q", after)
    assert function.plans[0].count(old) == 1
    return dataclasses.replace(function, plans=(function.plans[0].replace(old, new),))


SCRATCH = p.Slice(p.Space.SCRATCH, 0, 0, 48)
COMPARATOR = p.Code(targets.HOST, b"1234", {"k": 0})
SORT = saved(p.Sort("k", True, (SCRATCH,), (1, 6, 1)), code=COMPARATOR, scratch_size=4800 - 1)
BYTES = cx.Signature(*[(cx.Spec("x", (48,), np.dtype(np.uint8)),)] * 2)
PRODUCT = p.Dot(IN, IN, part(OUT, 0, 32), F64, 1, 2, 2, 3, False, True)


def test_the_sound_forms_of_those_refused_below():
    for function in (SORT, saved(PRODUCT), saved(PRODUCT, signature=BYTES, alignment=8)):
        assert c_api.load_memory(format.encode(function)) == c_api.OK


def test_a_copy_into_another_layout():
    x = np.arange(6.0).reshape(2, 3)
    (result,) = instantiate(saved(p.Transpose(IN, OUT, 8, ((3, 8), (2, 24))))).run([x])
    assert result.ravel().tolist() == x.T.ravel().tolist()


def test_loops_nest():
    rotate = (
        p.Copy(part(OUT, 0, 8), p.Slice(p.Space.SCRATCH, 0, 0, 8)),
        p.Copy(part(OUT, 8, 40), part(OUT, 0, 40)),
        p.Copy(p.Slice(p.Space.SCRATCH, 0, 0, 8), part(OUT, 40, 8)),
    )
    steps = p.Copy(IN, OUT), p.For(2, (p.For(5, rotate), p.For(0, rotate)))
    (result,) = instantiate(saved(*steps, scratch_size=8)).run([np.arange(6.0).reshape(2, 3)])
    assert result.ravel().tolist() == [4, 5, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (saved(p.Copy(IN, part(OUT, 8, 48))), "outside a buffer"),
        (saved(p.Copy(part(IN, 2**64 - 8, 48), OUT)), "outside a buffer"),
        (saved(p.Copy(IN, p.Slice(p.Space.SCRATCH, 0, 0, 48))), "outside a buffer"),
        (saved(p.Copy(p.Slice(p.Space.CONSTANT, 5, 0, 0), OUT)), "names no buffer"),
        (saved(p.Copy(OUT, dataclasses.replace(OUT, index=-1))), "writes to an input"),
        (saved(p.Copy(IN, part(OUT, 0, 8))), "wrong operands"),
        (saved(p.Transpose(IN, OUT, 8, ((3, 8), (2, 32)))), "wrong operands"),
        (saved(p.Branch(part(IN, 0, 8), ((),))), "wrong operands"),
        (saved(p.Dot(IN, IN, OUT, F64, 1, 2, 3, 3, False, False)), "wrong operands"),
        (saved(p.Kernel("k", (), ()), code=p.Code(targets.HOST, b"1234", {"k": 4})), "wrong"),
        (
            saved(code=p.Code(targets.HOST, bytes(8), fix_ups=(p.FixUp(0, 1, 0, 0),))),
            "fix-up",
        ),
        (
            saved(p.CustomCall("f", (p.HandlerArray(IN, 12, (7,)),), (), {})),
            "does not fit its slice",
        ),
        (saved(alignment=128), "alignment"),
        (with_word(SORT, 4800, 40), "wrong operands"),  # the workspace overlaps the array
        (with_word(SORT, 4800, 52), "wrong operands"),
        (saved(PRODUCT, signature=BYTES), "wrong operands"),  # the caller's bytes may be unaligned
    ],
)
def test_the_validator_refuses(function, message):
    assert c_api.load_memory(format.encode(function)) == c_api.CORRUPT
    assert message in c_api.last_error()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (saved(code=p.Code("riscv64")), "code is for riscv64"),
        (saved(code=p.Code(targets.HOST, imports=("no_such",))), "calls no_such"),
        (dataclasses.replace(saved(), plans=(struct.pack("<Q", 3),)), "plan has version 3"),
    ],
)
def test_what_cannot_run_here_is_named(function, message):
    assert c_api.load_memory(format.encode(function)) == c_api.UNSUPPORTED
    assert message in c_api.last_error()


def test_an_untestable_feature_needs_the_same_model_of_cpu(monkeypatch):
    assert c_api.load_memory(format.encode(saved(features=("avx2048",)))) == c_api.OK
    monkeypatch.setattr(_runtime, "cpu_model", lambda: 12345)
    assert c_api.load_memory(format.encode(saved(features=("avx2048",)))) == c_api.UNSUPPORTED
    assert "avx2048, which this machine may lack" in c_api.last_error()


def test_the_features_agree_with_llvms():
    import llvmlite.binding

    theirs = llvmlite.binding.get_host_cpu_features()
    ours = {name: _runtime.cpu_has(name) for name in theirs if _runtime.cpu_has(name) is not None}
    assert len(ours) > 5
    assert ours == {name: theirs[name] for name in ours}


def test_every_prefix_of_a_plan_is_refused():
    function = cx.compile(lambda x: jnp.sort(jnp.linalg.inv(x)), np.eye(2), generator="kernels")
    whole = function.executable._saved
    for size in range(0, len(whole.plans[0]), 8):
        cut = dataclasses.replace(whole, plans=(whole.plans[0][:size],))
        assert c_api.load_memory(format.encode(cut)) == c_api.CORRUPT


CONVERSION = """
typedef struct { void *a, *b; long count; struct { SOURCE *data; long size; } *arrays; } frame;
float NAME(SOURCE);
void *convert(frame *f) {
  union { float real; unsigned bits; } *results = (void *)f->arrays[1].data;
  for (long at = 0; at < f->arrays[1].size / 4; at++)
    results[at].real = NAME(f->arrays[0].data[at]);
  return 0;
}
"""


@pytest.mark.parametrize(
    ("name", "source", "narrow"),
    [
        ("__truncsfhf2", "float", np.float16),
        ("__truncdfhf2", "double", np.float16),
        ("__truncsfbf2", "float", jnp.bfloat16),
        ("__truncdfbf2", "double", jnp.bfloat16),
        ("__extendhfsf2", "float", None),
    ],
)
def test_conversions_of_16_bit_floats(name, source, narrow, tmp_path):
    """Every 16-bit value, the ties between neighbours, and the floats beside those ties."""
    (tmp_path / "k.c").write_text(CONVERSION)
    run("cc", "-O1", "-fPIC", f"-DNAME={name}", f"-DSOURCE={source}", "-c", "k.c", cwd=tmp_path)
    every = np.arange(2**16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        if narrow is None:
            x, expected = every.astype(np.uint32).view(np.float32), every.view(np.float16)
        else:
            exact = every.view(narrow).astype(np.float32)
            ties = exact[:-1] / 2 + exact[1:] / 2
            x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
            x = np.append(x, np.float32([65519, 65520, 1e38, 2.9e-8, 3e-8, 1e-40]))
            x, expected = x.astype(source if source == "double" else np.float32), x.astype(narrow)
    specs = cx.Spec("x", x.shape, x.dtype), cx.Spec("y", x.shape, np.dtype(np.float32))
    slices = (part(IN, 0, specs[0].nbytes),), (part(OUT, 0, specs[1].nbytes),)
    function = saved(
        p.Kernel("convert", *slices),
        code=link([(tmp_path / "k.o").read_bytes()]),
        signature=cx.Signature(specs[:1], specs[1:]),
    )
    (result,) = instantiate(function).run([x])
    if narrow is not None:
        result = result.view(np.uint32).astype(np.uint16).view(narrow)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))
