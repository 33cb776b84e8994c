"""Days that are unlike their neighbours: a country's holidays, and dates that stand out yearly."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from phimap.features.parts.series import Days

_YEARS_AHEAD = 50  # A model keeps its own list of days, so that it never changes.
_STANDS_OUT = 3.0  # in robust deviations


def holidays_of(code: Any, years: Any = ()) -> Any:
    """Give the holidays of a country such as "DE", or of a region such as "US-CA"."""
    import holidays

    regions = holidays.list_supported_countries()
    country, _, region = str(code).upper().partition("-")
    region = {each.upper(): each for each in regions.get(country, ())}.get(region, region)
    if country in regions and (not region or region in regions[country]):
        return holidays.country_holidays(country, region or None, years)
    known = [f"{country}-{each}" for each in regions[country]] if country in regions else regions
    near = get_close_matches(str(code).upper(), known, 5, 0) or [country]
    raise ValueError(
        f"{code!r} names no holidays. Give a country's ISO code, such as 'DE', or a region's, such "
        f"as 'US-CA'. The nearest are {', '.join(near)}."
    )


def special_days(
    days: np.ndarray, y: np.ndarray, code: str | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Give the holidays, and the sets of days that each share an effect. All count from 1970."""
    first, last = np.floor([days.min(), days.max()]).astype("M8[D]")
    calendar = pd.date_range(first, last + 365 * _YEARS_AHEAD, unit="s")
    numbers, sets = calendar.to_numpy().astype("M8[D]").astype(float), []
    dates = np.asarray(100 * calendar.month + calendar.day)
    for date in _yearly(pd.Series(y).groupby(np.floor(days)).mean(), pd.Series(dates, numbers)):
        sets.append(numbers[dates == date])
    if code is None:
        return np.empty(0), sets
    named = pd.Series(dict(holidays_of(code, np.unique(calendar.year).tolist())), dtype=str)
    off = pd.Series(np.array(named.index, "M8[D]").astype(float))
    sets += [own.to_numpy() for _, own in off.groupby(named.to_numpy())]
    around = (np.setdiff1d(off + step, off) for step in (-1, 1))
    return off.to_numpy(), [*sets, off.to_numpy(), *around]


def _yearly(means: pd.Series, dates: pd.Series) -> pd.Index:
    """Give the dates that lie far to one side of the days around them, in each of several years."""
    apart = means - means.rolling(15, center=True, min_periods=1).median()
    apart -= apart.groupby(apart.index % 7).transform("median")
    by_date = (apart / (1.5 * apart.abs().median() + 1e-300)).groupby(dates[apart.index])
    found = by_date.agg(["size", "min", "max", "median"])
    is_clear = (found["median"].abs() > _STANDS_OUT) & (found[["min", "max"]].abs().min(axis=1) > 2)
    return found.index[is_clear & (found["min"] * found["max"] > 0) & (found["size"] > 1)]


def as_part(sets: list[np.ndarray], column: int, center: float, scale: float) -> Days:
    """Give each set of days a feature."""
    owners = np.repeat(np.arange(len(sets)), [len(each) for each in sets])
    return Days(column, center, scale, np.concatenate(sets), owners)
