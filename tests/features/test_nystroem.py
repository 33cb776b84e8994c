import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import Nystroem

from phimap import NystroemFeatures


def test_features_are_the_formula_on_the_landmarks(rng):
    X = rng.normal(size=(5000, 5))
    features = NystroemFeatures(length_scale=1.5, n_components=200, random_state=0).fit(X)
    landmarks, kernel = features.landmarks_, RBF(1.5)
    assert set(map(tuple, landmarks)) <= set(map(tuple, X))
    expected = np.linalg.solve(np.linalg.cholesky(kernel(landmarks)), kernel(landmarks, X[:50]))
    assert_allclose(features.transform(X[:50]), expected.T, atol=1e-9)


def test_the_second_landmark_is_drawn_by_what_the_first_leaves():
    X = np.array([[0.0], [0.5], [2.0]])
    left = 1 - RBF()(X) ** 2
    counts = np.zeros((3, 3))
    for seed in range(600):
        chosen = NystroemFeatures(n_components=2, random_state=seed).fit(X).landmarks_[:, 0]
        counts[tuple(np.searchsorted(X[:, 0], chosen))] += 1
    expected, pairs = 200 * left / left.sum(axis=1, keepdims=True), ~np.eye(3, dtype=bool)
    assert chisquare(counts[pairs], expected[pairs]).pvalue > 0.01


def test_landmarks_leave_less_than_uniform_ones(rng):
    X = rng.normal(size=(2000, 3))
    uniform = Nystroem(gamma=0.5, n_components=100, random_state=0).fit_transform(X)
    ours = NystroemFeatures(n_components=100, random_state=0).fit(X)
    assert ours.residual(X).mean() < 0.8 * np.mean(1 - np.sum(uniform**2, axis=1))


@pytest.mark.parametrize(("d", "scale"), [(8, 2.0), (4, 1.0), (3, 1.0), (1, 1.0), (1, 0.005)])
def test_float32_keeps_four_decimals_however_ill_conditioned(rng, d, scale):
    X = rng.normal(size=(2000, d)).astype(np.float32)
    features = NystroemFeatures(length_scale=scale, n_components=300, random_state=0).fit(X)
    assert_allclose(features.transform(X), features.transform(np.float64(X)), atol=1e-4)
