"""`exchange.py save|check FOLDER [TARGET]`: the conformance cases as files, for another system."""

import pickle
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from agreement import assert_agrees, reference
from conformance_cases import CASES

import cyxla as cx


def save(folder, target=None):
    """Every other one in XLA's kernels. The arguments go along, since libms round differently."""
    for number, (name, case) in enumerate(CASES.items()):
        generator = "auto" if number % 2 or case.needs_plugin else "kernels"
        program = cx.lower(case.f, case.args)
        executable, _ = cx.compile_program(program, generator=generator, target=target)
        executable.save(folder / f"{name}.cyxla", baseline=False)
        expected = reference(case.f, *case.args)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((case.args, expected)))


def check(folder):
    """Runs the saved code itself. Prints how many there are, and the names of those that differ."""
    print(len(CASES))
    for name in CASES:
        executable = cx.load(folder / f"{name}.cyxla", engine="direct")
        assert "compiled again" not in executable.explain(), name
        arguments, expected = pickle.loads((folder / f"{name}.pickle").read_bytes())
        try:
            assert_agrees(executable.run(arguments), expected)
        except AssertionError as error:
            print(name)
            print(name, error, file=sys.stderr)


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
