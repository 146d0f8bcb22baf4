"""The functions of one open libsundials_cvode or libsundials_ida."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from cyxla.solvers.cvode cimport native

cdef dict COUNTERS = {
    "steps": "GetNumSteps",
    "error_test_failures": "GetNumErrTestFails",
    "iterations": "GetNumNonlinSolvIters",
    "convergence_failures": "GetNumNonlinSolvConvFails",
}


cdef void bind(void *slot, uintptr_t address) noexcept:
    memcpy(slot, &address, sizeof(address))


cdef enum:
    FIRST_SLOT = 7
    LAST_SLOT = 15


cdef void **operations_of(void **solver) noexcept:
    return <void **>(solver[1] if solver[1] != NULL else solver[2])  # a later 7 has one member more


cdef int direct(void *_solver) noexcept nogil:
    return 0


cdef int no(void *_solver, void *_matrix, void *_x, void *_b, double _tolerance) noexcept nogil:
    return 0


cdef int yes(void *_solver, void *_matrix, void *_x, void *_b, double _tolerance) noexcept nogil:
    return 1


@cython.final
cdef class Sundials:
    """`prefix` is "CVode" or "IDA", and `find` gives a function's address for its name."""

    def __cinit__(self, str prefix, find, int major, uintptr_t communicator):
        self.name, self.communicator = prefix.upper(), <void *>communicator
        cdef Py_ssize_t index
        for index, getter in enumerate(COUNTERS.values()):
            bind(&self.counters[index], find(prefix + getter))
        bind(&self.Free, find(prefix + "Free"))
        bind(&self.GetCurrentStep, find(prefix + "GetCurrentStep"))
        bind(&self.GetCurrentTime, find(prefix + "GetCurrentTime"))
        bind(&self.GetDky, find(prefix + "GetDky"))
        bind(&self.GetRootInfo, find(prefix + "GetRootInfo"))
        bind(&self.RootInit, find(prefix + "RootInit"))
        bind(&self.SStolerances, find(prefix + "SStolerances"))
        bind(&self.SVtolerances, find(prefix + "SVtolerances"))
        bind(&self.SetInitStep, find(prefix + "SetInitStep"))
        bind(&self.SetLinearSolver, find(prefix + "SetLinearSolver"))
        bind(&self.SetMaxNumSteps, find(prefix + "SetMaxNumSteps"))
        bind(&self.SetMaxStep, find(prefix + "SetMaxStep"))
        bind(&self.SetNoInactiveRootWarn, find(prefix + "SetNoInactiveRootWarn"))
        bind(&self.SetRootDirection, find(prefix + "SetRootDirection"))
        bind(&self.SetStopTime, find(prefix + "SetStopTime"))
        bind(&self.SetUserData, find(prefix + "SetUserData"))
        bind(&self.N_VConst, find("N_VConst"))
        bind(&self.N_VDestroy, find("N_VDestroy"))
        bind(&self.N_VGetArrayPointer, find("N_VGetArrayPointer"))
        bind(&self.N_VNew_Serial, find("N_VNew_Serial"))
        bind(&self.SUNContext_Create, find("SUNContext_Create"))
        bind(&self.SUNContext_Free, find("SUNContext_Free"))
        bind(&self.SUNDenseMatrix, find("SUNDenseMatrix"))
        bind(&self.SUNLinSolFree, find("SUNLinSolFree"))
        bind(&self.SUNLinSolFreeEmpty, find("SUNLinSolFreeEmpty"))
        bind(&self.SUNLinSolNewEmpty, find("SUNLinSolNewEmpty"))
        bind(&self.SUNLinSolSolve, find("SUNLinSolSolve"))
        bind(&self.SUNLinSol_Dense, find("SUNLinSol_Dense"))
        bind(&self.SUNMatDestroy, find("SUNMatDestroy"))
        bind(&self.SUNNonlinSolFree, find("SUNNonlinSolFree"))
        bind(&self.bandGBTRF, find("SUNDlsMat_bandGBTRF"))
        bind(&self.bandGBTRS, find("SUNDlsMat_bandGBTRS"))
        bind(&self.denseGETRF, find("SUNDlsMat_denseGETRF"))
        bind(&self.denseGETRS, find("SUNDlsMat_denseGETRS"))
        if prefix == "CVode":
            bind(&self.CVode, find("CVode"))
            bind(&self.CVodeCreate, find("CVodeCreate"))
            bind(&self.CVodeInit, find("CVodeInit"))
            bind(&self.CVodeReInit, find("CVodeReInit"))
            bind(&self.CVodeSetJacEvalFrequency, find("CVodeSetJacEvalFrequency"))
            bind(&self.CVodeSetLinSysFn, find("CVodeSetLinSysFn"))
            bind(&self.CVodeSetMaxHnilWarns, find("CVodeSetMaxHnilWarns"))
            bind(&self.CVodeSetNonlinearSolver, find("CVodeSetNonlinearSolver"))
            bind(&self.SUNNonlinSol_FixedPoint, find("SUNNonlinSol_FixedPoint"))
        else:
            bind(&self.IDACreate, find("IDACreate"))
            bind(&self.IDAInit, find("IDAInit"))
            bind(&self.IDAReInit, find("IDAReInit"))
            bind(&self.IDASetJacFn, find("IDASetJacFn"))
            bind(&self.IDASetMaxConvFails, find("IDASetMaxConvFails"))
            bind(&self.IDASetMaxErrTestFails, find("IDASetMaxErrTestFails"))
            bind(&self.IDASolve, find("IDASolve"))
        if major == 6:
            bind(&self.SetErrHandlerFn, find(prefix + "SetErrHandlerFn"))
        else:
            bind(&self.SUNContext_ClearErrHandlers, find("SUNContext_ClearErrHandlers"))
            bind(&self.SUNContext_PushErrHandler, find("SUNContext_PushErrHandler"))
        for index, name in enumerate(native.CX_VECTOR_NAMES.decode().split()):
            bind(&self.vector_functions[index], find(f"N_V{name}_Serial"))
        self.find_solve_slot()

    def find_solve_slot(self):
        """Minor versions have moved the members of a linear solver, so it asks the library."""
        cdef void *context = self.new_context()
        cdef void **solver = <void **>self.new_solver(context, NULL, NULL)
        cdef void **operations = operations_of(solver)
        for slot in range(FIRST_SLOT, LAST_SLOT):
            operations[slot] = <void *>no
        for slot in range(FIRST_SLOT, LAST_SLOT):
            operations[slot] = <void *>yes
            if self.SUNLinSolSolve(solver, NULL, NULL, NULL, 0) == 1:
                self.solve_slot = slot
                break
        self.SUNLinSolFreeEmpty(solver)
        self.SUNContext_Free(&context)

    cdef void *new_solver(self, void *context, linear_solve solve, void *content) except NULL:
        """A direct solver that only solves. Its content is its first member."""
        cdef void **solver = self.SUNLinSolNewEmpty(context)
        if solver == NULL:
            raise MemoryError("SUNDIALS cannot create a linear solver.")
        operations_of(solver)[self.solve_slot] = <void *>solve
        operations_of(solver)[0] = <void *>direct
        solver[0] = content
        return solver

    cdef void *new_context(self) except NULL:
        """Each solve has its own, so that threads share nothing."""
        cdef void *context = NULL
        if self.SUNContext_Create(self.communicator, &context):
            raise MemoryError("SUNDIALS cannot create a context.")
        return context

    def uses_doubles(self):
        cdef void *context = self.new_context()
        cdef void *vector = self.N_VNew_Serial(2, context)  # two floats fill a double
        cdef double stored = 0
        if vector != NULL:
            self.N_VConst(0.1, vector)
            stored = self.N_VGetArrayPointer(vector)[0]
        self.N_VDestroy(vector)
        self.SUNContext_Free(&context)
        return stored == 0.1

    cdef long steps(self, void *memory) noexcept nogil:
        cdef long count = 0
        self.counters[0](memory, &count)
        return count

    cdef void add_counts(self, void *memory, long *totals) noexcept nogil:
        """The integrator's own start from zero whenever it does."""
        cdef long count = 0
        for index in range(COUNTER_COUNT):
            self.counters[index](memory, &count)
            totals[index] += count

    cdef dict named(self, const long *totals):
        cdef Py_ssize_t index
        return {name: totals[index] for index, name in enumerate(COUNTERS)}
