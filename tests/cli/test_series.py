"""Forecasts by the command line."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phimap
from phimap.data.frames import to_days
from phimap.report.series import _on_clock
from phimap.tables.columns import Quantity
from phimap.tables.parsing.dates import zone_in
from phimap.workflows.supervised.calendar import next_dates
from phimap.workflows.supervised.series import Series, seasonal_naive

FIT = "fit t.csv --target y -o m --seed 0"


def truth(k):
    return 0.3 * k + 3 * np.sin(2 * np.pi * k / 12) - 10


def test_a_series_is_scored_as_a_forecast_and_goes_on_by_the_calendar(run, rng):
    months, k = pd.date_range("2015-01-31", periods=102, freq="ME"), np.arange(102)
    y = truth(k[:90]) + 0.2 * rng.normal(size=90)
    pd.DataFrame({"month": months[:90], "y": y}).to_csv("t.csv", index=False)
    said = run(FIT).stderr
    assert re.search(
        "a forecast of the latest 45 rows, from 4 origins +model +seasonal naive", said
    )
    ((own, naive),) = re.findall(r"RMSE +([\d.]+) +([\d.]+)", said)
    assert float(naive) == pytest.approx(np.sqrt(np.mean((y[45:] - y[33:78]) ** 2)), rel=0.01)
    assert float(own) < 0.5 and "seasons of 365" in said and "Warning" not in said
    result = run("predict m --ahead 12")
    assert result.table.month.tolist() == list(months[90:].strftime("%Y-%m-%d"))
    assert_allclose(result.table.y_predicted, truth(k[90:]), atol=0.6)
    assert "Warning" not in result.stderr
    assert_allclose(phimap.load("m").predict_table(ahead=12).y_high, result.table.y_high)
    page = run("report m").stdout
    assert (
        "its forecast</h2>" in page
        and "How far ahead it holds" in page
        and "The seasons, of 365.2 days" in page
    )


def test_a_steady_rise_is_no_give_away_and_other_columns_are_asked_for(run, rng):
    table = pd.DataFrame({"t": np.arange(40), "price": rng.normal(size=40)})
    table.assign(y=table.t - 5 + 0.01 * rng.normal(size=40)).to_csv("t.csv", index=False)
    said = run(FIT + " --time t --period 4").stderr
    assert "give it away" not in said and "seasons of 4." in said
    assert "also needs 'price'" in run("predict m --ahead 3", status=2).stderr
    assert "Give either" in run("predict m", status=2).stderr
    assert "--period is for" in run(FIT + " --period 4", status=2).stderr
    run(FIT)
    assert "name that column with --time" in run("predict m --ahead 3", status=2).stderr


@pytest.mark.parametrize("step", ["MS", "ME", "QS", "YE", "B", "W", "D", "h", "15min", "28D"])
def test_dates_go_on_at_their_own_spacing_despite_a_gap(step):
    days = to_days(pd.Series(pd.date_range("2001-01-05", periods=60, freq=step)))
    series = Series("t", np.delete(days[:40], [20, 21]), np.empty((0, 2)), None)
    assert_allclose(series.next_times(Quantity.of("t", "date", days), 20), days[40:], 0, 1e-8)


def opening_hours(n):
    hours = pd.date_range("2024-03-04", periods=5 * n, freq="h")
    return hours[(hours.day_of_week < 5) & (hours.hour >= 8) & (hours.hour <= 17)][:n]


CALENDARS = {
    step: pd.date_range("2023-09-01 09:00", periods=260, freq=step)
    for step in ["D", "B", "W", "2D", "MS", "ME", "BMS", "BME", "QE", "WOM-3FRI", "SMS", "SME"]
} | {
    "30th": pd.DatetimeIndex(
        [pd.Timestamp("2001-01-30") + pd.DateOffset(months=k) for k in range(260)]
    ),
    "opening hours": opening_hours(260),
    "three days a week": pd.bdate_range(
        "2023-09-01", periods=260, freq="C", weekmask="Mon Wed Fri"
    ),
}


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("name", CALENDARS)
def test_dates_go_on_by_their_own_calendar_on_the_local_clock(name, zone):
    dates = CALENDARS[name].tz_localize(zone)
    assert list(next_dates(dates[:150].delete([20, 21]), 110)) == list(dates[150:])


@pytest.mark.parametrize("step", ["MS", "ME", "BME"])
@pytest.mark.parametrize("late", [10, 23])
def test_a_reading_that_is_a_day_late_leaves_one_row_a_month(step, late):
    dates = pd.date_range("2020-01-01", periods=40, freq=step)
    seen = dates[:24] + pd.to_timedelta(1 * (np.arange(24) == late), "D")
    assert list(next_dates(seen, 16)) == list(dates[24:])


def test_dates_with_no_calendar_say_their_step_and_the_calendar_has_an_end(rng):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        np.r_[0, np.sort(rng.uniform(0, 60, 29)), 60], "D"
    )
    with pytest.warns(UserWarning, match="go on by 2 days"):
        assert next_dates(dates, 3)[-1] == pd.Timestamp("2020-03-07")
    with pytest.raises(ValueError, match=r"--ahead 9,000 would pass.* 7,9"):
        next_dates(pd.date_range("2001", periods=20, freq="YS", unit="s"), 9000)


@pytest.mark.parametrize("file", ["t.csv", "t.parquet"])
def test_a_zones_seasons_follow_its_clock_and_its_dates_keep_it(run, rng, file):
    hours = pd.date_range("2024-03-24", periods=264, freq="h", tz="Europe/Berlin")
    level = 10 + 50 * ((hours.hour >= 8) & (hours.hour <= 17))
    table = pd.DataFrame({"when": hours, "y": level + 0.4 * rng.normal(size=264)})[:216]
    table.to_csv(file, index=False) if file == "t.csv" else table.to_parquet(file)
    run(f"fit {file} --target y -o m --likelihood normal")
    result = run("predict m --ahead 48").table
    assert result.when.tolist() == list(map(str, hours[216:]))
    assert_allclose(result.y_predicted, level[216:], atol=1)


@pytest.mark.parametrize(
    ("step", "spelt"), [("M", "%Y%m"), ("D", "%Y%m%d"), ("Q", "%YQ%q"), ("M", "%b-%y")]
)
def test_a_time_may_be_written_as_a_code(run, rng, step, spelt):
    periods = pd.period_range(end="2022-12-31", periods=30, freq=step)
    pd.DataFrame({"t": periods.strftime(spelt), "y": rng.normal(size=30)}).to_csv(
        "t.csv", index=False
    )
    run(FIT + " --time t")
    assert run("predict m --ahead 1").table.t.tolist() == ["2023-01-01"]
    assert len(run("predict m t.csv").table) == 30


def test_a_month_with_a_day_and_no_year_is_refused(run, rng):
    codes = pd.date_range("2022-01-01", periods=40).strftime("%b-%d")
    pd.DataFrame({"t": codes, "y": rng.normal(size=40)}).to_csv("t.csv", index=False)
    assert "a month and a day" in " ".join(run(FIT + " --time t", status=2).stderr.split())


def test_a_total_has_the_interval_of_the_joint_distribution(run, rng):
    pd.DataFrame({"t": np.arange(60), "y": rng.normal(size=60).cumsum()}).to_csv(
        "t.csv", index=False
    )
    run(FIT + " --time t --likelihood normal")
    model, (total,) = phimap.load("m"), run("predict m --ahead 12 --total").table.itertuples()
    mean, covariance = model.gp.predict(np.arange(60.0, 72)[:, None], return_cov=True)
    assert total.rows == 12 and total.y_predicted == pytest.approx(mean.sum())
    assert total.y_high - total.y_low == pytest.approx(3.92 * np.sqrt(covariance.sum()), rel=0.06)
    assert covariance.sum() > 4 * covariance.trace()
    assert model.predict_table(ahead=12, total=True).y_low[0] == pytest.approx(total.y_low)
    assert "from 1 to 5,000" in run("predict m --ahead 5001 --total", status=2).stderr


def test_rounded_times_go_on_without_drifting():
    years = (1920 + np.arange(260) / 12).round(3)
    series = Series("t", years[:200], np.empty((0, 2)), None)
    later = series.next_times(Quantity.of("t", "number", years), 60)
    assert_allclose(later, years[200:], 0, 0.0011)
    assert (later == later.round(3)).all()


def test_the_naive_forecast_repeats_the_season_that_repeats_best(rng):
    t, shape = np.arange(100.0), rng.normal(size=7)
    y = shape[np.arange(100) % 7]
    name, (mean, low, high) = seasonal_naive(t[:80], y[:80], t[80:], [3, 7.02], [0.025, 0.975])
    assert name == "seasonal naive"
    assert_allclose([mean, low, high], [y[80:]] * 3)
    name, (mean, *_) = seasonal_naive(t[:80], y[:80], t[80:], [], [0.025, 0.975])
    assert name == "last value" and (mean == y[79]).all()


def test_an_hour_that_the_clocks_repeat_comes_twice():
    hours = pd.date_range("2023-10-01", "2023-10-31", freq="h", tz="Europe/Berlin")
    hours = hours[hours.hour < 6]
    assert list(next_dates(hours[:168], 12)) == list(hours[168:180])


@pytest.mark.parametrize("zone", ["Europe/Helsinki", "Europe/Berlin", "America/New_York"])
def test_offsets_in_text_go_on_by_the_rule_of_most_zones(zone):
    dates = pd.date_range("2024-06-01 12:00", periods=22, freq="MS", tz=zone)
    found = zone_in(pd.Series(dates[:10].astype(str), dtype="str"))
    assert list(map(str, dates.tz_convert(found))) == list(map(str, dates))


@pytest.mark.parametrize("spelt", ["%G%V", "%G-W%V"])
def test_weeks_may_be_written_as_codes(run, rng, spelt):
    weeks = pd.date_range("2019-01-07", periods=182, freq="W-MON")
    table = pd.DataFrame({"t": weeks.strftime(spelt), "y": 10 * np.sin(np.arange(182) / 8.305)})
    table[:156].assign(y=table.y + rng.normal(size=182)).to_csv("t.csv", index=False)
    run(FIT + " --time t")
    ahead = run("predict m --ahead 26").table
    assert ahead.t[0] == "2022-01-03" and np.std(ahead.y_predicted - table.y[156:].to_numpy()) < 1
    assert_allclose(phimap.load("m").predict(table[156:160]), ahead.y_predicted[:4])


def test_a_date_beside_other_columns_is_scored_as_a_forecast_first(run, rng):
    hours = pd.date_range("2024-06-01", periods=600, freq="h", tz="America/New_York")
    table = pd.DataFrame({"when": hours, "heat": rng.normal(size=600)})
    y = 30 * (hours.hour == 18) + 2 * table.heat + 3 * rng.normal(size=600).cumsum()
    table.assign(y=y).to_parquet("t.parquet")
    said = run("fit t.parquet --target y -o m").stderr
    assert "a forecast of" in said and "held-out rows" not in said
    assert float(re.findall(r"RMSE +([\d.]+)", said)[0]) > 9
    model = phimap.load("m")
    drawn = _on_clock(model, model._summary.series, to_days(pd.Series(hours[18:19])))
    assert str(drawn[0]).startswith("2024-06-01T18")


def test_a_date_that_only_stamps_the_rows_does_not_run_away(rng):
    months = pd.date_range("2006-01-01", periods=60, freq="MS")
    table = pd.DataFrame({"sold": months.repeat(25), "area": rng.uniform(40, 240, 1500)})
    table["y"] = 2000 * table.area * rng.lognormal(0, 0.2, 1500)
    model = phimap.fit_table(table[:300].assign(y=table.y * (1 + table.index / 5000)), "y")
    assert model.gp.time is None
    assert model.predict(table[1200:]).mean() == pytest.approx(table.y[1200:].mean(), rel=0.2)


def stores(y):
    n, size = y.shape
    keys = {"state": np.arange(n).repeat(size) % 4, "store": np.arange(n).repeat(size)}
    month = np.tile(pd.date_range("2015-01-01", periods=size, freq="MS"), n)
    return pd.DataFrame(keys | {"month": month, "y": y.ravel()})


def test_a_sum_across_series_allows_for_the_errors_that_they_share(run, rng):
    y = 100 + 2 * rng.normal(size=(4, 72))[np.arange(24) % 4] + rng.normal(size=(24, 72))
    stores(y).to_csv("t.csv", index=False)
    run(FIT + " --group state --group store")
    sums = run("predict m --ahead 2 --total --by state --by month").table
    assert sums.rows.tolist() == [6] * 8
    assert sums.y_std.mean() == pytest.approx(np.sqrt(12**2 + 6), rel=0.2)
    means = phimap.load("m").predict_table(ahead=2, mean=True, by=["state", "month"])
    assert_allclose(means.y_high, sums.y_high / 6, rtol=1e-5)
    assert "Give --total" in run("predict m --ahead 2 --by state", status=2).stderr
    assert "no column 'stat3'" in run("predict m --ahead 2 --mean --by stat3", status=2).stderr


@pytest.mark.slow
def test_totals_of_intermittent_demand_are_covered(rng):
    y = (rng.random((100, 48)) < 0.1) * rng.integers(1, 20, (100, 48))
    model = phimap.fit_table(stores(y[:, :36]).drop(columns="state"), "y", group="store")
    sums, truth = model.predict_table(ahead=12, total=True), y[:, 36:].sum(axis=1)
    assert np.mean((sums.y_low <= truth) & (truth <= sums.y_high)) > 0.85


def test_a_total_warns_of_rows_outside_the_range(rng):
    model = phimap.fit_table({"area": rng.uniform(40, 240, 30), "y": rng.normal(size=30)}, "y")
    with pytest.warns(UserWarning, match="outside the training range"):
        model.predict_table({"area": [100, 900]}, total=True)
