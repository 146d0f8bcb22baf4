"""A program that is ready to be compiled."""

import functools
from dataclasses import dataclass, field

from cyxla.signature import Signature


@dataclass(frozen=True)
class LoweredProgram:
    """StableHLO for one platform, with its signature. `cx.lower` makes one."""

    name: str
    signature: Signature
    platform: str
    stablehlo: bytes = field(repr=False)  # a portable artifact, without source locations
    stablehlo_version: tuple[int, ...] = field(repr=False)
    targets: tuple[str, ...] = ()  # of its custom calls
    callbacks: tuple[object, ...] = field(default=(), repr=False)  # kept alive by this reference

    @functools.cached_property
    def text(self) -> str:
        """The StableHLO as text."""
        from cyxla.program.module import parse  # imports JAX, which a cached program may not need

        with parse(self) as module:
            return str(module)
