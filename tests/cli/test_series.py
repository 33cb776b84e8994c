"""Forecasts by the command line."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phimap
from phimap.data.frames import to_days
from phimap.tables.columns import Quantity
from phimap.workflows.supervised.series import Series, seasonal_naive

FIT = "fit t.csv --target y -o m --seed 0"


def truth(k):
    return 0.3 * k + 3 * np.sin(2 * np.pi * k / 12) - 10


def test_a_series_is_scored_as_a_forecast_and_goes_on_by_the_calendar(run, rng):
    months, k = pd.date_range("2015-01-31", periods=102, freq="ME"), np.arange(102)
    y = truth(k[:90]) + 0.2 * rng.normal(size=90)
    pd.DataFrame({"month": months[:90], "y": y}).to_csv("t.csv", index=False)
    said = run(FIT).stderr
    assert re.search("a forecast of the latest 9 rows +model +seasonal naive", said)
    ((own, naive),) = re.findall(r"RMSE +([\d.]+) +([\d.]+)", said)
    assert float(naive) == pytest.approx(np.sqrt(np.mean((y[81:] - y[69:78]) ** 2)), rel=0.01)
    assert float(own) < 0.5 and "seasons of 365" in said and "Warning" not in said
    result = run("predict m --ahead 12")
    assert result.table.month.tolist() == list(months[90:].strftime("%Y-%m-%d"))
    assert_allclose(result.table.y_predicted, truth(k[90:]), atol=0.6)
    assert "Warning" not in result.stderr
    assert_allclose(phimap.load("m").predict_table(ahead=12).y_high, result.table.y_high)
    page = run("report m").stdout
    assert "its forecast</h2>" in page and "The seasons, of 365.2 days" in page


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
