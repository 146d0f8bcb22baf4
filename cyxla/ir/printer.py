"""Prints the tensor IR, for people to read."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cyxla.ir.operations import Region, Value, compact


def origin_text(origin: int) -> str:
    """The end of a line, during an inspection."""
    return f" from {origin}" if origin else ""


def print_region(main: Region) -> str:
    """One line for each operation, with the type of each value where it is defined."""
    numbers = defaultdict[Value, int](itertools.count().__next__)

    def name(value: Value) -> str:
        if value.constant is None:
            return f"%{numbers[value]}"
        distinct = compact(value.constant)
        return str(distinct.flat[0]) if distinct.size == 1 else f"constant{list(value.shape)}"

    def typed(values: Iterable[Value]) -> str:
        return ", ".join(f"{name(x)}: {x.dtype}{list(x.shape)}" for x in values)

    def lines(region: Region) -> Iterator[str]:
        yield f"given {typed(region.arguments)}".rstrip()
        for op in region.operations:
            attributes = "".join(f" {key}={value}" for key, value in op.attributes.items())
            operands = ", ".join(map(name, op.operands))
            made = f"{op.name} {operands}{attributes}{origin_text(op.origin)}"
            yield f"  {typed(op.results)} = {made}"
            yield from (f"    {line}" for inner in op.regions for line in lines(inner))
        yield f"  return {', '.join(map(name, region.results))}"

    return "\n".join(lines(main))
