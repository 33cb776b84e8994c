from dataclasses import astuple
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel

from phimap import GPRegressor
from phimap.compute.engine import Engine
from phimap.gp.posteriors.base import Observed
from phimap.gp.tuning import marginal
from phimap.gp.tuning.blocks import Blocks
from phimap.gp.tuning.marginal import score
from phimap.kernels.stationary import Stationary
from tests.reference import KERNELS, coverage, dense_gp, noisy_waves, rmse, waves


@pytest.mark.parametrize("b", [2, 5], ids=["plain", "fused"])
@pytest.mark.parametrize("rescale", [False, True])
def test_the_loss_is_the_normal_density_and_has_its_gradient(rng, rescale, b):
    rows = Observed(*rng.normal(size=(2, b, 25, 2)), rng.uniform(0.3, 1, (b, 25)))
    blocks = Blocks(rows)
    moves = {"noise": np.eye(1), "weights": np.eye(1), "stretch": np.eye(2)}

    def at(theta):
        noise, weight, *stretch = np.exp(theta)
        kernel = Stationary(("matern32",), np.array([weight]), np.array([stretch]))
        return score(kernel, noise, blocks, Engine(), rescale=rescale, moves=moves)

    theta = np.log([0.3, 2.0, 0.5, 1.25])
    result, density = at(theta), 0
    for block in map(rows.take, range(b)):
        K = 2 * KERNELS["matern32"]([2, 0.8])(block.z) + np.diag(0.3 * block.noise)
        for y, multiple in zip(block.Y.T, result.variances if rescale else [1, 1], strict=True):
            density += multivariate_normal(cov=multiple * K).logpdf(y)
    assert_allclose(result.loss + 25 * b * np.log(2 * np.pi), -density)
    assert_allclose(result.gradient, approx_fprime(theta, lambda t: at(t).loss, 1e-7), atol=1e-4)
    assert np.linalg.eigvalsh(result.curvature).min() > -1e-9


@given(
    st.sampled_from(list(KERNELS)),
    st.tuples(st.integers(2, 40), st.integers(1, 5), st.integers(1, 3), st.integers(1, 2)),
    st.sampled_from([None, "left out", "all", "fixed"]),
    st.integers(0, 1000),
    st.sampled_from([(0, 0), (0, 3), (2, 0), (2, 3)]),
)
def test_the_fused_score_is_the_plain_one(name, sizes, wanted, seed, n_features):
    (n, d, t, n_terms), rng = sizes, np.random.default_rng(seed)
    z, Y, noise = rng.normal(size=(6, n, d)), rng.normal(size=(6, n, t)), rng.uniform(1, 2, (6, n))
    blocks = Blocks(Observed(z, Y, noise))
    kernel = Stationary(
        (name, "matern52")[:n_terms],
        rng.uniform(0.5, 2, n_terms),
        rng.uniform(0.2, 2, (n_terms, d)),
    )
    entries, p = {"stretch": n_terms * d, "noise": 1, "weights": n_terms}, 2 * (wanted == "all")
    moves = {name: rng.normal(size=(count, p)) for name, count in entries.items()}
    (n_landmarks, n_parts), m = n_features, sum(n_features)
    if m:
        groups = {"lines": np.eye(m)[:, n_landmarks:]} if n_parts else {}
        moves |= {name: rng.normal(size=(n_parts, p)) for name in groups}
        features = rng.uniform(-0.03, 0.03, (6, n, m)) * np.where(np.arange(m) < n_landmarks, 1, 30)
        blocks = blocks._replace(features=features, groups=groups, n_landmarks=n_landmarks)
    moves = {None: None, "left out": {}}.get(wanted, moves)
    asked = {"rescale": True, "moves": moves, "deviations": rng.uniform(0.5, 2, m)}
    found = score(kernel, 0.2, blocks, Engine(), **asked)
    with patch.object(marginal, "_MOST_FUSED", 0):
        expected = score(kernel, 0.2, blocks, Engine(), **asked)
    for ours, theirs in zip(astuple(found), astuple(expected), strict=True):
        for pair in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
            assert_allclose(*pair, rtol=1e-7, atol=1e-9)


def test_a_block_that_does_not_factorise_fails_the_fused_score(rng):
    rows = Observed(*rng.normal(size=(2, 6, 20, 1)), np.ones((6, 20)))
    rows.noise[4, 7] = -50
    blocks = Blocks(rows)
    assert score(Stationary.plain("rbf", 1), 0.1, blocks, Engine(), rescale=True).loss == np.inf


