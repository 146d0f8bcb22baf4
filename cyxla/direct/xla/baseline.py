"""Has jaxlib compile for a baseline CPU. Its `xla_cpu_max_isa` leaves the host's extras on."""

import dataclasses
import re
import tempfile
from pathlib import Path

from cyxla import jax_private, system
from cyxla.direct import targets
from cyxla.direct.machine import Machine, find_machine
from cyxla.direct.xla import older_ir
from cyxla.direct.xla.reader import Objects
from cyxla.direct.xla.wire import Message, field
from cyxla.errors import Unsupported

# What jaxlib optimizes for on behalf of Arm: the oldest baseline that has FMA and float16 too.
_STAND_IN = "x86-64-v3"
# LLVM aborts when it has to emit one of these for a CPU that lacks it.
_NOT_PORTABLE = re.compile(r"@llvm\.(?:x86|aarch64)\.[\w.]+|vscale|x86_fp80|(?<= )asm(?= )")
# XLA's estimates of a reciprocal square root, by the feature that each needs.
_ESTIMATES = {
    "sse": "@llvm.x86.sse.rsqrt.",
    "avx": "@llvm.x86.avx.rsqrt.",
    "avx512vl": "@llvm.x86.avx512.rsqrt14.",
    "neon": "@llvm.aarch64.neon.frsqrt",
}


def _machine(target: str) -> Machine:
    """An x86 baseline's name also tunes the code, which has no other hint."""
    machine = find_machine(target)
    return dataclasses.replace(machine, cpu=target) if target.startswith("x86-64") else machine


def _retarget(topology: bytes, machine: Machine) -> bytes:
    """A later field of a message replaces an earlier one, so the new CPU is appended."""
    cpu = field(2, machine.cpu.encode()) + field(3, machine.feature_text.encode())
    description = bytes(Message(topology).message(9).blob(2)) + field(5, cpu)
    return topology + field(9, field(2, description))


def _emit_again(text: str, machine: Machine) -> bytes:
    present = tuple(name for feature, name in _ESTIMATES.items() if feature in machine.features)
    for found in _NOT_PORTABLE.findall(text):
        if not found.startswith(present):
            raise Unsupported(f"a kernel uses {found}, which the target may lack")
    try:
        return machine.compile(older_ir.translate(text), level=3)  # as XLA does
    except RuntimeError as error:
        raise Unsupported(f"llvmlite cannot read jaxlib's code: {error}") from error


def compile_for(
    artifact: bytes, target: str | None
) -> tuple[jax_private.CpuExecutable, Objects | None]:
    """An executable for a baseline, or one for another CPU with objects to replace its own.

    jaxlib has only its own system's and architecture's back end, and before 0.11 compiles only for
    the host. What it cannot emit, llvmlite does from the IR that it dumps. No target means
    this CPU.
    """
    if target is None and (system.NAME, targets.HOST) == ("Linux", "x86_64"):
        return jax_private.compile_for_cpu(artifact), None
    target = target or targets.newest()  # elsewhere its own code is not ELF, or uses x18
    architecture, machine = targets.architecture(target), _machine(target)
    is_foreign = architecture != targets.HOST
    if topology := jax_private.cpu_topology():
        topology = _retarget(topology, _machine(_STAND_IN) if is_foreign else machine)
        if not is_foreign and system.NAME == "Linux":
            return jax_private.compile_for_cpu(artifact, topology=topology), None
    with tempfile.TemporaryDirectory(prefix="cyxla-") as folder:
        compiled = jax_private.compile_for_cpu(artifact, topology=topology, dump_to=folder)
        paths = sorted(Path(folder).glob("*.ir-with-opt.ll"))
        files = [_emit_again(path.read_text(encoding="utf-8"), machine) for path in paths]
    return compiled, Objects(files, architecture, machine.features)
