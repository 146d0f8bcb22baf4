"""Compiles LLVM IR to a relocatable object for this CPU or for a baseline."""

import functools
import threading
from dataclasses import dataclass
from typing import Any

from cyxla.direct import targets

#: For each architecture, its triple and its plainest CPU. Code is Linux's on every system.
_ARCHITECTURES = {
    "x86_64": ("x86_64-unknown-linux-gnu", "x86-64"),
    "aarch64": ("aarch64-unknown-linux-gnu", "generic"),
}

_LLVM_LOCK = threading.Lock()


@dataclass(frozen=True)
class Machine:
    """What code is generated for. `tuning` is the CPU whose timings order the instructions."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    tuning: str

    @property
    def is_source(self) -> bool:
        """Whether the code is printed as C, whose compiler then makes what vectors it can."""
        return self.triple == "c99"

    @property
    def vector_size(self) -> int:
        """The bytes in a vector register."""
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 16 if {"avx512f", "neon"}.isdisjoint(self.features) else 32

    @property
    def has_fma(self) -> bool:
        """Whether it has a fused multiply-add."""
        return not {"fma", "neon"}.isdisjoint(self.features)

    @property
    def feature_text(self) -> str:
        """The features as LLVM takes them. macOS and Windows keep the register x18 on aarch64."""
        reserved = ("reserve-x18",) if self.triple.startswith("aarch64") else ()
        return ",".join(f"+{feature}" for feature in (*self.features, *reserved))

    def compile(self, text: str, level: int = 2) -> bytes:
        """The object file for a module. No passes run over the IR; `level` is the back end's."""
        llvm = _llvm()
        with _LLVM_LOCK:
            machine = llvm.Target.from_triple(self.triple).create_target_machine(
                cpu=self.cpu,
                features=self.feature_text,
                opt=level,
                reloc="pic",
                codemodel="small",
            )
            module = llvm.parse_assembly(text, llvm.create_context())
            module.triple, module.data_layout = self.triple, str(machine.target_data)
            module.verify()
            return bytes(machine.emit_object(module))


#: Its ``fma`` is fused only where that is fast.
C99 = Machine("c99", "", ("fma",), "")


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding  # takes a while, and most refusals come before it is needed

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@functools.cache
def find_machine(target: str | None) -> Machine:
    """The machine for a baseline such as ``x86-64-v3``, or for this CPU if `target` is None.

    Code for this CPU keeps to the newest baseline that it has, so a file runs on its peers too.
    """
    architecture = targets.architecture(target)
    triple, cpu = _ARCHITECTURES[architecture]
    if target is not None:
        return Machine(triple, cpu, targets.baseline_features(target), "generic")
    return Machine(
        triple, cpu, targets.baseline_features(targets.newest()), _llvm().get_host_cpu_name()
    )
