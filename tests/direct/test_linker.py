"""The linker, on objects from LLVM. The other architecture's code runs under an emulator."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from emulation import run_on_aarch64

import cyxla as cx
from cyxla.direct import encoding, targets
from cyxla.direct import plan as p
from cyxla.direct.linker import link
from cyxla.executable import instantiate
from cyxla.storage import format

# y[0] = pow(x[0], table[x[1]]) + 0.1, by way of a second object, a table of addresses and libm.
FIRST = """
@table = private constant [2 x ptr] [ptr @two, ptr @three]
@two = private constant double 2.0
@three = private constant double 3.0
declare double @raise(double, double)
define ptr @kernel(ptr %frame) nounwind {
  %list = getelementptr ptr, ptr %frame, i64 3
  %arrays = load ptr, ptr %list
  %x = load ptr, ptr %arrays
  %second = getelementptr ptr, ptr %arrays, i64 2
  %y = load ptr, ptr %second
  %base = load double, ptr %x
  %x1 = getelementptr double, ptr %x, i64 1
  %real = load double, ptr %x1
  %index = fptosi double %real to i64
  %entry = getelementptr ptr, ptr @table, i64 %index
  %address = load ptr, ptr %entry
  %exponent = load double, ptr %address
  %power = call double @raise(double %base, double %exponent)
  %sum = fadd double %power, 0.1
  store double %sum, ptr %y
  ret ptr null
}"""
SECOND = """
declare double @pow(double, double)
define double @raise(double %a, double %b) nounwind {
  %r = tail call double @pow(double %a, double %b)
  ret double %r
}"""
MODELS = [("static", "large"), ("pic", "small")]  # as jaxlib emits, and as we do
FLOAT64 = np.dtype(np.float64)
SIGNATURE = cx.Signature((cx.Spec("x", (2,), FLOAT64),), (cx.Spec("y", (), FLOAT64),))


def objects(architecture, reloc, codemodel, *sources):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{architecture}-unknown-linux-gnu")
    machine = target.create_target_machine(reloc=reloc, codemodel=codemodel)
    return [machine.emit_object(llvm.parse_assembly(source)) for source in sources]


def linked(architecture, model):
    step = p.Kernel(
        "kernel",
        (p.Slice(p.Space.INPUT, 0, 0, 16),),
        (p.Slice(p.Space.OUTPUT, 0, 0, 8),),
        private_stack=True,
    )
    code = link(objects(architecture, *model, FIRST, SECOND))
    assert code.imports == ("pow",)
    plan = encoding.encode(p.Plan(code, (step,), (), flush_subnormals=True), SIGNATURE)
    return format.SavedFunction("f", SIGNATURE, "cpu", b"", (1, 0, 0), plans=(plan,))


@pytest.mark.parametrize("model", MODELS)
def test_linked_code_runs(model):
    executable = instantiate(linked(targets.HOST, model))
    assert [executable.run([[5, index]])[0] for index in (0, 1)] == [25.1, 125.1]


@pytest.mark.system_tools
def test_aarch64_code_runs_under_qemu(tmp_path):
    for model in MODELS:
        (tmp_path / "f.cyxla").write_bytes(format.encode(linked("aarch64", model)))
        assert run_on_aarch64(tmp_path / "f.cyxla", [[5, 1]]) == [125.1]


@pytest.mark.parametrize(
    ("model", "source", "message"),
    [
        (MODELS[1], "@counter = global i64 1", "writable"),
        (("static", "small"), FIRST, "unknown x86_64 relocation"),
        (MODELS[1], SECOND.replace("@pow", "@llvm.future"), "newer than llvmlite"),
    ],
)
def test_what_it_does_not_know_is_refused(model, source, message):
    with pytest.raises(cx.Unsupported, match=message):
        link(objects("x86_64", *model, source))


def test_an_object_that_is_no_elf_is_refused():
    with pytest.raises(cx.Unsupported, match="cannot be read"):
        link([b"not an object"])
