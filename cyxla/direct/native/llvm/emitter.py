"""Prints the loop IR as the LLVM functions of a kernel."""

from collections.abc import Sequence

from cyxla.direct.native.llvm import vector_math
from cyxla.direct.native.llvm.instructions import call_libm, compute, extreme, extreme_by_range
from cyxla.direct.native.llvm.kernel import Function, Image, Kernel
from cyxla.direct.native.llvm.writer import Operand, element_type, number
from cyxla.direct.native.loops.code import Block, If, Instruction, Loop, Statement
from cyxla.direct.native.loops.parts import Part, Slots, cut
from cyxla.direct.native.loops.timings import ROUTINE_OF
from cyxla.direct.native.scalar.nodes import Foreign

KERNEL = "cyxla_unrolled"

#: The library is inlined this many times; further uses call it, which compiles faster.
_MOST_INLINED = 48
#: Words of a kernel's frame, as libcyxla lays it out.
_ARGUMENTS, _CALL, _SPREAD, _FRAME_WORDS = 3, 4, 5, 7
_FRAME, _SHARED, _OWN, _WORDS = (
    Operand("ptr", 0, f"%{x}") for x in ("frame", "shared", "own", "words")
)


def emit_kernel(
    image: Image, code: Sequence[Statement], name: str = KERNEL, may_lack_frame: bool = False
) -> Kernel:
    """Adds a kernel to `image`."""
    code = cut(code)
    kernel = Kernel(name, Slots(code))
    _Emitter(image, kernel, Function(name, image.new_module(), None, False)).statements(code)
    kernel.finish(may_lack_frame)
    image.slot_bytes += sum(kernel.slots.sizes.values())
    return kernel


