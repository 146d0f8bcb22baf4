"""A sparse derivative: its pattern, and a JAX function for its nonzeros."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from cyxla import jax_private
from cyxla.arguments import refuse_masked
from cyxla.errors import ArgumentError, PrecisionWarning, warn
from cyxla.function import CompiledFunction, compile
from cyxla.program.shapes import abstract, needs_x64, plain
from cyxla.signature import Pattern
from cyxla.sparse import modes
from cyxla.sparse.coloring import Compression, Indices
from cyxla.sparse.modes import Flat, Leaves, Model
from cyxla.sparse.terms import Terms

_ELEMENTS = jax.lax.GatherDimensionNumbers((), (0,), (0,))


def _by_colors(function: Flat, compression: Compression, x: Leaves, others: Leaves) -> jax.Array:
    sweeps, places = compression
    if not len(places):
        return jnp.zeros(0, jnp.result_type(*x))
    parts = [modes.products(function, sweep, x, others).ravel() for sweep in sweeps]
    compressed = jnp.concatenate(parts)
    indices = places.astype(np.int32 if compressed.size < 2**31 else np.int64)
    return jax.lax.gather(compressed, indices[:, None], _ELEMENTS, (1,), mode="promise_in_bounds")


class ByTerms(NamedTuple):
    """Terms, and what stands in for them where they do not apply."""

    terms: Terms
    colored: Callable[[], Compression]  #: for other types of arguments, and for derivatives
    rebuild: Callable[[Model], "SparseDerivative"]  #: for a pickle, which holds no program


class SparseDerivative:
    """What `sparse_jacobian` and `sparse_hessian` return. Calling it gives the nonzeros.

    Attributes:
        rows: The row of each entry. Entries are sorted by row, then by column.
        cols: The column of each entry.
        shape: The shape of the whole matrix.
        nnz: The number of entries.
        method: "terms", "coloring", or "terms and coloring" if each takes a part.
    """

    def __init__(
        self,
        model: Model,
        gradient: Callable[[Flat], Flat] | None,
        shape: tuple[int, int],
        entries: tuple[Indices, Indices],
        how: Compression | ByTerms,
    ) -> None:
        self._model, self._gradient, self._how = model, gradient, how
        self._compiled_for: set[tuple[Any, ...]] = set()  # such calls work in a forked child
        self.rows, self.cols = entries
        self.rows.flags.writeable = self.cols.flags.writeable = False
        self.shape, self.nnz = shape, len(self.rows)
        self.method = "coloring"
        if isinstance(how, ByTerms):
            self.method = "terms and coloring" if how.terms.rest else "terms"
        self.__name__ = f"{model.name}_{'hessian' if gradient else 'jacobian'}"

    @property
    def colors(self) -> int:
        """The number of products with the matrix that colouring alone takes for one call."""
        return sum(sweep.products for sweep in self._compression.sweeps)

    @property
    def pattern(self) -> Pattern:
        """The rows, columns and shape, which go with it into a saved file or an export."""
        return Pattern(self.shape, self.rows, self.cols, self._gradient is not None)

    @property
    def examples(self) -> tuple[Any, ...]:
        """The shapes and dtypes of its arguments."""
        return tuple(self._model.structure.unflatten(self._model.types))

    def compile(self, **options: Any) -> CompiledFunction:
        """`cx.compile` of it, for arguments like its examples."""
        return compile(self, *self.examples, **options)

    @property
    def _compression(self) -> Compression:
        return self._how.colored() if isinstance(self._how, ByTerms) else self._how

    def __call__(self, x: Any, *args: Any) -> jax.Array:
        """The entries at `x`, in the order of `rows` and `cols`. This is a JAX function."""
        leaves = self._leaves(x, args)
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        is_wide = needs_x64(leaves)
        kinds = tuple(getattr(leaf, "dtype", type(leaf)) for leaf in leaves)
        if not is_traced and kinds not in self._compiled_for:
            jax_private.check_process()
            self._compiled_for.add(kinds)
        with jax_private.x64(is_wide or (self._model.is_wide and not is_traced)):
            return self._jitted(*self._model.split(leaves))

    def matrix(self, x: Any, *args: Any) -> Any:
        """The derivative at `x` as a `scipy.sparse.csr_array`; of a Hessian, both triangles."""
        with jax_private.without_backends():
            return self.to_scipy(self(x, *args))

    def to_scipy(self, values: Any = None) -> Any:
        """As `matrix`, from nonzeros that are at hand. Without any, the pattern as booleans."""
        refuse_masked("`values`", values)
        data = np.ones(self.nnz, bool) if values is None else np.asarray(values)
        if data.shape != (self.nnz,):
            raise ArgumentError(
                f"`values` must hold the {self.nnz} nonzeros, but has the shape {data.shape}."
            )
        rows, cols = self.rows, self.cols
        if self._gradient:
            is_off = rows != cols
            data = np.concatenate([data, data[is_off]])
            rows, cols = np.concatenate([rows, cols[is_off]]), np.concatenate([cols, rows[is_off]])
        return csr_array((data, (rows, cols)), shape=self.shape)

    @functools.cached_property
    def _jitted(self) -> Callable[[Leaves, Leaves], jax.Array]:
        model, how = self._model, self._how
        function = self._gradient(model.flat) if self._gradient else model.flat

        def nonzeros(x: Leaves, others: Leaves) -> jax.Array:
            if not isinstance(how, ByTerms):
                return _by_colors(function, how, x, others)

            def by_colors(x: Leaves, others: Leaves) -> jax.Array:
                return _by_colors(function, how.colored(), x, others)

            types = [leaf.dtype for leaf in (*x, *others)], jax.enable_x64.value
            if types != ([leaf.dtype for leaf in model.types], model.is_wide):
                return by_colors(x, others)
            # The terms have lost the function's custom rules, which a further derivative needs.
            by_terms = jax.custom_jvp(lambda x, others: how.terms(*x, *others))
            by_terms.defjvp(lambda primals, tangents: jax.jvp(by_colors, primals, tangents))
            return by_terms(x, others)

        return jax.jit(nonzeros)

    def _leaves(self, x: Any, args: tuple[Any, ...]) -> Leaves:
        model = self._model
        try:
            leaves = model.structure.flatten_up_to((x, *args))
        except (ValueError, TypeError) as error:
            raise ArgumentError(
                f"{self.__name__} takes arguments like its examples, {model.structure}: {error}"
            ) from None
        return [self._checked(k, leaf) for k, leaf in enumerate(leaves)]

    def _checked(self, position: int, leaf: Any) -> Any:
        """An argument, at least as precise as its example."""
        name, wanted = self._model.names[position], self._model.types[position]
        refuse_masked(f"Argument {name!r}", leaf)
        if isinstance(leaf, list | tuple | np.ma.MaskedArray):
            leaf = np.asarray(leaf)
        given = abstract(name, leaf := plain(leaf))
        is_float = jnp.issubdtype(wanted.dtype, jnp.floating)
        if given.shape != wanted.shape or (is_float and given.dtype.kind == "c"):
            raise ArgumentError(
                f"Argument {name!r} must be {wanted.dtype}{list(wanted.shape)}, but is "
                f"{given.dtype}{list(given.shape)}. Find the pattern again for such an argument."
            )
        was_float = jnp.issubdtype(given.dtype, jnp.floating)
        if not is_float or (was_float and given.dtype.itemsize >= wanted.dtype.itemsize):
            return leaf
        if not isinstance(leaf, jax.core.Tracer):
            return np.asarray(leaf, wanted.dtype)
        dtype = jax.dtypes.canonicalize_dtype(wanted.dtype)
        if dtype != wanted.dtype and not wanted.weak_type:
            warn(
                f"Argument {name!r} was {wanted.dtype} when the pattern was found, but JAX traces "
                f"it as {given.dtype}. Turn jax_enable_x64 on, or use cx.compile.",
                PrecisionWarning,
            )
        return jnp.asarray(leaf, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._how, ByTerms):
            return self._how.rebuild, (self._model,)
        parts = self._model, self._gradient, self.shape, (self.rows, self.cols), self._how
        return SparseDerivative, parts

    def __repr__(self) -> str:
        how = f"{self.colors} colours" if self.method == "coloring" else f"by {self.method}"
        return (
            f"<cyxla.SparseDerivative {self.__name__}: {self.shape[0]} by {self.shape[1]}, "
            f"{self.nnz} entries, {how}>"
        )
