"""The outside of a `.cyxla` file: a header with a checksum, then tagged sections."""

import struct
import zlib
from collections.abc import Collection, Iterator

from cyxla._runtime import __version__
from cyxla.errors import FileError
from cyxla.signature import MOST_BYTES
from cyxla.storage.words import Reader, damaged

MAGIC = b"\x89CYXLA\r\n"
FORMAT_VERSION = 1
HEADER = struct.Struct("<8sIIQ")  # magic, version, checksum, size
_REQUIRED = 1


def _checksum(version: int, *body: bytes | memoryview) -> int:
    checksum = zlib.crc32(HEADER.pack(MAGIC, version, 0, HEADER.size + sum(map(len, body))))
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def seal(*body: bytes) -> bytes:
    """A whole file of these sections, which may come in any pieces."""
    size = HEADER.size + sum(map(len, body))
    header = HEADER.pack(MAGIC, FORMAT_VERSION, _checksum(FORMAT_VERSION, *body), size)
    return b"".join((header, *body))


def check_header(start: bytes, size: int) -> None:
    """Refuses a foreign, newer or truncated file by its first bytes and its size."""
    if not start.startswith(MAGIC):
        raise FileError("This is not a .cyxla file. Make one with `cyxla compile`.")
    if len(start) < HEADER.size:
        raise FileError("The file is truncated inside its header. Copy or save it again.")
    _, version, _, expected = HEADER.unpack_from(start)
    if version > FORMAT_VERSION:
        raise FileError(
            f"The file has the newer format version {version}, and cyxla {__version__} reads up "
            f"to {FORMAT_VERSION}. Upgrade cyxla."
        )
    if size != expected:
        raise FileError(
            f"The file is {'truncated' if size < expected else 'damaged'}: it has {size} bytes, "
            f"and should have {expected}. Copy or save it again."
        )
    if size > MOST_BYTES:
        raise FileError("The file exceeds the limit of 1 TiB.")


def unseal(file: bytes) -> memoryview:
    """The sections of a file that is whole."""
    check_header(file[: HEADER.size], len(file))
    _, version, checksum, _ = HEADER.unpack_from(file)
    body = memoryview(file)[HEADER.size :]
    if checksum != _checksum(version, body):
        raise damaged("its checksum is wrong")
    return body


def section_pieces(tag: str, *contents: bytes, required: bool = True) -> list[bytes]:
    """One section, without copying its contents. A reader that does not know a required section
    must refuse the file."""
    size = sum(map(len, contents))
    head = struct.pack("<4sIQ", tag.encode(), _REQUIRED if required else 0, size)
    return [head, *contents, bytes(-size % 8)]


def section(tag: str, contents: bytes, *, required: bool = True) -> bytes:
    """One small section."""
    return b"".join(section_pieces(tag, contents, required=required))


def sections(data: memoryview, known: Collection[str]) -> Iterator[tuple[str, memoryview]]:
    """The known sections, in order."""
    reader = Reader(data)
    while reader:
        raw_tag, flags = struct.unpack("<4sI", reader.take(8))
        tag, contents = raw_tag.decode("latin-1"), reader.blob()
        if tag in known:
            yield tag, contents
        elif flags & _REQUIRED:
            raise FileError(
                f"The file requires the section {tag!a}, which is newer than cyxla {__version__}. "
                "Upgrade cyxla."
            )