class _Emitter:
    """Writes one function."""

    def __init__(self, image: Image, kernel: Kernel, function: Function) -> None:
        kernel.functions.append(function)
        self._image, self._kernel, self._function = image, kernel, function
        self._machine, self._w, self._access = image.machine, function.writer, function.access
        self._values: dict[Instruction, Operand] = {}

    def _slot(self, x: Instruction) -> Operand:
        task, offset = self._kernel.slots.places[x]
        return self._access.moved(_OWN if task else _SHARED, offset)

    def define(self, x: Instruction, value: Operand) -> None:
        self._values[x] = value
        if x in self._kernel.slots.places:
            self._access.store(self._slot(x), x.dtype, value)

    def _value(self, x: Instruction) -> Operand:
        if x.op == "buffer":
            return self._access.pointer(x.data)
        if x in self._values:
            return self._values[x]
        if x.op != "constant":  # only a part that this function calls can change a slot
            own, task = self._function, self._kernel.slots.places[x].task
            is_fixed = own.is_part or own.task is not task
            return self._access.load(self._slot(x), x.dtype, x.width, is_fixed)
        element = element_type(x.dtype)
        if isinstance(x.data, tuple):
            return Operand(
                element, x.width, f"<{', '.join(str(number(element, 0, k)) for k in x.data)}>"
            )
        return number(element, x.width, x.data)

    def statements(self, statements: Sequence[Statement]) -> None:
        calls: dict[tuple[object, ...], list[Operand]] = {}  # a sine and a cosine are one call
        for x in statements:
            self._w.cut_if_long()
            if isinstance(x, Instruction) and (x.origin or self._w.origins):
                self._w.origins[len(self._w.lines)] = x.origin
            if isinstance(x, Loop):
                self._spread(x) if x.is_parallel else self._loop(x)
            elif isinstance(x, Part):
                self._part(x)
            elif isinstance(x, If):
                self._if(x)
            elif isinstance(x, Block):
                self.statements(x.body)
            elif x.op in ROUTINE_OF:
                key = ROUTINE_OF[x.op], *x.operands
                if key not in calls:
                    calls[key] = self._library(
                        ROUTINE_OF[x.op], [self._value(y) for y in x.operands]
                    )
                self.define(x, calls[key][x.op == "cosine"])
            elif value := self._instruction(x, [self._value(y) for y in x.operands]):
                self.define(x, value)

    def _instruction(self, x: Instruction, operands: Sequence[Operand]) -> Operand | None:
        w, access = self._w, self._access
        match x.op:
            case "offset":
                return access.moved(operands[0], x.data, operands[1])
            case "load" | "read":
                return access.load(
                    access.moved(operands[0], x.data), x.dtype, x.width, x.op == "read"
                )
            case "store":
                access.store(access.moved(operands[0], x.data), x.dtype, operands[1])
            case "clear":
                access.clear(operands[0], x.data)
            case "copy":
                access.copy(operands[0], operands[1], x.data)
            case "call":
                self._call(x.data, operands)
            case "splat":
                return w.splat(operands[0], x.width)
            case "pack":
                return w.pack(operands)
            case "extract":
                return w.extract(operands[0], x.data)
            case "all":
                return w.call(f"llvm.vector.reduce.and.v{operands[0].width}i1", "i1", 0, *operands)
            case "shuffle":
                return w.shuffle(x.data, *operands)
            case "maximum" | "minimum" if x.dtype.kind == "f" and self._is_slow_extreme(x):
                size = x.width * x.dtype.itemsize
                has_range = "avx512dq" in self._machine.features and size in (16, 32, 64)
                return (extreme_by_range if has_range else extreme)(w, x.op, *operands)
            case _:
                return compute(w, x.op, x.operands[0].dtype, x.dtype, operands)
        return None

    def _is_slow_extreme(self, x: Instruction) -> bool:
        """LLVM's own are one instruction on Arm, and short on x86 only beside a constant."""
        if x.op == "maximum" and not x.width:  # our mask would go through an integer register
            return False
        return self._machine.triple.startswith("x86") and all(
            y.op != "constant" for y in x.operands
        )

    def _library(self, routine: str, arguments: Sequence[Operand]) -> list[Operand]:
        """The results of a routine of the vector library, for vectors of either precision."""
        w = self._w
        if routine == "pow" and not (self._machine.has_fma and arguments[0].width):
            return [call_libm(w, routine, arguments)]
        if arguments[0].element == "float":
            results = self._library(routine, [w.cast("fpext", x, "double") for x in arguments])
            return [w.cast("fptrunc", x, "float") for x in results]
        self._image.inlined += 1
        return vector_math.call(w, routine, arguments, self._image.inlined <= _MOST_INLINED)

    def _loop(self, loop: Loop) -> None:
        w, first = self._w, [self._value(x.sources[0]) for x in loop.variables]
        is_certain = loop.starts.op == "constant" and loop.starts.data
        starts, before, body, after = self._value(loop.starts), w.block, w.name(), w.name()
        w.lines.append(
            f"br label %{body}" if is_certain else f"br {starts}, label %{body}, label %{after}"
        )
        w.start(body)
        phis = [w.reserve(value.element, value.width) for value in first]
        for x, (value, _) in zip(loop.variables, phis, strict=True):
            assert x.inside is not None
            self.define(x.inside, value)
        self.statements(loop.body)
        following, last = [self._value(x.sources[1]) for x in loop.variables], w.block
        w.lines.append(f"br {self._value(loop.goes_on)}, label %{body}, label %{after}")
        w.start(after)
        results = []
        for (_, place), a, b in zip(phis, first, following, strict=True):
            w.merge(place, (a, before), (b, last))
            results.append(b if is_certain else w.phi((a, before), (b, last)))
        for x, value in zip(loop.variables, results, strict=True):
            self.define(x.result, value)

    def _if(self, branch: If) -> None:
        w, ends = self._w, []
        *labels, after = w.name(), w.name(), w.name()
        odds, condition = int(999 * branch.chance), self._value(branch.condition)
        weights = f'!{{!"branch_weights", i32 {1 + odds}, i32 {1000 - odds}}}'
        w.lines.append(f"br {condition}, label %{labels[0]}, label %{labels[1]}, !prof {weights}")
        for k, (label, side) in enumerate(zip(labels, branch.sides, strict=True)):
            w.start(label)
            self.statements(side)
            ends.append([(self._value(x.sources[k]), w.block) for x in branch.variables])
            w.lines.append(f"br label %{after}")
        w.start(after)
        results = [w.phi(*sources) for sources in zip(*ends, strict=True)]
        for x, value in zip(branch.variables, results, strict=True):
            self.define(x.result, value)

    def _inner(self, module: dict[str, str], task: Loop | None, is_part: bool) -> "_Emitter":
        name = f"{self._kernel.name}.{len(self._kernel.functions)}"
        return _Emitter(self._image, self._kernel, Function(name, module, task, is_part))

    def _part(self, part: Part) -> None:
        task = self._function.task
        inner = self._inner(self._image.new_module(), task, True)
        inner.statements(part.body)
        self._call_named(inner._function.name, _FRAME, _SHARED, _OWN if task else _SHARED)

    def _spread(self, loop: Loop) -> None:
        inner, (counter,) = self._inner(self._w.declarations, loop, False), loop.variables
        assert counter.inside is not None
        inner.define(counter.inside, Operand("i64", 0, "%task"))
        inner.statements(loop.body)
        self._image.has_tasks = True
        arguments = f"{_FRAME}, ptr @{inner._function.name}, {_SHARED}, i64 {loop.trips}"
        self._w.lines.append(f"call void {self._frame_word(_SPREAD).name}({arguments})")

    def _frame_word(self, position: int) -> Operand:
        return self._w.emit("ptr", 0, f"load ptr, {self._access.moved(_FRAME, 8 * position)}")

    def _write_words(self, words: dict[int, Operand]) -> None:
        self._function.words = max(self._function.words, 1 + max(words, default=0))
        for position, word in words.items():
            self._w.lines.append(f"store {word}, {self._access.moved(_WORDS, 8 * position)}")

    def _call(self, foreign: Foreign, arrays: Sequence[Operand]) -> None:
        w, image = self._w, self._image
        if foreign.callee is not None:
            self._call_kernel(foreign, arrays)
            return
        image.calls.append(foreign.operation)
        self._write_words(dict(enumerate(arrays)))
        call = f"{self._frame_word(_CALL).name}({_FRAME}, i64 {len(image.calls)}, {_WORDS})"
        self._check(w.cast("zext", w.emit("i32", 0, f"call i32 {call}"), "i64"))

    def _call_kernel(self, foreign: Foreign, arrays: Sequence[Operand]) -> None:
        """A function of the program gets a frame like ours, with arguments of its own."""
        image, callee = self._image, foreign.callee
        assert callee is not None
        if callee not in image.callees:
            name = f"{KERNEL}.f{len(image.modules)}"
            image.callees[callee] = emit_kernel(image, callee.code, name)
        kernel = image.callees[callee]
        given = dict(zip(callee.arguments, arrays, strict=True))
        words = {_ARGUMENTS: self._access.moved(_WORDS, 8 * _FRAME_WORDS)}
        if image.calls or image.has_tasks:  # otherwise our own frame may be a plain kernel's
            words |= {k: self._frame_word(k) for k in range(_CALL, _FRAME_WORDS)}
        for k, key in enumerate((*kernel.reads, *kernel.writes)):
            words[_FRAME_WORDS + 2 * k] = given[key]
        self._write_words(words)
        self._call_named(kernel.name, _WORDS)

    def _call_named(self, name: str, *arguments: Operand) -> None:
        types = ", ".join(x.type for x in arguments)
        self._w.declarations[name] = f"declare hidden i64 @{name}({types}) nounwind"
        self._check(self._w.emit("i64", 0, f"call i64 @{name}({', '.join(map(str, arguments))})"))

    def _check(self, status: Operand) -> None:
        w, failed, after = self._w, self._w.name(), self._w.name()
        w.lines.append(f"br {w.binary('icmp eq', status, 0)}, label %{after}, label %{failed}")
        w.start(failed)
        w.lines.append(f"ret {status}")
        w.start(after)
