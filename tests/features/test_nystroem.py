import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import Nystroem

from phimap import NystroemFeatures
from phimap.features.landmarks import _eliminate


def test_features_are_the_formula_on_the_landmarks(rng):
    X = rng.normal(size=(5000, 5))
    features = NystroemFeatures(length_scale=1.5, n_components=200, random_state=0).fit(X)
    landmarks, kernel = features.landmarks_, RBF(1.5)
    assert set(map(tuple, landmarks)) <= set(map(tuple, X))
    expected = np.linalg.solve(np.linalg.cholesky(kernel(landmarks)), kernel(landmarks, X[:50]))
    assert_allclose(features.transform(X[:50]), expected.T, atol=1e-9)


def test_each_kept_proposal_explains_the_most_of_what_is_left(rng):
    left = RBF()(rng.normal(size=(60, 2)))
    kept, lower = _eliminate(left[:20, :20].copy(), left[:20] @ left[:, :20], np.full(20, 1e-9), 5)
    assert_allclose(lower @ lower.T, left[np.ix_(kept, kept)], atol=1e-12)
    for i in kept:
        pivots = np.maximum(left.diagonal(), 1e-9)
        gains = np.sum(left**2, axis=0) / pivots - 0.9 * pivots
        assert gains[i] == pytest.approx(gains[:20].max(), rel=1e-3)
        left = left - np.outer(left[i], left[i]) / pivots[i]


@pytest.mark.parametrize(("d", "gamma", "share"), [(3, 0.5, 0.8), (8, 1 / 8, 1), (20, 1 / 20, 1)])
def test_landmarks_leave_less_than_uniform_ones(rng, d, gamma, share):
    X, new = rng.normal(size=(2, 2000, d))
    uniform = Nystroem(gamma=gamma, n_components=100, random_state=0).fit(X).transform(new)
    ours = NystroemFeatures(length_scale=(2 * gamma) ** -0.5, n_components=100, random_state=0)
    assert ours.fit(X).residual(new).mean() < share * np.mean(1 - np.sum(uniform**2, axis=1))


@pytest.mark.parametrize(("d", "scale"), [(8, 2.0), (4, 1.0), (3, 1.0), (1, 1.0), (1, 0.005)])
def test_float32_keeps_four_decimals_however_ill_conditioned(rng, d, scale):
    X = rng.normal(size=(2000, d)).astype(np.float32)
    features = NystroemFeatures(length_scale=scale, n_components=300, random_state=0).fit(X)
    assert_allclose(features.transform(X), features.transform(np.float64(X)), atol=1e-4)
