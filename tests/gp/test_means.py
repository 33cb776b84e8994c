"""Means under a logarithmic link stay of the data's size, whatever the targets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import phimap
from phimap import GPRegressor
from phimap.gp.likelihoods.base import Latent
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.lognormal import Lognormal

GRID = np.linspace(-9, 9, 12001)
SHARES = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()
AWKWARD = {
    "mostly zeros": lambda x, rng: (rng.random(len(x)) < 0.15) * rng.lognormal(2, 1, len(x)),
    "one spike": lambda x, rng: 300.0 * (x == x[0]),
    "spikes": lambda x, rng: rng.uniform(2, 4, len(x)) + 1e4 * np.isin(x, x[:2]),
    "step": lambda x, rng: (x > 5) * rng.normal(1000, 30, len(x)),
    "raised step": lambda x, rng: 50 + 30 * (x > 5) + rng.random(len(x)),
    "remnants": lambda x, rng: np.where(x < 2, 0.1 + 0.2 - 0.3, 3 + x / 3),
    "noisy decades": lambda x, rng: 10 ** rng.uniform(0, 9, len(x)),
    "smooth decades": lambda x, rng: 10 ** (x + 0.3 * rng.normal(size=len(x))),
}


def check_means(kind, likelihood, n, d, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n, d))
    y = AWKWARD[kind](X[:, 0], rng)
    y = np.round(y) if likelihood == "counts" or (likelihood == "auto" and seed % 2) else y
    if np.ptp(y):
        means = GPRegressor(likelihood=likelihood, random_state=0).fit(X, y).predict(X)
        assert y.min() - np.ptp(y) <= means.min() and means.max() <= y.max() + np.ptp(y)
        assert y.mean() / 2 < means.mean() < 2 * y.mean()


@pytest.mark.parametrize("likelihood", ["normal", "lognormal", "counts", "auto"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(list(AWKWARD)), st.integers(8, 80), st.integers(1, 3), st.integers(0, 999))
def test_means_among_the_rows_are_of_the_targets_size(likelihood, kind, n, d, seed):
    check_means(kind, likelihood, n, d, seed)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["lognormal", "counts"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_so_they_are_for_every_kind_on_enough_rows_to_calibrate(kind, likelihood):
    check_means(kind, likelihood, 150, 2, 0)


@pytest.mark.parametrize(("mean", "variance"), [(0, 0.5), (2.5, 0.04), (1, 4), (-8, 60)])
def test_a_bent_count_has_the_moments_density_and_quantiles_of_its_mixture(mean, variance):
    likelihood, f = Counts(knee=2.0), mean + np.sqrt(variance) * GRID
    rate = np.where(f < 2, np.exp(f), np.exp(2) * (2 - np.exp(2 - f)))
    each = stats.nbinom(5, 5 / (5 + 3 * rate + 1e-12))
    latent = Latent(*np.reshape([mean + np.log(3), variance, 0.2, np.log(3)], (4, 1, 1)))
    expected = each.mean() @ SHARES
    moments = expected, np.sqrt((each.var() + each.mean() ** 2) @ SHARES - expected**2)
    assert_allclose(np.ravel(likelihood.moments(latent, True)), moments, rtol=1e-4)
    density = likelihood.log_density(np.full((1, 1), 4.0), latent)
    assert density == pytest.approx(np.log(each.pmf(4) @ SHARES), abs=0.05)
    count = likelihood.quantile(latent, stats.norm.ppf(0.95)).item()
    assert each.cdf(count - 1) @ SHARES - 0.01 < 0.95 < each.cdf(count) @ SHARES + 0.01


@pytest.mark.parametrize("shift", [0, 0.7])
@pytest.mark.parametrize(("mean", "variance"), [(0, 0.5), (2.5, 0.04), (-8, 60)])
def test_a_straightened_amount_has_the_moments_and_quantiles_of_its_link(mean, variance, shift):
    likelihood = Lognormal(shift, np.log(shift or 1e-30), knee=(2.0,))
    latent, u = (
        Latent(*np.reshape([mean, variance, 0.1], (3, 1, 1))),
        mean + np.sqrt(variance + 0.1) * GRID,
    )
    y = np.maximum(np.where(u < 2, np.exp(u), np.exp(2) * (u - 1)) - shift, 0)
    moments = y @ SHARES, np.sqrt((y - y @ SHARES) ** 2 @ SHARES)
    assert_allclose(np.ravel(likelihood.moments(latent, True)), moments, rtol=1e-4)
    assert likelihood.quantile(latent, GRID[8000]).item() == pytest.approx(y[8000])
    density = np.exp(likelihood.log_density(np.full((1, 1), y[8000]), latent))
    assert density == pytest.approx(2 * SHARES[8000] / (y[8001] - y[7999]), rel=1e-3)


def test_past_a_step_a_count_stays_near_the_step_and_later_rows_can_raise_it(rng):
    X = rng.uniform(0, 10, (100, 1))
    gp = GPRegressor(likelihood="counts").fit(X, rng.poisson(1000 * (X[:, 0] > 5)))
    assert gp.predict([[11]]) < 1300
    gp.partial_fit(np.linspace(30, 31, 30)[:, None], rng.poisson(20_000, 30))
    assert gp.predict([[30.5]]) == pytest.approx(20_000, rel=0.2)


def test_one_large_target_among_many_decades_does_not_raise_the_small_means(rng):
    X = np.linspace(0, 10, 90)[:, None]
    y = 10 ** X[:, 0] * rng.lognormal(0, 0.5, 90) * np.r_[np.ones(85), 30, np.ones(4)]
    gp = GPRegressor(likelihood="lognormal").fit(X, y)
    means, (_, deviations) = gp.predict(X), gp.predict(X[-3:], True, include_noise=False)
    assert means.sum() > y.sum() / 2
    assert_allclose(means[:60], 10 ** X[:60, 0], rtol=0.8)
    samples, covariance = gp.sample_y(X[-3:], 20_000, 0), gp.predict(X[-3:], False, True)[1]
    assert_allclose(samples.mean(axis=1), means[-3:], rtol=0.02)
    assert_allclose(samples.std(axis=1), deviations, rtol=0.05)
    assert covariance[0, 1] == pytest.approx(np.cov(samples)[0, 1], rel=0.1)


def test_a_remnant_of_rounding_is_a_zero(rng):
    X = rng.uniform(size=(100, 1))
    y, gp = np.exp(1 + X[:, 0] + 0.1 * rng.normal(size=100)), GPRegressor(likelihood="lognormal")
    means = [gp.fit(X, np.r_[first, y[1:]]).predict(X) for first in (0.1 + 0.2 - 0.3, 0)]
    assert_allclose(*means)
    assert_allclose(means[0][1:], y[1:], rtol=0.4)


def test_whole_amounts_too_large_to_be_counts_get_the_lognormals_answer(rng):
    X = rng.uniform(size=(120, 1))
    y = np.round(1e15 * np.exp(X[:, 0] + 0.4 * rng.normal(size=120)) / 4)
    auto, named = (GPRegressor(likelihood=name, random_state=0) for name in ("auto", "lognormal"))
    assert_allclose(auto.fit(X, y).predict(X), named.fit(X, y).predict(X), rtol=0.1)


@pytest.mark.parametrize("likelihood", ["counts", "lognormal"])
def test_a_trend_that_overflows_gives_infinity_and_says_so(rng, likelihood):
    X = rng.uniform(0, 3, (60, 1))
    gp = GPRegressor(likelihood=likelihood, trend="linear").fit(
        X, 1 + rng.poisson(5 * np.exp(X[:, 0]))
    )
    assert gp.predict([[6]]) == pytest.approx(5 * np.exp(6), rel=0.6)
    with pytest.warns(UserWarning, match="infinite"):
        assert np.isposinf(gp.predict([[1e4]], return_std=True)).all()
    with pytest.warns(UserWarning, match="infinite"):
        assert np.isposinf(gp.predict_interval([[1e4]])).all()


@pytest.mark.slow
def test_a_table_with_a_spike_gives_the_same_for_each_seed(rng, tmp_path):
    table = pd.DataFrame({"x": rng.uniform(size=101), "y": np.r_[rng.integers(2, 5, 100), 1000]})
    models = [phimap.fit_table(table, "y", likelihood="counts", seed=seed) for seed in range(8)]
    means = [model.predict(table).mean() for model in models]
    assert table["y"].mean() / 2 < min(means) and max(means) < 1.3 * min(means)
    for model in models:
        phimap.save(model, tmp_path / "m")
        np.testing.assert_allclose(phimap.load(tmp_path / "m").predict(table), model.predict(table))
