"""Inputs on which other GP libraries have failed."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF

from phimap import GPRegressor, NystroemFeatures, TaylorFeatures
from tests.reference import UNIT, dense_gp, noisy_waves, rmse, waves


def function_variance(gp, X):
    return gp.predict(X, return_std=True, include_noise=False)[1] ** 2


@pytest.mark.filterwarnings("ignore:X has .* far from all")
@pytest.mark.parametrize(("start", "dtype"), [(1.7e9, np.float64), (1e4, np.float32)])
def test_timestamps_keep_their_distance(path, start, dtype):
    X, y = np.r_[start, np.linspace(0, 3, 40)].astype(dtype)[:, None], np.r_[1.0, np.zeros(40)]
    gp = GPRegressor(**UNIT, noise_variance=1e-8, **path).fit(X, y)
    assert gp.predict(np.array([[start + 1]], dtype)) == pytest.approx(np.exp(-0.5), abs=1e-6)


def test_one_row_repeated_has_the_variance_of_its_mean(path):
    gp = GPRegressor(**UNIT, noise_variance=1e-8, **path).fit(np.ones((100, 1)), np.ones(100))
    assert_allclose(function_variance(gp, [[1.0]]), 1e-10, rtol=1e-3)


def test_repeated_rows_without_noise_are_interpolated(path):
    gp = GPRegressor(**UNIT, noise_variance=0, **path).fit([[0], [0], [1]], [1, 1, 2])
    assert_allclose(gp.predict([[0], [1]]), [1, 2], atol=1e-9)
    assert gp.noise_variance_ == 0


def test_dense_rows_without_noise_are_interpolated(rng):
    X, Q = rng.uniform(-2, 2, (4000, 2)), rng.uniform(-2, 2, (200, 2))
    mean, std = (
        GPRegressor(**UNIT, noise_variance=0, random_state=0).fit(X, waves(X)).predict(Q, True)
    )
    assert rmse(mean, waves(Q)) < 1e-5
    assert 0 <= std.min() <= std.max() < 1e-4


def test_one_row_is_enough(path):
    mean, std = GPRegressor(**path).fit([[3.0, 0.0]], [7.0]).predict([[3, 0], [9, 9]], True)
    assert_allclose(mean, 7)
    assert np.isfinite(std).all() and (std > 0).all()


@pytest.mark.parametrize("n", [2, 3, 10, 150])
@pytest.mark.parametrize(
    "flaw", ["constant target", "zero target", "constant column", "all constant", "wide"]
)
def test_degenerate_tables_give_finite_predictions(rng, n, flaw):
    X, y = noisy_waves(rng, n, d=n + 5 if flaw == "wide" else 3)
    y = {"constant target": 0 * y + 0.1, "zero target": 0 * y}.get(flaw, y)
    X[:, {"constant column": [1], "all constant": [0, 1, 2]}.get(flaw, [])] = 0.1
    gp = GPRegressor().fit(X, y)
    Q = np.vstack([X, X + 0.5])
    assert np.isfinite(
        [*gp.predict(Q, return_std=True), *gp.predict_interval(Q), gp.novelty(Q)]
    ).all()
    assert rmse(gp.predict(X), y) <= y.std() * 1.001 + 1e-12


def test_more_components_than_rows_uses_what_there_is(rng, path):
    gp = GPRegressor(**UNIT, noise_variance=0.1, n_components=5000, **path).fit(
        *noisy_waves(rng, 9)
    )
    assert gp.coef_.shape == (9,)


def test_weights_divide_the_noise(path):
    gp = GPRegressor(**UNIT, noise_variance=1, **path).fit(
        [[0], [0]], [0, 1], sample_weight=[100, 4]
    )
    assert_allclose(gp.predict([[0]]), 4 / 105)
    assert_allclose(function_variance(gp, [[0]]), 1 / 105)


def test_far_from_the_data_the_prediction_is_the_targets_level(rng, path):
    gp = GPRegressor(**path).fit(rng.normal(size=(150, 2)), 100 + 0.01 * rng.normal(size=150))
    assert gp.predict([[1e9, -1e9]]) == pytest.approx(100, abs=0.01)
    assert gp.novelty([[1e9, -1e9]]) == pytest.approx(1)


def test_each_target_has_its_own_scale(rng, path):
    X, y = noisy_waves(rng, 200)
    Y = np.column_stack([y, 1000 * y + 5, np.full(200, 2.0)])
    gp = GPRegressor(random_state=0, **path).fit(X, Y)
    mean, std = gp.predict(X[:9] + 0.1, return_std=True)
    assert mean.shape == std.shape == gp.predict_interval(X[:9])[0].shape == (9, 3)
    assert_allclose(mean[:, 1], 1000 * mean[:, 0] + 5, rtol=1e-6)
    assert_allclose(std[:, 1], 1000 * std[:, 0], rtol=1e-4)
    assert_allclose(mean[:, 2], 2)
    assert std[:, 2].max() < 1e-5
    assert gp.predict(X[:9], return_cov=True)[1].shape == (9, 9, 3)
    assert gp.sample_y(X[:9], 4).shape == (9, 3, 4)


def test_many_targets_each_get_their_noise(rng):
    X = rng.uniform(-2, 2, (150, 2))
    scales = np.arange(1, 31)
    gp = GPRegressor().fit(X, scales * (waves(X)[:, None] + 0.1 * rng.normal(size=(150, 30))))
    assert_allclose(gp.noise_variance_**0.5, 0.1 * scales, rtol=0.3)


def test_a_query_does_not_depend_on_the_others(rng, path):
    gp = GPRegressor(random_state=0, **path).fit(*noisy_waves(rng, 300))
    Q = np.vstack([[0.3, 0.4], [1e9, 1e9], [-1e308, 1e308], rng.normal(size=(200, 2))])
    together = np.array(gp.predict(Q, return_std=True))
    assert_allclose(together[:, :1], gp.predict(Q[:1], return_std=True), rtol=1e-8)
    assert np.isfinite(together).all()


@pytest.mark.parametrize("correction", ["none", "variance"])
@pytest.mark.parametrize("kind", ["taylor", "fitted"])
def test_chunks_equal_one_fit_of_the_linear_model(rng, correction, kind):
    X, y = noisy_waves(rng, 600)
    features = (
        TaylorFeatures(center=0) if kind == "taylor" else NystroemFeatures(n_components=40).fit(X)
    )
    whole, chunked = (
        GPRegressor(**UNIT, noise_variance=0.01, features=features, correction=correction)
        for _ in "ab"
    )
    whole.fit(X, y)
    for chunk in np.split(np.arange(600), [1, 50, 400]):
        chunked.partial_fit(X[chunk], y[chunk])
    assert_allclose(chunked.predict(X + 0.1, True), whole.predict(X + 0.1, True), atol=1e-8)
    assert_allclose(chunked.coef_, whole.coef_, atol=1e-7)
    assert_allclose(chunked.log_marginal_likelihood_value_, whole.log_marginal_likelihood_value_)


def test_chunks_are_as_accurate_under_the_full_correction(rng):
    (X, y), Q = noisy_waves(rng, 6000, d=3), rng.uniform(-2, 2, (500, 3))
    arguments = UNIT | {"kernel": "matern52", "noise_variance": 0.01, "n_components": 60}
    chunked = GPRegressor(**arguments, random_state=0)
    for chunk in np.split(np.arange(6000), 6):
        chunked.partial_fit(X[chunk], y[chunk])
        assert chunked.choices_["exact"] == (chunk[-1] < 3000)
    whole = GPRegressor(**arguments, random_state=0).fit(X, y)
    assert rmse(chunked.predict(Q), waves(Q)) < 1.03 * rmse(whole.predict(Q), waves(Q))
    assert_allclose(
        function_variance(chunked, Q).mean(), function_variance(whole, Q).mean(), rtol=0.05
    )


def test_the_corrections_know_about_a_gap(rng, path):
    X = (rng.uniform(1.2, 4, 1000) * rng.choice([-1, 1], 1000))[:, None]
    y = np.sin(3 * X[:, 0]) + 0.1 * rng.normal(size=1000)
    arguments = UNIT | {"length_scale": 0.5, "noise_variance": 0.01, "n_components": 32}
    std = (
        function_variance(GPRegressor(**arguments, random_state=0, **path).fit(X, y), [[0]])[0]
        ** 0.5
    )
    exact = dense_gp(RBF(0.5), X, y, 0.01, np.zeros((1, 1)))[1][0, 0] ** 0.5
    assert std < 0.7 * exact if path.get("correction") == "none" else abs(std - exact) < 0.03


@pytest.mark.parametrize(
    ("n_rows", "arguments"),
    [(60, {}), (4000, {"n_neighbors": 4}), (4000, {"correction": "variance"})],
)
@pytest.mark.slow
def test_a_million_queries_stay_within_the_budget(rng, n_rows, arguments):
    gp = GPRegressor(**UNIT, noise_variance=0.01, n_components=16, memory="32MB", **arguments)
    Q = rng.normal(size=(1_000_000, 2))
    gp.fit(*noisy_waves(rng, n_rows)).predict(Q[:9], return_std=True)
    tracemalloc.start()
    mean, std = gp.predict(Q, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - mean.nbytes - std.nbytes < 32e6
    assert_allclose(std[-5:], gp.predict(Q[-5:], return_std=True)[1])


def test_the_covariances_diagonal_is_the_variance(rng, path):
    gp = GPRegressor(calibrate=True, random_state=0, **path).fit(*noisy_waves(rng, 300))
    Q = 2 * rng.normal(size=(60, 2))
    for include_noise in (True, False):
        covariance = gp.predict(Q, return_cov=True, include_noise=include_noise)[1]
        assert_allclose(
            covariance.diagonal(), gp.predict(Q, True, include_noise=include_noise)[1] ** 2
        )
        assert np.linalg.eigvalsh(covariance).min() > -1e-9
