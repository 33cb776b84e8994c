"""Suggestions, slopes, whole functions and left-out rows, against dense formulas and refits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from phimap import GPRegressor
from phimap.compute.engine import Engine
from phimap.gp.decisions.improvement import log_improvement
from phimap.kernels.stationary import Stationary
from phimap.kernels.waves import Waves
from tests.reference import KERNELS, UNIT, dense_gp, noisy_waves, rmse, waves

BOX = [(-2, 2), (-2, 2)]


def fixed(**arguments):
    return GPRegressor(**UNIT | {"noise_variance": 0.01, "random_state": 0} | arguments)


def skewed(rng, n, likelihood):
    """Columns in odd units, one with a long tail, and a target that suits the likelihood."""
    X = np.c_[rng.lognormal(size=n), 1e6 + 50 * rng.normal(size=n)]
    f = 2 + np.sin(2 * np.log(X[:, 0])) + (X[:, 1] - 1e6) / 100
    noisy = f + 0.1 * rng.normal(size=n)
    targets = {"normal": noisy, "lognormal": np.exp(noisy), "counts": rng.poisson(np.exp(f))}
    return X, targets[likelihood]


@given(st.floats(-30, 8), st.floats(1e-3, 1e3))
def test_log_improvement_is_the_logarithm_of_its_integral(u, deviation):
    scaled = quad(lambda f: f * np.exp(u * f - f * f / 2), 0, 40, points=[0.1, 1, 8])[0]
    expected = np.log(deviation * scaled) + norm.logpdf(u)
    assert log_improvement(np.array(u * deviation), deviation) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_suggestion_has_the_greatest_expected_improvement(rng, sign):
    X, y = noisy_waves(rng, 15)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 30)] * 2), axis=-1).reshape(-1, 2)
    best = (sign * dense_gp(RBF(), X, y, 0.01, X)[0]).max()

    def improvement(Q):
        mean, covariance = dense_gp(RBF(), X, y, 0.01, Q)
        gain, std = sign * mean - best, covariance.diagonal() ** 0.5
        discount = 1 - np.sqrt(0.01 / (0.01 + std**2))  # as in Huang and others (2006)
        return discount * (gain * norm.cdf(gain / std) + std * norm.pdf(gain / std))

    gp, asked = fixed().fit(X, y), {"maximize": sign > 0, "random_state": 0}
    assert_array_equal(gp.suggest(candidates=grid, **asked), grid[[improvement(grid).argmax()]])
    assert improvement(gp.suggest(BOX, **asked)) >= improvement(grid).max()
    assert_array_equal(gp.suggest(BOX, **asked), gp.suggest(BOX, **asked))


def test_a_batch_spreads_out_and_keeps_away_from_pending_rows(rng, path):
    gp = fixed(n_components=20, **path).fit(*noisy_waves(rng, 12))
    first = gp.suggest(BOX, n=3, random_state=0)
    both = np.vstack([first, gp.suggest(BOX, pending=first, n=2, random_state=0)])
    assert both.shape == (5, 2) and (np.abs(both) <= 2).all() and pdist(both).min() > 0.02


@pytest.mark.slow
def test_a_search_from_three_rows_finds_the_minimum(rng):
    def bowl(X):
        return (X[:, 0] / 1000 - 0.3) ** 2 + (X[:, 1] - 5.6) ** 2

    X = rng.uniform([0, 5], [1000, 6], (3, 2))
    for seed in range(12):
        gp = GPRegressor(random_state=0).fit(X, bowl(X))
        X = np.vstack([X, gp.suggest([(0, 1000), (5, 6)], random_state=seed)])
    assert bowl(X).min() < 2e-3


def test_candidates_are_not_repeated_while_others_are_left():
    rows = np.arange(6.0)[:, None]
    gp = fixed().fit(rows[:3], [-5.0, 0, 1])
    chosen = gp.suggest(candidates=np.r_[rows, rows], pending=[[4]], n=3)
    assert sorted(chosen[:2, 0]) == [3, 5] and chosen[2, 0] == 0
    assert gp.suggest([(3.5, 4.5)], candidates=rows).tolist() == [[4]]
    with pytest.raises(ValueError, match="5 different candidates"):
        gp.suggest(candidates=rows, pending=[[4]], n=6)


def test_bounds_go_by_name_and_default_to_the_rows_range(rng):
    X, y = skewed(rng, 150, "normal")
    gp = GPRegressor(random_state=0).fit(pd.DataFrame(X, columns=["dose", "time"]), y)
    assert gp.choices_["warped_columns"] == [0]
    dose, time = gp.suggest({"dose": (2, 2)}, maximize=True, random_state=0)[0]
    assert dose == 2 and X[:, 1].max() - 1e-3 < time <= X[:, 1].max()
    dose, _ = gp.suggest(maximize=True, random_state=0)[0]
    assert np.sin(2 * np.log(dose)) > 0.9


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ([], "each of the 2"),
        ({}, "empty"),
        ([(1, 1), (0, 0)], "empty"),
        ([(0, 1)], "each of the 2"),
        ([(0, 1), (0,)], "each of the 2"),
        ([(0, 1), (2, 1)], "reversed"),
        ([(0, 1), (0, np.inf)], "finite"),
        ([(0, 1), (None, 1)], "finite"),
        ({"dose": (0, 1)}, "'dose', which is no column"),
    ],
)
def test_bad_bounds_are_named(rng, bounds, cause):
    with pytest.raises(ValueError, match=cause):
        fixed().fit(*noisy_waves(rng, 5)).suggest(bounds)


@pytest.mark.parametrize("name", ["rbf", "matern32", "matern52"])
def test_slopes_are_those_of_the_exact_gp(rng, name):
    (X, y), Q = noisy_waves(rng, 40), rng.uniform(-3, 3, (70, 2))
    kernel, h = 3.0 * KERNELS[name]([0.7, 2]), 1e-4
    gp = fixed(kernel=name, length_scale=[0.7, 2], signal_variance=3.0).fit(X, y)
    gradient, std = gp.predict_gradient(Q, return_std=True)
    for j, step in enumerate(h * np.eye(2)):
        mean, covariance = dense_gp(kernel, X, y, 0.01, np.r_[Q + step, Q - step])
        difference = np.c_[np.eye(70), -np.eye(70)] / (2 * h)
        assert_allclose(gradient[:, j], difference @ mean, atol=1e-5)
        assert_allclose(std[:, j] ** 2, np.diag(difference @ covariance @ difference.T), rtol=0.05)


def test_slopes_of_every_path_are_near_the_truth_and_say_how_near(rng, path):
    (X, y), Q = noisy_waves(rng, 500), rng.uniform(-1.8, 1.8, (60, 2))
    gradient, std = fixed(n_components=40, **path).fit(X, y).predict_gradient(Q, True)
    truth = np.array([(waves(Q + h) - waves(Q - h)) / 2e-6 for h in 1e-6 * np.eye(2)]).T
    assert rmse(gradient, truth) < 0.15 and 0.5 < rmse((gradient - truth) / std, 0) < 2


@pytest.mark.parametrize("likelihood", ["normal", "lognormal", "counts"])
def test_slopes_and_functions_pass_through_the_input_map_and_the_link(rng, likelihood):
    X, y = skewed(rng, 150, likelihood)
    gp, Q = GPRegressor(likelihood=likelihood, random_state=0).fit(X, y), np.add(X[:12], [0.01, 1])
    (gradient, spread), functions = gp.predict_gradient(Q, True), gp.sample_functions(2000, 0)
    for j, step in enumerate(np.diag([1e-4, 1e-2])):
        expected = (gp.predict(Q + step) - gp.predict(Q - step)) / (2 * step[j])
        assert_allclose(gradient[:, j], expected, atol=1e-2 * np.abs(expected).max())
        inputs = gp._model.settings.inputs  # the rough term's slope is that over a longer step
        step = 0.1 * np.minimum(inputs.length_scales(), inputs.scaling.scale) * (step > 0)
        drawn = (functions(Q + step) - functions(Q - step)) / (2 * step[j])
        assert np.median(drawn.std(axis=1) / spread[:, j]) == pytest.approx(1, abs=0.2)
    mean, std = gp.predict(Q, return_std=True, include_noise=False)
    assert_allclose((functions(Q).mean(axis=1) - mean) / std, 0, atol=0.15)
    assert_allclose(functions(Q).std(axis=1), std, rtol=0.12)


def test_a_kernel_with_no_slopes_says_so(rng):
    with pytest.warns(UserWarning, match="no slope"):
        fixed(kernel="matern12").fit(*noisy_waves(rng, 9)).predict_gradient([[0, 0]], True)


@pytest.mark.parametrize("name", KERNELS)
def test_waves_have_the_kernels_covariance_down_to_short_distances(rng, name):
    kernel = Stationary((name, name), np.array([0.7, 0.3]), np.array([[1, 0.5, 0.1], [4, 4, 4]]))
    z = np.r_[0, np.geomspace(1e-4, 3, 9)][:, None] * [1.0, -1, 2]
    f = Waves.draw(kernel, 1024, 2000, rng)(z, Engine())
    terms = zip(kernel.weights, kernel.stretch, strict=True)
    expected = 2 - 2 * sum(w * KERNELS[name](1 / s)(z[:1], z[1:])[0] for w, s in terms)
    assert_allclose(((f[1:] - f[0]) ** 2).mean(axis=1), expected, rtol=0.2)


def test_functions_have_the_predicted_mean_and_covariance(rng, path):
    (X, y), Q = noisy_waves(rng, 80), np.array([[0, 0], [0.1, 0], [3, 3], [3, 3.2], [40, 0]])
    gp = fixed(n_components=20, **path).fit(X, y)
    mean, covariance = gp.predict(Q[:4], return_cov=True, include_noise=False)
    functions, std = gp.sample_functions(3000, random_state=0), covariance.diagonal() ** 0.5
    samples = functions(Q)[:4]
    assert_allclose((samples.mean(axis=1) - mean) / std, 0, atol=0.08)
    assert_allclose((np.cov(samples) - covariance) / np.outer(std, std), 0, atol=0.16)
    gp.fit(X, -y)
    assert_allclose(pickle.loads(pickle.dumps(functions))(Q[1:2]), samples[1:2], atol=1e-7)


def test_many_queries_are_sampled_in_memory_in_step_with_them(rng):
    X, y = noisy_waves(rng, 30)
    gp, Q = fixed().fit(X, np.c_[y, -y]), rng.uniform(-2, 2, (10_001, 2))
    tracemalloc.start()
    samples = gp.sample_y(Q, 8, random_state=0, include_noise=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    mean, std = gp.predict(Q, return_std=True)
    assert samples.shape == (10_001, 2, 8) and peak < 100e6
    assert ((samples - mean[..., None]) / std[..., None]).std() == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="kernel object"):
        GPRegressor(RBF() + WhiteKernel()).fit(X, y).sample_functions()


def test_leaving_out_equals_refitting_without_the_row_and_its_copies(rng, path):
    X, y = noisy_waves(rng, 150)
    X[1], X[2], y[2] = X[0], X[0], y[0]  # a second measurement, and a copy
    features = fixed(n_components=25).fit(X, y).features_
    gp = GPRegressor(signal_variance=1.0, noise_variance=0.01, prior_mean=0.0, features=features)
    mean, std = gp.set_params(**path).fit(X, y).leave_one_out(X, y)
    tolerance = 0.2 if "n_neighbors" in path else 1e-6
    for i in (0, 1, 2, cdist(X, [[2, 2]]).argmin(), 149):
        rest = (X[i] != X).any(axis=1) | (y != y[i])
        expected = gp.fit(X[rest], y[rest]).predict(X[[i]], return_std=True)
        assert_allclose([[mean[i]], [std[i]]], expected, atol=tolerance * std[i])


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["normal", "lognormal", "counts"])
def test_left_out_errors_are_those_of_new_rows(rng, likelihood):
    X, y = skewed(rng, 900, likelihood)
    X[1:40] = X[0]
    y[1:40] = y[0] + np.arange(39) % 3 * (1 if likelihood == "counts" else 0.05)
    gp = GPRegressor(likelihood=likelihood, random_state=0).fit(X[:200], y[:200])
    mean, std = gp.leave_one_out(X[:200], y[:200])
    assert rmse((mean - y[:200])[40:] / std[40:], 0) == pytest.approx(1, abs=0.3)
    assert np.corrcoef(mean[:40], y[:40])[0, 1] < 0  # a high row leaves lower ones behind
    assert rmse(mean, y[:200]) > rmse(gp.predict(X[:200]), y[:200])
    with pytest.raises(ValueError, match="None of these rows"):
        gp.leave_one_out(X[200:], y[200:])


def test_a_long_batch_is_searched_under_fewer_draws_that_stay_exact(rng):
    from phimap.compute.engine import Engine
    from phimap.gp.posteriors.base import Observed

    X = rng.uniform(size=(20, 2))
    model = GPRegressor().fit(X, np.sin(3 * X).sum(axis=1))._model
    z, asked = (model.settings.inputs(rng.uniform(size=(n, 2))) for n in (380, 5))
    first = model.fitted.surrogate(Engine())

    def rows(which):
        return [Observed(z[which], z[which, :1], np.full(len(z[which]), 0.1))] * 16

    at_once = first.given(rows(slice(None)))(asked)
    in_turn = first.given(rows(slice(379))).given(rows(slice(379, None)))(asked)
    assert (at_once.shape[1], in_turn.shape[1]) == (16, 4)
    assert_allclose(in_turn, at_once[:, :4], atol=1e-9)
