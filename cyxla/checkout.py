"""Lets `import cyxla` work inside a clone, whose unbuilt sources hide the installed package."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def yield_to_installed_package() -> None:
    """Puts the installed package in this one's place in `sys.modules`."""
    sources = Path(__file__).resolve().parent
    suffixes = importlib.machinery.EXTENSION_SUFFIXES
    for entry in sys.path:
        if not any(Path(entry, "cyxla", f"_runtime{suffix}").exists() for suffix in suffixes):
            continue
        spec = importlib.machinery.PathFinder.find_spec("cyxla", [entry])
        if spec and spec.loader and Path(entry, "cyxla").resolve() != sources:
            del sys.modules[__name__]
            sys.modules["cyxla"] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return
    raise ImportError(
        f"{sources} holds cyxla's sources, and no build of them is installed for this Python. "
        f'Run `pip install ".[cpu]"` in {sources.parent}.'
    )
