"""Makes a plan of one kernel from a program, through the loop IR and LLVM."""

import contextlib
import gc
import math
from collections.abc import Iterator, Sequence

from cyxla import progress
from cyxla.direct import plan as p
from cyxla.direct.linker import link
from cyxla.direct.machine import Machine, find_machine
from cyxla.direct.native.llvm.emitter import emit_kernel
from cyxla.direct.native.llvm.kernel import Image, Kernel
from cyxla.direct.native.loops.buffers import Buffers
from cyxla.direct.native.loops.code import Instruction, Statement, walk
from cyxla.direct.native.loops.costs import Costs
from cyxla.direct.native.pipeline import MOST_WITH_ALL_ZEROS, Compiler, Lowered
from cyxla.direct.native.scalar.nodes import Callee
from cyxla.direct.native.steps import called_steps
from cyxla.errors import Unsupported
from cyxla.ir import Region, read
from cyxla.program import inspection, module
from cyxla.program.lowered import LoweredProgram
from cyxla.signature import Signature

_MOST_INLINED = 15_000
_CALLERS_STACK = 32 << 10
#: Of the 16 MiB of a private stack. The rest is for spilled registers, and for what is called.
_MOST_SLOT_BYTES = 8 << 20
_BRIEF_CYCLES = 4000
#: A subnormal number costs some CPUs 150 cycles at each use. Taking them as zero, as XLA does,
#: costs a whole call as much, which is a small share of these. A loop takes longer than its
#: estimate, and is where a decaying state sticks at such a number.
_FLUSHED_CYCLES = 8000
_FLUSHED_CYCLES_WITH_LOOPS = 1000
#: About a millisecond, of which threads must be able to share this much.
_THREADED_CYCLES = 2_000_000
_THREADED_SHARE = 0.3


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The stages make millions of objects and free few. Looking for cycles would add half."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_program(
    program: LoweredProgram, structural_zeros: bool, has_lapack: bool = True
) -> Region:
    """The program in the tensor IR."""
    most = MOST_WITH_ALL_ZEROS if structural_zeros else _MOST_INLINED
    with progress.stage("reading"), module.parse(program) as parsed:
        return read(parsed, native=True, most_inlined=most, has_lapack=has_lapack)


@_without_collection()
def generate(program: LoweredProgram, *, structural_zeros: bool, target: str | None) -> p.Generated:
    """Raises Unsupported, with the reason, for a program that has something unusual in it."""
    compiler = Compiler(structural_zeros, machine := find_machine(target))
    try:
        lowered = compiler.compile(read_program(program, structural_zeros))
        return finish(lowered, Image(machine), program.signature)
    except RecursionError:
        raise Unsupported("it nests too deeply") from None


@_without_collection()
def standing_alone(program: LoweredProgram, structural_zeros: bool, machine: Machine) -> Lowered:
    """Code that calls nothing but libm. Raises Unsupported, with the reason, if there is none."""
    try:
        lowered = Compiler(structural_zeros, machine, True).compile(
            read_program(program, structural_zeros, has_lapack=False)
        )
    except RecursionError:
        raise Unsupported("it nests too deeply") from None
    _refuse_handlers(lowered.code, set())
    return lowered


def _refuse_handlers(code: Sequence[Statement], seen: set[Callee]) -> None:
    """Also those in the functions that it calls."""
    for call in (x.data for x in walk(code) if isinstance(x, Instruction) and x.op == "call"):
        if call.callee is None:
            raise Unsupported(f"it needs a handler for {call.operation.attributes['target']}")
        if call.callee not in seen:
            seen.add(call.callee)
            _refuse_handlers(call.callee.code, seen)


def flushes(costs: Costs) -> bool:
    """Whether a call is long enough to be worth taking subnormal numbers as zero."""
    least = _FLUSHED_CYCLES_WITH_LOOPS if costs.loops else _FLUSHED_CYCLES
    return None in costs.loops or costs.cycles > least


def finish(lowered: Lowered, image: Image, signature: Signature) -> p.Generated:
    """Writes the code into `image`, compiles it and links it."""
    _, buffers, code, costs = lowered
    with progress.stage("writing LLVM's IR"):
        kernel = emit_kernel(image, code)
    if image.slot_bytes > _MOST_SLOT_BYTES:
        raise Unsupported("it has more values at once than fit on a stack")
    calls = called_steps(image.calls)
    with progress.stage("machine code"):
        objects = [image.machine.compile(text) for text in progress.counted(image.texts())]
        linked = link(objects)
    if seen := inspection.CURRENT.get():
        seen.objects = objects
    is_large = costs.most_stack + image.slot_bytes > _CALLERS_STACK or bool(image.callees)
    head = kernel.name, *_arguments(kernel, buffers, signature)
    step = (
        p.CallingKernel(*head, calls, is_large)
        if calls or image.has_tasks
        else p.Kernel(*head, private_stack=is_large)
    )
    cycles = math.inf if None in costs.loops or calls else costs.cycles
    is_foreign = any(
        isinstance(x, p.CustomCall) and not x.target.startswith("lapack_") for x in calls
    )
    plan = p.Plan(
        *(linked, (step,), image.machine.features, bytes(buffers.constants), buffers.scratch_size),
        alignment=64 if is_foreign else 1,  # as XLA would give them their arrays
        flush_subnormals=bool(calls) or flushes(costs),
    )
    is_shared = costs.shared_cycles > _THREADED_SHARE * costs.cycles or bool(image.callees)
    gains = image.has_tasks and is_shared and costs.cycles > _THREADED_CYCLES
    return p.Generated(plan, "unrolled", costs.describe(), cycles < _BRIEF_CYCLES, gains)


def _arguments(
    kernel: Kernel, buffers: Buffers, signature: Signature
) -> tuple[tuple[p.Slice, ...], tuple[p.Slice, ...]]:
    places = {
        "input": (p.Space.INPUT, [spec.nbytes for spec in signature.inputs]),
        "output": (p.Space.OUTPUT, [spec.nbytes for spec in signature.outputs]),
        "scratch": (p.Space.SCRATCH, [buffers.scratch_size]),
        "constants": (p.Space.CONSTANT, [len(buffers.constants)]),
    }
    reads, writes = (
        tuple(p.Slice(places[kind][0], k, 0, places[kind][1][k]) for kind, k in group)
        for group in (kernel.reads, kernel.writes)
    )
    return reads, writes
