"""Syntax colours for each kind of output. A line is coloured on its own, once it is in view."""

import itertools
import re
from collections.abc import Iterator

from rich.segment import Segment
from rich.style import Style

# On a dark ground, and on a light one.
_STYLES = {
    "comment": ("#8b949e", "#6a737d"),
    "string": ("#d7a788", "#0a5a8c"),
    "type": ("#5fc9b3", "#0b6e62"),
    "name": ("#9ccfff", "#0550ae"),
    "symbol": ("#e3d58b", "#7d4e00"),
    "number": ("#b5cea8", "#116329"),
    "operation": ("#d9a0e8", "#7c2fc0"),
    "heading": ("bold #e3d58b", "bold #7d4e00"),
    "error": ("#ff8f87", "#c01c28"),
    "added": ("on #16361f", "on #d5f5dc"),
    "removed": ("on #472023", "on #ffdcda"),
    "linked": ("on #3f3a1c", "on #fff3b8"),
    "cursor": ("on #2c4463", "on #cfe2fa"),
    "match": ("#000000 on #f0b44c", "#000000 on #ffc861"),
}
_PARSED = {name: tuple(map(Style.parse, pair)) for name, pair in _STYLES.items()}
_COMMON = {"heading": r"^== .*|^@@ .*", "string": r'"[^"]*"'}
_NUMBER = r"(?<![\w.])-?(?:0x[\dA-Fa-f]+|\d+\.?\d*(?:e[+-]?\d+)?)\b"
_ARRAY = r"\b(?:[a-z]+\d\w*|pred|bool)\[[\d,]*\](?:\{[\d,]*\})?"
_TOKENS = {
    "jaxpr": {"type": _ARRAY, "operation": r"(?<= = )\w+|\b(?:lambda|let|in)\b"},
    "mlir": {
        "comment": r"\bloc\(.*?\)+|^#loc.*",
        "type": r"\btensor<[^>]*>+",
        "name": r"%[\w#]+",
        "symbol": r"@\w+",
        "operation": r"\b(?:stablehlo|chlo|func|sdy)\.\w+|\b(?:module|return|call)\b",
    },
    "hlo": {
        "comment": r"\bmetadata=\{.*\}",
        "type": _ARRAY,
        "name": r"%[\w.#-]+",
        "operation": r"(?<= )[a-z][\w-]*(?=\()|\b(?:HloModule|ENTRY|ROOT)\b",
    },
    "llvm": {
        "comment": r";.*|![\w.]+",
        "type": r"\b(?:i\d+|ptr|void|half|bfloat|float|double)\b",
        "name": r"%[\w.-]+",
        "symbol": r"@[\w.]+|^[\w.-]+:",
        "operation": r"(?<= = )\w+|^\W? *(?:define|declare|store|br|ret|call|tail)\b",
    },
    "ir": {"type": _ARRAY, "name": r"%\d+", "operation": r"(?<= = )\w+|\b(?:nest|loop|store)\b"},
    "assembly": {
        "comment": r";.*",
        "symbol": r"\.[LC]\d+|^\W?[\w.]+:",
        "operation": r"^[ +-]? {2}[\w.]+",
        "type": r"\b\w+ ptr\b",
        "name": r"\b(?:[xyz]mm\d+|[re][a-ds][xip]|r\d+[dwb]?|[kxwvqdsh]\d+|sp|rip)\b",
    },
    "text": {"name": "[■\u2801-\u28ff]+", "comment": "[·─│┌┐└┘]+"},
    "prose": {"error": r"\b\w*(?:Error|Exception)\b", "operation": r"^[a-z ]{3,18}:"},
}
_PATTERNS = {
    language: re.compile(
        "|".join(f"(?P<{k}>{v})" for k, v in {**_COMMON, **tokens, "number": _NUMBER}.items())
    )
    for language, tokens in _TOKENS.items()
}


def style(name: str, dark: bool) -> Style:
    """A token's colour, or a line's ground."""
    return _PARSED[name][not dark]


def coloured(
    line: str, language: str, query: re.Pattern[str] | None, base: Style, dark: bool
) -> Iterator[Segment]:
    """The line's tokens, and over them the matches of a search."""
    kinds: list[str | None] = [None] * len(line)
    for token in (*_PATTERNS[language].finditer(line), *(query.finditer(line) if query else ())):
        kinds[token.start() : token.end()] = [token.lastgroup or "match"] * len(token[0])
    start = 0
    for kind, run in itertools.groupby(kinds):
        end = start + len(list(run))
        yield Segment(line[start:end], base + style(kind, dark) if kind else base)
        start = end
