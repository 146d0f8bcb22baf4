"""The two things that files are made of: little-endian 64-bit words, and padded blobs."""

import struct
from collections.abc import Iterable

from cyxla.errors import FileError


def words(*values: int) -> bytes:
    """The values as words; negative ones in two's complement."""
    return struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))


def blob(data: bytes | str) -> bytes:
    """A word of length, then the bytes, padded to whole words."""
    raw = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return b"".join((words(len(raw)), raw, bytes(-len(raw) % 8)))


def counted(records: Iterable[bytes]) -> bytes:
    """A word of count, then the records."""
    listed = list(records)
    return words(len(listed)) + b"".join(listed)


def damaged(what: str) -> FileError:
    """The error for a file whose bytes are wrong."""
    return FileError(f"The file is damaged: {what}. Save it again.")


class Reader:
    """Reads words and blobs in turn. It is true while bytes remain."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._rest = memoryview(data)

    def __bool__(self) -> bool:
        return len(self._rest) > 0

    def take(self, size: int) -> memoryview:
        """The next bytes, which are then skipped along with their padding."""
        end = size + -size % 8
        if end > len(self._rest):
            raise damaged("a section is cut short")
        taken, self._rest = self._rest[:size], self._rest[end:]
        return taken

    def word(self) -> int:
        """The next word."""
        return int.from_bytes(self.take(8), "little")

    def blob(self) -> memoryview:
        """The next blob's bytes."""
        return self.take(self.word())

    def text(self) -> str:
        """The next blob as text."""
        return str(self.blob(), errors="replace")

    def numbers(self) -> tuple[int, ...]:
        """The next blob as words."""
        data = self.blob()
        if len(data) % 8:
            raise damaged("a list of numbers is cut short")
        return struct.unpack(f"<{len(data) // 8}Q", data)
