"""All that a regressor says of a row comes from one distribution."""

from functools import cache
from itertools import product
from math import factorial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logit

from phimap import GPClassifier, GPRegressor

LIKELIHOODS = ["normal", "power", "lognormal", "sqrt", "counts"]


@cache
def fitted(likelihood, structure):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"t": np.arange(120.0), "x": rng.random(120), "k": rng.choice(["a", "b"], 120)}
    )
    group = np.arange(120) % 24
    f = 1 + 1.5 * X.x + 0.3 * (X.k == "a") + 0.3 * np.sin(group) * (structure == "groups")
    y = np.exp(f + 0.15 * rng.standard_t(3, 120))
    y = rng.poisson(y) if likelihood == "counts" else y
    gp = GPRegressor(likelihood=likelihood, time="t" if structure == "time" else None)
    return gp.fit(X, y, groups=group if structure == "groups" else None)


@pytest.mark.filterwarnings("ignore:Column 'k' has values")
@pytest.mark.parametrize("structure", ["rows", "groups", "time"])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@settings(max_examples=3)
@given(x=st.floats(0, 1), kind=st.sampled_from(["a", "new"]), level=st.floats(0.05, 0.95))
def test_moments_quantiles_chances_densities_and_draws_agree(likelihood, structure, x, kind, level):
    gp = fitted(likelihood, structure)
    Q = pd.DataFrame({"t": [121.5, 60.5], "x": [x, np.nan], "k": ["b", kind]})
    about = {"groups": [3, 99]} if structure == "groups" else {}
    (mean, std), draws = gp.predict(Q, True, **about), gp.sample_y(Q, 40_000, 0, True, **about)
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.025)
    assert_allclose(draws.std(axis=1), std, rtol=0.08)
    assert_allclose(gp.sample_y(Q, 20_000, 0, **about).mean(axis=1) / std, mean / std, atol=0.04)
    assert_allclose(gp.predict(Q, return_cov=True, **about)[1].diagonal(), std**2)

    levels = [(1 - level) / 2, (1 + level) / 2]
    low, high = gp.predict_quantiles(Q, levels, **about).T
    assert_allclose(gp.predict_interval(Q, level, **about), [low, high])
    at_most = gp.predict_cdf(Q, high, **about)
    assert_allclose(np.mean(draws <= high[:, None], axis=1), at_most, atol=0.012)
    step = 1 if likelihood == "counts" else 1e-6
    below = gp.predict_cdf(Q, high - step, **about)
    assert (below - 1e-6 <= levels[1]).all() and (levels[1] <= at_most + 1e-6).all()
    assert_allclose(np.exp(gp.log_density(Q, high, **about)), (at_most - below) / step, rtol=0.01)


def exact_shapley(function, row, background):
    d = len(row)
    masks = np.array(list(product([False, True], repeat=d)))
    points = np.where(masks[:, None], row, background).reshape(-1, d)
    worth = function(points).reshape(len(masks), -1).mean(axis=1)
    sizes = masks.sum(axis=1)
    ways = np.array([factorial(k) * factorial(d - 1 - k) / factorial(d) for k in range(d)])
    return [
        ways[sizes[~masks[:, j]]] @ (worth[masks[:, j]] - worth[~masks[:, j]]) for j in range(d)
    ]


@pytest.mark.parametrize("is_classes", [False, True])
def test_explain_gives_the_shapley_values_of_enumeration(rng, is_classes):
    X = rng.uniform(-1, 1, (240, 5))
    f = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 0] * X[:, 1] * X[:, 3]
    if is_classes:
        gp = GPClassifier().fit(X, f + 0.3 * rng.normal(size=240) > 0)
    else:
        gp = GPRegressor().fit(X, np.exp(f + 0.1 * rng.normal(size=240)))
    function = (lambda rows: logit(gp.predict_proba(rows)[:, 1])) if is_classes else gp.predict
    found = gp.explain(Q := rng.uniform(-1, 1, (3, 5)))
    exact = np.array([exact_shapley(function, row, X) for row in Q])
    assert list(found) == ["base", "x0", "x1", "x2", "x3", "x4"]
    assert_allclose(found.sum(axis=1), function(Q))
    assert np.linalg.norm(found.iloc[:, 1:] - exact) < 0.05 * np.linalg.norm(exact)
    assert_allclose(gp.explain(Q[1:2]), found[1:2], atol=1e-9)


@pytest.mark.parametrize("structure", ["rows", "groups", "time"])
def test_explain_adds_up_with_gaps_groups_and_time(structure):
    gp = fitted("power", structure)
    Q = pd.DataFrame({"t": [121.5, 60.5], "x": [0.9, np.nan], "k": ["b", "a"]}, index=["p", "q"])
    about = {"groups": [2, 99]} if structure == "groups" else {}
    found = gp.explain(Q, **about)
    assert list(found) == ["base", "t", "x", "k", *["group"] * bool(about)]
    assert_allclose(found.sum(axis=1), gp.predict(Q, **about))
    assert found.x["p"] > 3 > 3 * abs(found.x["q"]) and (not about or found.group["p"] > 1)


def test_more_classes_explain_the_likeliest_ones_log_odds(rng):
    X = rng.uniform(-1, 1, (90, 2))
    gp = GPClassifier().fit(X, np.digitize(X[:, 0] + 0.2 * rng.normal(size=90), [-0.3, 0.3]))
    found = gp.explain(Q := [[-0.9, 0], [0.9, 0]])
    assert_allclose(found.sum(axis=1), logit(gp.predict_proba(Q).max(axis=1)))
    assert (found.x0 > 4 * found.x1.abs()).all()
