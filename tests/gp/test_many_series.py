"""Many series in one fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phimap
from phimap import GPRegressor
from phimap.compute.engine import Engine
from phimap.gp.series.forecast import forecast

SIZES = np.geomspace(1e-3, 1e6, 12)


def truth(g, t):
    return SIZES[g] * (10 + 0.03 * t * (g % 3 - 1) + 2 * np.sin(np.pi * (t + g) / 6))


@pytest.fixture(scope="module")
def fitted():
    """Series of very different sizes. Two start late or stop early, and two are tiny."""
    spans = {0: (20, 72), 1: (0, 50), 2: (69, 72), 3: (71, 72)}
    g, t = np.array([(g, t) for g in range(12) for t in range(*spans.get(g, (0, 72)))]).T
    y = truth(g, t) + 0.2 * SIZES[g] * np.random.default_rng(0).normal(size=len(g))
    return GPRegressor(time=0, likelihood="auto").fit(t[:, None], y, groups=g), t[:, None], y, g


def test_each_series_is_forecast_on_its_own_scale(fitted):
    gp, g, t = fitted[0], np.arange(12).repeat(12), np.tile(np.arange(72, 84), 12)
    mean, std = gp.predict(t[:, None], True, groups=g)
    errors, is_tiny = np.abs(mean - truth(g, t)), np.isin(g, [2, 3])
    assert_allclose(gp.periods_, [12])
    assert (errors < np.where(is_tiny, 6, 1.2) * SIZES[g]).all()
    assert (errors < 3.5 * std).all()
    assert (std < np.where(is_tiny, 6, 2) * SIZES[g]).all()


@pytest.mark.slow
def test_a_new_series_may_be_any_of_the_known_ones(rng):
    g, t = np.divmod(np.arange(40 * 20), 20)
    levels = rng.normal(5, 2, 40)
    gp = GPRegressor(time=0, likelihood="normal")
    gp.fit(t[:, None], levels[g] + 0.1 * rng.normal(size=800), groups=g)
    assert_allclose(gp.predict([[20]], True), [[levels.mean()], [levels.std()]], rtol=0.08)
    assert_allclose(gp.novelty([[19], [19]], groups=[0, "new"]), [0, 1], atol=0.1)
    assert gp.sample_functions(500, 0)([[20]]).std() == pytest.approx(levels.std(), rel=0.15)
    assert gp.suggest([[0, 30]], n=2).shape == (2, 1)


def test_components_covariance_and_draws_agree_with_the_predictions(fitted):
    gp, Q, g = fitted[0], [[75], [76], [75], [75]], [5, 5, 6, "new"]
    mean, covariance = gp.predict(Q, return_cov=True, groups=g)
    assert_allclose([mean, covariance.diagonal() ** 0.5], gp.predict(Q, True, groups=g))
    assert covariance[0, 1] > 0 == covariance[0, 2] == covariance[2, 3]
    parts = gp.components(Q, groups=g)
    assert list(parts) == ["constant", "trend", "season 12", "group", "kernel"]
    assert_allclose(parts.sum(axis=1)[:3] ** 2, mean[:3], rtol=0.01)
    for draws in gp.sample_y(Q, 500, 0, groups=g), gp.sample_functions(500, 0)(Q, groups=g):
        assert_allclose(draws.mean(axis=1)[:3], mean[:3], rtol=0.01)


def test_new_rows_move_their_own_series_only_and_a_file_keeps_all(fitted, tmp_path):
    phimap.save(fitted[0], tmp_path / "m")
    gp, Q, g = phimap.load(tmp_path / "m"), [[90], [90]], [4, 5]
    assert_allclose(before := gp.predict(Q, groups=g), fitted[0].predict(Q, groups=g), rtol=1e-9)
    t = np.arange(72, 90)
    after = gp.partial_fit(t[:, None], 2 * truth(5, t), groups=5).predict(Q, groups=g)
    assert after[0] == before[0]
    assert after[1] == pytest.approx(2 * truth(5, 90), rel=0.1)
    with pytest.raises(ValueError, match="Censored"):
        gp.partial_fit([[91]], [1], groups=[5], censored=[1])


def test_a_row_that_is_left_out_is_missed_by_the_noise(fitted):
    gp, X, y, g = fitted
    mean, std = gp.leave_one_out(X, y, groups=g)
    assert 0.18 < np.std(((y - mean) / SIZES[g])[g > 3]) < 0.28
    assert 0.7 < np.std(((y - mean) / std)[g > 3]) < 1.2


def test_dask_and_threads_change_nothing(fitted):
    da, (gp, X, y, g) = pytest.importorskip("dask.array"), fitted
    other = GPRegressor(time=0, likelihood="auto", n_jobs=1)
    other.fit(da.from_array(X[::-1], 100), y[::-1], groups=g[::-1])
    assert_allclose(other.predict(X[::9] + 5, groups=g[::9]), gp.predict(X[::9] + 5, groups=g[::9]))


def test_each_series_has_its_own_line_in_another_column_and_its_own_jump(rng):
    g, t = np.divmod(np.arange(3 * 70), 70)
    X = np.c_[rng.uniform(-1, 1, len(t)), t]
    f = (g - 1) * 5 * X[:, 0] + 30 * (g == 1) * (t > 45)
    gp = GPRegressor(time=1).fit(
        X[t < 60], (f + 0.3 * rng.normal(size=len(t)))[t < 60], groups=g[t < 60]
    )
    assert_allclose(gp.predict(X[t >= 60], groups=g[t >= 60]), f[t >= 60], atol=1)


def test_very_long_series_and_constant_ones(rng):
    g, t = np.divmod(np.arange(3 * 3300), 3300)
    f = np.choose(g, [5 + np.sin(t * np.pi / 12), 0, 7])
    y, train = f + 0.1 * (g == 0) * rng.normal(size=len(t)), t < np.where(g, 40, 3270)
    gp = GPRegressor(time=0, likelihood="auto").fit(t[train, None], y[train], groups=g[train])
    asked = ~train & (t < np.where(g, 50, 3300))
    assert_allclose(gp.predict(t[asked, None], groups=g[asked]), f[asked], atol=0.15)


@pytest.mark.parametrize("i", range(4))
def test_the_filters_forecast_is_the_exact_posteriors(fitted, i):
    model = fitted[0]._model.fitted.model(i)
    rows = model.rows.whole()
    z = model.settings.inputs(rows.z[-1, :1] + np.array([[0.9], [0.05], [0.3]]))
    found, exact = forecast(model.settings, rows, z), model.fitted.moments(z, Engine())
    assert_allclose(found.mean, exact.mean, atol=1e-4 * exact.variance.min() ** 0.5)
    assert_allclose(found.variance, exact.variance, rtol=1e-4)
