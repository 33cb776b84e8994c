"""The calendar that some dates follow, and the dates that come next in it."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

_FITS = 0.8  # the share of steps that a calendar must explain. The rest are gaps or late readings.
_DAY, _WEEK, _MONTH = (pd.Timedelta(days=n) for n in (1, 7, 31))
_CLEARLY_BETTER = 0.1  # A rule must explain this share more than a simpler one.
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
    later = _by_months(clock, n) if step > 12 * _DAY else None
    later = _by_week(clock, step, n + 2) if later is None else later
    if later is None:
        if len(dates) > 1 and (steps == step).sum() < (len(dates) - 1) / 2:
            step = ((dates[-1] - dates[0]) / (len(dates) - 1)).round("ms")
            warnings.warn(f"The times follow no calendar, so they go on by {step}.", stacklevel=2)
        return pd.date_range(dates[-1], periods=n + 1, freq=step)[1:]
    # Move past an hour that the clocks skip. One that they repeat comes twice, if steps are short.
    first, second = (
        later.tz_localize(dates.tz, np.full(len(later), summer), "shift_forward")
        for summer in (True, False)
    )
    later = first.append(second).unique().sort_values() if step < _DAY / 12 else first
    return later[later > dates[-1]][:n]


def _by_months(clock: pd.DatetimeIndex, n: int) -> pd.DatetimeIndex | None:
    """Go on by the rule for the days of the month that most dates keep."""
    days, time = clock.normalize(), pd.Series(clock - clock.normalize()).mode().iloc[0]

    def on(rule: tuple[Any, int], start: pd.Timestamp, **more: Any) -> pd.DatetimeIndex:
        dates = pd.date_range(start, freq=rule[0], **more)
        return (
            dates + pd.to_timedelta(np.minimum(dates.days_in_month, rule[1]) - 1, "D")
            if rule[1]
            else dates
        )

    grids = {rule: on(rule, days[0] - _MONTH, end=days[-1] + _MONTH) for rule in _rules(days)}
    shares = {rule: days.isin(grid).mean() for rule, grid in grids.items()}
    least = max(max(shares.values()) - _CLEARLY_BETTER, _FITS)
    if (rule := next((rule for rule in shares if shares[rule] >= least), None)) is None:
        return None
    # A reading may be a few days late or early, and so in another month than its own.
    places = grids[rule].get_indexer(days, "nearest")
    stride, last = max(round(np.median(np.diff(places))), 1), grids[rule][places[-1]]
    return (
        on((rule[0] * stride, rule[1]), last.replace(day=1) if rule[1] else last, periods=n + 1)[1:]
        + time
    )


def _rules(days: pd.DatetimeIndex) -> Iterator[tuple[Any, int]]:
    """Yield pandas' offsets, the simplest first. One that is a fixed day comes with that day."""
    usual = pd.Series(days.day).value_counts().index[:2]
    weekday = pd.Series(days.day_of_week).mode()[0]
    yield offsets.MonthEnd(), 0
    yield from ((offsets.MonthBegin(), day) for day in usual)
    yield from ((each, 0) for each in (offsets.BMonthBegin(), offsets.BMonthEnd()))
    yield from ((offsets.WeekOfMonth(week=week, weekday=weekday), 0) for week in range(4))
    yield offsets.LastWeekOfMonth(weekday=weekday), 0
    for kind, day in product(
        (offsets.SemiMonthBegin, offsets.SemiMonthEnd), usual.intersection(range(2, 28))
    ):
        yield kind(day_of_month=day), 0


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
    return later[later >= clock[-1] if len(times) > 1 else later > days[-1] + times.index[0]][:n]
