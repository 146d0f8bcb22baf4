"""Reads the sections, symbols and relocations of a 64-bit little-endian ELF object.

Only the layouts come from elftools. Its `ELFFile` believes the sizes that a file claims.
"""

import functools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.structs import ELFStructs

from cyxla.errors import Unsupported

_MAGIC = b"\x7fELF\x02\x01"  # with the class and the byte order
_HEADER_SIZE = 64  # of the file, and of each section
_LONGEST_NAME = 4096
# Objects have thousands of these two records, which `struct` reads far faster than elftools.
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")


def unreadable(what: str) -> Unsupported:
    """The error for an object that breaks ELF's rules."""
    return Unsupported(f"the compiler's objects cannot be read ({what})")


class Section(NamedTuple):
    """One that is loaded with the code."""

    name: str
    data: memoryview
    alignment: int
    is_code: bool
    is_writable: bool


class Symbol(NamedTuple):
    """A name for a place in a section; in section 0 if another object or a library defines it."""

    name: str
    section: int
    offset: int
    is_global: bool


class Reference(NamedTuple):
    """A relocation: a place in a section that refers to a symbol."""

    section: int
    offset: int
    kind: int
    symbol: Symbol
    addend: int


@functools.cache
def _layouts() -> Any:
    layouts = ELFStructs(little_endian=True, elfclass=64)
    layouts.create_basic_structs()
    layouts.create_advanced_structs()
    return layouts


def _name(table: bytes, at: int) -> str:
    if (end := table.find(0, at, at + _LONGEST_NAME)) < 0:
        raise unreadable("a name has no end")
    return table[at:end].decode(errors="replace")


class Object:
    """Its loaded sections by number, its symbols, and the references in those sections."""

    def __init__(self, file: bytes) -> None:
        self._file = memoryview(file)
        if not file.startswith(_MAGIC):
            raise unreadable("one is no 64-bit little-endian ELF file")
        header = _layouts().Elf_Ehdr.parse(self._part(0, _HEADER_SIZE))
        self.machine = str(header["e_machine"])
        self._headers = [
            _layouts().Elf_Shdr.parse(
                self._part(header["e_shoff"] + _HEADER_SIZE * n, _HEADER_SIZE)
            )
            for n in range(header["e_shnum"])
        ]
        if sum(entry["sh_size"] for entry in self._headers) > len(file):
            raise unreadable("sections are larger than their file")
        self.sections = dict(self._sections(bytes(self._contents(header["e_shstrndx"]))))
        self.symbols = list(self._symbols())
        self.references = list(self._references())

    def _part(self, start: int, size: int) -> memoryview:
        if start + size > len(self._file):
            raise unreadable("one is cut short")
        return self._file[start : start + size]

    def _contents(self, number: int) -> memoryview:
        if number >= len(self._headers):
            raise unreadable("a section is missing")
        header = self._headers[number]
        if header["sh_flags"] & SH_FLAGS.SHF_COMPRESSED:
            raise unreadable("a section is compressed")
        if header["sh_type"] == "SHT_NOBITS":
            return memoryview(bytes(header["sh_size"]))
        return self._part(header["sh_offset"], header["sh_size"])

    def _records(self, number: int, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        if len(table := self._contents(number)) % layout.size:
            raise unreadable("a table ends inside a record")
        return layout.iter_unpack(table)

    def _sections(self, names: bytes) -> Iterator[tuple[int, Section]]:
        for number, header in enumerate(self._headers[1:], 1):
            name, flags = _name(names, header["sh_name"]), header["sh_flags"]
            if flags & SH_FLAGS.SHF_ALLOC and name != ".eh_frame":
                kind = bool(flags & SH_FLAGS.SHF_EXECINSTR), bool(flags & SH_FLAGS.SHF_WRITE)
                alignment = max(header["sh_addralign"], 1)
                yield number, Section(name, self._contents(number), alignment, *kind)

    def _symbols(self) -> Iterator[Symbol]:
        tables = [n for n, header in enumerate(self._headers) if header["sh_type"] == "SHT_SYMTAB"]
        if len(tables) != 1:
            raise unreadable(f"one has {len(tables)} tables of symbols")
        names = bytes(self._contents(self._headers[tables[0]]["sh_link"]))
        for at, info, _, section, offset, _ in self._records(tables[0], _SYMBOL):
            if section in self.sections and offset > len(self.sections[section].data):
                raise unreadable("a symbol lies outside its section")
            yield Symbol(_name(names, at), section, offset, info >> 4 != 0)

    def _references(self) -> Iterator[Reference]:
        for number, header in enumerate(self._headers):
            form, section = header["sh_type"], header["sh_info"]
            applies = form in ("SHT_RELA", "SHT_REL") or header["sh_flags"] & SH_FLAGS.SHF_INFO_LINK
            if not applies or section not in self.sections:
                continue
            if form != "SHT_RELA":
                raise Unsupported(f"the code has relocations of the form {form}")
            for offset, kind, symbol, addend in self._records(number, _RELOCATION):
                if symbol >= len(self.symbols):
                    raise unreadable("a relocation names no symbol")
                yield Reference(section, offset, kind, self.symbols[symbol], addend)
