from libc.stdint cimport int64_t


cdef extern from "clocks.h" nogil:
    int64_t precise_nanoseconds "cx_precise_nanoseconds"()
    int64_t coarse_nanoseconds "cx_coarse_nanoseconds"()  # quicker, and late by up to a tick
    void sleep_a_millisecond "cx_sleep_a_millisecond"()