@pytest.mark.parametrize("seed", range(2))
def test_detail_in_columns_that_the_broad_shape_ignores_gets_a_second_term(seed):
    rng = np.random.default_rng(seed)
    X, sites = rng.normal(size=(2500, 6)), rng.integers(150, size=2500)
    X[:, :2] = rng.uniform(-2, 2, (150, 2))[sites] + 0.003 * rng.normal(size=(2500, 2))
    y = 2 * np.sin(X[:, 2:].sum(axis=1) / 2) + 0.5 * rng.normal(size=150)[sites]
    y += 0.1 * rng.normal(size=2500)
    gp = GPRegressor(random_state=seed).fit(X[:1500], y[:1500])
    assert rmse(gp.predict(X[1500:]), y[1500:]) < 0.15


@pytest.mark.parametrize("name", KERNELS)
def test_a_named_kernel_reaches_scikit_learns_optimum(rng, name):
    X, y = noisy_waves(rng, 120, noise=0.3)
    ours = GPRegressor(name, prior_mean=0, calibrate=False).fit(X, y)
    theirs = GaussianProcessRegressor(1.0 * KERNELS[name]([1, 1]) + WhiteKernel(0.1)).fit(X, y)
    assert ours.log_marginal_likelihood_value_ > theirs.log_marginal_likelihood_value_ - 0.05
    learned = np.r_[ours.signal_variance_, ours.length_scale_, ours.noise_variance_]
    assert_allclose(
        theirs.log_marginal_likelihood(np.log(learned)),
        ours.log_marginal_likelihood_value_,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    "name", ["length_scale", "signal_variance", "noise_variance", "prior_mean"]
)
def test_a_given_value_stays_while_the_rest_are_learned(rng, name):
    (X, y), Q = noisy_waves(rng, 150), rng.uniform(-2, 2, (100, 2))
    value = {
        "length_scale": 150.0,
        "signal_variance": 9e4,
        "noise_variance": 100.0,
        "prior_mean": 7.0,
    }[name]
    gp = GPRegressor("matern52", calibrate=False, **{name: value}).fit(100 * X, 100 * y)
    assert np.all(getattr(gp, f"{name}_") == value)
    assert 60 < gp.noise_variance_ < 160
    kernel = gp.signal_variance_ * KERNELS["matern52"](gp.length_scale_)
    mean, covariance = dense_gp(
        kernel, 100 * X, 100 * y - gp.prior_mean_, gp.noise_variance_, 100 * Q
    )
    ours = gp.predict(100 * Q, return_cov=True, include_noise=False)
    assert_allclose(ours[0], gp.prior_mean_ + mean, atol=1e-6)
    assert_allclose(ours[1], covariance, atol=1e-6)
    assert rmse(gp.predict(100 * Q) / 100, waves(Q)) < 0.08


@pytest.mark.parametrize(
    ("truth", "accepted"), [("matern12", ["matern12"]), ("rbf", ["rbf", "matern52"])]
)
def test_the_kernel_that_made_the_data_is_found(rng, truth, accepted):
    X = rng.uniform(0, 6, (400, 2))
    y = np.linalg.cholesky(KERNELS[truth](1.0)(X) + 1e-3 * np.eye(400)) @ rng.normal(size=400)
    gp = GPRegressor().fit(X, y)
    assert gp.kernel_ in accepted
    assert gp.choices_["kernel_terms"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_noiseless_function_is_interpolated_with_honest_intervals(seed):
    X = np.random.default_rng(seed).uniform([-5, 0], [10, 15], (1060, 2))
    a, b = X.T
    y = (
        (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
        + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)
        + 10
    )
    gp = GPRegressor().fit(X[:60], y[:60])
    assert np.abs(gp.predict(X[:60]) - y[:60]).max() < 1e-3 * y.std()
    assert coverage(gp, X[60:], y[60:]) > 0.88


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_fast_wiggle_on_a_slow_trend_is_not_taken_for_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 100, (51_000, 1))
    y = 3 * np.sin(X[:, 0] / 15) + 0.3 * np.sin(12 * X[:, 0]) + 0.05 * rng.normal(size=len(X))
    seen = np.flatnonzero(np.abs(X[:50_000, 0] - 50) > 1)
    gp, outside = GPRegressor(random_state=seed).fit(X[seen], y[seen]), np.abs(X[:, 0] - 50) > 1
    assert rmse(gp.predict(X[50_000:]), y[50_000:]) < 0.07
    assert coverage(gp, X[~outside], y[~outside]) > 0.9


@pytest.mark.parametrize("n", [300, 4000])
@pytest.mark.slow
def test_near_copies_do_not_drive_the_noise_to_zero(rng, n):
    X, y = noisy_waves(rng, n, noise=0.3)
    X, y = np.vstack([X, X[::10] + 1e-6 * rng.normal(size=X[::10].shape)]), np.r_[y, y[::10]]
    gp = GPRegressor(random_state=0).fit(X, y)
    assert gp.noise_variance_**0.5 == pytest.approx(0.3, rel=0.15)
    assert coverage(gp, *noisy_waves(rng, 2000, noise=0.3)) > 0.92


