"""Groups' own effects, against the dense mixed model and the truth."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF

import phimap
from phimap import GPClassifier, GPRegressor
from phimap.gp.groups import Members, together
from phimap.gp.input_map import NEGLIGIBLE


def patients(n_groups, size, slopes=1.0):
    """Give rows, labels, the shared function, and the groups' departures."""
    rng = np.random.default_rng(7)
    g = np.arange(n_groups).repeat(size)
    X = np.c_[rng.uniform(-1, 1, len(g)), rng.uniform(-1, 1, n_groups)[g]]
    own = rng.normal(size=n_groups)[g] + slopes * rng.normal(size=n_groups)[g] * X[:, 0]
    return X, g, np.sin(2 * X[:, 0]) + X[:, 1], own


def noisy(f):
    return f + 0.2 * np.random.default_rng(1).normal(size=len(f))


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@cache
def fixed():
    X, g, shared, own = patients(30, 5)
    y = noisy(shared + own)
    given = {"length_scale": 1, "signal_variance": 2, "noise_variance": 0.04, "prior_mean": 0}
    return GPRegressor("rbf", **given).fit(X, y, groups=g), X, y, g


def dense(gp, X, g):
    settings = gp._model.settings
    psi = settings.inputs.grouping(X) * settings.effects.deviations * NEGLIGIBLE
    return 2 * RBF(1)(X) + (g[:, None] == g) * (psi @ psi.T) * settings.amplitude**2


def test_known_and_new_groups_are_those_of_the_dense_mixed_model():
    gp, X, y, g = fixed()
    Q, asked, n = X[:6] + 0.1, np.array([0, 0, 7, 99, 99, 98]), len(X)
    K = dense(gp, np.r_[X, Q], np.r_[g, asked])
    C = K[:n, :n] + 0.04 * np.eye(n)
    gains = np.linalg.solve(C, K[:n, n:])
    mean, covariance = gp.predict(Q, return_cov=True, include_noise=False, groups=asked)
    assert_allclose(mean, y @ gains, atol=1e-8)
    assert_allclose(covariance, K[n:, n:] - K[n:, :n] @ gains, atol=1e-8)
    assert gp.log_marginal_likelihood_value_ == pytest.approx(multivariate_normal(cov=C).logpdf(y))
    P = np.linalg.inv(C)
    assert_allclose(
        gp.leave_one_out(X, y, groups=g), [y - P @ y / P.diagonal(), P.diagonal() ** -0.5]
    )


def test_no_label_and_an_unseen_one_are_alike_and_a_label_has_any_type():
    gp, X, _, g = fixed()
    new, known = gp.predict(X, True), gp.predict(X, True, groups=g)
    for labels in g + 1000, [None] * len(g), "someone":
        assert_allclose(gp.predict(X, True, groups=labels), new)
    for labels in g.astype(float), g.astype(str):
        assert_allclose(gp.predict(X, True, groups=labels), known)
    parts = gp.components(X, groups=g)
    assert_allclose(parts["group"], known[0] - new[0], atol=1e-9)
    assert_allclose(parts.sum(axis=1), known[0])
    assert gp.novelty(X).max() < 0.3


def test_drawn_functions_have_the_groups_covariance():
    gp, X, _, _ = fixed()
    Q, asked = X[[0, 1, 0, 1, 0]], [0, 0, 99, 99, 98]
    draws = gp.sample_functions(4000, 0)(Q, groups=asked)
    mean, covariance = gp.predict(Q, return_cov=True, include_noise=False, groups=asked)
    scale = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(axis=1) - mean) / scale, 0, atol=0.08)
    assert_allclose((np.cov(draws) - covariance) / np.outer(scale, scale), 0, atol=0.1)


