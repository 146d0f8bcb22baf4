"""Has jaxlib compile for a baseline CPU. Its `xla_cpu_max_isa` leaves the host's extras on."""

import re
import tempfile
from pathlib import Path

import numpy as np

from cyxla.direct import targets
from cyxla.direct.kernels.wire import Message, field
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


def _machine(target: str) -> tuple[str, str]:
    cpu = target if target.startswith("x86-64") else "generic"
    return cpu, ",".join(f"+{feature}" for feature in targets.baseline_features(target))


def _retarget(topology: bytes, target: str) -> bytes:
    """A later field of a message replaces an earlier one, so the new CPU is appended."""
    cpu, features = _machine(target)
    description = bytes(Message(topology).message(9).blob(2))
    description += field(5, field(2, cpu.encode()) + field(3, features.encode()))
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


def _emit_again(folder: Path, target: str) -> list[bytes]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = _machine(target)
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )
    objects = []
    for path in sorted(folder.glob("*.ir-with-opt.ll")):
        text = _in_older_syntax(path.read_text())
        if found := re.search(r"@llvm\.(?:x86|aarch64)\.[\w.]+|vscale", text):  # LLVM would abort
            raise Unsupported(f"a kernel uses {found[0]}, which {target} may lack")
        try:
            objects.append(machine.emit_object(llvm.parse_assembly(text)))
        except RuntimeError as error:
            raise Unsupported(f"llvmlite cannot read jaxlib's code: {error}") from error
    return objects


def compile_for(
    artifact: bytes, target: str
) -> tuple[jax_private.CpuExecutable, list[bytes] | None]:
    """An executable for a baseline; from a jaxlib before 0.11, the host's and other objects."""
    if topology := jax_private.cpu_topology():
        return jax_private.compile_for_cpu(artifact, topology=_retarget(topology, target)), None
    with tempfile.TemporaryDirectory(prefix="cyxla-") as folder:
        compiled = jax_private.compile_for_cpu(artifact, dump_to=folder)
        return compiled, _emit_again(Path(folder), target)
