"""Arrays that end a process which reaches outside them."""

import ctypes
import mmap
import sys

import numpy as np

_PAGE = mmap.PAGESIZE
_FILLER = 0x5B  # a huge number in every type, and no bool


def _protect(pages: np.ndarray, is_readable: bool) -> None:
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    if sys.platform == "win32":
        rights, before = 2 if is_readable else 1, ctypes.byref(ctypes.c_ulong())
        assert not pages.size or ctypes.windll.kernel32.VirtualProtect(
            address, size, rights, before
        )
    else:
        assert ctypes.CDLL(None).mprotect(address, size, mmap.PROT_READ * is_readable) == 0


class Guarded:
    """`array` has the type of `like`, and starts or ends at a page that may not be touched.

    An input holds the values of `like` and cannot be written. An output holds rubbish.
    """

    def __init__(self, like: np.ndarray, *, at_end: bool, is_input: bool) -> None:
        size = -(-like.nbytes // _PAGE) * _PAGE
        pages = np.frombuffer(mmap.mmap(-1, size + 2 * _PAGE), np.uint8)
        inside, start = pages[_PAGE:-_PAGE], size - like.nbytes if at_end else 0
        inside[:] = _FILLER
        self.array = inside[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
        self._slack = inside[:start] if at_end else inside[like.nbytes :]
        if is_input:
            self.array[...] = like
            _protect(inside, True)
        _protect(pages[:_PAGE], False)
        _protect(pages[-_PAGE:], False)

    def is_overrun(self) -> bool:
        """Whether something wrote beside the array, on the side that has no guard."""
        return bool((self._slack != _FILLER).any())
