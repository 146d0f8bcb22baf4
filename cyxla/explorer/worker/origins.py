"""Each kind of IR as lines, with the lines of the snippet that made them."""

import codecs
import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from ..protocol import Origin, Result, plain_lines

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_MLIR_USE = re.compile(rf" loc\((?:(#loc\d*)|unknown|{_STRING})\)")
_MLIR_FILE = re.compile(rf"loc\(({_STRING}):(\d+)")
_MLIR_SYMBOL = re.compile(r"(func\.func \w+|call) (@[^(]+)\(")
_HLO_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_HLO_METADATA = re.compile(rf', metadata=\{{(?:{_STRING}|[^"}}])*\}}')
_HLO_DEFINITION = re.compile(r"\s+(?:ROOT )?%(\S+) = ")
_HLO_CALLEE = re.compile(r"(?:calls|to_apply)=%([\w.-]+)")


def _unique(lines: Iterable[int]) -> Origin:
    return tuple(dict.fromkeys(lines))


def jaxpr(closed: Any, path: str) -> Result:
    """JAX's printer tells which equation each line belongs to."""

    def of(source: Any) -> Origin:
        if not hasattr(source, "raw_frames"):  # older JAX gives one frame, not a traceback
            return (source.start_line,) if source.file_name == path else ()
        frames = zip(*source.raw_frames(), strict=True)
        return _unique(source.code_addr2line(c, at) for c, at in frames if c.co_filename == path)

    spans: list[list[tuple[int, int, Any]]] = []
    lines = plain_lines(closed.pretty_print(use_color=False, source_map=spans))
    return Result(lines=lines, origins=[_unique(n for s in row for n in of(s[2])) for row in spans])


def _mlir_text(literal: str) -> str:
    escaped = re.sub(rb"\\([0-9A-F]{2})|(\\\\)", lambda m: m[2] or b"\\x" + m[1], literal.encode())
    return os.fsdecode(codecs.escape_decode(escaped[1:-1])[0])


def stablehlo(text: str, path: str, raw: bool) -> Result:
    """Takes the text with its locations, and keeps those only if `raw`."""
    lines = plain_lines(text)
    aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))

    @functools.cache
    def of(alias: str) -> Origin:
        location = aliases.get(alias, "")
        if file := _MLIR_FILE.match(location):
            return (int(file[2]),) if _mlir_text(file[1]) == path else ()
        return _unique(n for inner in re.findall(r"#loc\d*", location) for n in of(inner))

    result = Result()
    callers: dict[str, Origin] = {}
    inherited: Origin = ()  # a function of JAX's own, such as `where`, belongs to its callers
    opened: dict[int, int] = {}  # by indentation; an operation's location follows its regions
    for line in lines:
        if line.startswith("#loc") and not raw:
            continue
        last = _MLIR_USE.search(line, max(line.rfind(" loc("), 0))
        origin = of(last[1]) if last and last[1] and last.end() == len(line) else ()
        if "@" in line and (symbol := _MLIR_SYMBOL.search(line)):
            if symbol[1] == "call":
                callers[symbol[2]] = _unique([*callers.get(symbol[2], ()), *(origin or inherited)])
            else:
                inherited = callers.get(symbol[2], ())
        body = line.lstrip()
        depth = len(line) - len(body)
        if body.startswith(("%", '"')) and not line.endswith(")"):
            opened[depth] = len(result.lines)
        elif body.startswith("}") and origin and depth in opened:
            result.origins[opened.pop(depth)] = origin
        result.lines.append(line if raw else _MLIR_USE.sub("", line))
        result.origins.append(origin or (inherited if depth > 2 else ()))
    return result


def _hlo_tables(lines: list[str]) -> tuple[dict[str, dict[int, str]], list[str]]:
    """The tables of stack frames, and the other lines."""
    tables: dict[str, dict[int, str]] = {name: {} for name in _HLO_TABLES}
    table, rest = None, list[str]()
    for line in lines:
        if line in tables:
            table = tables[line]
        elif table is not None and line[:1].isdigit():
            number, entry = line.split(" ", 1)
            table[int(number)] = entry
        elif line or (rest and rest[-1]):
            rest.append(line)
    return tables, rest


def _field(entry: str, name: str) -> int:
    found = re.search(rf"\b{name}=(\d+)", entry)
    return int(found[1]) if found else 0


def hlo(text: str, path: str, *, metadata: bool = False, tables: bool = False) -> Result:
    """An HLO module, with or without each instruction's metadata and the tables it refers to."""
    lines = plain_lines(text)
    found, rest = _hlo_tables(lines)
    frames = found["StackFrames"]
    ours = {
        number
        for number, name in found["FileNames"].items()
        if codecs.escape_decode(name[1:-1].encode())[0] == os.fsencode(path)
    }
    # The first frame has no parent, so this is what XLA adds to each parent as it prints it.
    shift = _field(frames.get(1, ""), "parent_frame_id")

    @functools.cache
    def of(frame: int) -> Origin:
        if frame not in frames:
            return ()
        place = found["FileLocations"].get(_field(frames[frame], "file_location_id"), "")
        own = [_field(place, "line")] if _field(place, "file_name_id") in ours else []
        parent = _field(frames[frame], "parent_frame_id") - shift
        return _unique([*own, *(of(parent) if parent < frame else ())])

    result = Result()
    bodies: dict[str, dict[int, None]] = {}  # the lines that went into each computation
    body: dict[int, None] = {}
    for line in lines if tables else rest:
        at = line.rfind("stack_frame_id=")
        origin = of(_field(line[at:], "stack_frame_id")) if at > 0 else ()
        if line.startswith(("%", "ENTRY")):
            body = bodies[line.split()[0].lstrip("%")] = {}
        elif callee := _HLO_CALLEE.search(line):
            origin = _unique([*origin, *bodies.get(callee[1], ())])
        body.update(dict.fromkeys(origin))
        result.lines.append(line if metadata else _HLO_METADATA.sub("", line))
        result.origins.append(origin)
    return result


def llvm(text: str, module: Result) -> Result:
    """LLVM IR has no locations, but each kernel is named after its instruction in the module."""
    named = zip(map(_HLO_DEFINITION.match, module.lines), module.origins, strict=True)
    kernels = {name[1]: origin for name, origin in named if name}
    result = Result(lines=plain_lines(text))
    origin: Origin = ()
    for line in result.lines:
        if line.startswith("define ") and (name := re.search(r'@"?([\w.-]+)', line)):
            origin = kernels.get(name[1]) or kernels.get(name[1].removesuffix("_kernel"), ())
        result.origins.append(origin)
        if line == "}":
            origin = ()
    return result
