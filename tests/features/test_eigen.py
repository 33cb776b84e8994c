import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF

from phimap import EigenFeatures


def test_training_features_are_the_leading_eigenvectors_scaled(rng):
    X = rng.normal(size=(150, 3))
    values, vectors = np.linalg.eigh(RBF()(X))
    features = EigenFeatures(n_components=6).fit(X)
    assert_allclose(features.eigenvalues_, values[:-7:-1])
    assert_allclose(
        abs(features.transform(X)), abs(vectors[:, :-7:-1]) * values[:-7:-1] ** 0.5, atol=1e-10
    )
