"""Reads a serialized jaxlib CPU executable as a plan."""

import re
from typing import NamedTuple

from cyxla.direct import targets
from cyxla.direct.linker import link
from cyxla.direct.plan import Plan
from cyxla.direct.xla.memory import ALIGNMENT, MemoryMap, Module
from cyxla.direct.xla.thunks import Translator
from cyxla.direct.xla.wire import Message, malformed, read_varint
from cyxla.signature import Signature

_LLVM_NAME = re.compile(r"[\w.-]+", re.ASCII)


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
    cpu, features = (result.message(9).text(number) for number in (2, 3))
    enabled = [name[1:] for name in features.split(",") if name.startswith("+")]
    if not all(map(_LLVM_NAME.fullmatch, [cpu, *enabled])):
        raise malformed("it names no CPU, or a feature that is none")
    # XLA lists them in the order in which its threads finished.
    files = sorted(bytes(file.blob(1)) for file in result.messages(8))
    return Objects(files, targets.HOST, targets.required(enabled))


def _read(
    serialized: bytes, signature: Signature, comparator_returns: bool, objects: Objects | None
) -> Reading:
    data = memoryview(serialized)
    header_size, at = read_varint(data, 0)
    result = Message(data[at + header_size :]).message(1)
    module = Module(result.message(1, 1))
    memory = MemoryMap(module, result.message(2), signature)
    steps = Translator(memory, comparator_returns=comparator_returns).sequence(result.message(6))
    files, architecture, features = objects or _own_objects(result)
    plan = Plan(
        code=link(files, architecture),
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
    except LookupError as error:  # parts refer to each other by number
        raise malformed(f"a part is missing: {error}") from error
