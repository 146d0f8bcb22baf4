"""Reading `.cyxla` files, and writing any file so that no reader ever sees half of it."""

import contextlib
import errno
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyxla.errors import FileError, file_error
from cyxla.storage.container import HEADER, check_header

PARTIAL_SUFFIX = ".partial"


def read(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, once its header shows that it is ours. Errors name the path."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116 (opening a pipe would wait)
            raise FileError("This is not a regular file.")
        with open(path, "rb") as file:  # noqa: PTH123
            check_header(file.read(HEADER.size), os.fstat(file.fileno()).st_size)
            file.seek(0)
            return file.read()
    except OSError as error:
        raise file_error(path, "read", error) from None
    except MemoryError:
        raise MemoryError(f"Out of memory: {path} is too large to read.") from None
    except FileError as error:
        raise FileError(f"{path}: {error}") from None


def write_atomically(
    path: str | os.PathLike[str], data: bytes, *, mode: int = 0o666, durable: bool = True
) -> None:
    """Replaces a file whole or not at all, keeping its permissions and any link to it."""
    write_together({path: data}, mode=mode, durable=durable)


def write_together(
    contents: Mapping[Any, bytes], *, mode: int = 0o666, durable: bool = True
) -> None:
    """The same for several paths. None is replaced until all have been written."""
    moves = []
    try:
        for path, data in contents.items():
            target = Path(os.path.realpath(path))
            partial = target.parent / f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}"
            moves.append((path, partial, target))
            _write(partial, target, data, mode, durable)
        for path, partial, target in moves:  # noqa: B007 (an error names it)
            partial.replace(target)
    except BaseException as error:
        for _, partial, _ in moves:
            with contextlib.suppress(OSError):
                partial.unlink()
        if isinstance(error, OSError):
            raise file_error(path, "write", error) from None
        raise


def _write(partial: Path, target: Path, data: bytes, mode: int, durable: bool) -> None:
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(target.stat().st_mode):
            raise OSError(errno.EINVAL, "It is a folder or a device, not a regular file")
    with open(partial, "xb", opener=lambda at, how: os.open(at, how, mode)) as file:
        with contextlib.suppress(FileNotFoundError):
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
