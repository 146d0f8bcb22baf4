"""Fuzzes the way from a jaxlib executable to a loaded plan: reader, linker, encoder and libcyxla.

Any bytes must give a plan or a refusal, quickly and in bounded memory. No plan is run.

    python tests/fuzz/jaxlib_reader.py --seconds 600 --seed 1

The corpus and any failing input are kept in the folder. To repeat a failure, give its file, under
the same jaxlib.
"""

import argparse
import random
import resource
import sys
from pathlib import Path

import atheris

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "support"))

with atheris.instrument_imports(include=["cyxla"]):
    import jaxlib_executables as executables

NAMES = list(executables.PROGRAMS)
SPARE_MEMORY = 512 << 20
SECONDS_PER_INPUT = 10
LONGEST_INPUT = 400_000


def split(data):
    """An input's first byte names the program whose signature the rest is read against."""
    return NAMES[sum(data[:1]) % len(NAMES)], data[1:]


def try_input(data):
    name, serialized = split(data)
    executables.is_accepted(executables.seed(name).program, serialized)


def mutate(data, longest, seed):
    changed = data[:1] + executables.damage(*split(data), random.Random(seed))
    return changed if len(changed) <= longest else data


def limit_memory():
    """So that a huge allocation fails even if it is never touched."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_MEMORY,) * 2)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1, help="0 takes a new one each time")
    parser.add_argument("--folder", type=Path, default=TESTS.parent / "build/jaxlib_reader")
    parser.add_argument("inputs", nargs="*", help="files to try, in place of fuzzing")
    options = parser.parse_args()
    corpus = options.folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(NAMES):
        executables.load(*executables.seed(name))
        executables.paths_read(name)
        (corpus / name).write_bytes(bytes([number]) + executables.seed(name).serialized)
    limit_memory()
    flags = {
        "max_total_time": options.seconds,
        "seed": options.seed,
        "timeout": SECONDS_PER_INPUT,
        "max_len": LONGEST_INPUT,
        "len_control": 0,
        "mutate_depth": 2,
        "artifact_prefix": f"{options.folder}/",
        "print_final_stats": 1,
    }
    arguments = [f"-{flag}={value}" for flag, value in flags.items()]
    arguments += options.inputs or [str(corpus)]
    atheris.Setup([sys.argv[0], *arguments], try_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
