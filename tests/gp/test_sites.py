import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit
from sklearn.metrics import log_loss

from phimap import GPClassifier, GPRegressor
from phimap.gp import cavities
from phimap.gp.likelihoods.base import Latent
from phimap.gp.likelihoods.quadrature import logistic_sites, matched_sites
from tests.reference import waves


@given(st.integers(1, 40), st.integers(0, 1000))
def test_the_fused_sites_are_the_plain_ones(n, seed):
    rng = np.random.default_rng(seed)
    ups, downs = rng.integers(0, 30, (n, 1)) * 1.0, rng.uniform(0.5, 5, (n, 1))
    cavity = Latent(rng.normal(0, 2, (n, 1)), rng.lognormal(-1, 1, (n, 1)), np.ones((n, 1)))
    expected = matched_sites(
        lambda f: ups * log_expit(f) + downs * log_expit(-f),
        lambda f: (ups - (ups + downs) * expit(f), (ups + downs) * expit(f) * expit(-f)),
        cavity,
    )
    for pair in zip(logistic_sites(ups, downs, cavity)[:3], expected[:3], strict=True):
        assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_sites_settled_by_blocks_predict_as_exact_ones_do(rng, monkeypatch):
    X = rng.uniform(-2, 2, (700, 2))
    y, found = rng.poisson(np.exp(1 + waves(X))), []
    given = {"length_scale": 1.0, "signal_variance": 1.0, "calibrate": False, "random_state": 0}
    for most in 0, len(X):
        monkeypatch.setattr(cavities, "_MOST_EXACT", most)
        found.append(GPRegressor("matern52", likelihood="counts", **given).fit(X, y).predict(X))
    assert_allclose(*found, rtol=0.02)


@pytest.mark.slow
def test_two_classes_find_the_few_directions_that_part_them(rng):
    X = rng.normal(size=(4000, 8))
    u, v = X[:, :4].sum(axis=1) / 2, X[:, 4:].sum(axis=1) / 2
    y = np.sin(2 * u) + np.sin(2 * v) + 0.1 * rng.normal(size=len(X)) > 0
    gp = GPClassifier(random_state=0).fit(X[:2000], y[:2000])
    assert gp.choices_["combined_columns"]
    assert log_loss(y[2000:], gp.predict_proba(X[2000:])) < 0.2
