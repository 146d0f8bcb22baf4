"""Starts JAX for a platform. Without its hardware, programs are still lowered for it."""

import importlib
from typing import NamedTuple

import jax

from . import Unavailable

_LOWERING_PLATFORMS = {"cpu": ("cpu",), "gpu": ("cuda", "rocm"), "tpu": ("tpu",)}


class Backend(NamedTuple):
    """What JAX calls the platform, and whether it can compile for it here."""

    name: str
    is_present: bool

    def require(self) -> None:
        """Refuses a stage that needs the platform's compiler."""
        if not self.is_present:
            raise Unavailable(
                f"Compiling for {self.name} needs such a device and JAX's plugin for it, and JAX "
                "found none here. Jaxpr and StableHLO need neither."
            )


def _has_tpu_chips() -> bool:
    """Asked first, since libtpu on any other machine waits for a cloud's metadata server."""
    try:
        hardware = importlib.import_module("jax._src.hardware_utils")
        return bool(hardware.num_available_tpu_chips_and_device_id()[0])
    except (ImportError, AttributeError):
        return False


def _starts(name: str) -> bool:
    if name == "tpu" and not _has_tpu_chips():
        return False
    jax.config.update("jax_platforms", name if name == "cpu" else f"{name},cpu")
    try:
        jax.devices(name)
    except RuntimeError:
        return False
    return True


def start(platform: str) -> Backend:
    """Also pays for JAX's first lowering, which is many times slower than the rest."""
    names = _LOWERING_PLATFORMS[platform]
    present = next(filter(_starts, names), None)
    if present is None:
        jax.config.update("jax_platforms", "cpu")
    jax.jit(jax.numpy.sin).lower(1.0)
    return Backend(present or names[0], present is not None)
