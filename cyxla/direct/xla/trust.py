"""Whether the installed jaxlib's executables mean what we take them to mean.

Their form is private, and has changed without a marker: a wrong guess at the sort comparator's
convention is a segmentation fault. So a version that the tests have not met must first pass a
self-test in a child process.
"""

import functools
import os
import subprocess
import sys

import jaxlib

from cyxla.errors import Unsupported
from cyxla.storage import cache
from cyxla.storage.container import seal, section, sections, unseal

# For each tested version, whether its comparators return their answer rather than store it.
TESTED = {"0.10.2": False, "0.11.2": False, "0.12.1": True, "0.12.2": True}
_VERDICTS = {b"returns": True, b"stores": False}
_FAILED = b"failed"
_SECONDS = 300


def _self_test() -> bytes:
    for verdict in _VERDICTS:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "cyxla.direct.xla.selftest", verdict.decode()],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
        if child.returncode == 0 and child.stdout.rstrip().endswith(b"passed"):
            return verdict
    return _FAILED


@functools.cache
def _verdict(version: str) -> bytes:
    key = cache.key("self-test", version, jaxlib.__file__)
    if remembered := cache.get(key):
        return b"".join(contents for _, contents in sections(unseal(remembered), ["TEST"]))
    try:
        verdict = _self_test()
    except (OSError, subprocess.TimeoutExpired):
        return _FAILED  # not remembered: it says nothing of jaxlib
    cache.put(key, seal(section("TEST", verdict)))
    return verdict


def comparator_returns() -> bool:
    """The comparator's convention. Raises Unsupported if this jaxlib cannot be trusted."""
    version = jaxlib.__version__
    if version in TESTED:
        return TESTED[version]
    if (verdict := _verdict(version)) not in _VERDICTS:
        raise Unsupported(
            f"jaxlib {version} did not pass the direct engine's self-test (tested versions: "
            f"{', '.join(TESTED)})"
        )
    return _VERDICTS[verdict]
