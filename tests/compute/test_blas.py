import numpy as np
import pytest
from numpy.testing import assert_allclose

from phimap.compute import blas, small
from phimap.compute.backend import NUMPY
from phimap.compute.threads import blas_settings


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 1), (70, 33), (700, 3)])
def test_backend_agrees_with_numpy(rng, shape):
    a = rng.normal(size=shape)
    symmetric = a @ a.T + np.eye(len(a))
    lower = NUMPY.cholesky(symmetric)
    assert_allclose(lower, np.linalg.cholesky(symmetric), atol=1e-12)
    assert_allclose(NUMPY.gram(a), a.T @ a, atol=1e-12)
    assert_allclose(NUMPY.subtract_outer(symmetric.copy(), a), np.eye(len(a)), atol=1e-12)
    assert_allclose(lower @ NUMPY.solve_lower(lower, a), a, atol=1e-12)
    assert_allclose(lower.T @ NUMPY.solve_lower(lower, a, transposed=True), a, atol=1e-12)
    assert_allclose(NUMPY.solve_rows(lower, a.T.copy()) @ lower.T, a.T, atol=1e-12)
    assert_allclose(NUMPY.multiply_rows(lower, a.T.copy()), a.T @ lower.T, atol=1e-12)
    assert_allclose(NUMPY.invert_lower(lower), np.linalg.inv(lower), atol=1e-12)
    assert_allclose(NUMPY.invert_from_cholesky(lower), np.linalg.inv(symmetric), atol=1e-12)


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_gemm_works_on_slices_in_float32(rng, flip_a, flip_b):
    a, b, whole = rng.normal(size=(3, 9, 9)).astype(np.float32)
    a, b = (a[:4, :3] if flip_a else a[:3, :4]), (b[:5, :4] if flip_b else b[:4, :5])
    expected = whole.copy()
    expected[:3, :5] += 2 * (a.T if flip_a else a) @ (b.T if flip_b else b)
    blas.gemm(2.0, a, flip_a, b, flip_b, 1.0, whole[:3, :5])
    assert_allclose(whole, expected, atol=1e-5)


@pytest.mark.parametrize("corner", [-1.0, np.nan])
def test_cholesky_reports_failure(corner):
    assert np.isnan(NUMPY.cholesky(np.diag([1.0, corner])).diagonal()).all()


@pytest.mark.parametrize("n", [1, 16, 37, 130, 800])
def test_elimination_factorises_and_solves_at_once(rng, n):
    a, b = rng.normal(size=(n, n)), rng.normal(size=(n, 3))
    symmetric = a @ a.T + np.eye(n)
    lower, both = np.linalg.cholesky(symmetric), np.hstack([np.triu(symmetric), b])
    assert small.factorise(both)
    assert_allclose(np.triu(both), np.hstack([lower.T, np.linalg.solve(lower, b)]), atol=1e-10)
    symmetric[-1, -1] -= 1.001 * lower[-1, -1] ** 2
    good, bad = NUMPY.cholesky(np.stack([lower @ lower.T, symmetric]))
    assert_allclose(good, lower, atol=1e-11)
    assert np.isnan(bad).all()


@pytest.mark.parametrize("n", [1, 17, small.MOST_ROWS + 1, 1300])
def test_threads_share_a_factor_without_changing_a_bit(rng, n):
    root = rng.normal(size=(n, 20))
    matrix, found = root @ root.T + np.eye(n), []
    with blas_settings():
        for n_threads in 1, 3:
            lower = NUMPY.cholesky(matrix.copy(), n_threads)
            inverse = NUMPY.invert_lower(lower, n_threads)
            found.append([lower, inverse, NUMPY.gram_of_lower(inverse, n_threads)])
    assert np.array_equal(*found)
    assert_allclose(lower, np.linalg.cholesky(matrix), atol=1e-10)
    assert_allclose(found[0][2], np.linalg.inv(matrix), atol=1e-10)
