"""The disk cache: `.cyxla` files named by a hash. No fault of it is ever fatal."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import time
from pathlib import Path

from cyxla import _runtime
from cyxla.errors import FileError, warn
from cyxla.storage import files
from cyxla.storage.container import unseal

DEFAULT_LIMIT = 2**30
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
# Only what matches is ever deleted, since the user may name a folder that holds other things.
_ENTRY = re.compile(r"[0-9a-f]{64}\.cyxla")
_PARTIAL = re.compile(r"\.[0-9a-f]{16}" + re.escape(files.PARTIAL_SUFFIX))
_ABANDONED_SECONDS = 3600


def folder() -> Path:
    """`CYXLA_CACHE_DIR`, else the platform's cache folder."""
    if named := os.environ.get("CYXLA_CACHE_DIR"):
        return Path(os.path.expanduser(named))  # noqa: PTH111
    import platformdirs  # only now, so that what uses no cache runs without it

    return platformdirs.user_cache_path("cyxla", appauthor=False)


def limit() -> int:
    """The most bytes that the cache keeps: `CYXLA_CACHE_SIZE`, as in `500M`, else 1 GiB."""
    text = os.environ.get("CYXLA_CACHE_SIZE", "").strip()
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]?)i?b?", text.lower()):
        return int(float(match[1]) * _UNITS[match[2]])
    if text:
        warn(f"CYXLA_CACHE_SIZE={text!r} is no size such as 500M; using 1G.")
    return DEFAULT_LIMIT


@functools.cache
def _installation() -> str:
    """Changes with the compiler's sources, also between builds of one version."""
    package = Path(__file__).parents[1]
    sources = [*package.glob("*.py"), *package.glob("direct/**/*.py")]
    sources += (
        x
        for name in ("ir", "program", "jax_private", "sparse", "exporting")
        for x in package.glob(f"{name}/**/*.py")
    )
    digest = hashlib.sha256(_runtime.__version__.encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def key(*parts: object) -> str:
    """A hash of this cyxla and of the parts: bytes, or values whose `repr` says all of them."""
    digest = hashlib.sha256(_installation().encode())
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _is_private(facts: os.stat_result) -> bool:
    """An entry is code, so one that another user could have written is never read."""
    if sys.platform == "win32":  # which guards the user's folders by lists that stat does not show
        return True
    return facts.st_uid == os.geteuid() and not facts.st_mode & 0o022


def get(name: str) -> bytes | None:
    """The whole file under a key, or None."""
    path = folder() / f"{name}.cyxla"
    try:
        if not _is_private(path.lstat()):
            return None
        file = files.read(path)
        unseal(file)
    except (OSError, FileError, MemoryError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)
    return file


def put(name: str, file: bytes) -> None:
    """Keeps a file under a key if it can, and drops the least recently used ones over the limit."""
    room = limit()
    path = folder() / f"{name}.cyxla"
    if len(file) > room:
        return
    with contextlib.suppress(OSError, FileError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.path.lexists(path) and not _is_private(path.lstat()):
            path.unlink()
        files.write_atomically(path, file, mode=0o600, durable=False)
        os.utime(path, ns=(time.time_ns(),) * 2)  # the file system's own clock is coarse
        _trim(room)


def _matching(pattern: re.Pattern[str]) -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            if pattern.fullmatch(entry.name):
                with contextlib.suppress(OSError):
                    found.append((Path(entry.path), entry.stat(follow_symlinks=False)))
    return found


def entries() -> list[tuple[Path, os.stat_result]]:
    """The cache's files, the most recently used first."""
    return sorted(_matching(_ENTRY), key=lambda entry: -entry[1].st_mtime_ns)


def _trim(room: int) -> int:
    doomed = []
    for path, facts in entries():
        room -= facts.st_size
        if room < 0:
            doomed.append(path)
    for path, facts in _matching(_PARTIAL):
        if time.time() - facts.st_mtime > _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)
    for path in doomed:
        path.unlink(missing_ok=True)
    return len(doomed)


def clear() -> int:
    """Deletes every entry, and returns how many there were."""
    return _trim(-1)