@pytest.mark.parametrize(
    ("n_groups", "size", "correction"),
    [(60, 10, "full"), (500, 10, "full"), (500, 10, "cells"), (20, 250, "full")],
)
@pytest.mark.slow
def test_error_bars_hold_for_known_groups_and_for_new_ones(n_groups, size, correction):
    X, g, shared, own = patients(2 * n_groups, size)
    y, new = noisy(shared + own), g >= n_groups
    known = ~new & (np.arange(len(g)) % 10 == 0)
    gp = GPRegressor(random_state=0, correction=correction)
    gp.fit(X[~new & ~known], y[~new & ~known], groups=g[~new & ~known])
    assert rmse(gp.predict(X[known], groups=g[known]), y[known]) < 0.28
    assert rmse(gp.predict(X[new]), shared[new]) < 3 / np.sqrt(n_groups) + 0.03
    for rows in known, np.flatnonzero(new)[:: size // 5]:
        low, high = gp.predict_interval(X[rows], groups=g[rows])
        assert 0.88 < np.mean((low < y[rows]) & (y[rows] < high)) <= 1


def test_later_rows_make_a_group_known_and_a_file_keeps_it(tmp_path):
    X, g, shared, own = patients(40, 6, slopes=0)
    y = noisy(shared + own)
    gp = GPRegressor().fit(X[:-5], y[:-5], groups=g[:-5])  # the last group has one row
    gp.partial_fit(X[-5:], y[-5:] * 0 + shared[-5:] + 3, groups=["late"] * 5)
    phimap.save(gp, tmp_path / "m")
    found = phimap.load(tmp_path / "m").predict(X[-1:].repeat(2, 0), groups=["late", g[-1]])
    assert_allclose(found - shared[-1], [3, own[-1]], atol=0.6)


@pytest.mark.slow
def test_classes_and_counts_have_groups(rng):
    X, g, shared, own = patients(50, 16, slopes=0)
    train, f = np.arange(len(g)) % 4 > 0, shared + 1.5 * own
    classes = GPClassifier(random_state=0).fit(
        X[train], (rng.random(len(f)) < expit(f))[train], groups=g[train]
    )
    counts = GPRegressor(likelihood="counts", random_state=0)
    counts.fit(X[train], rng.poisson(np.exp(f))[train], groups=g[train])
    X, f, g = X[~train], f[~train], g[~train]
    known, new = (rmse(classes.predict_proba(X, groups=k)[:, 1], expit(f)) for k in (g, None))
    assert known < 0.75 * new
    assert rmse(np.log(counts.predict(X, groups=g)), f) < 0.55


@pytest.mark.parametrize("n_groups", [20, 700])
def test_tensors_give_the_same_groups(device, n_groups):
    X, g, shared, own = patients(n_groups, 5)
    gp = GPRegressor("rbf", n_components=20, random_state=0, device=device)
    found = gp.fit(X, noisy(shared + own), groups=g).predict(X[:20], True, groups=g[:20])
    assert rmse(found[0], (shared + own)[:20]) < 0.25
    assert_allclose(
        gp.set_params(device="cpu").predict(X[:20], True, groups=g[:20]), found, 1e-4, 1e-6
    )


def test_streamed_rows_keep_their_groups(small_chunks, mapped):
    X, g, shared, own = patients(1200, 5, slopes=0)
    gp = GPRegressor(random_state=0).fit(mapped(X), noisy(shared + own), groups=g)
    assert rmse(gp.predict(X[:300], groups=g[:300]), (shared + own)[:300]) < 0.13


@given(st.lists(st.integers(0, 5), min_size=12, max_size=60), st.integers(1, 6))
def test_a_groups_rows_come_first_among_neighbours_and_stay_together(labels, most):
    group, rng = np.array(labels, float), np.random.default_rng(len(labels))
    near, asked = np.array([rng.permutation(len(group))[:12] for _ in range(7)]), np.arange(7.0)
    for code, found in zip(asked, Members(group).ahead_of(near, asked, most), strict=True):
        assert len(set(found)) == 12
        assert (group[found[: min(most, np.sum(group == code))]] == code).all()
    points = together(rng.normal(size=(len(group), 2)), group, 60)
    assert (
        len(np.unique(np.c_[points, group], axis=0))
        == len(np.unique(points, axis=0))
        == len(set(labels))
    )


@pytest.mark.slow
def test_a_hundred_thousand_groups():
    X, g, shared, own = patients(100_000, 3, slopes=0)
    gp = GPRegressor(random_state=0).fit(X, noisy(shared + own), groups=g)
    assert rmse(gp.predict(X[:900], groups=g[:900]), (shared + own)[:900]) < 0.13
    assert rmse(gp.predict(X[:900]), shared[:900]) < 0.1
