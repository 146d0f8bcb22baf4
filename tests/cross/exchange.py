"""`exchange.py save|check FOLDER`: every conformance case as a file, for another system to run."""

import pickle
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from agreement import assert_agrees, reference
from conformance_cases import CASES

import cyxla as cx


def save(folder):
    """A third of them in XLA's kernels. The arguments go along, since libms round differently."""
    for number, (name, case) in enumerate(CASES.items()):
        generator = "auto" if number % 3 or case.needs_plugin else "kernels"
        executable, _ = cx.compile_program(cx.lower(case.f, case.args), generator=generator)
        executable.save(folder / f"{name}.cyxla", baseline=False)
        expected = reference(case.f, *case.args)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((case.args, expected)))


def check(folder):
    """With the saved code itself."""
    for name in CASES:
        executable = cx.load(folder / f"{name}.cyxla", engine="direct")
        assert "compiled again" not in executable.explain(), name
        arguments, expected = pickle.loads((folder / f"{name}.pickle").read_bytes())
        try:
            assert_agrees(executable.run(arguments), expected)
        except AssertionError as error:
            error.add_note(name)
            raise
    print(len(CASES))


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](Path(sys.argv[2]))
