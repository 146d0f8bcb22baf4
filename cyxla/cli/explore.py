"""`cyxla explore`."""

import argparse
import asyncio
import math
import os
import sys

from cyxla import snippet
from cyxla.cli.output import say, table
from cyxla.errors import ArgumentError, CyxlaError, NotFound
from cyxla.explorer import printing, views
from cyxla.explorer.document import Document
from cyxla.explorer.process import Worker, find_python
from cyxla.explorer.protocol import MODES, PANE_STAGES, PLATFORMS, chain, plain_lines
from cyxla.explorer.session import Session, Settings

_EXTRA = ("textual", "watchfiles", "capstone")
_SWITCHES = {
    "--watch": "follow a file that is edited elsewhere; the editor is then read-only",
    "--x64": "turn on jax_enable_x64",
    "--passes": "collect passes and LLVM IR after every edit, not only while they are in view",
    "--text-diff": "compare IR as text, rather than ignoring numbering and metadata",
    "--metadata": "show the locations in StableHLO and the metadata in HLO",
    "--time": "start with timing on; that runs the function",
    "--structural-zeros": "drop products with a compile-time zero, as is done for derivatives",
    "--examples": "list the examples and exit",
}


def _stages(text: str) -> tuple[str, ...]:
    """Those named, and those that come before them."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names or not set(names) <= set(PANE_STAGES):
        raise argparse.ArgumentTypeError(f"{text!r} must be some of {','.join(PANE_STAGES)}")
    needed = {"jaxpr", *(step for name in names for step in chain(name))}
    return tuple(name for name in PANE_STAGES if name in needed)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a positive number of seconds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    parser.epilog = "The snippet is executed after every edit, like any Python file."
    parser.add_argument(
        "snippet",
        nargs="?",
        help="a Python file that defines `f` and `args`, or an example; else a scratch buffer",
    )
    parser.add_argument(
        "--print",
        choices=PANE_STAGES,
        metavar="PANE",
        help=f"print one pane and exit: {', '.join(PANE_STAGES)}",
    )
    parser.add_argument("--mode", choices=MODES, default="function", help="what of f to compile")
    parser.add_argument("--platform", choices=PLATFORMS, default="cpu", help="the default is cpu")
    parser.add_argument(
        "--python", metavar="PATH", help="what compiles; else $VIRTUAL_ENV's, else this one"
    )
    parser.add_argument(
        "--stages",
        type=_stages,
        default=PANE_STAGES,
        metavar="PANE,...",
        help="run only these and what they need; jaxpr,stablehlo skips XLA",
    )
    parser.add_argument(
        "--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each stage (60)"
    )
    for switch, meaning in _SWITCHES.items():
        parser.add_argument(switch, action="store_true", help=meaning)


def _print(session: Session) -> None:
    result, printed = asyncio.run(printing.compute(session))
    if printed:
        print("\n".join(plain_lines(printed)), file=sys.stderr)
    if result.state != "ok":
        raise CyxlaError("\n".join(result.lines))
    say("\n".join(result.lines))
    if session.settings.timing:
        say(views.timing(session))


def _check(options: argparse.Namespace, document: Document) -> None:
    if options.watch and (options.print or document.file is None):
        raise ArgumentError("--watch follows a file on screen. Give a file's path, and no --print.")
    for flag, stage in (("--print", options.print), ("--time", options.time and "plan")):
        if stage and stage not in options.stages:
            raise ArgumentError(f"{flag} needs {stage}, which --stages leaves out. Add it there.")
    if not options.print and not all(map(os.isatty, range(3))):
        raise ArgumentError("The explorer needs a terminal. Without one, use --print PANE.")


def run(options: argparse.Namespace) -> int:
    """With `--print`, fails unless that pane has its output."""
    if options.examples:
        names = snippet.example_names()
        table([(name, snippet.example_summary(name)) for name in names], "<<")
        return 0
    document = Document.open(options.snippet)
    _check(options, document)
    settings = Settings(
        pane=options.print or "jaxpr",
        mode=options.mode,
        platform=options.platform,
        stages=options.stages,
        passes=options.passes,
        timing=options.time,
        text_diff=options.text_diff,
        metadata=options.metadata,
        structural_zeros=options.structural_zeros,
    )
    worker = Worker(find_python(options.python), x64=options.x64, timeout=options.timeout)
    session = Session(worker, settings, document.text, document.name)
    try:
        if options.print:
            _print(session)
            return 0
        from cyxla.explorer.ui.app import Explorer
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise NotFound(
            f"The explorer needs the package {error.name}. Install cyxla with its `explore` extra."
        ) from None
    app = Explorer(session, document, watch=options.watch)
    app.run()
    if app.return_code and (text := app.editor.source) != document.text:
        raise CyxlaError(f"The explorer failed. Your unsaved edits are in {document.rescue(text)}.")
    return app.return_code or 0
