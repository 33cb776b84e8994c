from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator

from phimap import GPRegressor, load, save
from phimap.data.sources import Source
from phimap.data.validation import check_columns, time_columns, validate

OLD = Path(__file__).parents[1] / "storage" / "version-1"
DATES = pd.Series(pd.to_datetime(["1970-01-03", "2024-01-01"]))
DAYS = [2, 19723]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table, np.asarray])
@pytest.mark.parametrize(
    "dates",
    [
        *(DATES.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DATES.dt.date,
        DATES.astype("date32[pyarrow]"),
    ],
    ids=lambda dates: str(dates.dtype),
)
def test_dates_are_days_and_durations_seconds_in_any_unit_and_library(library, dates):
    X = library(pd.DataFrame({"n": [1, 2], "day": dates, "took": pd.to_timedelta(["1h", "2s"])}))
    expected, whole, streamed = np.c_[[1, 2], DAYS, [3600, 2]], BaseEstimator(), BaseEstimator()
    np.testing.assert_array_equal(validate(whole, X, dtype=float), expected)
    np.testing.assert_array_equal(Source(X).arrays[0], expected)
    check_columns(streamed, X, reset=True)
    assert time_columns(whole) == time_columns(streamed) == {1: "date", 2: "duration"}


def test_periods_count_from_their_start():
    assert validate(BaseEstimator(), DATES.dt.to_period("D").to_frame())[:, 0].tolist() == DAYS


def test_a_column_of_numbers_takes_no_dates_later_and_a_gap_is_no_date():
    validate(model := BaseEstimator(), pd.DataFrame({"day": [1.7e9, 1.8e9]}))
    with pytest.raises(ValueError, match="'day' holds dates, and did not"):
        validate(model, DATES.to_frame("day"), reset=False)
    with pytest.raises(ValueError, match="NaN"):
        validate(model, DATES.shift().to_frame("day"))


def test_a_model_of_the_first_release_asks_for_the_numbers_that_it_took_dates_for():
    gp = next(m for m in map(load, sorted(OLD.glob("*.phimap"))) if isinstance(m, GPRegressor))
    counts = np.arange(2 * gp.n_features_in_).reshape(2, -1) % 3
    with pytest.raises(ValueError, match="the numbers that it was then"):
        gp.predict(counts.astype("datetime64[s]"))


def test_a_gp_gives_the_same_for_dates_of_any_unit_also_once_it_is_stored(tmp_path):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30, unit="s")})
    days = 19723.0 + np.arange(30)[:, None]
    y, given = np.sin(days[:, 0] / 4), {"length_scale": 5.0, "noise_variance": 0.01}
    gp = GPRegressor("rbf", signal_variance=1.0, **given)
    expected = gp.fit(days, y).predict(days)
    save(gp.fit(X, y), tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict(X.astype("datetime64[ns]")), expected)
    assert time_columns(load(tmp_path / "m")) == {0: "date"}
