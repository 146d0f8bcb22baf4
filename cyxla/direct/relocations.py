"""The ELF relocations that the linker knows, one row each."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from cyxla.errors import Unsupported


class Via(enum.Enum):
    """What a relocation refers to."""

    ABSOLUTE = enum.auto()  # the symbol's address, known only at load: it becomes a fix-up
    SYMBOL = enum.auto()  # a place in the image; for an imported function, its stub
    TABLE = enum.auto()  # a word in the image that holds the symbol's address


class Relocation(NamedTuple):
    """Either a kind of fix-up, or a rule for new contents from (old contents, target, place)."""

    via: Via
    width: int = 4
    apply: Callable[[int, int, int], int] = lambda old, target, place: old
    fix_up: int = 0


class Architecture(NamedTuple):
    """A processor's relocations, and its code that jumps to the address in the next word."""

    name: str
    stub: bytes
    relocations: dict[int, Relocation]
    mark: bytes = b""  #: ends each image


def _signed(value: int, bits: int) -> int:
    if not -(1 << (bits - 1)) <= value < 1 << (bits - 1):
        raise Unsupported("the code is too large for its relative addresses")
    return value % (1 << bits)


def _relative(width: int, via: Via = Via.SYMBOL) -> Relocation:
    return Relocation(via, width, lambda old, target, place: _signed(target - place, 8 * width))


def _with_field(instruction: int, value: int, shift: int, bits: int) -> int:
    return instruction & ~(((1 << bits) - 1) << shift) | value << shift


def _branch(old: int, target: int, place: int) -> int:
    return _with_field(old, _signed((target - place) >> 2, 26), 0, 26)


def _page(old: int, target: int, place: int) -> int:
    """For adrp. The image is loaded at the start of a page, so its own pages are the real ones."""
    pages = _signed((target >> 12) - (place >> 12), 21)
    return _with_field(_with_field(old, pages & 3, 29, 2), pages >> 2, 5, 19)


def _in_page(scale: int, via: Via = Via.SYMBOL) -> Relocation:
    return Relocation(
        via, 4, lambda old, target, place: _with_field(old, (target & 0xFFF) >> scale, 10, 12)
    )


ARCHITECTURES = {
    "EM_X86_64": Architecture(
        "x86_64",
        bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip), padded
        {
            1: Relocation(Via.ABSOLUTE, 8),  # 64
            2: _relative(4),  # PC32
            4: _relative(4),  # PLT32
            9: _relative(4, Via.TABLE),  # GOTPCREL
            24: _relative(8),  # PC64
            41: _relative(4, Via.TABLE),  # GOTPCRELX
            42: _relative(4, Via.TABLE),  # REX_GOTPCRELX
        },
    ),
    "EM_AARCH64": Architecture(
        "aarch64",
        bytes.fromhex("5000005800021fd6"),  # ldr x16, .+8; br x16
        {
            257: Relocation(Via.ABSOLUTE, 8),  # ABS64
            260: _relative(8),  # PREL64
            261: _relative(4),  # PREL32
            264: Relocation(Via.ABSOLUTE, fix_up=1),  # MOVW_UABS_G0_NC
            266: Relocation(Via.ABSOLUTE, fix_up=2),  # MOVW_UABS_G1_NC
            268: Relocation(Via.ABSOLUTE, fix_up=3),  # MOVW_UABS_G2_NC
            269: Relocation(Via.ABSOLUTE, fix_up=4),  # MOVW_UABS_G3
            275: Relocation(Via.SYMBOL, 4, _page),  # ADR_PREL_PG_HI21
            277: _in_page(0),  # ADD_ABS_LO12_NC
            278: _in_page(0),  # LDST8_ABS_LO12_NC
            282: Relocation(Via.SYMBOL, 4, _branch),  # JUMP26
            283: Relocation(Via.SYMBOL, 4, _branch),  # CALL26
            284: _in_page(1),  # LDST16_ABS_LO12_NC
            285: _in_page(2),  # LDST32_ABS_LO12_NC
            286: _in_page(3),  # LDST64_ABS_LO12_NC
            299: _in_page(4),  # LDST128_ABS_LO12_NC
            311: Relocation(Via.TABLE, 4, _page),  # ADR_GOT_PAGE
            312: _in_page(3, Via.TABLE),  # LD64_GOT_LO12_NC
        },
        b"no x18.\0",  # as every Machine compiles; on macOS libcyxla searches code that lacks this
    ),
}
