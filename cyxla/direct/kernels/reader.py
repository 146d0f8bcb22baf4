"""Reads a serialized jaxlib CPU executable as a plan."""

import platform
from typing import NamedTuple

from cyxla.direct import targets
from cyxla.direct.kernels.memory import ALIGNMENT, Memory, Module
from cyxla.direct.kernels.thunks import Translator
from cyxla.direct.kernels.wire import Message, malformed, read_varint
from cyxla.direct.linker import link
from cyxla.direct.plan import Code, Plan
from cyxla.signature import Signature


class Reading(NamedTuple):
    """A plan, and whether the program has a loop. A kernel may hide one."""

    plan: Plan
    has_loop: bool


class Objects(NamedTuple):
    """Object files, and the CPU that their code needs."""

    files: list[bytes]
    architecture: str
    features: tuple[str, ...]


def _own_objects(result: Message) -> Objects:
    machine = result.message(9)
    if not machine.text(2):
        raise malformed("it names no CPU")
    enabled = [name[1:] for name in machine.text(3).split(",") if name.startswith("+")]
    files = [bytes(file.blob(1)) for file in result.messages(8)]
    return Objects(files, platform.machine(), targets.required(machine.text(2), enabled))


def _read(
    serialized: bytes, signature: Signature, comparator_returns: bool, objects: Objects | None
) -> Reading:
    data = memoryview(serialized)
    header_size, at = read_varint(data, 0)
    result = Message(data[at + header_size :]).message(1)
    module = Module(result.message(1, 1))
    memory = Memory(module, result.message(2), signature)
    steps = Translator(memory, comparator_returns=comparator_returns).sequence(result.message(6))
    files, architecture, features = objects or _own_objects(result)
    plan = Plan(
        code=link(files) if files else Code(architecture),
        steps=steps,
        features=features,
        constants=bytes(memory.constants),
        scratch_size=memory.scratch_size,
        alignment=ALIGNMENT,
        flush_subnormals=True,
    )
    return Reading(plan, any(entry.text(2) == "while" for entry in module.instructions.values()))


def read(
    serialized: bytes,
    signature: Signature,
    *,
    comparator_returns: bool,
    objects: Objects | None = None,
) -> Reading:
    """Raises Unsupported for anything that is not exactly as we know it.

    `objects` take the place of the executable's own.
    """
    try:
        return _read(serialized, signature, comparator_returns, objects)
    except (LookupError, ValueError, RecursionError) as error:
        raise malformed(f"{type(error).__name__}: {error}") from error
