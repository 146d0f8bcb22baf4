"""The three pipes to a worker: requests, replies, and what it prints."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from cyxla.explorer import system
from cyxla.explorer.protocol import MARK

_PRINTED_BYTES = 1 << 16
_REQUESTS, _REPLIES, _PRINTED = range(3)


class Channel(asyncio.SubprocessProtocol):
    """A process, and what has come from it."""

    def __init__(self) -> None:
        self._reply, self._printed = bytearray(), bytearray()
        self._has_begun = self._has_printed = self._is_silent = False
        self._news = asyncio.Event()

    @classmethod
    async def open(cls, command: Sequence[str], environment: Mapping[str, str]) -> "Channel":
        """Starts a program, which cannot reach the terminal."""
        _, channel = await asyncio.get_running_loop().subprocess_exec(
            cls, *command, env=environment, **system.AWAY_FROM_TERMINAL
        )
        return channel

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """The process has started."""
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._requests = cast(asyncio.WriteTransport, self._process.get_pipe_transport(_REQUESTS))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        """Keeps a reply whole, and the end of what is printed."""
        self._news.set()
        if fd == _REPLIES and self._has_begun:
            self._reply += data
            return
        before, marked, after = (self._printed + data).partition(MARK)
        if marked and fd == _REPLIES:
            self._has_begun, self._printed, self._reply = True, before, after
        else:
            self._has_printed |= bool(marked)
            self._printed = before + after.replace(MARK, b"")
        if len(self._printed) > _PRINTED_BYTES:
            self._printed[: -_PRINTED_BYTES // 2] = b"[...]"

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        """No process has that pipe any more."""
        self._is_silent |= fd == _PRINTED
        self._news.set()

    def process_exited(self) -> None:
        """The process has ended, though its pipes may hold more."""
        self._news.set()

    @property
    def is_running(self) -> bool:
        """Whether the process is."""
        return self._process.get_returncode() is None

    async def _until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._news.clear()
                    await self._news.wait()

    async def ask(self, request: bytes) -> bytearray:
        """The reply, once all that was printed before it is here. It is cut short by a crash."""
        self._has_printed = False
        self._requests.write(request)
        await self._until(
            lambda: (self._has_printed and self._reply.endswith(b"\n")) or not self.is_running
        )
        reply, self._reply = self._reply, bytearray()
        return reply

    def take_printed(self) -> str:
        """What was printed since the last time."""
        printed, self._printed = self._printed, bytearray()
        return printed.decode(errors="replace").replace("\r\n", "\n")

    async def close(self) -> int:
        """Ends the process, with all that it started, and returns its status."""
        self._requests.close()
        await self._until(lambda: not self.is_running, 10)
        if self.is_running:  # it is not our supervisor, then
            system.kill_by_id(self._process.get_pid())
            await self._until(lambda: not self.is_running)
        await self._until(lambda: self._is_silent, 1)  # a daemon may have left with the pipe
        self._process.close()
        return self._process.get_returncode() or 0
