"""The mix of a column's values and ranks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from phimap.gp.ranks import Ranks, robust_scaling


def mixed(X, mix):
    u = robust_scaling(X)(X)
    knots = np.quantile(u, np.linspace(0, 1, 12), axis=0, method="nearest")
    return u, Ranks.of(u, knots).mixed(np.full(X.shape[1], mix))


@given(st.integers(0, 99), st.floats(0, 0.99))
def test_it_rises_everywhere_and_can_be_undone(seed, mix):
    rng = np.random.default_rng(seed)
    _, ranks = mixed(np.c_[rng.lognormal(0, 2, 50), rng.integers(3, size=50), np.ones(50)], mix)
    u = np.linspace(-9, 40, 300)[:, None].repeat(3, axis=1)
    assert (np.diff(ranks(u), axis=0) > 0).all()
    assert_allclose(ranks.undone(ranks(u)), u, atol=1e-6)


def test_in_full_it_follows_the_ranks(rng):
    u, ranks = mixed(X := rng.lognormal(0, 1, (500, 1)), 1.0)
    assert np.corrcoef(ranks(u)[:, 0], rankdata(X))[0, 1] > 0.99
