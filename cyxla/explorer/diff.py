"""Diffs of compiler output, as text or up to a renaming of its values.

The worker imports this too, so it needs only the standard library.
"""

import difflib
import re
from collections.abc import Iterator, Sequence

from .protocol import Origin, Result

# difflib is quadratic or worse on lines that repeat, as IR's do, so it gets this many at a time.
_WINDOW = 400
_CONTEXT = 2
_NAMES = {
    "jaxpr": re.compile(r"(?<![\w=.:\[])(?<!= )[a-z]{1,4}\b(?![=\[(])"),
    "mlir": re.compile(r"%\w+|#loc\d*"),
    "hlo": re.compile(r"%[\w.-]+|(?<![\w.-])[\w.-]+(?=: \(*[a-z]+\d*\[)"),
    "llvm": re.compile(r"%[\w.-]+|[!#]\d+|^[\w.-]+(?=:)"),
    "ir": re.compile(r"%\d+"),
    "assembly": re.compile(r"\.[LC]\d+"),
}
_DEFINITION = (":", " = ", " (")  # what follows a name where it is given a meaning


def _matches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    i = j = 0
    while i < len(old) and j < len(new):
        if old[i] == new[j]:
            yield i, j
            i, j = i + 1, j + 1
            continue
        matcher = difflib.SequenceMatcher(None, old[i : i + _WINDOW], new[j : j + _WINDOW], False)
        blocks = matcher.get_matching_blocks()[:-1]
        if max(len(old) - i, len(new) - j) > _WINDOW:
            # Matches near the window's end may be chance: the next window judges those.
            blocks = [block for block in blocks if min(block[:2]) < _WINDOW // 2] or blocks[:1]
        for a, b, size in blocks:
            yield from zip(range(i + a, i + a + size), range(j + b, j + b + size), strict=True)
        if blocks:
            i, j = i + blocks[-1].a + blocks[-1].size, j + blocks[-1].b + blocks[-1].size
        elif len(old) - i > len(new) - j:
            i += _WINDOW
        else:
            j += _WINDOW


def _renamed_matches(
    old: Sequence[str], new: Sequence[str], names: re.Pattern[str]
) -> Iterator[tuple[int, int]]:
    """Lines that differ only in names, where each operand still means the same value."""
    forward: dict[str, str] = {}
    backward: dict[str, str] = {}
    last = -1, -1
    for pair in _matches(*([names.sub("%", line) for line in side] for side in (old, new))):
        # Names come back in other functions, so a changed line's must lose their old meaning.
        for side, known, start, end in zip(
            (old, new), (forward, backward), last, pair, strict=True
        ):
            for line in side[start + 1 : end]:
                for found in names.finditer(line):
                    if line.startswith(_DEFINITION, found.end()):
                        known.pop(found[0].lstrip("%"), None)
        last, same = pair, True
        line = old[pair[0]]
        for before, after in zip(names.finditer(line), names.finditer(new[pair[1]]), strict=False):
            a, b = before[0].lstrip("%"), after[0].lstrip("%")
            if line.startswith(_DEFINITION, before.end()) or not (a in forward or b in backward):
                forward[a], backward[b] = b, a
            same &= forward.get(a) == b
        if same:
            yield pair


def unchanged(old: Sequence[str], new: Sequence[str], language: str = "") -> list[tuple[int, int]]:
    """The numbers of the lines that both have. Given their language, names may differ."""
    if language in _NAMES and old != new:
        return list(_renamed_matches(old, new, _NAMES[language]))
    return list(_matches(old, new))


def follow_lines(old: str, new: str) -> dict[int, int]:
    """Where each line of a source went, counting from 1. One edited in place is followed too."""
    before, after = old.split("\n"), new.split("\n")
    moves: dict[int, int] = {}
    last = -1, -1
    for i, j in [*_matches(before, after), (len(before), len(after))]:
        moves.update(zip(range(last[0] + 2, i + 1), range(last[1] + 2, j + 1), strict=False))
        moves[i + 1], last = j + 1, (i, j)
    del moves[len(before) + 1]
    return moves


def compare(old: Result, new: Result, language: str = "") -> Result:
    """The changes with some context, each line after "+", "-" or a space. Empty for none."""
    rows: list[tuple[str, int, Result]] = []
    last = -1, -1
    for i, j in [*unchanged(old.lines, new.lines, language), (len(old.lines), len(new.lines))]:
        rows += [("-", row, old) for row in range(last[0] + 1, i)]
        rows += [("+", row, new) for row in range(last[1] + 1, j)]
        rows.append((" ", j, new))
        last = i, j
    rows.pop()
    changed = [at for at, row in enumerate(rows) if row[0] != " "]
    near = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    lines: list[str] = []
    origins: list[Origin] = []
    for at in sorted(near.intersection(range(len(rows)))):
        sign, row, side = rows[at]
        if not lines or at - 1 not in near:
            lines.append(f"@@ line {row + 1}")
            origins.append(())
        lines.append(sign + side.lines[row])
        origins.append(side.origin(row))
    counts = {sign: sum(rows[at][0] == sign for at in changed) for sign in "+-"}
    return Result(lines=lines, origins=origins, facts=counts)
