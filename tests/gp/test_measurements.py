"""Censored targets, known errors, and targets that err together."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import lognorm, norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import phimap
from phimap import GPRegressor
from phimap.gp.likelihoods.base import Latent
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows

GIVEN = {"kernel": "rbf", "length_scale": 1, "signal_variance": 1, "prior_mean": 0}


@given(st.floats(-4, 4), st.floats(0.1, 3), st.sampled_from([-1, 1]), st.sampled_from([1, 3]))
def test_a_censored_site_has_the_moments_of_the_true_posterior(limit, variance, side, weight):
    rows = Rows(
        np.zeros((1, 1)), np.full((1, 1), limit), np.full(1, weight), censored=np.full(1, side)
    )
    site = NORMAL.sites(rows, Latent(*np.reshape([0.5, variance, 0.6], (3, 1, 1))))
    f = np.linspace(-15, 15, 6001)
    prior = norm.pdf(f, 0.5, variance**0.5) * (f[1] - f[0])
    true = prior * norm.cdf(side * (f - limit) / 0.6**0.5) ** weight
    matched = prior * norm.pdf(f, site.targets[0], site.noise**0.5)
    assert site.log_density[0] == pytest.approx(np.log(true.sum()), abs=1e-3)
    for power in 1, 2:
        assert f**power @ matched / matched.sum() == pytest.approx(
            f**power @ true / true.sum(), abs=5e-3
        )


def limited(n, side, rng):
    X = rng.uniform(-2, 2, (n, 1))
    y, limits = X[:, 0] + 0.5 * rng.normal(size=n), rng.choice([-0.5, 0, 0.5], n)
    sides = side * (side * (y - limits) > 0)
    return X, np.where(sides, limits, y), sides


@settings(max_examples=6)
@given(st.sampled_from([-1, 1]), st.sampled_from([1e-9, 1, 1e9]))
def test_censored_rows_leave_the_function_and_the_noise_unbiased_in_any_unit(side, unit):
    X, y, sides = limited(400, side, np.random.default_rng(0))
    gp = GPRegressor(random_state=0).fit(X, unit * y, censored=sides)
    assert_allclose(gp.predict([[-0.7], [0], [0.7]]) / unit, [-0.7, 0, 0.7], atol=0.15)
    assert gp.noise_variance_**0.5 / unit == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.slow
def test_many_censored_amounts_get_nearly_a_logarithm(rng, small_chunks, mapped, streams):
    X, y, sides = limited(5000, -1, rng)
    gp = GPRegressor(likelihood="auto", random_state=0)
    gp.fit(mapped(X) if streams else X, np.exp(y), censored=sides)
    assert gp.likelihood_ == "power"
    true = lognorm(0.5, scale=np.exp([0, 0, 1]))
    found = gp.log_density([[0], [0], [1]], [0.8, 1.5, 2], censored=[-1, 1, 0])
    assert_allclose(found, [true.logcdf(0.8)[0], true.logsf(1.5)[1], true.logpdf(2)[2]], atol=0.15)


def test_known_errors_are_scikit_learns_alpha(rng, tmp_path):
    X, y, error = rng.normal(size=(40, 2)), rng.normal(size=40), rng.uniform(0, 1, 40)
    gp = GPRegressor(**GIVEN, noise_variance=0.1).fit(X[:30], y[:30], y_error=error[:30])
    phimap.save(gp.partial_fit(X[30:], y[30:], y_error=error[30:]), tmp_path / "m")
    gp = phimap.load(tmp_path / "m")
    peer = GaussianProcessRegressor(RBF(1, "fixed"), alpha=0.1 + error**2).fit(X, y)
    mean, std = peer.predict(X + 0.3, return_std=True)
    assert_allclose(gp.predict(X + 0.3, True), [mean, np.sqrt(std**2 + 0.1)], atol=1e-8)
    std = np.sqrt(std**2 + 0.1 + error**2)
    assert_allclose(gp.predict_interval(X + 0.3, y_error=error), norm.interval(0.95, mean, std))
    assert_allclose(gp.log_density(X + 0.3, y, y_error=error), norm.logpdf(y, mean, std))
    assert gp.log_marginal_likelihood_value_ == pytest.approx(peer.log_marginal_likelihood_value_)
    P = np.linalg.inv(RBF(1)(X) + np.diag(0.1 + error**2))
    assert_allclose(
        gp.leave_one_out(X, y, y_error=error), [y - P @ y / P.diagonal(), P.diagonal() ** -0.5]
    )


@pytest.mark.parametrize("likelihood", ["normal", "lognormal"])
def test_the_noise_is_what_known_errors_leave(rng, likelihood):
    X, error = rng.uniform(0, 1, (600, 1)), rng.choice([0.1, 2.0], 600)
    y = 20 + X[:, 0] + np.hypot(error, 0.3) * rng.normal(size=600)
    gp = GPRegressor(likelihood=likelihood, random_state=0).fit(X, y, y_error=error)
    assert_allclose(
        gp.predict([[0.5]] * 2, True, y_error=[0, 2]), [[20.5] * 2, [0.3, 2.02]], atol=0.06
    )


@pytest.mark.parametrize(
    ("arguments", "about", "cause"),
    [
        ({}, {"y_error": [1, -1, 1]}, "y_error is -1 in row 1"),
        ({}, {"y_error": [1, 1, np.nan]}, "y_error is missing .* in row 2"),
        ({}, {"y_error": [1, 1]}, "one for each of the 3 rows"),
        ({}, {"censored": [0, 2, 0]}, "censored is 2 in row 1"),
        ({}, {"censored": [1, -1, 1]}, "Every target is censored"),
        ({"likelihood": "counts"}, {"censored": [0, 1, 0]}, "'power' or 'lognormal'"),
        ({"robust": True, "likelihood": "auto"}, {"censored": [0, 1, 0]}, "leave robust out"),
    ],
)
def test_bad_limits_and_errors_are_refused(arguments, about, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor(**arguments).fit([[0], [1], [2]], [1, 2, 4], **about)


@pytest.mark.parametrize("correlation", [0.97, -0.5])
def test_targets_are_drawn_with_their_correlation(rng, correlation):
    X = rng.uniform(0, 1, (300, 1))
    Y = X * [1, 30] + rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 300) * [
        1,
        30,
    ]
    gp = GPRegressor(random_state=0).fit(X, Y)
    each = [gp.sample_y([[0.5]], 3000, 0, noisy) for noisy in (False, True)]
    for draws in *each, gp.sample_functions(3000, 0)([[0.5]]):
        assert np.corrcoef(draws[0])[0, 1] == pytest.approx(correlation, abs=0.1)
    assert_allclose(each[1].std(axis=2), gp.predict([[0.5]], True)[1], rtol=0.06)


def test_a_left_out_count_has_no_say_whatever_its_exposure():
    X, y, exposure = np.zeros((3, 1)), np.array([0, 1, 30]), np.array([0.05, 5, 10])
    gp = GPRegressor(**GIVEN, likelihood="counts", noise_variance=0.01)
    found = gp.fit(X, y, exposure=exposure).leave_one_out(X, y, exposure=exposure)[0]
    refit = gp.fit(X[:2], y[:2], exposure=exposure[:2]).predict(X[2:], exposure=10)
    assert found[2] == pytest.approx(refit[0], rel=0.02)


def test_a_warm_start_chooses_again_when_its_likelihood_no_longer_suits(rng):
    X = rng.uniform(0, 3, (200, 1))
    gp = GPRegressor(likelihood="auto", warm_start=True, random_state=0)
    assert gp.fit(X, rng.poisson(np.exp(X[:, 0] - 1))).likelihood_ == "counts"
    assert gp.fit(X, X[:, 0] + 0.1 * rng.normal(size=200)).likelihood_ == "normal"


@pytest.mark.parametrize("seed", range(3))
def test_amounts_below_a_limit_are_not_negative(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.uniform(size=(60, 2)), rng.lognormal(-2, 2.5, 60)
    gp = GPRegressor(likelihood="auto").fit(X, np.maximum(y, 1), censored=-1 * (y < 1))
    assert gp.predict_interval(X)[0].min() >= 0
