"""Has jaxlib compile for a baseline CPU. Its `xla_cpu_max_isa` leaves the host's extras on."""

import dataclasses
import re
import tempfile
from pathlib import Path

import numpy as np

from cyxla.direct.kernels.reader import Objects
from cyxla.direct.kernels.wire import Message, field
from cyxla.direct.machine import Machine, find_machine
from cyxla.errors import Unsupported
from cyxla.program import jax_private

# Hints of the host, and attributes that are newer than llvmlite's LLVM.
_DROPPED_ATTRIBUTES = re.compile(
    r'"(?:target|tune)-(?:cpu|features)"="[^"]*"|, target_mem\d*: \w+|denormal_fpenv\([^)]*\)'
)
_FLOAT_TOKENS = re.compile(
    r'"[^"\n]*"|(?<![\w.%@])(?:(?P<type>float|double)|f0x(?P<bits>[0-9A-F]{16}|[0-9A-F]{8})'
    r"|(?P<number>[-+](?:inf|qnan)|-?\d\.\d+e[-+]\d+))(?![\w.])"
)


def _retarget(topology: bytes, machine: Machine) -> bytes:
    """A later field of a message replaces an earlier one, so the new CPU is appended."""
    cpu = field(2, machine.cpu.encode()) + field(3, machine.feature_text.encode())
    description = bytes(Message(topology).message(9).blob(2)) + field(5, cpu)
    return topology + field(9, field(2, description))


def _in_older_syntax(text: str) -> str:
    """Older LLVMs read a float only as the exact bits of a double. Its type precedes it."""
    narrow = False

    def rewrite(match: re.Match[str]) -> str:
        nonlocal narrow
        if match["type"]:
            narrow = match["type"] == "float"
        if match["bits"]:
            value = np.frombuffer(bytes.fromhex(match["bits"]), f">f{len(match['bits']) // 2}")[0]
        elif match["number"]:
            value = np.array(match["number"].replace("q", ""), np.float32 if narrow else float)
        else:
            return match[0]
        return "0x" + np.array(value, ">f8").tobytes().hex()

    return _FLOAT_TOKENS.sub(rewrite, _DROPPED_ATTRIBUTES.sub("", text))


def _emit_again(text: str, machine: Machine) -> bytes:
    if found := re.search(r"@llvm\.(?:x86|aarch64)\.[\w.]+|vscale", text):  # LLVM would abort
        raise Unsupported(f"a kernel uses {found[0]}, which the target may lack")
    try:
        return machine.compile(_in_older_syntax(text), level=3)  # as XLA does
    except RuntimeError as error:
        raise Unsupported(f"llvmlite cannot read jaxlib's code: {error}") from error


def compile_for(artifact: bytes, target: str) -> tuple[jax_private.CpuExecutable, Objects | None]:
    """An executable for a baseline; from a jaxlib before 0.11, the host's and other objects."""
    machine = find_machine(target)
    if target.startswith("x86-64"):  # its name also tunes the code, which has no other hint
        machine = dataclasses.replace(machine, cpu=target)
    if topology := jax_private.cpu_topology():
        return jax_private.compile_for_cpu(artifact, topology=_retarget(topology, machine)), None
    with tempfile.TemporaryDirectory(prefix="cyxla-") as folder:
        compiled = jax_private.compile_for_cpu(artifact, dump_to=folder)
        paths = sorted(Path(folder).glob("*.ir-with-opt.ll"))
        files = [_emit_again(path.read_text(), machine) for path in paths]
    return compiled, Objects(files, machine.features)
