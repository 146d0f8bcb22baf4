"""Links relocatable ELF objects into one image that libcyxla can load at any address."""

import io
import platform
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from cyxla.direct.plan import Code, FixUp
from cyxla.direct.relocations import ARCHITECTURES, Architecture, Via
from cyxla.errors import Unsupported

# Objects have thousands of these two records, which `struct` reads far faster than elftools.
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_PAGE = 4096


class _Symbol(NamedTuple):
    name: str
    offset: int | None  # in the image; None if it is not in this object's part of it
    is_defined: bool


@dataclass
class _Object:
    sections: list[Any]
    starts: dict[int, int]  # where each kept section went
    symbols: list[_Symbol]


class _Linker:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.image = bytearray()
        self.symbols: dict[str, int] = {}
        self.imports: dict[str, int] = {}
        self.fix_ups: list[FixUp] = []
        self.text_ranges: list[tuple[int, int]] = []
        self._stubs: dict[tuple[int, int], int] = {}

    def _append(self, data: bytes, alignment: int) -> int:
        self.image += bytes(-len(self.image) % alignment) + data
        return len(self.image) - len(data)

    def place(self, elf: Any) -> _Object:
        """Copies an object's code and constants into the image."""
        placed = _Object(list(elf.iter_sections()), {}, [])
        for index, section in enumerate(placed.sections):
            flags = section["sh_flags"]
            if not flags & SH_FLAGS.SHF_ALLOC or section.name == ".eh_frame":
                continue
            writable = flags & SH_FLAGS.SHF_WRITE and not section.name.startswith(".data.rel.ro")
            if (writable and section["sh_size"]) or section["sh_addralign"] > _PAGE:
                raise Unsupported(
                    f"the code has the writable or over-aligned section {section.name}"
                )
            start = self._append(section.data(), max(section["sh_addralign"], 1))
            placed.starts[index] = start
            if flags & SH_FLAGS.SHF_EXECINSTR and section["sh_size"]:
                self.text_ranges.append((start, len(self.image)))
        for section in placed.sections:
            if section["sh_type"] == "SHT_SYMTAB":
                self._read_symbols(placed, section)
        return placed

    def _read_symbols(self, placed: _Object, table: Any) -> None:
        names = placed.sections[table["sh_link"]].data()
        for at, info, _, section, value, _ in _SYMBOL.iter_unpack(table.data()):
            name = names[at : names.index(0, at)].decode(errors="replace")
            offset = placed.starts[section] + value if section in placed.starts else None
            placed.symbols.append(_Symbol(name, offset, section != 0))
            if offset is not None and info >> 4:  # global or weak
                self.symbols.setdefault(name, offset)

    def _resolve(self, symbol: _Symbol) -> tuple[int, int]:
        """A fix-up's base and an offset from it."""
        if symbol.offset is not None:
            return 0, symbol.offset
        if symbol.is_defined or not symbol.name:
            raise Unsupported(f"the code refers to {symbol.name!r}, which is in no loaded section")
        if symbol.name in self.symbols:
            return 0, self.symbols[symbol.name]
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

    def relocate(self, placed: _Object) -> None:
        """Settles an object's relative references, and lists its absolute ones."""
        for table in placed.sections:
            if table["sh_type"] not in ("SHT_RELA", "SHT_REL", "SHT_CREL"):
                continue
            if (start := placed.starts.get(table["sh_info"])) is None:
                continue
            if table["sh_type"] != "SHT_RELA":
                raise Unsupported(f"the code has relocations of the form {table['sh_type']}")
            for at, kind, symbol, addend in _RELOCATION.iter_unpack(table.data()):
                if at >= placed.sections[table["sh_info"]]["sh_size"]:
                    raise Unsupported("a relocation lies outside its section")
                self._apply(kind, start + at, placed.symbols[symbol], addend)

    def _apply(self, kind: int, place: int, symbol: _Symbol, addend: int) -> None:
        if (rule := self.architecture.relocations.get(kind)) is None:
            raise Unsupported(
                f"the code has the unknown {self.architecture.name} relocation {kind}"
            )
        base, target = self._resolve(symbol)
        if rule.via is Via.ABSOLUTE:
            self.fix_ups.append(FixUp(rule.fix_up, place, base, target + addend))
            return
        if rule.via is Via.TABLE:
            target = self._stub(base, target) + len(self.architecture.stub)
        elif base:
            target = self._stub(base, target)
        old = int.from_bytes(self.image[place : place + rule.width], "little")
        new = rule.apply(old, target + addend, place)
        self.image[place : place + rule.width] = new.to_bytes(rule.width, "little")


def _link(files: list[Any]) -> Code:
    machine = files[0]["e_machine"]
    if machine not in ARCHITECTURES or any(
        (elf["e_machine"], elf.elfclass, elf.little_endian) != (machine, 64, True) for elf in files
    ):
        raise Unsupported(f"the code is for {machine}, which the linker lacks")
    linker = _Linker(ARCHITECTURES[machine])
    for placed in [linker.place(elf) for elf in files]:
        linker.relocate(placed)
    return Code(
        linker.architecture.name,
        bytes(linker.image),
        linker.symbols,
        tuple(linker.imports),
        tuple(linker.fix_ups),
        tuple(linker.text_ranges),
    )


def link(objects: Sequence[bytes]) -> Code:
    """One image of the objects' code and read-only data. Undefined symbols become imports."""
    if not objects:
        return Code(platform.machine())
    try:
        return _link([ELFFile(io.BytesIO(data)) for data in objects])
    except (ELFError, struct.error, LookupError, ValueError, OverflowError) as error:
        raise Unsupported(f"the compiler's objects cannot be read ({error})") from error
