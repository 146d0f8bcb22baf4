"""Whatever a snippet does, the worker's replies stay whole, and nothing is left behind."""

import asyncio
import os
import subprocess
import sys
import venv

import pytest
from exploring import ABORTED, PATIENCE, is_running, until

from cyxla.explorer.process import Worker, find_python
from cyxla.explorer.protocol import Edit, Job

WINDOWS = sys.platform == "win32"
HEAD = "import ctypes, faulthandler, os, pathlib, subprocess, sys\nf, args = abs, (1.0,)\n"
SLEEPER = "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])\n"


def traces(*bodies):
    """The results of some snippets, from one worker, which is then stopped."""

    async def main():
        worker = Worker(sys.executable, x64=False, timeout=PATIENCE)
        assert (await worker.start("cpu")).state == "ok"
        results = [await worker.run(Job(Edit(HEAD + x, "model.py"), "trace")) for x in bodies]
        await worker.stop()
        return results

    return asyncio.run(main())


def test_what_is_printed_goes_with_its_own_edit():
    child = "import sys; print(len(sys.stdin.read()))"
    printed = {
        r"os.write(1, b'{}\n'); os.write(2, b'no end')": "{}\nno end",
        "print('é' * 15_000)": "é" * 15_000 + "\n",
        f"subprocess.run([sys.executable, '-c', {child!r}])": "0\n",
        f"print(len('{'x' * 300_000}'))": "300000\n",  # a request that no pipe holds whole
        "sys.stdout = None; os.close(1); os.close(2)": "",
        "pass": "",
    }
    assert [(r.state, r.printed) for r in traces(*printed)] == [("ok", x) for x in printed.values()]


@pytest.mark.skipif(WINDOWS, reason="Windows has no fork")
@pytest.mark.parametrize("child", ["pass", "os.setsid(); import time; time.sleep(5); os._exit(0)"])
def test_a_forked_snippet_answers_once(child):
    results = traces(f"if not os.fork(): {child}", "raise KeyError", "os.abort()")
    assert [result.state for result in results] == ["ok", "failed", "failed"]
    assert "KeyError" in results[1].lines[0] and ABORTED in results[2].lines[0]


@pytest.mark.parametrize(
    ("crash", "ending"),
    [
        ("os._exit(5)", "exited with status 5"),
        ("faulthandler._read_null()", "an access violation" if WINDOWS else "by SIGSEGV"),
    ],
)
def test_a_crash_is_named_and_ends_the_snippets_programs(crash, ending):
    (result,) = traces(SLEEPER + f"print(child.pid); {crash}")
    assert "crashed while running the snippet" in result.lines[0] and ending in result.lines[0]
    asyncio.run(until(lambda: not is_running(result.printed.split()[0])))


def test_the_terminal_is_out_of_reach():
    if WINDOWS:  # the processes on its console
        ask = "ids = (ctypes.c_ulong * 99)(); ctypes.windll.kernel32.GetConsoleProcessList(ids, 99)"
        (result,) = traces(f"{ask}; print({os.getpid()} in ids)")
    else:
        (result,) = traces(f"print(os.getsid(0) == {os.getsid(0)})")
    assert result.printed == "False\n"


@pytest.mark.parametrize("is_virtual", [False, True], ids=["ours", "a virtual environment"])
def test_nothing_outlives_a_killed_explorer(tmp_path, is_virtual):
    (temporary := tmp_path / "tmp").mkdir()
    record = tmp_path / "processes"
    (tmp_path / "model.py").write_text(
        f"{HEAD}{SLEEPER}"
        "parent = os.getppid() if os.name == 'posix' else ''\n"
        "pathlib.Path('processes').write_text(f'{parent} {os.getpid()} {child.pid}')\n"
        "child.wait()\n"
    )
    python, environment = sys.executable, os.environ | {"TMPDIR": str(temporary)}
    if is_virtual:  # on Windows its python.exe is a process of its own, above the real one
        venv.create(tmp_path / "env", symlinks=not WINDOWS)
        python = find_python(str(tmp_path / "env"))
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = sys.executable, "-m", "cyxla", "explore", "model.py", "--print", "jaxpr"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*command, "--python", python], cwd=tmp_path, env=environment, **pipes
    ) as explorer:
        try:
            asyncio.run(until(lambda: explorer.poll() or (record.exists() and record.read_text())))
            assert explorer.poll() is None, explorer.stderr.read()
            processes = record.read_text().split()
            assert all(map(is_running, processes)) and any(temporary.iterdir())
        finally:
            explorer.kill()
    asyncio.run(until(lambda: not any(map(is_running, processes)) and not any(temporary.iterdir())))
