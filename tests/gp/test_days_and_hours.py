"""The seasonal kernel, the windows that predict with it, holidays, and zeros."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import phimap
from phimap import GPRegressor
from phimap.gp.posteriors import windows
from phimap.gp.questions.future import Future, usual_horizon
from phimap.gp.rows import Rows
from tests.reference import coverage, rmse


def dated(start, n, step="D"):
    return pd.DataFrame({"t": pd.date_range(start, periods=n, freq=step)})


@pytest.fixture(scope="module")
def load():
    """Six weeks of hours, whose profile is another at weekends, and the week after them."""
    rng, X = np.random.default_rng(0), dated("2024-01-01", 1176, "h")
    hour, is_weekend = X.t.dt.hour, X.t.dt.day_of_week > 4
    X["heat"] = np.sin(np.arange(1176) / 37) + 0.3 * rng.normal(size=1176)
    f = 50 + np.where(is_weekend, 5 * np.sin(hour / 24 * np.pi), 20.0 * hour.between(8, 17))
    f = (f + 4 * X.heat**2).to_numpy()
    y = f + rng.normal(size=1176)
    return GPRegressor(time="t").fit(X[:1008], y[:1008]), X, y, f


def test_a_profile_differs_at_weekends_and_bends_with_a_column(load, tmp_path):
    gp, X, y, f = load
    assert gp.periods_.tolist() == [1, 7] and rmse(gp.predict(X[1008:]), f[1008:]) < 1
    assert 0.88 < coverage(gp, X[1008:], y[1008:]) <= 1
    parts = gp.components(X)
    assert_allclose(parts.sum(axis=1), gp.predict(X), rtol=0.04)
    assert (
        rmse(*(v - v.mean() for v in (parts.filter(like="season").sum(axis=1), f))) < 0.4 * f.std()
    )
    phimap.save(gp, tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict(X, True), gp.predict(X, True))


def test_windows_are_nearly_the_dense_gp_and_no_query_depends_on_another(load, monkeypatch):
    gp, X, y, _ = load
    model, Q = gp._model, X[5::40]
    z, (rows, Y, noise) = model.settings.inputs(gp._asked(Q).X), model.rows.whole()
    C = model.settings.covariance(np.r_[rows, z])
    dense = C[1008:, :1008] @ np.linalg.solve(C[:1008, :1008] + np.diag(noise), Y)
    monkeypatch.setattr(windows, "CONTEXT", 600)
    found = model.conditioned(engine := gp._asked(Q).engine).fitted.moments(z, engine)
    assert rmse(found.mean, dense) < 0.5 * np.sqrt(noise[0])
    assert_allclose(gp.predict(Q)[::3], gp.predict(Q[::3]))
    assert 0.8 < rmse(gp.leave_one_out(X[:1008], y[:1008])[0], y[:1008]) < 1.4


def test_functions_ahead_have_the_joint_covariance(load):
    gp, Q = load[0], load[1][1010::50]
    mean, covariance = gp.predict(Q, return_cov=True, include_noise=False)
    drawn = gp.sample_functions(2000, 0)(Q)
    assert_allclose(drawn.mean(axis=1), mean, atol=0.1)
    assert_allclose(np.cov(drawn), covariance, atol=0.3 * covariance.max())


@given(st.integers(30, 3000), st.integers(1, 400), st.integers(0, 9))
def test_a_block_is_in_order_of_time_with_no_row_twice(n, steps, seed):
    rng = np.random.default_rng(seed)
    X = rng.permutation(np.cumsum(rng.choice([0, 1, 1, 1, 9], (n, 1)), axis=0) / 24)
    question = Future.of(X[:, 0], 0, steps, (), True)
    for block in question.blocks(Rows(X, X, np.ones(n)), X, 3, 64, rng):
        assert len(set(block)) == len(block) == min(n, 64) and (np.diff(X[block, 0]) >= 0).all()


def test_the_usual_horizon_follows_the_calendar():
    steps = [1 / 288, 1 / 24, 1, 7, 30.4, 91, 365]
    found = [usual_horizon(step * np.arange(5000), True) for step in steps]
    assert found == [336, 168, 28, 13, 12, 8, 5]


def test_days_that_stand_out_every_year_do_so_again(rng):
    X = dated("2020-01-01", 1461)
    is_low = (X.t.dt.month == 12) & X.t.dt.day.between(24, 26)
    y = 105 - 60 * is_low + 3 * rng.normal(size=1461)
    found = GPRegressor(time="t").fit(X[:1430], y[:1430]).predict(X[1430:])
    assert_allclose(found, (105 - 60 * is_low)[1430:], atol=5)


def test_a_holiday_that_moves_and_the_day_before_it_are_foreseen(rng, tmp_path):
    X = dated("2020-01-01", 1600)
    fridays = pd.to_datetime(["2020-04-10", "2021-04-02", "2022-04-15", "2023-04-07", "2024-03-29"])
    f = 100 - 40 * X.t.isin(fridays) - 10 * (X.t.dt.day_of_week == 5)
    table = X.assign(y=f + rng.normal(size=1600))[:1530]
    phimap.fit_table(table, "y", holidays="de-by", horizon=30, output=tmp_path / "m")
    assert_allclose(
        phimap.load(tmp_path / "m").predict_table(ahead=70).y_predicted, f[1530:], atol=6
    )


@pytest.mark.parametrize(
    ("arguments", "step", "cause"),
    [
        ({"time": 0, "holidays": "DEE"}, "D", "nearest are .*DE"),
        ({"time": 0, "holidays": "US-KA"}, "D", "nearest are US-"),
        ({"time": 0, "holidays": "DE"}, "MS", "a day apart or less"),
        ({"time": 0, "horizon": 0}, "D", "horizon"),
        ({"holidays": "DE"}, "D", "Name it with time="),
    ],
)
def test_holidays_and_horizons_that_mean_nothing_are_refused(arguments, step, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor(**arguments).fit(dated("2020", 30, step), np.arange(30.0))


@pytest.mark.parametrize("n", [199, 200, 400])
def test_closures_say_nothing_of_the_level(rng, n):
    X, y = dated("2023-01-01", n + 28), 50 + 4 * rng.normal(size=n)
    y[np.r_[50:60, 120:130, n - 12 : n - 3]] = 0
    gp = GPRegressor(time=0).fit(X[:n], y)
    assert_allclose(gp.predict(X[n:]), 50, atol=4)
    assert gp.predict_interval(X[n:])[1].max() < 64 and len(gp.outliers_) == 29


def test_the_days_before_a_launch_are_as_if_absent(rng):
    X, y = dated("2023-01-01", 228), np.r_[np.zeros(170), 50 + 10 * rng.normal(size=30)]
    each = (GPRegressor(time=0).fit(X[k:200], y[k:]).predict_interval(X[200:]) for k in (0, 170))
    assert_allclose(*each, rtol=0.01)


def test_nights_without_sun_are_kept(rng):
    X = dated("2023-05-01", 504, "h")
    y = X.t.dt.hour.between(6, 18) * (50 + rng.normal(size=504))
    gp = GPRegressor(time=0).fit(X[:480], y[:480])
    assert not len(gp.outliers_) and rmse(gp.predict(X[480:]), y[480:]) < 2


def test_zeros_among_signed_numbers_are_ordinary(rng):
    X, y = dated("2023-01-01", 148), np.round(2 * rng.normal(size=120))
    each = (GPRegressor(time=0).fit(X[:120], y + d).predict(X[120:], True) for d in (0, 0.001))
    assert_allclose(*each, atol=0.01)


def test_a_leap_years_february_has_one_more_day(rng):
    X = dated("2014-01-01", 122, "MS")
    y = 100 * X.t.dt.days_in_month + 10 * rng.normal(size=122)
    assert GPRegressor(time=0).fit(X[:120], y[:120]).predict(X[121:]) == pytest.approx(2900, abs=25)


def test_each_of_many_series_is_widened_as_it_would_be_alone(rng):
    t, group = np.tile(np.arange(112.0), 4)[:, None], np.arange(4).repeat(112)
    y, seen = np.exp(t[:, 0] / 20) + 0.3 * rng.normal(size=448), t[:, 0] < 100
    gp = GPRegressor(time=0)
    alone = gp.fit(t[:100], y[:100]).predict(t[111:112], True)[1]
    mean, std = gp.fit(t[seen], y[seen], groups=group[seen]).predict(
        t[~seen], True, groups=group[~seen]
    )
    assert (np.abs(mean - y[~seen]) < 1.96 * std).all() and std[11] == pytest.approx(alone, rel=0.4)
    plain = gp.set_params(calibrate=False).fit(t[seen], y[seen], groups=group[seen])
    assert plain.predict(t[111:112], True, groups=[0])[1] < 0.8 * std[11]


def test_many_series_of_noise_are_not_novel(rng):
    t, group = np.tile(np.arange(120.0), 4)[:, None], np.arange(4).repeat(120)
    gp = GPRegressor(time=0).fit(t, rng.normal(size=480), groups=group)
    assert gp.novelty([[60], [120]], groups=[0, 0]).max() < 0.1


def test_a_series_that_grows_from_a_few_rows_ends_as_a_fit_of_all(rng, tmp_path):
    t, y = np.arange(3420.0)[:, None], rng.normal(size=3420).cumsum()
    phimap.save(GPRegressor(time=0, likelihood="normal").fit(t[:16], y[:16]), tmp_path / "m")
    gp = phimap.load(tmp_path / "m")
    for rows in np.array_split(np.arange(16, 3400), 40):
        gp.partial_fit(t[rows], y[rows])
    assert gp.predict(t[-1:], True)[1] == pytest.approx(20**0.5, rel=0.2)


@pytest.mark.slow
def test_finer_steps_keep_the_days_swing(rng):
    hours = np.arange(504.0)
    day = 15 + 4 * np.sin(hours * np.pi / 12) + 0.3 * rng.normal(size=504).cumsum() / 3
    X, y = dated("2012-05-01", 6048, "5min"), np.interp(np.arange(6048) / 12, hours, day)
    found = GPRegressor(time=0).fit(X[:5760], y[:5760]).predict(X[5760:])
    assert np.ptp(found) == pytest.approx(8, abs=1.2) and rmse(found, y[5760:]) < 1
