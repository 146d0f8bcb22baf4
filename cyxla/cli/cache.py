"""`cyxla cache`."""

import argparse

from cyxla.cli.output import say, size, table
from cyxla.errors import file_error
from cyxla.storage import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    parser.add_argument("--clear", action="store_true", help="the same as the action `clear`")


def run(options: argparse.Namespace) -> int:
    """Clearing deletes only the cache's own files."""
    if options.clear or options.action == "clear":
        try:
            say(f"Removed {cache.clear()} entries from {cache.folder()}.")
        except OSError as error:
            raise file_error(cache.folder(), "clear", error) from None
        return 0
    entries = cache.entries()
    used = sum(facts.st_size for _, facts in entries)
    rows = [("folder", str(cache.folder())), ("entries", str(len(entries)))]
    table([*rows, ("size", f"{size(used)} of {size(cache.limit())}")], "<<")
    return 0
