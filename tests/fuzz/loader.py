"""Fuzzes libcyxla's loader of files and plans, with libFuzzer under ASan and UBSan.

It needs Clang and its runtime. subprojects/libcyxla/tests/fuzz_loader.c is the target.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cyxla as cx
from cyxla.direct import choice, encoding, targets
from cyxla.direct import plan as p
from cyxla.direct.packing import with_plan
from cyxla.signature import BY_NAME
from cyxla.storage import container, format
from cyxla.storage.words import blob

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests/support"))
from building import run  # noqa: E402
from conformance_cases import CASES  # noqa: E402

PROGRAMS = "sin cond switch nested_loops sort_by_two_keys solve batched_product empty top_k"
ARRAY = cx.Spec("x", (2, 3), np.dtype(np.float64))
SIGNATURE = cx.Signature((ARRAY,), (ARRAY,))
IN, OUT = p.Slice(p.Space.INPUT, 0, 0, 48), p.Slice(p.Space.OUTPUT, 0, 0, 48)
SCRATCH, CONSTANT = p.Slice(p.Space.SCRATCH, 0, 0, 32), p.Slice(p.Space.CONSTANT, 0, 0, 48)
F64 = BY_NAME["float64"]
ATTRIBUTES = {
    "a": p.NumericAttribute(F64, bytes(8), False),
    "b": {"c": p.NumericAttribute(F64, bytes(16), True)},
}
# One small plan for each kind of step, so that most mutations land on something that matters.
STEPS = [
    p.Kernel("k", (IN,), (OUT,)),
    p.For(3, (p.Copy(CONSTANT, OUT),)),
    p.Transpose(IN, OUT, 8, ((3, 8), (2, 24))),
    p.Branch(dataclasses.replace(IN, size=4), ((), (p.Copy(IN, OUT),))),
    p.Dot(IN, CONSTANT, SCRATCH, F64, 1, 2, 2, 3, False, True),
    p.Sort("k", True, (SCRATCH, dataclasses.replace(OUT, size=32)), (2, 2, 1)),
    p.CustomCall(
        "f",
        (p.HandlerArray(IN, 12, (6,)),),
        (p.HandlerArray(OUT, 12, (2, 3)),),
        {**ATTRIBUTES, "s": b"x"},
    ),
]


def little_code(symbols):
    """The fuzzer never runs code, so a few bytes stand for it."""
    fix_ups = p.FixUp(0, 8, 1, 0), p.FixUp(2, 4, 0, 4)
    return p.Code(targets.HOST, bytes(16), dict.fromkeys(symbols, 0), ("sin",), fix_ups)


def seeds():
    plans = [(p.Plan(little_code("k"), (step,), (), bytes(48), 32), SIGNATURE) for step in STEPS]
    for name in PROGRAMS.split():
        program = cx.lower(CASES[name].f, CASES[name].args)
        plan = choice.generate(
            program, generator="kernels", structural_zeros=False, target=None
        ).plan
        code = little_code(plan.code.symbols)
        plans.append(
            (dataclasses.replace(plan, code=code, features=plan.features[:2]), program.signature)
        )
    for plan, signature in plans:
        source = format.SavedFunction("f", signature, "cpu", b"results=1", (1, 0, 0), ("f",))
        file = format.encode(with_plan(source, plan).noted(details=""))
        ((_, function),) = container.sections(container.unseal(file), ["FUNC"])
        known = "SIGN", "PLAT", "SHLO", "OPTS", "CALL"
        yield file
        yield blob(bytes(dict(container.sections(function, known))["SIGN"])) + encoding.encode(
            plan, signature
        )
    matrix = cx.Spec("x", (2, 3), np.dtype(np.float32))
    source = dataclasses.replace(source, signature=cx.Signature((matrix,), (matrix,)))
    yield format.encode(source)
    yield format.encode(dataclasses.replace(source, plugin_executable=b"results=1"))
    yield (ROOT / "tests/storage/version1/unrolled.cyxla").read_bytes()


def build(folder):
    options = ["-Dpython=disabled", "-Dtests=true", "-Dwerror=true", "-Doptimization=1"]
    options += ["-Ddebug=true", "-Db_sanitize=address,undefined", "-Db_lundef=false"]
    options += ["-Dc_args=-fsanitize=fuzzer-no-link -fno-sanitize-recover=all"]
    run("meson", "setup", folder, ROOT, *options, env={"CC": "clang"})
    run("meson", "compile", "-C", folder, "fuzz_loader", "mock_cpu", timeout=300)
    return folder / "subprojects/libcyxla/tests/fuzz_loader"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--runs", type=int, default=-1, help="stop after so many inputs")
    parser.add_argument("--seed", type=int, default=0, help="0 takes a new one")
    parser.add_argument("--folder", help="keeps the build and the corpus, to go on from there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(options.folder or name).absolute()
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / "corpus" / str(number)).write_bytes(seed)
        flags = {
            "max_total_time": options.seconds,
            "runs": options.runs,
            "seed": options.seed,
            "max_len": 8192,
            "timeout": 10,
            "malloc_limit_mb": 16,  # nothing may be out of proportion to a file of 8 KB
            "use_value_profile": 1,
            "verbosity": 0,
            "print_final_stats": 1,
        }
        arguments = [f"-{flag}={value}" for flag, value in flags.items()]
        return subprocess.run([build(folder / "build"), *arguments, folder / "corpus"]).returncode


if __name__ == "__main__":
    sys.exit(main())
