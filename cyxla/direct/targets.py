"""The CPUs that code can be compiled for, and the features that it then requires."""

from collections.abc import Iterable

from cyxla import _runtime
from cyxla.errors import ArgumentError

#: As plans name it. Python's own name differs between systems, and under emulation.
HOST = "x86_64" if _runtime.cpu_has("sse2") else "aarch64"

_V1 = ("64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2")
_V2 = (*_V1, "crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# For each architecture, the baselines and their features. LLVM knows the x86 ones as CPUs.
BASELINES: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {"x86-64": _V1, "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    "aarch64": {"armv8-a": ("fp-armv8", "neon")},
}

# A compiler uses these only for intrinsics that no numerical program has. Virtual machines hide
# them at will, so requiring them would refuse files for no reason.
_NEVER_EMITTED = frozenset(
    """aes vaes sha sha512 sm3 sm4 kl widekl rdrnd rdseed rdpid rdpru fsgsbase invpcid pku shstk
    xsavec xsaveopt xsaves clflushopt clwb clzero cldemote wbnoinvd mwaitx waitpkg movdiri movdir64b
    enqcmd serialize tsxldtrk rtm hreset uintr usermsr ptwrite pconfig sgx lwp prefetchi cmpccxadd
    raoint amx-tile amx-int8 amx-bf16 amx-fp16 amx-complex prefer-no-gather prefer-no-scatter
    prefer-256-bit reserve-x18""".split()  # noqa: SIM905
)


def check(target: str | None) -> str | None:
    """A baseline that this machine can compile for, or None for the host."""
    known = [*BASELINES[HOST] | BASELINES["aarch64"]]
    if target in (None, "native"):
        return None
    if target not in known:
        raise ArgumentError(
            f"target={target!r} is no baseline that {HOST} can compile for. Choose "
            f"one of {', '.join(known)}, or leave it out for this machine's CPU."
        )
    return target


def architecture(target: str | None) -> str:
    """The architecture of a baseline, or the host's."""
    return next((name for name in BASELINES if target in BASELINES[name]), "") or HOST


def baseline_features(target: str) -> tuple[str, ...]:
    """The features of a baseline that `check` has accepted."""
    return tuple(sorted(BASELINES[architecture(target)][target]))


def runs_here(target: str) -> bool:
    """Whether this CPU has all of a baseline."""
    return all(map(_runtime.cpu_has, baseline_features(target)))


def newest() -> str:
    """The newest baseline that this CPU has."""
    oldest, *newer = BASELINES[HOST]
    return [oldest, *filter(runs_here, newer)][-1]


def required(enabled: Iterable[str]) -> tuple[str, ...]:
    """What a machine must have to run code that LLVM compiled with these features."""
    return tuple(sorted(set(enabled) - _NEVER_EMITTED))
