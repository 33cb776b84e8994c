"""The parts of φ, the priors, and the average over settings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel
from sklearn.preprocessing import FunctionTransformer

import phimap
from phimap import GPRegressor
from phimap.compute.engine import Engine
from tests.reference import KERNELS, UNIT, coverage, dense_gp, noisy_waves, rmse, waves


@pytest.mark.parametrize("arguments", [{}, {"n_neighbors": 79}], ids=["exact", "local"])
def test_a_linear_trend_is_the_textbook_gp_with_one_more_term(rng, arguments, request):
    if arguments:
        request.getfixturevalue("local")
    (X, y), Q = noisy_waves(rng, 80), np.array([[0.3, 0.2], [1, -1], [0, 40]])
    gp = GPRegressor(**UNIT, noise_variance=0.01, trend="linear", n_components=20, **arguments)
    gp.fit(X, y + X[:, 1])

    def psi(a):
        return gp.features_.transform(a)[:, -2:]

    def kernel(a, b=None):
        return KERNELS["rbf"](1.0)(a, b) + psi(a) @ psi(a if b is None else b).T

    mean, covariance = dense_gp(kernel, X, y + X[:, 1], 0.01, Q)
    ours = gp.predict(Q, return_cov=True, include_noise=False)
    assert_allclose(ours[0], mean, atol=2e-2 if arguments else 1e-8)
    assert_allclose(ours[1], covariance, rtol=1e-2 if arguments else 1e-7, atol=1e-4)
    assert mean[2] > 30


def test_a_transformers_columns_join_phi(rng, path, tmp_path):
    X = pd.DataFrame(rng.uniform(0, 3, (80, 2)), columns=["a", "b"])
    y = 2 * X["a"] ** 2 + np.sin(3 * X["b"]) + 0.05 * rng.normal(size=80)
    square = FunctionTransformer(lambda frame: frame[["a"]] ** 2)
    gp = GPRegressor("rbf", trend=square, random_state=0, **path).fit(X, y)
    far = pd.DataFrame({"a": [30.0], "b": [1.0]})
    assert gp.predict(far) == pytest.approx(1800, rel=0.02)
    assert list(gp.components(far)) == ["constant", "transformer", "kernel"]
    if "correction" in path and path["correction"] in ("none", "variance"):
        assert_allclose(gp.predict(X), gp.prior_mean_ + gp.features_.transform(X) @ gp.coef_)
    with pytest.raises((TypeError, ValueError), match="FunctionTransformer"):
        phimap.save(gp, tmp_path / "m")


@pytest.fixture(scope="module")
def additive():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (200, 5)), columns=[*"abcd", "kernel"])
    X["e"] = rng.integers(0, 2, 200)
    effects = {"a": np.sin(3 * X["a"]), "b": X["b"] / 2, "c": np.abs(X["c"]), "e": 1.0 * X["e"]}
    y = sum(effects.values()) + 0.2 * rng.normal(size=200)
    return GPRegressor().fit(X, y), X, effects


def test_components_add_up_and_find_each_columns_effect(additive):
    gp, X, effects = additive
    found = gp.components(X)
    assert_allclose(found.sum(axis=1), gp.predict(X))
    assert {"constant", "kernel", "kernel (column)", *"abcde"} <= set(found)
    moved = gp.components(X.assign(b=X["b"] / 2)) != found
    assert set(found.columns[moved.any()]) == {"b", "kernel"}
    assert np.std(found["b"] - effects["b"]) < 0.3 * np.std(effects["b"])
    assert set(np.argsort(gp.length_scale_)[-2:]) == {3, 4}


def test_far_away_the_parts_fade_and_leave_their_variance(additive):
    gp, X, _ = additive
    far = X[:2].assign(d=[1e3, -1e9])
    far[["a", "b", "c"]] = 1e5
    mean, std = gp.predict(far, return_std=True)
    assert_allclose(mean, gp.prior_mean_)
    assert_allclose(std**2, gp.signal_variance_ + gp.noise_variance_)
    assert std.min() > np.std(gp.predict(X))
    assert_allclose(gp.novelty(far), 1)


def test_the_average_is_the_mixture_of_its_draws(rng, tmp_path):
    (X, y), Q = noisy_waves(rng, 15), rng.normal(size=(4, 2))
    gp = GPRegressor().fit(X, y)
    settings, each = gp._model.settings, []
    for draw in settings.draws:
        own = replace(settings, kernel=draw.kernel)
        own = replace(own, parts=replace(settings.parts, deviations=draw.deviations))
        C = own.covariance(settings.inputs(np.vstack([X, Q])))
        gain = np.linalg.solve(
            C[:15, :15] + draw.noise * settings.noise * np.eye(15), C[:15, 15:]
        ).T
        each.append((gain @ (y - gp.prior_mean_), C[15:, 15:] - gain @ C[:15, 15:]))
    means, covariances = map(np.array, zip(*each, strict=True))
    mean, covariance = gp.predict(Q, return_cov=True, include_noise=False)
    assert len(each) == gp.choices_["draws"] == 16
    assert_allclose(mean, gp.prior_mean_ + means.mean(axis=0))
    expected = settings.amplitude**2 * covariances.mean(axis=0) + np.cov(means.T, ddof=0)
    assert_allclose(covariance, expected, atol=1e-10)
    phimap.save(gp, tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict(Q, True), gp.predict(Q, True))


@pytest.mark.parametrize(
    ("n", "d", "seeds", "least"), [(20, 5, 20, 0.9), (150, 302, 3, 0.88), (100, 102, 4, 0.88)]
)
@pytest.mark.slow
def test_intervals_hold_on_few_rows_for_the_columns(n, d, seeds, least):
    covered = []
    for rng in map(np.random.default_rng, range(seeds)):
        X = rng.normal(size=(n + 400, d))
        y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=len(X))
        covered.append(coverage(GPRegressor(random_state=0).fit(X[:n], y[:n]), X[n:], y[n:]))
    assert least < np.mean(covered) < 0.995


def test_on_a_noiseless_grid_the_rough_terms_vanish(rng):
    X = np.stack(np.meshgrid(np.linspace(0, 1, 12), np.linspace(0, 5, 12)), -1).reshape(-1, 2)
    Q = rng.uniform(0, [1, 5], (300, 2))
    y, truth = (np.sin(5 * a) * np.cos(1.3 * b) + 0.2 * b for a, b in (X.T, Q.T))
    auto = GPRegressor().fit(X, y)
    assert rmse(auto.predict(Q), truth) < 5e-5
    assert coverage(auto, Q, truth) > 0.75  # The error bars are at the floor that rounding sets.


def test_a_warm_start_is_not_bound_by_what_a_few_rows_showed(rng):
    (X, y), warm = noisy_waves(rng, 60, noise=0), GPRegressor(warm_start=True)
    warm.fit(X[:6], y[:6]).fit(X, y)
    assert rmse(warm.predict(0.9 * X), waves(0.9 * X)) < 0.03


@pytest.mark.slow
def test_the_rough_term_finds_a_sharp_interaction(rng):
    X = rng.uniform(size=(1800, 8))
    f, noise = 2.0 * ((X[:, 0] > 0.6) & (X[:, 1] < 0.5)), 0.5 * rng.normal(size=800)
    auto, smooth = (GPRegressor(k).fit(X[:800], f[:800] + noise) for k in ("auto", "matern52"))
    assert rmse(auto.predict(X[800:]), f[800:]) < 0.9 * rmse(smooth.predict(X[800:]), f[800:])


def test_a_mistyped_cell_is_named_and_does_no_harm(rng):
    (X, y), (Q, truth) = noisy_waves(rng, 200), noisy_waves(rng, 300, noise=0)
    X[17, 0] = 123456.7
    with pytest.warns(UserWarning, match=r"123456\.7 in column 0 of row 17"):
        gp = GPRegressor().fit(X, y)
    assert rmse(gp.predict(Q), truth) < 0.06


def test_a_kernel_that_measures_from_zero_fits_far_columns_as_if_centred(rng):
    X = rng.uniform(0, 3000, (650, 2))
    y = X @ [1e-3, -2e-3] + 0.2 * rng.normal(size=650)
    X += [500_000, 4_200_000]
    gp = GPRegressor(DotProduct() + WhiteKernel()).fit(X[:150], y[:150])
    assert rmse(gp.predict(X[150:]), y[150:]) < 0.22
    assert coverage(gp, X[150:], y[150:]) > 0.88


def test_calibration_fades_only_where_the_whole_prior_variance_is_left(additive):
    gp, X, _ = additive
    settings = gp._model.settings
    far = gp._model.fitted.moments(settings.inputs(X.to_numpy()[:1] + 1e6), Engine())
    assert settings.prior_variance > 1.01
    assert settings.relative(far).variance == pytest.approx(1)


@pytest.mark.slow
def test_a_few_huge_targets_do_not_drive_the_noise_to_zero(rng):
    """Relatives have nearly the same columns, and most spend next to nothing."""
    X = rng.normal(size=(500, 6)).repeat(4, axis=0) + 0.05 * rng.normal(size=(2000, 6))
    expected = np.exp(0.5 * X[:, 0] + 2)
    y = expected * rng.lognormal(-2, 2, 2000)
    for seed in range(3):
        gp = GPRegressor(likelihood="normal", random_state=seed).fit(X[1::2], y[1::2])
        assert gp.noise_variance_ > 0.7 * y[1::2].var()
        gp = GPRegressor(random_state=seed).fit(X[1::2], y[1::2])
        assert rmse(gp.predict(X[::2]), expected[::2]) < rmse(y[1::2].mean(), expected[::2])
