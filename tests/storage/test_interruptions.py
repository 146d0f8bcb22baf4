"""Saving and caching, with each call to the system failed in turn, or the process killed there."""

import sys

import numpy as np
import pytest
from building import run
from systems import needs_posix

import cyxla as cx

# It forks for each attempt, so it imports no JAX. It prints how many calls there were.
INTERRUPT = """
import errno, io, itertools, os, resource, signal, sys
from pathlib import Path
import cyxla as cx
from cyxla.storage import cache

what, how, old_path, new_path = sys.argv[1:]
old, new, executable = Path(old_path).read_bytes(), Path(new_path).read_bytes(), cx.load(new_path)
key = "0" * 64
target = cache.folder() / f"{key}.cyxla" if what == "cache" else Path("saved/model.cyxla")
target.parent.mkdir(exist_ok=True)

def write():
    try:
        sys.setprofile(None if how == "cut" else interrupt)
        cache.put(key, new) if what == "cache" else executable.save(target)
        sys.setprofile(None)
    except cx.FileError as error:
        sys.setprofile(None)
        assert str(target) in str(error) and "Input/output error" in str(error)
        assert target.read_bytes() == old
    else:
        assert what == "cache" or target.read_bytes() == new

def interrupt(frame, event, function):
    global countdown
    owner = getattr(function, "__self__", None)
    is_system = owner is sys.modules["posix"] and function not in (os.fspath, os.urandom)
    if event == "c_call" and (is_system or isinstance(owner, io.IOBase)):
        countdown -= function.__name__ not in ("__exit__", "_path_normpath", "_path_splitroot_ex")
        if countdown == 0 and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if countdown == 0:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

for nth in itertools.count(1):
    target.write_bytes(old)
    target.chmod(0o600)
    if os.fork() == 0:
        countdown = nth
        if how == "cut":  # the kernel kills it in the middle of a write
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (nth * len(new) // 10,) * 2)
        write()
        os._exit(0 if countdown > 0 else 7)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    assert status in (0, {"fail": 7, "kill": -signal.SIGKILL, "cut": -signal.SIGXFSZ}[how])
    assert target.read_bytes() in (old, new)
    assert what != "cache" or cache.get(key) == target.read_bytes()
    if status == 0:
        assert target.read_bytes() == new
        break
print(nth, len(list(target.parent.glob("*.cyxla"))), len(list(target.parent.iterdir())))
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, function in {"old": abs, "new": lambda x: 2 * x}.items():
        cx.compile(function, np.ones(3)).executable.save(folder / name)
    return folder / "old", folder / "new"


@pytest.mark.parametrize("how", ["fail", "kill", "cut"])
@pytest.mark.parametrize("what", ["save", "cache"])
@needs_posix
def test_the_old_file_or_the_new_is_always_whole(what, how, files, tmp_path, cache_folder):
    done = run(sys.executable, "-c", INTERRUPT, what, how, *files, cwd=tmp_path)
    attempts, named_files, all_files = map(int, done.stdout.split())
    assert (attempts >= 10, named_files) == (True, 1)
    assert (all_files == 1) == (how == "fail")  # only a kill leaves a hidden, partial file
