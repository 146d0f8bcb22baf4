"""Puts the functions of a kernel, and of the kernels that it calls, together as LLVM modules."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cyxla.direct.machine import Machine
from cyxla.direct.native.llvm.access import HELD_ADDRESSES, Access, Argument
from cyxla.direct.native.llvm.writer import Writer
from cyxla.direct.native.loops.code import Loop
from cyxla.direct.native.loops.parts import Slots
from cyxla.ir import Operation

_UNIT = """\
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!3}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "origins", directory: "")
!2 = !DISubroutineType(types: !{})
!3 = !{i32 2, !"Debug Info Version", i32 3}"""


@dataclass(eq=False)
class Image:
    """All that is being compiled."""

    machine: Machine
    #: The declarations and definitions of each module.
    modules: list[dict[str, str]] = field(default_factory=list)
    #: What each step after the kernel's own does.
    calls: list[Operation] = field(default_factory=list)
    callees: dict[object, "Kernel"] = field(default_factory=dict)
    has_tasks: bool = False
    slot_bytes: int = 0
    inlined: int = 0  #: the uses of the vector library

    def new_module(self) -> dict[str, str]:
        """An empty module."""
        self.modules.append({})
        return self.modules[-1]

    def texts(self) -> list[str]:
        """The text of each module."""
        bits, tuning = 8 * self.machine.vector_size, self.machine.tuning
        attributes = f'nounwind "prefer-vector-width"="{bits}" "tune-cpu"="{tuning}"'
        return [
            "\n".join([f"attributes #0 = {{ {attributes} }}", *x.values()]) for x in self.modules
        ]


class Function:
    """A function that has ``%frame``, the kernel's slots ``%shared``, and its task's ``%own``."""

    def __init__(self, name: str, module: dict[str, str], task: Loop | None, is_part: bool) -> None:
        self.name, self.task, self.is_part = name, task, is_part
        self.writer = Writer(module)
        self.access = Access(self.writer)
        self.words = 0  #: of ``%words``, in which it hands arrays to what it calls


@dataclass(eq=False)
class Kernel:
    """The functions that share one frame. Each returns a status, which is 0 for success."""

    name: str
    slots: Slots
    functions: list[Function] = field(default_factory=list)
    reads: Sequence[Argument] = ()
    writes: Sequence[Argument] = ()
    #: If it has no frame, the arrays that it takes as plain parameters instead.
    parameters: Sequence[Argument] | None = None

    def finish(self, may_lack_frame: bool) -> None:
        """Settles the arguments, and adds each function to its module."""
        used = dict.fromkeys(key for x in self.functions for key in x.access.arguments)
        self.reads = [key for key in used if key[0] in ("input", "constants")]
        self.writes = [key for key in used if key[0] in ("output", "scratch")]
        positions = {key: k for k, key in enumerate((*self.reads, *self.writes))}
        if may_lack_frame and len(self.functions) == 1 and all(k < HELD_ADDRESSES for _, k in used):
            spaces = "input", "output", "scratch", "constants"
            self.parameters = sorted(used, key=lambda key: (spaces.index(key[0]), key[1]))
        for x in self.functions:
            entry, *body = x.writer.lines
            head, *start = self._opening(x)
            start += [f"%words = alloca [{x.words} x ptr]"] * bool(x.words)
            start += x.access.prologue(positions) if self.parameters is None else []
            lines = [head + " #0 {", entry, *start, *body, "ret i64 0"]
            if x.writer.origins:
                lines = _with_line_table(x, lines, len(start) + 1)
            x.writer.declarations[x.name] = "\n".join([*lines, "}"])

    def _opening(self, x: Function) -> list[str]:
        if self.parameters is not None:
            arrays = ", ".join(str(x.access.arguments[key]) for key in self.parameters)
            return [f"define i64 @{x.name}({arrays})"]
        if x.is_part:
            return [f"define hidden i64 @{x.name}(ptr %frame, ptr %shared, ptr %own)"]
        memory = f"alloca [{self.slots.sizes[x.task]} x i8], align 64"
        if x.task:
            head = f"define internal i64 @{x.name}(ptr %shared, i64 %task)"
            return [head, "%frame = load ptr, ptr %shared", f"%own = {memory}"]
        head = f"define i64 @{x.name}(ptr %frame)"
        if len(self.functions) == 1:
            return [head]
        return [head, f"%shared = {memory}", "store ptr %frame, ptr %shared"]


def _with_line_table(function: Function, lines: list[str], shift: int) -> list[str]:
    """Debugging information whose line numbers are origins. `shift` lines came before the body."""
    module, origin, tagged = function.writer.declarations, 0, []
    module["!unit"] = _UNIT
    scope = f"!{len(module) + 3}"
    module[scope] = f"{scope} = distinct !DISubprogram(unit: !0, file: !1, type: !2, spFlags: 8)"
    for position, line in enumerate(lines[1:], 1 - shift):
        origin = function.writer.origins.get(position, origin)
        place = f", !dbg !DILocation(line: {origin}, scope: {scope})"
        tagged.append(line if line.endswith(":") else line + place)
    return [f"{lines[0].removesuffix('{')}!dbg {scope} {{", *tagged]
