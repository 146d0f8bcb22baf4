"""Opens shared libraries and finds their symbols, with Linux's rules on every system."""

import contextlib
import ctypes
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyxla import system

if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32")
    _BY_ADDRESS, _BORROWED = 4, 2
    _ALTERED_SEARCH_PATH = 8
    _BAD_FORMAT = 193

    def _module(flags: int, key: Any) -> ctypes.CDLL | None:
        """A DLL that is already loaded."""
        handle, path = ctypes.c_void_p(), ctypes.create_unicode_buffer(32768)
        if not _kernel.GetModuleHandleExW(flags | _BORROWED, key, ctypes.byref(handle)):
            return None
        _kernel.GetModuleFileNameW(handle, path, len(path))
        return ctypes.CDLL(path.value, handle=handle.value)

    def _imported_by(library: ctypes.CDLL) -> Iterator[ctypes.CDLL]:
        """From the table of imports, whose place is in the header of the loaded image."""

        def word(offset: int) -> int:
            return ctypes.c_uint32.from_address(library._handle + offset).value

        table = word(word(0x3C) + 0x90)
        for row in itertools.count(table, 20) if table else ():
            if not (name := word(row + 12)):
                return
            if other := _module(0, ctypes.string_at(library._handle + name).decode()):
                yield other

    class Library(ctypes.CDLL):
        """Windows looks for a symbol in one DLL alone. This also looks in those that it needs."""

        def __init__(self, name: str) -> None:
            has_folder = Path(name).name != name
            name = str(Path(name).absolute()) if has_folder else name
            try:  # its own DLLs are looked for beside it, and then on the PATH
                super().__init__(name, winmode=_ALTERED_SEARCH_PATH * has_folder)
            except FileNotFoundError:
                if not (has_folder and Path(name).exists()):
                    raise FileNotFoundError(f"{name}: No such file") from None
                raise OSError(
                    f"{name}: A DLL that it needs is missing. Put that beside it, or on the PATH"
                ) from None
            except OSError as error:
                is_foreign = error.winerror == _BAD_FORMAT
                reason = "It is no DLL for x86-64" if is_foreign else error.strerror
                raise OSError(f"{name}: {reason}") from None

        def __getitem__(self, name: str) -> Any:
            with contextlib.suppress(AttributeError):
                return super().__getitem__(name)
            for other in _imported_by(self):
                with contextlib.suppress(AttributeError):
                    return other[name]
            raise AttributeError(f"{self._name} lacks {name}")

    def owner_of(address: int) -> tuple[ctypes.CDLL | None, str | None]:
        """The library that an address lies in, and the nearest symbol if the system tells it."""
        return _module(_BY_ADDRESS, ctypes.c_void_p(address)), None

else:
    Library = ctypes.CDLL

    def owner_of(address: int) -> tuple[ctypes.CDLL | None, str | None]:
        """The library that an address lies in, and the nearest symbol if the system tells it."""
        found = (ctypes.c_char_p * 4)()  # Dl_info: the file, its base, the symbol, its address
        if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found) or not found[0]:
            return None, None
        library = None
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(os.fsdecode(found[0]), os.RTLD_NOLOAD)
        return library, found[2].decode(errors="replace") if found[2] else None


def is_absent(name: str, error: OSError) -> bool:
    """Whether a library was not opened because there is none, rather than for what it needs."""
    return system.choose(
        linux=str(error).startswith(f"{name}: cannot open shared object"),
        macos="no such file" in str(error) and "Library not loaded" not in str(error),
        windows=isinstance(error, FileNotFoundError),
    )


def libm() -> ctypes.CDLL:
    """The system's library of mathematics."""
    return ctypes.CDLL(
        system.choose(linux="libm.so.6", macos="/usr/lib/libSystem.B.dylib", windows="ucrtbase.dll")
    )
