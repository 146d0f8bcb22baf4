# `from cyxla cimport ...` gives all of cyxla.h, and the two helpers of _runtime.pxd.

from cyxla._runtime cimport cyxla_check, cyxla_executable_of
from cyxla.capi cimport *  # no-cython-lint
