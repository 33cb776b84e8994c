"""Sums of terms and the rich kernel: fused against plain, and both against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic
from sklearn.metrics.pairwise import laplacian_kernel

from phimap.kernels import fused, rich
from phimap.kernels.terms import Terms, gradients, values

ORDERS = np.array([1, 3, 5, fused.RBF, fused.QUADRATIC, fused.RBF])
SPANS = np.array([[0, 0, 2], [0, 0, 2], [2, 2, 3], [3, 3, 6], [3, 3, 6], [6, 8, 9]])


def some_rich(rng, d=3, r=2, k=5):
    knots = np.sort(rng.normal(size=(d, k)))
    sizes = rng.lognormal(size=4), rng.normal(size=(d, r)), rng.lognormal(-1, size=(3, d + r))
    return rich.Rich(*sizes, knots, rng.lognormal(-1, size=(d, k + 1)))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([np.float32, np.float64]))
def test_fused_and_plain_agree_at_any_size(n, m, dtype):
    rng = np.random.default_rng([n, m])
    terms, W = Terms(ORDERS, rng.lognormal(size=6), SPANS), rng.normal(size=(n, n))
    a, b, W = rng.normal(size=(n, 9)), rng.normal(size=(m, 9)), W + W.T
    close = {"atol": 2e-4 if dtype == np.float32 else 2e-7}
    for other in b, None:
        found = values(a.astype(dtype), None if other is None else b.astype(dtype), terms)
        assert_allclose(found, values.dispatch(object)(a, other, terms), **close)
    found = gradients(a.astype(dtype), W.astype(dtype), terms)
    for ours, plain in zip(found, gradients.dispatch(object)(a, W, terms), strict=True):
        assert_allclose(ours, plain, **close, rtol=1e-5)


def test_gradients_match_finite_differences(rng):
    a, W, logs = rng.normal(size=(7, 9)), np.cov(rng.normal(size=(7, 9))), rng.normal(size=6)

    def loss(x):
        return (
            np.sum(W * values(x[6:].reshape(7, 9), None, Terms(ORDERS, np.exp(x[:6]), SPANS))) / 2
        )

    found = np.concatenate(gradients(a, W, Terms(ORDERS, np.exp(logs), SPANS)), axis=None)
    assert_allclose(found, approx_fprime(np.r_[logs, a.ravel()], loss, 1e-7), atol=1e-5)


@pytest.mark.parametrize("version", ["fused", "plain"])
def test_the_rich_kernel_is_a_sum_of_scikit_learns(rng, version, monkeypatch):
    if version == "plain":
        monkeypatch.setattr(rich, "_embedded", rich._embedded.dispatch(object))
    kernel, z = some_rich(rng), 2 * rng.normal(size=(20, 3))
    wide, ends = np.c_[z, z @ kernel.directions], np.pad(kernel.knots, ((0, 0), (1, 1)), "edge")
    ends += np.r_[-100, np.zeros(5), 100]
    heights = np.pad(np.cumsum(np.diff(ends) * kernel.slopes, axis=1), ((0, 0), (1, 0)))
    warped = np.column_stack([np.interp(*each) for each in zip(z.T, ends, heights, strict=True)])
    smooth = Matern(nu=2.5), RBF(), RationalQuadratic(0.5, alpha=2)
    each = [one(wide * own) for one, own in zip(smooth, kernel.stretch, strict=True)]
    expected = np.tensordot(kernel.weights, [*each, laplacian_kernel(warped, gamma=1)], 1)
    assert_allclose(kernel(z), expected, atol=1e-10)
    assert_allclose(kernel.diagonal(z), expected.diagonal())
    by = rng.lognormal(size=3)
    assert_allclose(kernel.stretched(by)(z * by), expected, atol=1e-10)
