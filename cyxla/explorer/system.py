"""All that differs between systems in starting, confining and ending the worker.

The worker's interpreter imports this too, so it needs only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    INTERPRETERS = ("Scripts/python.exe", "python.exe")  # in a virtual environment, and in conda's
    # A hidden console of its own. With none at all, each program that it ran would open a window.
    AWAY_FROM_TERMINAL: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}

    _CRASHES = {
        0x80000003: "a breakpoint",
        0xC0000005: "an access violation",
        0xC000001D: "an illegal instruction",
        0xC0000094: "an integer division by zero",
        0xC00000FD: "a stack overflow",
        0xC0000135: "a missing DLL",
        0xC0000374: "a corrupted heap",
        0xC0000409: "an abort",
        0xE06D7363: "an uncaught C++ exception",
    }
    _EXTENDED_LIMITS, _KILL_ON_CLOSE, _MAY_ASSIGN, _THIS_PROCESS = 9, 0x2000, 1, -1
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenJobObjectW.restype = wintypes.HANDLE

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("others", ctypes.c_uint64 * 15),
        )

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class Group:
        """A worker and all that it starts: a job object, which also ends with this process."""

        def __init__(self, command: list[str], name: str) -> None:
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, name)))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            setting = _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            _checked(_kernel.SetInformationJobObject(self._job, *setting))
            self.worker = subprocess.Popen(command, stdin=subprocess.PIPE)

        def kill(self) -> None:
            """Ends every member."""
            _kernel.TerminateJobObject(self._job, 1)
            with contextlib.suppress(OSError):
                self.worker.kill()  # it may not have joined yet

    def confine(name: str) -> None:
        """The worker's first step: it joins its group, and will crash without a dialog.

        Its parent cannot add it: a virtual environment's python.exe only starts the real one.
        """
        job = wintypes.HANDLE(_checked(_kernel.OpenJobObjectW(_MAY_ASSIGN, False, name)))
        _checked(_kernel.AssignProcessToJobObject(job, wintypes.HANDLE(_THIS_PROCESS)))
        _kernel.CloseHandle(job)
        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)

    def kill_by_id(process: int) -> None:
        """Ends a process."""
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGTERM)

    def exit_like(status: int) -> None:
        """Exits so that `ending` can tell how the worker did."""
        os._exit(ctypes.c_int(status).value)

    def ending(status: int) -> str:
        """An exit status in words."""
        if status < 0x80000000:
            return f"exited with status {status}"
        return f"was killed by {_CRASHES.get(status, 'an exception')} (0x{status:08X})"

else:
    import resource

    INTERPRETERS = ("bin/python",)
    AWAY_FROM_TERMINAL: dict[str, Any] = {"start_new_session": True}

    class Group:
        """A worker and all that it starts: a process group, which a signal to us also ends."""

        def __init__(self, command: list[str], name: str) -> None:
            self.worker = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, lambda *_: self.kill())

        def kill(self) -> None:
            """Ends every member."""
            kill_by_id(self.worker.pid)

    def confine(name: str) -> None:
        """The worker's first step: an abort must not leave a gigabyte of core."""
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def kill_by_id(process: int) -> None:
        """Ends a process, with the group that it leads."""
        with contextlib.suppress(OSError):
            os.killpg(process, signal.SIGKILL)

    def exit_like(status: int) -> None:
        """Exits with the worker's status, or with 128 and its signal."""
        os._exit(status if status >= 0 else 128 - status)

    def ending(status: int) -> str:
        """An exit status in words."""
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(status - 128 if status > 0 else -status).name}"
        return f"exited with status {status}"
