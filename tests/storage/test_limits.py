"""At each limit a file loads. Past it, both loaders refuse it under a cap on memory and time."""

import struct
import sys

import c_api
import numpy as np
import pytest
from building import helper, run
from systems import IS_LINUX

import cyxla as cx
from cyxla.direct import encoding, targets
from cyxla.direct import plan as p
from cyxla.plugins import lapack
from cyxla.storage import container, format
from cyxla.storage.words import blob, counted, words

TIB = 2**40
PYTHON = """
import sys, cyxla as cx
sys.modules["jax"] = sys.modules["jaxlib"] = None
try:
    executable = cx.load(sys.argv[1], engine="direct")
    executable.run([])
except (cx.CyxlaError, MemoryError) as error:
    sys.exit(str(error))
"""


def file_of(*steps, shape=(), ending=lambda plan: plan, **more):
    signature = cx.Signature((), (cx.Spec("y", shape, np.dtype(np.float64)),))
    plan = p.Plan(p.Code(targets.HOST), steps, (), **more)
    plans = (ending(encoding.encode(plan, signature)),)
    return format.encode(format.SavedFunction("f", signature, "cpu", b"", (1, 0, 0), plans=plans))


def nested(depth):
    """A custom call whose attributes are so deep. It is the plan's last blob."""
    shallow = blob(blob("lapack_dpotrf_ffi") + counted([]))
    level = words(1) + blob("a") + words(2, 0)
    levels = (level + words((len(level) + 8) * inner + 8) for inner in reversed(range(depth - 1)))
    deep = blob(blob("lapack_dpotrf_ffi") + b"".join(levels) + counted([]))
    call = p.CustomCall("lapack_dpotrf_ffi", (), (), {})
    return file_of(call, ending=lambda plan: plan.removesuffix(shallow) + deep)


def claiming_steps(count):
    return file_of(ending=lambda plan: plan[:-8] + words(count))


def claiming_scratch(size):
    return file_of(scratch_size=12345, ending=lambda plan: plan.replace(words(12345), words(size)))


def assert_refused(path, status, message):
    capped = "sh", "-c", 'ulimit -v 1048576 && ulimit -t 10 && exec "$@"', "capped"
    env = {"OPENBLAS_NUM_THREADS": 1, "CYXLA_PJRT_PLUGIN": "/none"}
    assert message in run(*capped, helper("run_file.c"), path, status=status, env=env).stderr
    assert message in run(*capped, sys.executable, "-c", PYTHON, path, status=1, env=env).stderr


@pytest.mark.parametrize(
    ("file", "status", "message"),
    [
        (lambda: file_of(shape=(1,) * 65), c_api.UNSUPPORTED, "65 axes; the limit is 64"),
        (lambda: file_of(shape=(1,) * 10**6), c_api.UNSUPPORTED, "axes; the limit is 64"),
        (lambda: file_of(shape=(TIB // 8 + 1,)), c_api.UNSUPPORTED, "limit of 1 TiB"),
        (lambda: file_of(shape=(2**62,) * 4), c_api.UNSUPPORTED, "limit of 1 TiB"),
        (lambda: claiming_scratch(TIB + 1), c_api.UNSUPPORTED, "limit of 1 TiB"),
        (lambda: nested(33), c_api.UNSUPPORTED, "limit of 32 levels"),
        (lambda: nested(100_000), c_api.UNSUPPORTED, "limit of 32 levels"),
        (lambda: claiming_steps(2**24 + 1), c_api.UNSUPPORTED, "limit of 16777216 steps"),
        (lambda: claiming_steps(2**24), c_api.CORRUPT, "is damaged"),
        (lambda: file_of(scratch_size=TIB), c_api.OUT_OF_MEMORY, "Out of memory"),
    ],
)
def test_past_a_limit(file, status, message, tmp_path):
    (tmp_path / "f.cyxla").write_bytes(file())
    assert_refused(tmp_path / "f.cyxla", status, message)


@pytest.mark.parametrize(
    ("size", "status", "message"),
    [(TIB + 8, c_api.UNSUPPORTED, "limit of 1 TiB"), (TIB, c_api.OUT_OF_MEMORY, "Out of memory")],
)
@pytest.mark.skipif(not IS_LINUX, reason="elsewhere the hole may fill the disk")
def test_a_huge_file_is_not_read(size, status, message, tmp_path):
    with (tmp_path / "f.cyxla").open("wb") as file:
        file.write(container.MAGIC + struct.pack("<IIQ", 1, 0, size))
        file.truncate(size)  # a hole, which takes no room
    assert_refused(tmp_path / "f.cyxla", status, message)
    (tmp_path / "f.cyxla").unlink()


def test_at_the_limits():
    files = file_of(shape=(1,) * 64), file_of(shape=(TIB // 8,), scratch_size=TIB)
    assert [c_api.load_memory(file) for file in files] == [c_api.OK] * 2
    lapack.open_for_libcyxla()
    assert c_api.load_memory(nested(32)) == c_api.OK
