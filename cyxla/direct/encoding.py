"""Writes a plan as the bytes that libcyxla checks and loads; see `docs/file-format.md`."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from cyxla import _runtime
from cyxla.direct import plan as p
from cyxla.direct import targets
from cyxla.errors import Unsupported
from cyxla.signature import MOST_BYTES, Signature
from cyxla.storage.words import Reader, blob, counted, words

#: A plan has the oldest version that knows all of its steps.
PLAN_VERSION = 2
_ARRAY, _DICTIONARY, _SCALAR, _STRING = 1, 2, 3, 4


class _Operation(enum.IntEnum):
    KERNEL = 1
    COPY = 2
    TRANSPOSE = 3
    JUMP = 4
    BRANCH = 5
    SET_COUNTER = 6
    COUNT_DOWN = 7
    FFI = 8
    DOT = 9
    SORT = 10
    CALLING_KERNEL = 11


@dataclass
class _Instruction:
    operation: _Operation
    reads: Sequence[p.Slice] = ()
    writes: Sequence[p.Slice] = ()
    numbers: list[int] = field(default_factory=list)
    details: bytes = b""
    private_stack: bool = False

    def encode(self) -> bytes:
        reads, count = len(self.reads), len(self.reads) + len(self.writes)
        head = words(self.operation, self.private_stack, reads, count)
        return head + blob(words(*self.numbers)) + blob(self.details)


def _encode_attributes(attributes: p.Attributes) -> bytes:
    records = []
    for name in sorted(attributes, key=str.encode):  # handlers search them by halving
        value = attributes[name]
        if isinstance(value, p.NumericAttribute):
            record = words(_ARRAY if value.is_array else _SCALAR, value.element.xla)
            record += blob(value.data)
        elif isinstance(value, bytes):
            record = words(_STRING, 0) + blob(value)
        else:
            record = words(_DICTIONARY, 0) + blob(_encode_attributes(value))
        records.append(blob(name) + record)
    return counted(records)


class _Flattener:
    """Turns loops and branches into jumps, so that libcyxla runs them without recursion."""

    def __init__(self, plan: p.Plan) -> None:
        self.instructions: list[_Instruction] = []
        self.scratch_size = plan.scratch_size
        self._symbols = plan.code.symbols
        self.sequence(plan.steps)

    def _scratch(self, size: int) -> p.Slice:
        offset = self.scratch_size + -self.scratch_size % 16
        self.scratch_size = offset + size
        return p.Slice(p.Space.SCRATCH, 0, offset, size)

    def _symbol(self, name: str) -> int:
        if name not in self._symbols:
            raise Unsupported(f"the compiler's objects lack the kernel {name}")
        return self._symbols[name]

    def _add(self, instruction: _Instruction) -> list[int]:
        """Returns its numbers, for jumps whose ends are not known yet."""
        self.instructions.append(instruction)
        return instruction.numbers

    def _here(self) -> int:
        return len(self.instructions)

    def sequence(self, steps: p.Steps) -> None:
        for step in steps:
            if isinstance(step, p.For | p.While):
                self._loop(step)
            elif isinstance(step, p.Branch):
                self._branch(step)
            else:
                self._add(self._straight(step))
                for calls in p.children(step):
                    self.sequence(calls)

    def _loop(self, step: p.For | p.While) -> None:
        if isinstance(step, p.For):
            counter = [self._scratch(8)]
            self._add(_Instruction(_Operation.SET_COUNTER, (), counter, [max(step.count, 0)]))
            top = self._here()
            test = self._add(_Instruction(_Operation.COUNT_DOWN, (), counter))
        else:
            top = self._here()
            self.sequence(step.condition)
            test = self._add(_Instruction(_Operation.BRANCH, [step.predicate]))
            test.append(self._here())
        self.sequence(step.body)
        self._add(_Instruction(_Operation.JUMP, numbers=[top]))
        test.append(self._here())

    def _branch(self, step: p.Branch) -> None:
        starts = self._add(_Instruction(_Operation.BRANCH, [step.index]))
        exits = []
        for branch in step.branches:
            starts.append(self._here())
            self.sequence(branch)
            exits.append(self._add(_Instruction(_Operation.JUMP)))
        for numbers in exits:
            numbers.append(self._here())

    def _straight(self, step: p.Step) -> _Instruction:
        match step:
            case p.Kernel():
                numbers = [self._symbol(step.symbol), *step.workgroups]
                return _Instruction(
                    _Operation.KERNEL, step.reads, step.writes, numbers, b"", step.private_stack
                )
            case p.CallingKernel():
                arrays, numbers = (step.reads, step.writes), [self._symbol(step.symbol)]
                return _Instruction(
                    _Operation.CALLING_KERNEL, *arrays, numbers, b"", step.private_stack
                )
            case p.Copy():
                return _Instruction(_Operation.COPY, [step.source], [step.destination])
            case p.Transpose():
                numbers = [step.width, *(number for axis in step.axes for number in axis)]
                return _Instruction(
                    _Operation.TRANSPOSE, [step.source], [step.destination], numbers
                )
            case p.Dot():
                numbers = [step.element.code, step.batch, step.m, step.n, step.k]
                numbers += [step.left_transposed, step.right_transposed]
                reads = [step.left, step.right]
                return _Instruction(_Operation.DOT, reads, [step.result], numbers, b"", True)
            case p.Sort():
                numbers = [self._symbol(step.comparator), step.comparator_returns, *step.shape]
                workspace = self._scratch(16 * len(step.arrays) + 32 * step.shape[1])
                writes = [*step.arrays, workspace]
                return _Instruction(_Operation.SORT, (), writes, numbers + step.widths)
            case p.CustomCall():
                details = blob(step.target) + b"".join(
                    words(operand.xla_type) + blob(words(*operand.shape))
                    for operand in step.arguments + step.results
                )
                return _Instruction(
                    _Operation.FFI,
                    [operand.slice for operand in step.arguments],
                    [operand.slice for operand in step.results],
                    details=details + _encode_attributes(step.attributes),
                    private_stack=True,
                )
        raise AssertionError(step)


def encode(plan: p.Plan, signature: Signature) -> bytes:
    """The bytes of a plan for a program with this signature."""
    flat = _Flattener(plan)
    if flat.scratch_size > MOST_BYTES:
        raise Unsupported("it needs more than 1 TiB of scratch memory")
    inputs, arrays = len(signature.inputs), len(signature.inputs) + len(signature.outputs)
    first = dict(zip(p.Space, (0, inputs, arrays, arrays + 1, arrays + 2), strict=True))
    slices = []
    for instruction in flat.instructions:
        if any(part.is_read_only for part in instruction.writes):
            raise Unsupported("a step writes to an input or a constant")
        for part in (*instruction.reads, *instruction.writes):
            slices += [first[part.space] + part.index, part.offset, part.size]
    untestable = plan.code.architecture == targets.HOST and any(
        _runtime.cpu_has(feature) is None for feature in plan.features
    )
    return b"".join(
        [
            words(2 if any(isinstance(step, p.CallingKernel) for step in plan.steps) else 1),
            blob(plan.code.architecture),
            words(_runtime.cpu_model() if untestable else 0),
            counted(map(blob, plan.features)),
            words(plan.flush_subnormals, plan.alignment, flat.scratch_size),
            blob(plan.constants),
            blob(plan.code.image),
            counted(map(blob, plan.code.imports)),
            counted(words(*fix_up) for fix_up in plan.code.fix_ups),
            blob(words(*slices)),
            counted(instruction.encode() for instruction in flat.instructions),
        ]
    )


def requirements(encoded: bytes) -> tuple[int, str, list[str]]:
    """An encoded plan's version, and for one that we know its architecture and CPU features."""
    reader = Reader(encoded)
    version = reader.word()
    if not 1 <= version <= PLAN_VERSION:
        return version, "unknown", []
    architecture, _model = reader.text(), reader.word()
    return version, architecture, [reader.text() for _ in range(reader.word())]
