"""The LAPACK targets that libcyxla serves to programs without Python."""

from pathlib import Path

import c_api
import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
import scipy
from agreement import assert_agrees, reference
from building import helper, run

import cyxla as cx
from cyxla import _runtime


def wheels_library(package):
    folder = Path(package.__file__).parents[1] / f"{package.__name__}.libs"
    return next(folder.glob("libscipy_openblas*.so"))


LIBRARIES = {
    "scipy": lambda: wheels_library(scipy),
    "numpy": lambda: wheels_library(np),  # its integers have 64 bits
    "system": lambda: "liblapack.so.3",
}
EACH_LIBRARY = ["scipy", "numpy", pytest.param("system", marks=pytest.mark.system_tools)]
# Add to this list; a target that a release has served stays for good.
SERVED = "potrf getrf trsm geqrf geqp3 orgqr ormqr syevd gesdd gesvd"


def everything(tall):
    """Signs of vectors are free, so only their squares are compared."""
    square, wide = tall[:3], tall.T
    gram = wide @ tall
    by_qr = jax.lax.linalg.svd(wide, full_matrices=False, algorithm=jax.lax.linalg.SvdAlgorithm.QR)
    factors = [
        jnp.linalg.qr(tall, "complete"),
        jsl.qr(tall, pivoting=True)[:2],
        jnp.linalg.eigh(gram),
    ]
    factors += [jnp.linalg.svd(tall, False), jnp.linalg.svd(wide)[:2], by_qr, jsl.lu(wide)]
    factors += [jsl.qr_multiply(tall, wide), jsl.qr_multiply(tall, square, "left")]
    return [
        *(factor**2 for factor in jax.tree.leaves(factors)),
        jnp.linalg.solve(square, wide),
        jnp.linalg.inv(square),
        jnp.linalg.det(tall @ wide + jnp.eye(5, dtype=tall.dtype)),
        jnp.linalg.cholesky(gram),
        jnp.linalg.cholesky(-gram),
        jsl.solve_triangular(gram, wide, trans="T", unit_diagonal=True),
        jax.lax.linalg.triangular_solve(gram, tall, lower=True),
        jnp.linalg.lstsq(tall, tall[:, 0] ** 2)[0],
        jnp.linalg.svdvals(tall),
    ]


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def saved(request, tmp_path_factory):
    batch = np.random.default_rng(1).normal(size=(3, 5, 3)).astype(request.param)
    path = tmp_path_factory.mktemp("algebra") / "f.cyxla"
    executable = cx.compile(jax.vmap(everything), batch, generator="kernels").executable
    executable.save(path)
    letter = "s" if request.param == np.float32 else "d"
    assert all(f"lapack_{letter}{name}_ffi" in executable.explain() for name in SERVED.split())
    return path, batch, reference(jax.vmap(everything), batch)


def from_c(path, argument, library, expected):
    numbers = [repr(float(value)) for value in argument.flat]
    done = run(helper("run_file.c"), path, *numbers, env={"CYXLA_LAPACK": LIBRARIES[library]()})
    assert not done.stderr
    lines = zip(done.stdout.splitlines(), expected, strict=True)
    return [np.array(line.split(), like.dtype).reshape(like.shape) for line, like in lines]


@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_agrees_with_jax(saved, library):
    path, batch, expected = saved
    assert_agrees(from_c(path, batch, library, expected), expected, ulps=20_000)


@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_nan_and_infinity_spoil_only_their_own_matrix(saved, library):
    path, batch, expected = saved
    batch = batch.copy()
    batch[0, 0, 0], batch[2, 1, 1] = np.nan, np.inf
    results = from_c(path, batch, library, expected)
    assert_agrees([result[1] for result in results], [like[1] for like in expected], ulps=20_000)
    assert np.isnan(results[-1][[0, 2]]).all()


def test_products_by_blas(tmp_path):
    def products(a):
        return a @ a.T, a.T @ a, a @ a.reshape(50, 40), a.T @ a.reshape(50, 40).T

    matrix = np.random.default_rng(0).normal(size=(40, 50))
    executable = cx.compile(products, matrix, generator="kernels").executable
    executable.save(tmp_path / "f.cyxla")
    assert "product" in executable.explain()
    expected = reference(products, matrix)
    for library in ("scipy", "numpy"):
        assert_agrees(from_c(tmp_path / "f.cyxla", matrix, library, expected), expected)


def test_a_wrong_library_and_an_unserved_target_are_named(saved, tmp_path):
    command = helper("run_file.c"), saved[0]
    for wrong in ("/no/such.so", "libm.so.6"):
        refusal = run(*command, env={"CYXLA_LAPACK": wrong}, status=c_api.NOT_FOUND).stderr
        assert (wrong in refusal, "CYXLA_LAPACK" in refusal) == (True, True)
    assert not _runtime.serves("lapack_dgeev_ffi")
    with pytest.warns(cx.SavingWarning, match="lapack_dgeev_ffi"):
        cx.compile(jnp.linalg.eigvals, np.eye(3)).executable.save(tmp_path / "f.cyxla")
    refusal = run(command[0], tmp_path / "f.cyxla", status=c_api.NOT_FOUND).stderr
    assert "'lapack_dgeev_ffi', which has no handler" in refusal
