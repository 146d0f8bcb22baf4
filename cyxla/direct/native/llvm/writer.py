"""Writes LLVM's textual IR: types, constants, and one instruction at a time."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cyxla.ir.operations import DType

#: The time that LLVM takes to schedule a block grows with the square of its lines. A function
#: is left whole at first, so that the usual ones lose no freedom of scheduling.
_LONGEST_BLOCK = 500
_UNCUT_LINES = 3000


class Operand(NamedTuple):
    """An LLVM value: a scalar of type `element` if `width` is 0, otherwise a vector of them."""

    element: str
    width: int
    name: str

    @property
    def type(self) -> str:
        """LLVM's spelling of the type."""
        return vector_type(self.element, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, width: int) -> str:
    """The type of `width` elements, or of a scalar for 0."""
    return f"<{width} x {element}>" if width else element


def element_type(dtype: DType) -> str:
    """The type of a value in a register."""
    if dtype.kind == "f":
        return {8: "double", 4: "float", 2: "half"}[dtype.itemsize]
    return {"b": "i1", "O": "ptr"}.get(dtype.kind) or f"i{8 * dtype.itemsize}"


def suffix(element: str, width: int) -> str:
    """How the name of an intrinsic spells a type."""
    return (f"v{width}" if width else "") + {"double": "f64", "float": "f32"}.get(element, element)


def number(element: str, width: int, value: Any) -> Operand:
    """A constant, the same in every element."""
    if element in ("double", "float", "half"):  # LLVM spells all with the bits of a double
        text = "0x" + struct.pack(">d", value).hex().upper()
    else:
        text = "null" if element == "ptr" else str(int(value))
    return Operand(element, width, f"splat ({element} {text})" if width else text)


def sequence(element: str, values: Sequence[int]) -> Operand:
    """A constant vector of integers."""
    return Operand(element, len(values), f"<{', '.join(f'{element} {v}' for v in values)}>")


class Writer:
    """The body of one function. `declarations` is shared by all functions of a module."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.lines = ["entry:"]
        self.block = "entry"
        self.origins: dict[int, int] = {}  #: by the line from which each holds
        self._count = 0
        self._block_start = 0

    def name(self) -> str:
        """A new name for a block or, after ``%``, for a value."""
        self._count += 1
        return f"v{self._count}"

    def start(self, block: str) -> None:
        """Begins a block."""
        self.block, self._block_start = block, len(self.lines)
        self.lines.append(f"{block}:")

    def cut_if_long(self) -> None:
        """Ends a long block, with a jump that leaves no instruction and that LLVM cannot undo."""
        if len(self.lines) > max(_UNCUT_LINES, self._block_start + _LONGEST_BLOCK):
            following = self.name()
            self.lines.append(f'callbr void asm "", ""() to label %{following} []')
            self.start(following)

    def emit(self, element: str, width: int, instruction: str) -> Operand:
        """Appends an instruction that has a result."""
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {instruction}")
        return Operand(element, width, name)

    def binary(self, opcode: str, x: Operand, y: Operand | float) -> Operand:
        """An instruction on two values of one type. Comparisons give flags."""
        y = y if isinstance(y, Operand) else number(x.element, x.width, y)
        return self.emit("i1" if "cmp" in opcode else x.element, x.width, f"{opcode} {x}, {y.name}")

    def cast(self, opcode: str, x: Operand, element: str) -> Operand:
        """A conversion of each element."""
        return self.emit(element, x.width, f"{opcode} {x} to {vector_type(element, x.width)}")

    def select(self, flag: Operand, x: Operand, y: Operand) -> Operand:
        """`x` where `flag` is true, `y` elsewhere."""
        return self.emit(x.element, x.width, f"select {flag}, {x}, {y}")

    def call(self, function: str, element: str, width: int, *arguments: Operand) -> Operand:
        """Calls an intrinsic or a function of libm."""
        result, types = vector_type(element, width), ", ".join(x.type for x in arguments)
        self.declarations[function] = f"declare {result} @{function}({types}) nounwind memory(none)"
        return self.emit(
            element, width, f"call {result} @{function}({', '.join(map(str, arguments))})"
        )

    def call_own(
        self,
        name: str,
        attributes: str,
        width: int,
        body: Callable[..., Operand],
        arguments: Sequence[Operand],
    ) -> Operand:
        """Calls a function that gives `width` doubles, which `body` writes on its first use."""
        name = f"{name}.{width}"
        head = f"fastcc {vector_type('double', width)} @{name}"
        if name not in self.declarations:
            inner = Writer(self.declarations)
            parameters = [x._replace(name=f"%x{k}") for k, x in enumerate(arguments)]
            result = body(inner, *parameters)
            opening = (
                f"define internal {head}({', '.join(map(str, parameters))}) {attributes} #0 {{"
            )
            self.declarations[name] = "\n".join([opening, *inner.lines, f"ret {result}", "}"])
        return self.emit("double", width, f"call {head}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, x: Operand, *others: Operand) -> Operand:
        """Calls an intrinsic whose result has the type of `x`."""
        return self.call(
            f"llvm.{name}.{suffix(x.element, x.width)}", x.element, x.width, x, *others
        )

    def extract(self, vector: Operand, position: int) -> Operand:
        """One element of a vector."""
        return self.emit(vector.element, 0, f"extractelement {vector}, i32 {position}")

    def pack(self, scalars: Sequence[Operand]) -> Operand:
        """The vector of these elements."""
        vector = Operand(scalars[0].element, len(scalars), "poison")
        for position, scalar in enumerate(scalars):
            vector = self.emit(*vector[:2], f"insertelement {vector}, {scalar}, i32 {position}")
        return vector

    def shuffle(self, positions: Sequence[int], x: Operand, y: Operand | None = None) -> Operand:
        """The elements at `positions` of `x` followed by `y`."""
        mask = sequence("i32", positions)
        return self.emit(x.element, len(positions), f"shufflevector {x}, {y or x}, {mask}")

    def splat(self, scalar: Operand, width: int) -> Operand:
        """The vector with `scalar` in every element."""
        return self.shuffle([0] * width, self.pack([scalar]))

    def join(self, vectors: Sequence[Operand]) -> Operand:
        """One vector of all the elements of `vectors`, whose number is a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        low, high = self.join(vectors[:half]), self.join(vectors[half:])
        return self.shuffle(range(2 * low.width), low, high)

    def reserve(self, element: str, width: int) -> tuple[Operand, int]:
        """A phi whose sources come later, and its place for `merge`."""
        return self.emit(element, width, ""), len(self.lines) - 1

    def merge(self, place: int, *sources: tuple[Operand, str]) -> None:
        """Completes a reserved phi with a value from each block."""
        pairs = ", ".join(f"[{value.name}, %{block}]" for value, block in sources)
        self.lines[place] += f"phi {sources[0][0].type} {pairs}"

    def phi(self, *sources: tuple[Operand, str]) -> Operand:
        """The value of whichever block came before."""
        value, place = self.reserve(*sources[0][0][:2])
        self.merge(place, *sources)
        return value
