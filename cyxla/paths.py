"""Where the C library and its header are."""

from pathlib import Path

from cyxla import _runtime
from cyxla.errors import NotFound


def get_library() -> str:
    """The path of the shared library that this process runs, to link against."""
    return _runtime.library_path()


def get_include() -> str:
    """The folder that holds `cyxla.h`."""
    # In a wheel or a prefix it is near the library; in an editable install, in the sources.
    roots = [*Path(get_library()).parents[1:3], Path(__file__).parents[1] / "subprojects/libcyxla"]
    for root in roots:
        if (root / "include/cyxla.h").is_file():
            return str(root / "include")
    raise NotFound(f"cyxla.h is not installed with {get_library()}. Install libcyxla's header.")
