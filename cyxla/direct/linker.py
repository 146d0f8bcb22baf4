"""Links relocatable ELF objects into one image that libcyxla can load at any address."""

from collections.abc import Sequence

from cyxla.direct import elf, targets
from cyxla.direct.plan import Code, FixUp
from cyxla.direct.relocations import ARCHITECTURES, Architecture, Via
from cyxla.errors import Unsupported

_ALIGNMENTS = [1 << power for power in range(13)]  # the image is loaded at the start of a page


class _Linker:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.image = bytearray()
        self.functions: dict[str, int] = {}
        self.imports: dict[str, int] = {}
        self.fix_ups: list[FixUp] = []
        self.text_ranges: list[tuple[int, int]] = []
        self._globals: dict[str, int] = {}
        self._stubs: dict[tuple[int, int], int] = {}

    def _append(self, data: bytes | memoryview, alignment: int) -> int:
        self.image += bytes(-len(self.image) % alignment)
        self.image += data
        return len(self.image) - len(data)

    def place(self, file: elf.Object) -> dict[int, int]:
        """Copies an object's code and constants into the image, and tells where each section is."""
        starts = {}
        for number, section in file.sections.items():
            writable = section.is_writable and not section.name.startswith(".data.rel.ro")
            if (writable and section.data) or section.alignment not in _ALIGNMENTS:
                raise Unsupported(
                    f"the code has the writable or ill-aligned section {section.name}"
                )
            starts[number] = self._append(section.data, section.alignment)
            if section.is_code and section.data:
                self.text_ranges.append((starts[number], len(self.image)))
        for symbol in file.symbols:
            if symbol.is_global and symbol.section in starts:
                section, at = file.sections[symbol.section], starts[symbol.section] + symbol.offset
                self._globals.setdefault(symbol.name, at)
                if section.is_code and symbol.offset < len(section.data):
                    self.functions.setdefault(symbol.name, at)
        return starts

    def _resolve(self, symbol: elf.Symbol, starts: dict[int, int]) -> tuple[int, int]:
        """A fix-up's base and an offset from it."""
        if symbol.section in starts:
            return 0, starts[symbol.section] + symbol.offset
        if symbol.section or not symbol.name:
            raise Unsupported(f"the code refers to {symbol.name!r}, which is in no loaded section")
        if symbol.name in self._globals:
            return 0, self._globals[symbol.name]
        if symbol.name.startswith("llvm."):  # a foreign target's loader would be the first to tell
            raise Unsupported(f"the code uses {symbol.name}, which is newer than llvmlite's LLVM")
        return self.imports.setdefault(symbol.name, len(self.imports) + 1), 0

    def _stub(self, base: int, offset: int) -> int:
        """Code that jumps to a symbol, followed by the word that holds its address."""
        if (base, offset) not in self._stubs:
            start = self._append(self.architecture.stub + bytes(8), 16)
            self.fix_ups.append(FixUp(0, start + len(self.architecture.stub), base, offset))
            self._stubs[base, offset] = start
        return self._stubs[base, offset]

    def relocate(self, file: elf.Object, starts: dict[int, int]) -> None:
        """Settles an object's relative references, and lists its absolute ones."""
        for section, offset, kind, symbol, addend in file.references:
            if (rule := self.architecture.relocations.get(kind)) is None:
                raise Unsupported(
                    f"the code has the unknown {self.architecture.name} relocation {kind}"
                )
            if offset + rule.width > len(file.sections[section].data):
                raise elf.unreadable("a relocation lies outside its section")
            place, (base, target) = starts[section] + offset, self._resolve(symbol, starts)
            if rule.via is Via.ABSOLUTE:
                self.fix_ups.append(FixUp(rule.fix_up, place, base, target + addend))
                continue
            if rule.via is Via.TABLE:
                target = self._stub(base, target) + len(self.architecture.stub)
            elif base:
                target = self._stub(base, target)
            old = int.from_bytes(self.image[place : place + rule.width], "little")
            new = rule.apply(old, target + addend, place)
            self.image[place : place + rule.width] = new.to_bytes(rule.width, "little")


def link(objects: Sequence[bytes], architecture: str | None = None) -> Code:
    """One image of the objects' code and read-only data. Undefined symbols become imports.

    `architecture` is that of an image of no objects, if it is not the host's.
    """
    if not objects:
        return Code(architecture or targets.HOST)
    files = list(map(elf.Object, objects))
    machines = {file.machine for file in files}
    if len(machines) > 1 or files[0].machine not in ARCHITECTURES:
        raise Unsupported(f"the code is for {', '.join(sorted(machines))}, which the linker lacks")
    linker = _Linker(ARCHITECTURES[files[0].machine])
    for file, starts in zip(files, list(map(linker.place, files)), strict=True):
        linker.relocate(file, starts)
    return Code(
        linker.architecture.name,
        bytes(linker.image) + linker.architecture.mark,
        linker.functions,
        tuple(linker.imports),
        tuple(linker.fix_ups),
        tuple(linker.text_ranges),
    )
