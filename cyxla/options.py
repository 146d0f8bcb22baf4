"""Checks the options that compiling and loading share."""

from collections.abc import Sequence

from cyxla.errors import ArgumentError
from cyxla.plugins.clients import Client

ENGINES = ("auto", "direct", "pjrt")
GENERATORS = ("auto", "kernels", "unrolled")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raises unless the value is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name}={value!r} is unknown. Choose one of: {', '.join(choices)}.")


def check_placement(engine: str, client: object, device: object) -> str:
    """Returns the engine that is left: a client or a device other than the first means "pjrt"."""
    check_choice("engine", engine, ENGINES)
    if not isinstance(client, Client | None):
        raise ArgumentError(f"client={client!r} is no client. Pass what cx.initialize returns.")
    if type(device) is not int or not 0 <= device < 2**32:
        raise ArgumentError(f"device={device!r} is no device. Pass its number, from 0.")
    if client is None and device == 0:
        return engine
    if engine == "direct":
        raise ArgumentError("The direct engine has no client or device. Leave them out.")
    return "pjrt"
