"""JAX functions in native solvers: `ipopt`, `ocp`, `scip`, `cvode`, `ida`, and `pointers`."""
