"""Sparse Jacobians and Hessians of JAX functions."""

from cyxla.sparse.construction import sparse_hessian, sparse_jacobian
from cyxla.sparse.derivative import SparseDerivative

__all__ = ["SparseDerivative", "sparse_hessian", "sparse_jacobian"]
