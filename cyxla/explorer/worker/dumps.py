"""What XLA writes to its dump folder: the module after each pass, and LLVM IR."""

import re
import tempfile
from pathlib import Path
from typing import Any

from .. import diff
from ..protocol import Result
from . import Unavailable, origins

_SNAPSHOT = re.compile(r"\.(\d{4,})\.(.+?)\.after_(.+?)(?:\.before_.*)?\.txt$")


def _dump(lowered: Any, folder: Path, options: dict[str, str]) -> dict[str, str]:
    """Compiles again, and returns the text files of the program's own module, by name."""
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as dump:
        lowered.compile({"xla_dump_to": dump, **options})
        files = sorted(file for file in Path(dump).iterdir() if file.suffix in (".txt", ".ll"))
        if not files:
            raise Unavailable("XLA wrote no dump for this program.")
        module = files[0].name.partition(".")[0] + "."  # autotuning compiles others later
        return {f.name: f.read_text("utf-8", "replace") for f in files if f.name.startswith(module)}


def _ending(files: dict[str, str], suffix: str) -> list[str]:
    return [text for name, text in files.items() if name.endswith(suffix)]


def _snapshots(files: dict[str, str]) -> list[tuple[str, str]]:
    """Each state of the module in order, after the name of what made it."""
    numbered = sorted(
        (int(found[1]), found[2], found[3], text)
        for name, text in files.items()
        if (found := _SNAPSHOT.search(name))
    )
    return [
        *(("the input", text) for text in _ending(files, ".before_optimizations.txt")),
        *(
            (f"before {pipeline}" if step == "pipeline-start" else f"{step} ({pipeline})", text)
            for _, pipeline, step, text in numbered
        ),
        *(("after the last pass", text) for text in _ending(files, "after_optimizations.txt")),
    ]


def passes(lowered: Any, folder: Path, path: str, as_text: bool) -> Result:
    """A section for each pass that changed the module, with its diff."""
    snapshots = _snapshots(_dump(lowered, folder, {"xla_dump_hlo_pass_re": ".*"}))
    result, count = Result(), 0
    before: Result | None = None
    last = ""
    for name, text in snapshots:
        if text == last:
            continue
        after = origins.hlo(text, path, metadata=as_text)
        changes = diff.compare(before or after, after, "" if as_text else "hlo")
        if changes.lines:
            count += 1
            heading = f"== {count}. {name}: +{changes.facts['+']} -{changes.facts['-']}"
            result.lines += ["", heading, *changes.lines]
            result.origins += [(), (), *changes.origins]
        before, last = after, text
    how = "compared as text" if as_text else "ignoring numbering and metadata"
    result.lines.insert(0, f"Passes that changed the module, {how}: {count}")
    result.origins.insert(0, ())
    return result


def llvm_ir(lowered: Any, folder: Path, path: str) -> Result:
    """The IR of each kernel, after LLVM's own passes."""
    files = _dump(lowered, folder, {"xla_dump_emitter_re": "llvm"})
    modules = _ending(files, "ir-with-opt.ll")
    if not modules:
        return Result(lines=["; XLA made no LLVM IR: the program only copies, or calls libraries."])
    optimized = "".join(_ending(files, "after_optimizations.txt"))
    return origins.llvm("\n".join(modules), origins.hlo(optimized, path))