@pytest.mark.parametrize(
    ("n", "d", "error"), [(150, 40, 1.6), pytest.param(2500, 60, 1.1, marks=pytest.mark.slow)]
)
def test_useless_columns_are_ignored(n, d, error):
    X, y = make_friedman1(n + 1000, d, noise=1.0, random_state=0)
    gp = GPRegressor(random_state=0).fit(X[:n], y[:n])
    assert rmse(gp.predict(X[n:]), y[n:]) < error
    assert set(np.argsort(gp.length_scale_)[:5]) == set(range(5))
    assert coverage(gp, X[n:], y[n:]) > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_in_many_columns_is_called_noise(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(1080, 30)), rng.normal(size=1080)
    gp = GPRegressor().fit(X[:80], y[:80])
    assert rmse(gp.predict(X[80:]), y[80:]) < 1.1
    assert coverage(gp, X[80:], y[80:]) > 0.88


@pytest.mark.slow
def test_a_difference_of_correlated_columns_is_found(rng):
    X = rng.normal(size=(1000, 1)) + 0.03 * rng.normal(size=(1000, 6))
    y = np.tanh(30 * (X[:, 0] - X[:, 1] + X[:, 2] - X[:, 3])) + 0.05 * rng.normal(size=1000)
    auto, plain = (GPRegressor(kernel).fit(X[:500], y[:500]) for kernel in ("auto", "matern32"))
    assert auto.choices_["combined_columns"] > 0
    assert rmse(auto.predict(X[500:]), y[500:]) < 0.6 * rmse(plain.predict(X[500:]), y[500:])


def test_a_skewed_column_is_warped_and_far_stays_far(rng):
    U, y = noisy_waves(rng, 800)
    X = np.column_stack([np.exp(1.5 * U[:, 0]), U[:, 1]])
    gp = GPRegressor().fit(X[:300], y[:300])
    assert gp.choices_["warped_columns"] == [0]
    assert rmse(gp.predict(X[300:]), y[300:]) < 0.125
    assert_allclose(gp.novelty([[-1e4, 0], [1e4, 0]]), 1)


@pytest.mark.slow
def test_a_warm_start_keeps_the_choices_until_the_arguments_change(rng):
    X, y = noisy_waves(rng, 400)
    gp = GPRegressor(warm_start=True).fit(X[:200], y[:200])
    kernel = gp.kernel_
    rough = np.linalg.cholesky(KERNELS["matern12"](1.0)(X)) @ rng.normal(size=400)
    assert gp.fit(X, rough).kernel_ == kernel != GPRegressor().fit(X, rough).kernel_
    assert gp.noise_variance_ > 0.03
    assert gp.set_params(kernel="matern12").fit(X, y).kernel_ == "matern12"
    assert gp.fit(X[:, :1], y).length_scale_.shape == (1,)


def test_a_warm_start_keeps_given_values_when_the_targets_grow(rng):
    X, y = noisy_waves(rng, 100)
    warm = GPRegressor("rbf", noise_variance=0.5, warm_start=True).fit(X, y).fit(X, 5 * y)
    cold = GPRegressor("rbf", noise_variance=0.5).fit(X, 5 * y)
    assert_allclose(warm.predict(X, True), cold.predict(X, True), atol=0.02)


@pytest.mark.parametrize("n", [400, 4000])
@pytest.mark.slow
def test_robust_sets_gross_outliers_aside_and_reports_them(rng, n):
    (X, y), Q = noisy_waves(rng, n), rng.uniform(-2, 2, (300, 2))
    bad = np.sort(rng.choice(n, n // 50, replace=False))
    y[bad] += rng.choice([-1, 1], len(bad)) * rng.uniform(10, 100, len(bad))
    gp = GPRegressor(robust=True, random_state=0).fit(X, y)
    assert gp.outliers_.tolist() == bad.tolist()
    assert rmse(gp.predict(Q), waves(Q)) < 0.04
    assert gp.partial_fit(Q[:3], waves(Q[:3]) + np.array([0, 50, 0])).outliers_.tolist() == [1]
    assert rmse(gp.predict(Q), waves(Q)) < 0.04


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_pure_interaction_is_found_among_useless_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 30))
    f = np.sin(2 * X[:, 0]) * np.sin(2 * X[:, 1])
    gp = GPRegressor(random_state=seed).fit(X[:1600], f[:1600] + 0.1 * rng.normal(size=1600))
    assert rmse(gp.predict(X[1600:]), f[1600:]) < 0.08
