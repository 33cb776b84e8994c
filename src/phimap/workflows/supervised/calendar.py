"""The calendar that some dates follow, and the dates that come next in it."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from pandas import offsets

_FITS = 0.8  # the share of steps that a calendar must explain. The rest are gaps or late readings.
_DAY, _WEEK, _LATE = pd.Timedelta(days=1), pd.Timedelta(days=7), pd.Timedelta(days=5)
_LAST_YEAR = 9999


def next_dates(dates: pd.DatetimeIndex, n: int) -> pd.DatetimeIndex:
    """Continue some distinct dates, which are in order, on their own zone's clock."""
    clock, steps = dates.tz_localize(None), pd.Series(dates).diff()
    step = steps.mode().iloc[0] if len(dates) > 1 else _DAY
    if dates[-1].year + n * (step / _DAY) / 365 > _LAST_YEAR:
        most = int((_LAST_YEAR - dates[-1].year) * 365 / (step / _DAY))
        raise ValueError(
            f"--ahead {n:,} would pass the year {_LAST_YEAR}. Its limit here is {most:,}."
        )
    later = _by_months(clock, n) if step > 3 * _WEEK else _by_week(clock, step, n)
    if later is None:
        if len(dates) > 1 and (steps == step).sum() < (len(dates) - 1) / 2:
            step = ((dates[-1] - dates[0]) / (len(dates) - 1)).round("ms")
            warnings.warn(f"The times follow no calendar, so they go on by {step}.", stacklevel=2)
        return pd.date_range(dates[-1], periods=n + 1, freq=step)[1:]
    # Of an hour that the clocks repeat take the first, and move past one that they skip.
    return later.tz_localize(dates.tz, np.ones(n, bool), "shift_forward")


def _by_months(clock: pd.DatetimeIndex, n: int) -> pd.DatetimeIndex | None:
    """Go on by the rule for the day of the month that most dates keep."""
    days, time = clock.normalize(), pd.Series(clock - clock.normalize()).mode().iloc[0]
    stride = round(np.median(np.diff(days) / _DAY) / 30.44)
    rule = max(_days_of_month(days), key=lambda rule: np.mean(rule(days) == days))
    if np.mean(rule(days) == days) < _FITS:
        return None
    # The last reading may be a few days late or early, and so in another month than its own.
    near = rule(pd.DatetimeIndex([days[-1] - _LATE, days[-1] + _LATE]))
    last = near[np.abs(near - days[-1]).argmin()].replace(day=1)
    return rule(pd.date_range(last, periods=n + 1, freq=offsets.MonthBegin(stride))[1:]) + time


def _days_of_month(days: pd.DatetimeIndex) -> Iterator[Callable]:
    """Yield rules, each of which moves dates to one day of their months."""
    yield lambda dates: dates + offsets.MonthEnd(0)
    for day in pd.Series(days.day).value_counts().index[:2]:
        yield lambda dates, day=day: pd.DatetimeIndex(
            [each + pd.DateOffset(day=day) for each in dates]
        )
    yield lambda dates: dates + offsets.MonthEnd(0) - offsets.MonthBegin() + offsets.BDay(0)
    yield lambda dates: dates + offsets.MonthEnd(0) + offsets.Day() - offsets.BDay()


def _by_week(clock: pd.DatetimeIndex, step: pd.Timedelta, n: int) -> pd.DatetimeIndex | None:
    """Go on by whole local days, or by the weekdays and the hours that the dates show."""
    days, steps = clock.normalize(), pd.Series(clock).diff()
    times = pd.Series(clock - days).value_counts()
    weekdays = np.unique(clock.day_of_week) if clock[-1] - clock[0] >= 1.5 * _WEEK else range(7)
    if step >= 0.95 * _DAY:
        if times.iloc[0] < _FITS * len(clock):
            return None
        times, stride = times[:1], round(step / _DAY)
        if stride > 1 and (steps.dt.round("D") == stride * _DAY).mean() >= _FITS * (
            1 - 1 / len(clock)
        ):
            return (
                pd.date_range(days[-1], periods=n + 1, freq=offsets.Day(stride))[1:]
                + times.index[0]
            )
        if stride >= 7:
            return None
    elif len(clock) < 2 * len(times) or (len(times) * step >= _DAY and len(weekdays) == 7):
        return None  # no hours come round, or all of them do
    open_days = offsets.CustomBusinessDay(weekmask=np.isin(range(7), weekdays).astype(int).tolist())
    coming = pd.date_range(days[-1], periods=n // len(times) + 2, freq=open_days)
    later = pd.DatetimeIndex(np.add.outer(coming.to_numpy(), np.sort(times.index)).ravel())
    return later[later > (clock[-1] if len(times) > 1 else days[-1] + times.index[0])][:n]
