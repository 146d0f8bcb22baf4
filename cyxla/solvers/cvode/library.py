"""Finds CVODE or IDA, and checks that it is a build that can be used."""

import ctypes
import functools

from cyxla import system
from cyxla.errors import Unsupported
from cyxla.solvers._sundials import Sundials
from cyxla.solvers.libraries import Search, address_of

_PREFIXES = {"CVODE": "CVode", "IDA": "IDA"}
_NAMES = system.choose(
    linux=("libsundials_{}.so.7", "libsundials_{}.so.6"),
    macos=("libsundials_{}.7.dylib", "libsundials_{}.6.dylib"),
    windows=("sundials_{}.dll",),
)
_IN_WHEEL = system.choose(
    linux="../scikit_sundae.libs/libsundials_{}-*",
    macos=".dylibs/libsundials_{}.*",
    windows="../scikit_sundae.libs/sundials_{}-*",
)
SEARCHES = {
    solver: Search(
        solver=solver,
        variable=f"CYXLA_{solver}",
        names=tuple(name.format(solver.lower()) for name in _NAMES),
        package="sksundae",
        in_wheel=_IN_WHEEL.format(solver.lower()),
        symbol=f"{prefix}Create",
        advice="Install SUNDIALS 6 or 7: `pip install scikit-sundae`, `conda install -c "
        "conda-forge sundials` or `apt install libsundials-dev`.",
    )
    for solver, prefix in _PREFIXES.items()
}
SEARCH = SEARCHES["CVODE"]


def _version(library: ctypes.CDLL) -> str:
    text = ctypes.create_string_buffer(b"unknown", 64)
    if hasattr(library, "SUNDIALSGetVersion"):
        library.SUNDIALSGetVersion(text, len(text))
    return text.value.decode()


def _no_communicator(library: ctypes.CDLL) -> int:
    """SUN_COMM_NULL, which in a SUNDIALS 7 that was built with MPI is MPI's own."""
    if not hasattr(library, "MPI_Comm_dup"):
        return 0
    if hasattr(library, "ompi_mpi_comm_null"):
        return ctypes.addressof(ctypes.c_char.in_dll(library, "ompi_mpi_comm_null"))
    raise Unsupported(f"{library._name} was built with an MPI other than Open MPI. {SEARCH.advice}")


@functools.cache
def open_sundials(solver: str, chosen: str | None) -> Sundials:
    """The library at a path, or the first that is found."""
    library = SEARCHES[solver].open(chosen)
    if not (version := _version(library)).startswith(("6.", "7.")):
        raise Unsupported(f"{library._name} has the version {version}. {SEARCH.advice}")
    major = int(version[0])
    communicator = _no_communicator(library) if major == 7 else 0
    sundials = Sundials(
        _PREFIXES[solver], functools.partial(address_of, library), major, communicator
    )
    if not sundials.uses_doubles():
        raise Unsupported(f"{library._name} was not built in double precision. {SEARCH.advice}")
    return sundials
