"""Trends, seasons, forecasts and maps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

import phimap
from phimap import GPRegressor
from phimap.features.parts.columns import Constant, Lines
from phimap.features.parts.series import Jumps, Season
from phimap.gp.kalman.model import PRIORS, Form, log_likelihoods
from phimap.gp.periods import propose_periods, spacing
from phimap.gp.posteriors.base import Observed
from tests.reference import coverage, rmse


def monthly(rng, n):
    t = np.arange(n, dtype=float)
    season = 3 * np.sin(2 * np.pi * t / 12) + np.cos(2 * np.pi * t / 4)
    return t[:, None], 0.1 * t + season + 0.3 * rng.normal(size=n), season


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(3, 40), st.floats(1e-3, 1e6), st.floats(0.5, 1))
def test_a_period_is_proposed_whatever_its_length_its_unit_and_the_gaps(period, unit, share):
    rng = np.random.default_rng(0)
    t = np.flatnonzero(rng.random(900) < share)
    y = np.sin(2 * np.pi * t / period) + 0.01 * t + 0.3 * rng.normal(size=len(t))
    found = [each.period for each in propose_periods(unit * t, y, None, is_date=False)]
    assert min(abs(np.array(found) / unit - period)) < 0.3 * period**2 / 900


def test_months_are_a_twelfth_of_a_year_apart():
    days = (pd.date_range("2001-01-01", periods=80, freq="MS") - pd.Timestamp(0)).days
    assert spacing(np.delete(days, [7, 8, 30])) == pytest.approx(365.25 / 12, abs=0.01)


@pytest.fixture(scope="module")
def fitted():
    X, y, season = monthly(np.random.default_rng(0), 96)
    return GPRegressor(time=0).fit(X[:72], y[:72]), X, y, season


def test_a_trend_and_a_season_go_on(fitted):
    gp, X, y, season = fitted
    assert gp.periods_.tolist() == [12]
    assert rmse(gp.predict(X[72:]), y[72:]) < 0.5
    assert coverage(gp, X[72:], y[72:]) > 0.9
    parts = gp.components(X)
    assert list(parts) == ["constant", "trend", "season 12", "kernel"]
    assert rmse(parts["season 12"], season) < 0.2
    assert np.polyfit(X[:, 0], parts["trend"], 1)[0] == pytest.approx(0.1, rel=0.1)


def test_intervals_widen_with_the_distance_ahead(fitted, tmp_path):
    ahead = 72 + 12 * np.arange(30.0)[:, None]
    mean, std = fitted[0].predict(ahead, return_std=True)
    assert (np.diff(std) > 0).all()
    phimap.save(fitted[0], tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict(ahead, True), (mean, std))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 2))
def test_the_filter_has_the_likelihood_of_the_dense_gp_with_the_same_kernel(seed, n_targets):
    rng = np.random.default_rng(seed)
    u, Y = np.sort(rng.integers(0, 60, (40, 1)) / 20, axis=0), rng.normal(size=(40, n_targets))
    line = Lines("slope", False, np.zeros(1, int), np.ones(1), np.ones(1))
    parts = (
        Constant(False),
        line,
        Season(0, 0.6, np.array([10.0, 20])),
        Jumps(0, -np.ones(1), np.ones(1)),
    )
    form, scores, own = (
        Form(parts, 0.05, 3.0),
        rng.normal(size=(len(PRIORS), 3)),
        rng.uniform(1, 2, 40),
    )
    found, multiples = log_likelihoods(form, scores, Observed(u, Y, own))
    draws, psi, gaps = form.settings(scores), form.features(u), np.abs(u - u.T)
    for i in range(3):
        variances, rates = (each[:, i] for each in draws.states())
        C = np.einsum("ip,jp,ijp->ij", psi * variances, psi, np.exp(-gaps[:, :, None] * rates))
        # The kernel that predicts keeps a season's fixed shape apart from its drift.
        fixed = psi[:, -len(draws.of_parts) :]
        predicting = draws.kernel_at(i)(u) + fixed * draws.of_parts[:, i] @ fixed.T
        assert_allclose(C, predicting, atol=0.1 * draws.drifting[:, i].sum())
        C += np.diag(own * draws.noise[i])
        given_first = C[1:, 1:] - np.outer(C[0, 1:], C[0, 1:]) / C[0, 0]
        expected = sum(
            multivariate_normal(C[0, 1:] / C[0, 0] * y[0], times * given_first).logpdf(y[1:])
            for y, times in zip(Y.T, multiples[:, i], strict=True)
        )
        assert found[i] - 39 * n_targets * (1 + np.log(2 * np.pi)) / 2 == pytest.approx(expected)


def test_the_kernel_has_the_changes_of_a_walk_and_of_a_damped_slope():
    draws = Form((Constant(False),), 1.0, 1e3).settings(np.zeros((len(PRIORS), 1)))
    own, gap = {name: np.exp(mean) for name, (mean, _) in PRIORS.items()}, np.arange(1.0, 40)
    expected = own["level"] * gap
    for variance, time in ((own["slope"], own["slope's time"]), (own["slow slope"], 1e3)):
        expected += 2 * variance * time**2 * (gap / time + np.expm1(-gap / time))
    expected -= 2 * own["short term"] * np.expm1(-gap / own["short term's time"])
    kernel = draws.kernel_at(0)
    assert_allclose(
        2 * (kernel.variance - kernel(np.zeros((1, 1)), gap[:, None])[0]), expected, 0.01
    )


def days(n):
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=n)})


@pytest.mark.parametrize("likelihood", ["normal", "auto"])
@pytest.mark.parametrize(("n_after", "after", "later"), [(40, 80, 80), (40, 0, 0), (1, 200, 50)])
def test_a_jump_or_a_spike_is_no_trend(rng, likelihood, n_after, after, later):
    y, X = np.r_[50 + rng.normal(size=80), after * (1 + rng.normal(size=n_after) / 80)], days(500)
    gp = GPRegressor(time="day", likelihood=likelihood).fit(X[: len(y)], y)
    assert gp.predict(X[-1:]) == pytest.approx(later, abs=6)
    assert likelihood == "normal" or gp.predict_interval(X)[0].min() >= 0


@pytest.mark.parametrize("effect", [lambda x: 3 * x, lambda x: 3 * x**2], ids=["line", "curve"])
def test_a_jump_is_no_trend_beside_another_column(rng, effect):
    X = np.c_[rng.uniform(-2, 2, 330), np.arange(330.0)]
    truth = np.where(X[:, 1] < 280, 50, 80) + effect(X[:, 0])
    model = GPRegressor(time=1).fit(X[:300], truth[:300] + rng.normal(size=300))
    assert_allclose(model.predict(X[300:]), truth[300:], atol=4)


def test_each_of_several_targets_has_its_season_and_its_jump(rng):
    t = np.arange(190.0)
    truth = np.c_[np.sin(2 * np.pi * t / 7), np.sin(2 * np.pi * t / 17), 8.0 * (t > 135)]
    Y = truth + 0.1 * rng.normal(size=truth.shape)
    gp = GPRegressor(time=0).fit(t[:150, None], Y[:150])
    assert_allclose(gp.periods_, [7, 17], atol=0.2)
    assert_allclose(gp.predict(t[150:, None]), truth[150:], atol=0.4)


def test_intermittent_demand_is_forecast_at_its_mean():
    X, ratios = pd.DataFrame({"month": pd.date_range("2020-01-01", periods=48, freq="MS")}), []
    for rng in map(np.random.default_rng, range(12)):
        y = (rng.random(36) < 0.3) * rng.integers(1, 16, 36)
        ratios.append(
            GPRegressor(time=0, likelihood="auto").fit(X[:36], y).predict(X[36:]) / y.mean()
        )
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.3)
    assert np.max(ratios) < 2


def test_the_first_of_the_month_has_its_own_effect(rng, tmp_path):
    X = days(400)
    expected = 100 + 150 * (X["day"].dt.day == 1)
    gp = GPRegressor(time=0, likelihood="auto").fit(
        X[:250], (expected + rng.normal(size=400))[:250]
    )
    phimap.save(gp, tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict(X[250:]), expected[250:], rtol=0.03)
    assert np.ptp(gp.components(X)["calendar"]) > 50


def test_an_amounts_samples_functions_density_and_intervals_agree(rng):
    X, y, _ = monthly(rng, 60)
    gp, Q = GPRegressor(time=0, likelihood="auto").fit(X, (4 + y) ** 2), np.c_[[30.5, 60, 61, 80]]
    assert gp.likelihood_ == "sqrt"
    samples, (mean, covariance) = gp.sample_y(Q, 40_000, 0, True), gp.predict(Q, False, True)
    assert_allclose(samples.mean(axis=1), mean, rtol=0.005)
    assert_allclose(
        np.corrcoef(samples)[1, 2],
        covariance[1, 2] / samples[1].std() / samples[2].std(),
        atol=0.02,
    )
    assert_allclose(np.quantile(samples, [0.025, 0.975], axis=1), gp.predict_interval(Q), rtol=0.02)
    grid = np.linspace(0.1, 600, 3000)
    density = np.exp(gp.log_density(np.full((3000, 1), 80), grid))
    assert np.trapezoid(density * grid, grid) == pytest.approx(mean[3], rel=1e-3)
    drawn = gp.sample_functions(3000, 0)(Q).std(axis=1)
    assert_allclose(drawn, gp.predict(Q, True, include_noise=False)[1], rtol=0.2)


def test_later_rows_move_a_forecast_and_a_left_out_row_has_no_say(rng):
    X, y, _ = monthly(rng, 72)
    gp = GPRegressor(time=0).fit(X[:60], y[:60])
    before = gp.predict(X[60:61], return_std=True, include_noise=True)
    gp.partial_fit(X[60:61], y[60:61] + 1)
    assert gp.leave_one_out(X[:61], np.r_[y[:60], y[60] + 1])[0][60] == pytest.approx(before[0][0])
    assert gp.predict(X[60:61]) > before[0]


def test_tensors_give_the_same_forecast(rng):
    pytest.importorskip("torch")
    X, y, _ = monthly(rng, 60)
    fits = (GPRegressor(time=0, device=d).fit(X[:48], y[:48]) for d in ("cpu", "_tensors"))
    assert_allclose(*(gp.predict(X, return_std=True) for gp in fits), atol=1e-5)


def test_forecasts_from_earlier_origins_widen_a_bar_that_they_miss():
    t = np.arange(120.0)[:, None]
    y = np.abs(t[:, 0] % 70 - 35) + 0.01 * np.random.default_rng(0).normal(size=120)
    plain, calibrated = (
        GPRegressor("rbf", time=0, periods=None, calibrate=each).fit(t, y)
        for each in (False, "auto")
    )
    wide, narrow = (gp.predict([[130.0], [140.0]], True)[1] ** 2 for gp in (calibrated, plain))
    assert 0 < wide[0] - narrow[0] < wide[1] - narrow[1]
    calibrated.partial_fit(t[-10:] + 10, y[50:60])
    assert calibrated.predict([[130.0]], True)[1] ** 2 < wide[0]


@pytest.mark.parametrize("kind", ["noise", "walk", "line"])
def test_a_series_with_no_season_gets_none(kind):
    for rng in map(np.random.default_rng, range(3)):
        t, noise = np.arange(100.0), rng.normal(size=100)
        y = {"noise": noise, "walk": noise.cumsum(), "line": t + noise}[kind]
        assert not len(GPRegressor(time=0).fit(t[:, None], y).periods_)


def test_dates_of_any_unit_give_the_same_and_the_calendars_period(rng):
    _, y, _ = monthly(rng, 60)
    dates = pd.DataFrame({"when": pd.date_range("2001-01-01", periods=60, freq="MS")})
    each = [GPRegressor(time="when").fit(dates.astype(f"datetime64[{u}]"), y) for u in ("s", "ns")]
    assert each[0].periods_.tolist() == [365.25]
    assert_allclose(each[0].predict(dates), each[1].predict(dates))


def test_uneven_and_repeated_times_work_beside_another_column(rng):
    t, x = np.sort(rng.uniform(0, 100, 130)).repeat(2), rng.normal(size=260)
    f = 0.05 * t + np.sin(2 * np.pi * t / 7.3) + np.tanh(2 * x)
    X, y = np.column_stack([x, t]), f + 0.1 * rng.normal(size=260)
    gp = GPRegressor(time=-1).fit(X[:220], y[:220])
    assert_allclose(gp.periods_, [7.3], rtol=0.01)
    assert rmse(gp.predict(X[220:]), f[220:]) < 0.2


@pytest.mark.parametrize("correction", ["full", "cells", "variance"])
@pytest.mark.slow
def test_a_long_series_has_its_day_and_its_week(rng, correction):
    t = np.arange(5000.0)
    f = np.sin(2 * np.pi * t / 24) + 0.7 * (t % 168 >= 120) + 2e-4 * t
    y = f + 0.3 * rng.normal(size=5000)
    gp = GPRegressor(time=0, correction=correction, random_state=0).fit(t[:4500, None], y[:4500])
    assert gp.periods_.tolist() == [24, 168]
    assert rmse(gp.predict(t[4500:, None]), f[4500:]) < 0.15
    assert coverage(gp, t[4500:, None], y[4500:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["normal", "auto"])
def test_growth_is_forecast_with_honest_intervals(likelihood, rng):
    t = np.arange(600.0)[:, None]
    y = np.exp(t[:, 0] / 150) * (1 + 0.03 * rng.normal(size=600))
    gp = GPRegressor(time=0, likelihood=likelihood).fit(t[:500], y[:500])
    low, high = gp.predict_interval(t[500:])
    assert coverage(gp, t[500:], y[500:]) > 0.85 and np.median((high - low) / y[500:]) < 1


@pytest.mark.slow
def test_a_rough_map_keeps_a_rough_kernel_and_fills_a_hole(rng):
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(256)] * 2))
    spectrum = np.exp(-((2 * waves) ** 2) * 4) / (waves + 1 / 256) ** 1.5  # blurred, as by a sensor
    field = (
        np.fft.ifft2(spectrum * np.fft.fft2(rng.normal(size=(256, 256)))).real[:110, :110].ravel()
    )
    X = np.argwhere(np.ones((110, 110))) * 1.0
    hole = (X % 55 // 20 == 1).all(axis=1)
    auto, rough = (
        GPRegressor(k, random_state=0).fit(X[~hole], field[~hole]) for k in ("auto", "matern12")
    )
    errors = [rmse(gp.predict(X[hole]), field[hole]) for gp in (auto, rough)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"time": 2}, "index from 0 to 0"),
        ({"time": "when"}, "X has no names"),
        ({"periods": 12}, "Name it with time="),
        ({"time": 0, "periods": [12, -1]}, "periods"),
        ({"time": 0, "length_scale": 1.0}, "Leave out length_scale"),
    ],
)
def test_arguments_that_make_no_series_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor(**arguments).fit([[0.0], [1], [2]], [1, 2, 3])


@pytest.mark.parametrize("t", [[0.0], [0, 1], [0, 1, 2], [5, 5, 5]])
@pytest.mark.parametrize("periods", ["auto", 12])
def test_the_shortest_series_have_finite_forecasts(t, periods):
    gp = GPRegressor(time=0, periods=periods).fit(np.c_[t], np.arange(len(t)) ** 2)
    assert np.isfinite(gp.predict([[7.0]], return_std=True)).all()


def test_a_model_whose_forecasts_were_right_is_not_widened(fitted):
    gp, X, *_ = fitted
    assert_allclose(gp._horizon.added(gp._model.settings.inputs(X)[:, 0]), 0)


@pytest.mark.slow
def test_a_long_series_does_not_carry_its_last_wiggle_on(rng):
    t = np.arange(3000.0)[:, None]
    level = lfilter([1], [1, -0.995], 0.1 * rng.normal(size=3000))
    y = level + np.sin(t[:, 0] * np.pi / 12) + 0.1 * rng.normal(size=3000)
    trend = GPRegressor(time=0, random_state=0).fit(t, y).components([[3000], [3600]])["trend"]
    assert abs(trend[1] - trend[0]) < level.std()
