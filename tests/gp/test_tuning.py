import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel

from phimap import GPRegressor
from tests.reference import KERNELS, coverage, dense_gp, noisy_waves, rmse, waves


@pytest.mark.parametrize("seed", range(2))
def test_detail_in_columns_that_the_broad_shape_ignores_is_found(seed):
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


@pytest.mark.parametrize("truth", ["matern12", "rbf"])
def test_the_one_kernel_predicts_nearly_as_the_one_that_made_the_data(rng, truth):
    X, kernel = rng.uniform(0, 6, (800, 2)), KERNELS[truth](1.0)
    y = np.linalg.cholesky(kernel(X) + 1e-3 * np.eye(800)) @ rng.normal(size=800)
    best = rmse(dense_gp(kernel, X[:400], y[:400], 1e-3, X[400:])[0], y[400:])
    assert rmse(GPRegressor().fit(X[:400], y[:400]).predict(X[400:]), y[400:]) < 1.1 * best


def test_a_fit_without_a_seed_repeats_and_its_draws_do_not(rng):
    X, y = noisy_waves(rng, 450)
    first, second = (GPRegressor(n_jobs=n).fit(X, y) for n in (1, 2))
    assert_allclose(first.predict(X, True), second.predict(X, True), rtol=1e-9)
    assert not np.allclose(first.sample_y(X[:3]), first.sample_y(X[:3]))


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
    assert 0 in gp.choices_["warped_columns"]  # The other is uniform, so its ranks are its values.
    assert rmse(gp.predict(X[300:]), y[300:]) < 0.125
    assert_allclose(gp.novelty([[-1e4, 0], [1e4, 0]]), 1)


@pytest.mark.slow
def test_a_warm_start_resumes_until_the_arguments_change(rng):
    (X, y), Q = noisy_waves(rng, 400), rng.uniform(-2, 2, (300, 2))
    gp, cold = GPRegressor(warm_start=True).fit(X[:200], y[:200]), GPRegressor().fit(X, y)
    assert 0 < rmse(gp.fit(X, y).predict(Q), cold.predict(Q)) < 0.02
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
    assert rmse(gp.predict(X[1600:]), f[1600:]) < 0.09


def everyday(rng, n):
    """Give skewed, binary and useless columns, an interaction, and the mean that they make."""
    X = np.column_stack([rng.normal(size=(n, 4)), rng.lognormal(size=n), rng.random(n) < 0.3])
    return X, X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 5] + np.log(X[:, 4]) + np.abs(X[:, 2])


@pytest.mark.slow
@pytest.mark.parametrize("n", [400, 600, 1000, 2000, 3000])
def test_there_is_no_cliff_where_one_method_hands_over(rng, n):
    (X, f), (Q, truth) = everyday(rng, n + 1), everyday(rng, 2000)
    y, truth = f + 0.15 * rng.normal(size=n + 1), truth + 0.15 * rng.normal(size=2000)
    fits = (GPRegressor(random_state=0).fit(X[:size], y[:size]) for size in (n, n + 1))
    errors = [rmse(gp.predict(Q), truth) for gp in fits]
    assert max(errors) < 1.08 * min(errors)


@pytest.mark.slow
def test_another_seed_and_a_few_other_rows_give_nearly_the_same_predictions(rng):
    (X, f), (Q, truth) = everyday(rng, 1200), everyday(rng, 1000)
    y, means = f + 0.5 * rng.standard_t(4, size=1200), []
    for seed in range(4):
        kept = rng.permutation(1200)[12:]
        means.append(GPRegressor(random_state=seed).fit(X[kept], y[kept]).predict(Q))
    new = truth + 0.5 * rng.standard_t(4, size=1000)
    errors = [rmse(each, new) for each in means]
    assert max(errors) < 1.03 * min(errors)  # the league's measure of steadiness
    assert max(rmse(each, np.mean(means, axis=0)) for each in means) < 0.2 * min(errors)
