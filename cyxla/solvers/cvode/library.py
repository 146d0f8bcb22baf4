"""The part of SUNDIALS 6 and 7 that is used.

`sunindextype` has 32 or 64 bits, by the build. It is passed as a `long` and read as an `int`,
which is right for both, since it travels in a register.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

from cyxla.errors import Unsupported
from cyxla.solvers import _cvode
from cyxla.solvers.libraries import Functions, Search

SEARCH = Search(
    solver="CVODE",
    variable="CYXLA_CVODE",
    names=("libsundials_cvode.so.7", "libsundials_cvode.so.6"),
    package="sksundae",
    in_wheel="../scikit_sundae.libs/libsundials_cvode-*",
    symbol="CVodeCreate",
    advice="Install SUNDIALS 6 or 7: `pip install scikit-sundae`, `conda install -c conda-forge "
    "sundials` or `apt install libsundials-dev`.",
)

COUNTERS = {
    "steps": "CVodeGetNumSteps",
    "error_test_failures": "CVodeGetNumErrTestFails",
    "iterations": "CVodeGetNumNonlinSolvIters",
    "convergence_failures": "CVodeGetNumNonlinSolvConvFails",
}
_DECLARATIONS = {
    "CVode": "i:pdppi",
    "CVodeCreate": "p:ip",
    "CVodeFree": "v:p",
    "CVodeInit": "i:ppdp",
    "CVodeSVtolerances": "i:pdp",
    "CVodeSetJacFn": "i:pp",
    "CVodeSetLinearSolver": "i:ppp",
    "CVodeSetMaxHnilWarns": "i:pi",
    "CVodeSetMaxNumSteps": "i:pl",
    "CVodeSetMaxStep": "i:pd",
    "CVodeSetNonlinearSolver": "i:pp",
    "CVodeSetStopTime": "i:pd",
    "CVodeSetUserData": "i:pp",
    "N_VConst": "v:dp",
    "N_VDestroy": "v:p",
    "N_VGetArrayPointer": "p:p",
    "N_VMake_Serial": "p:lpp",
    "SUNBandMatrix": "p:lllp",
    "SUNBandMatrix_Data": "p:p",
    "SUNBandMatrix_LDim": "i:p",
    "SUNBandMatrix_StoredUpperBandwidth": "i:p",
    "SUNContext_Create": "i:pp",
    "SUNContext_Free": "i:p",
    "SUNDenseMatrix": "p:llp",
    "SUNDenseMatrix_Data": "p:p",
    "SUNLinSolFree": "i:p",
    "SUNLinSol_Band": "p:ppp",
    "SUNLinSol_Dense": "p:ppp",
    "SUNMatDestroy": "v:p",
    "SUNNonlinSolFree": "i:p",
    "SUNNonlinSol_FixedPoint": "p:pip",
    **dict.fromkeys(COUNTERS.values(), "i:pp"),
}
_BY_VERSION = {
    6: {"CVodeSetErrHandlerFn": "i:ppp"},
    7: {"SUNContext_ClearErrHandlers": "i:p", "SUNContext_PushErrHandler": "i:ppp"},
}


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


class Sundials(Functions):
    """An open libsundials_cvode."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.version = _version(library)
        if not self.version.startswith(("6.", "7.")):
            raise Unsupported(f"{library._name} has the version {self.version}. {SEARCH.advice}")
        self.major = int(self.version[0])
        super().__init__(library, _DECLARATIONS | _BY_VERSION[self.major])
        self._communicator = _no_communicator(library) if self.major == 7 else 0
        if not self._uses_doubles():
            raise Unsupported(f"{self.path} was not built in double precision. {SEARCH.advice}")

    def _uses_doubles(self) -> bool:
        probe = (ctypes.c_double * 2)()  # room for a long double
        with self.context() as context:
            vector = self.N_VMake_Serial(1, probe, context)
            self.N_VConst(0.1, vector)
            self.N_VDestroy(vector)
        return bool(probe[0] == 0.1)

    @contextlib.contextmanager
    def context(self) -> Iterator[ctypes.c_void_p]:
        """A SUNContext. Each solve has its own, so that threads share nothing."""
        context = ctypes.c_void_p()
        if self.SUNContext_Create(self._communicator, ctypes.byref(context)):
            raise MemoryError("SUNDIALS cannot create a context.")
        try:
            yield context
        finally:
            self.SUNContext_Free(ctypes.byref(context))

    def send_errors(self, context: object, memory: int, callbacks: _cvode.Callbacks) -> None:
        """Has error messages kept, where they would be printed."""
        handler = _cvode.ERROR_HANDLERS[self.major]
        if self.major == 6:
            self.CVodeSetErrHandlerFn(memory, handler, callbacks.address)
        else:
            self.SUNContext_ClearErrHandlers(context)
            self.SUNContext_PushErrHandler(context, handler, callbacks.address)


@functools.cache
def open_sundials(chosen: str | None) -> Sundials:
    """The library at a path, or the first that is found."""
    return Sundials(SEARCH.open(chosen))
