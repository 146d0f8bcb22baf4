"""JAX functions in native solvers: `ipopt`, `scip`, `cvode`, and bare function `pointers`."""
