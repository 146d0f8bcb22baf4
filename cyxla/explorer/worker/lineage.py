"""Our own compiler's output as lines, with the lines of the snippet that made them."""

import collections
import io
import re
from collections.abc import Iterator
from typing import Any

from elftools.elf.elffile import ELFFile

from cyxla.direct.native import printer
from cyxla.direct.native.loops.code import Block, Instruction, walk
from cyxla.program.inspection import Inspection

from ..protocol import Origin, Result, plain_lines

_MARK = re.compile(r"(.*?)(?: from (\d+))?")
_MOST_KINDS = 5


def stages(seen: Inspection) -> Result:
    """The three representations."""
    origins, result = list(seen.origins), Result()
    for line in plain_lines(printer.stages(seen.main, seen.lowered.steps, seen.lowered.code)):
        found = _MARK.fullmatch(line)
        assert found
        result.lines.append(re.sub("^--- ", "== ", found[1]))
        result.origins.append(origins[int(found[2] or 0)])
    return result


def work(seen: Inspection) -> Iterator[tuple[str, Origin]]:
    """A row for each loop nest, and one for each line of the snippet that has instructions."""
    origins = list(seen.origins)

    def instructions(code: Any) -> list[Instruction]:
        return [x for x in walk(code) if isinstance(x, Instruction) and origins[x.origin]]

    nests = [x for x in walk(seen.lowered.code) if isinstance(x, Block)]
    yield from [("", ()), ("== Loops", ())] * bool(nests)
    for nest in nests:
        lines = sorted({line for x in instructions(nest.body) for line in origins[x.origin]})
        yield nest.title + (f", from line {', '.join(map(str, lines))}" if lines else ""), lines
    by_line = collections.defaultdict[int, list[Instruction]](list)
    for x in instructions(seen.lowered.code):
        by_line[origins[x.origin][0]].append(x)
    yield from [("", ()), ("== Operations in the code, by line", ())] * bool(by_line)
    for line, own in sorted(by_line.items()):
        kinds = collections.Counter(x.op for x in own if x.op != "offset").most_common()
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds[:_MOST_KINDS])
        callers = dict.fromkeys(caller for x in own for caller in origins[x.origin])
        yield f"line {line}: {listed}" + ", ..." * (len(kinds) > _MOST_KINDS), tuple(callers)


def addresses(seen: Inspection) -> list[tuple[int, Origin]]:
    """Each offset in the image at which the origin changes, in order."""
    origins, found = list(seen.origins), list[tuple[int, Origin]]()
    for data, (start, _) in zip(seen.objects, seen.generated.plan.code.text_ranges, strict=False):
        found.append((start, ()))
        debugging = ELFFile(io.BytesIO(data)).get_dwarf_info()
        for unit in debugging.iter_CUs():
            program: Any = debugging.line_program_for_CU(unit)
            for state in (entry.state for entry in program.get_entries() if entry.state):
                line = 0 if state.end_sequence else state.line
                found.append((start + state.address, origins[line]))
    return found
