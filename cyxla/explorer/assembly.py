"""A plan's machine code as text, with names for what it calls, loads and jumps to."""

import base64
import bisect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import capstone  # type: ignore[import-untyped]

from cyxla.explorer.protocol import Origin

_ARCHITECTURES = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
_JUMP = re.compile(r"j\w+|call|bl?|b\.\w+|[ct]bn?z")
_LAST_NUMBER = re.compile(r"#?\b(0x[0-9a-f]+|\d+)$")
_RELATIVE = re.compile(r"\[rip ([+-]) (\w+)\]")
_STUB_BYTES = 8  # the linker's jump to an import, which the import's address follows
_SHOWN_BYTES = 8

_Instruction = tuple[int, int, str, str]  # offset, size, mnemonic, operands


class _Listing:
    """Labels are numbered, not addresses, so that a diff shows only what changed."""

    def __init__(self, code: Mapping[str, Any]) -> None:
        self._image = base64.b64decode(code["image"])
        self._symbols = {offset: name for name, offset in code["symbols"].items()}
        self._ranges = code["text_ranges"]
        self._fix_ups = {at: (base, addend) for _, at, base, addend in code["fix_ups"]}
        self._imports = code["imports"]
        self._constants: dict[int, str] = {}
        decoder = capstone.Cs(*_ARCHITECTURES[code["architecture"]])
        decoder.skipdata = True
        self._instructions: list[_Instruction] = []
        for start, end in self._ranges:
            # Each function on its own, lest padding or an unknown instruction derail the next.
            cuts = sorted({start, end, *(at for at in self._symbols if start < at < end)})
            for first, last in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                self._instructions += decoder.disasm_lite(self._image[first:last], first)
        targets = {self._jump_target(instruction) for instruction in self._instructions}
        places = [at for at, *_ in self._instructions if at in targets and at not in self._symbols]
        self._labels = {at: f".L{number}" for number, at in enumerate(places)}

    @staticmethod
    def _jump_target(instruction: _Instruction) -> int | None:
        number = _JUMP.fullmatch(instruction[2]) and _LAST_NUMBER.search(instruction[3])
        return int(number[1], 0) if number else None

    def _fix_up(self, at: int) -> str:
        base, addend = self._fix_ups[at]
        return str(self._imports[base - 1]) if base else self._name(addend)

    def _name(self, offset: int) -> str:
        if known := self._symbols.get(offset) or self._labels.get(offset):
            return str(known)
        for at in (offset, offset + _STUB_BYTES):
            if at in self._fix_ups and self._fix_ups[at][0]:
                return self._fix_up(at)
        return self._constants.setdefault(offset, f".C{len(self._constants)}")

    def _operands(self, instruction: _Instruction) -> str:
        at, size, _, operands = instruction
        if (target := self._jump_target(instruction)) is not None:
            return _LAST_NUMBER.sub(lambda _: self._name(target), operands)
        if relative := _RELATIVE.search(operands):
            offset = at + size + int(relative[1] + relative[2], 0)
            return operands.replace(relative[0], f"[rip + {self._name(offset)}]")
        # An address that is filled in at load: x86-64's 8-byte immediate, or an aarch64 move.
        if size == 10 and at + 2 in self._fix_ups:
            return _LAST_NUMBER.sub(lambda _: self._fix_up(at + 2), operands)
        return f"{operands}  ; {self._fix_up(at)}" if at in self._fix_ups else operands

    def lines(self) -> Iterator[str | tuple[str, int]]:
        """An instruction comes with its offset."""
        size = sum(end - start for start, end in self._ranges)
        yield f"; {len(self._instructions):,} instructions in {size:,} bytes"
        if any(instruction[2] == ".byte" for instruction in self._instructions):
            yield "; Capstone lacks some of them: what follows a .byte may be decoded wrongly."
        for instruction in self._instructions:
            if (at := instruction[0]) in self._symbols:
                yield from ("", f"{self._symbols[at]}:")
            elif at in self._labels:
                yield f"{self._labels[at]}:"
            yield f"  {instruction[2]:<11} {self._operands(instruction)}".rstrip(), at
        if self._constants:
            yield from ("", f"; The first {_SHOWN_BYTES} bytes of each constant, low byte last")
        for at, name in self._constants.items():
            yield f"{name}: 0x{self._image[at : at + _SHOWN_BYTES][::-1].hex()}"


def disassemble(code: Mapping[str, Any]) -> tuple[list[str], list[Origin]]:
    """Takes the fields of a `plan.Code`, with the image in base64, and `origins` by offset."""
    if not code["text_ranges"]:
        return ["; This plan has no code of its own: its steps only copy, or call libraries."], []
    offsets, origins = zip((-1, ()), *code["origins"], strict=True)
    rows = [(x, -1) if isinstance(x, str) else x for x in _Listing(code).lines()]
    return [text for text, _ in rows], [origins[bisect.bisect(offsets, at) - 1] for _, at in rows]
