"""The script of both processes: `launch.py PLATFORM` supervises `launch.py PLATFORM FOLDER`."""

import importlib
import sys
import types
from pathlib import Path

_PACKAGE = "_cyxla_sources"


def main() -> None:
    """Makes our modules importable, without hiding this interpreter's own cyxla."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("This is Python " + sys.version.split()[0] + ", and jax 0.9 needs 3.11 or newer.")
    if Path(sys.path[0]).resolve() == Path(__file__).resolve().parent:
        del sys.path[0]  # these modules must not hide the snippet's
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(Path(__file__).parents[2])]
    role = "serve" if sys.argv[2:] else "supervise"
    importlib.import_module(_PACKAGE + ".explorer.worker." + role).main(*sys.argv[1:])


if __name__ == "__main__":
    main()
