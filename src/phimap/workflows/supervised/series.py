"""A target in time: its record, the times that come next, and a forecast by rule of thumb."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from phimap.data.frames import to_days
from phimap.tables.columns import Quantity
from phimap.tables.parsing.dates import as_dates
from phimap.workflows.supervised.calendar import next_dates

MAX_AHEAD = 1_000_000
_MOST_POINTS, _MOST_DECIMALS = 2000, 7


@dataclass(frozen=True)
class Series:
    """What a model keeps of its column of times. Rows that are close in time are averaged."""

    column: str
    latest: np.ndarray  # the last distinct times, in order
    record: np.ndarray  # (points, 2)  time and target
    forecast: np.ndarray | None  # (points, 5)  time, mean, low, high and target of the test rows
    zone: str | None = None
    by_distance: np.ndarray | None = None  # (points, 3)  steps ahead, and both forecasts' errors

    @property
    def spacing(self) -> float:
        """The usual step from one time to the next."""
        return _spacing(self.latest)

    def after(self, latest: np.ndarray) -> "Series":
        """Give a series in the same column and zone, with other last times."""
        return replace(self, latest=latest)

    def next_cells(self, column: Quantity, n: int) -> pd.Index:
        """Continue the times, as a table would hold them."""
        return self.next_dates(n) if column.kind == "date" else pd.Index(self.next_times(column, n))

    def next_dates(self, n: int) -> pd.DatetimeIndex:
        """Continue dates by their calendar, in their zone."""
        dates = pd.DatetimeIndex(as_dates(self.latest))
        return next_dates(dates.tz_localize("UTC").tz_convert(self.zone), n)

    def next_times(self, column: Quantity, n: int) -> np.ndarray:
        """Continue the times, as the column's values."""
        if column.kind == "date":
            return to_days(pd.Series(self.next_dates(n)))
        later = self.latest[-1] + self.spacing * np.arange(1, n + 1)
        digits = (k for k in range(_MOST_DECIMALS) if (self.latest.round(k) == self.latest).all())
        k = next(digits, None)
        return later if k is None else later.round(k)  # as they were written


def averaged(times: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Give the times and the columns side by side, as means over at most 2,000 spans of time."""
    distinct, place = np.unique(times, return_inverse=True)
    spans = place // -(-len(distinct) // _MOST_POINTS)
    sums = np.column_stack([np.bincount(spans, own) for own in (times, *columns)])
    return sums / np.bincount(spans)[:, None]


def seasonal_naive(
    times: np.ndarray, y: np.ndarray, later: np.ndarray, periods: Sequence[float], tails: Sequence
) -> tuple[str, np.ndarray]:
    """Repeat the last season: of several, the one that repeats best; of none, the last value.

    Gives the rule's name, and its mean, low and high at the later times. The interval is normal,
    from its past errors one season ahead, and grows as a random walk's does.
    """
    distinct, place = np.unique(times, return_inverse=True)
    means, step = np.bincount(place, y) / np.bincount(place), _spacing(distinct)
    edges = (distinct[1:] + distinct[:-1]) / 2

    def errors(period: float) -> np.ndarray:
        has_past = times - period > distinct[0] - step / 2
        return (y - means[np.searchsorted(edges, times - period)])[has_past]

    seasons = [period for period in periods if step < period <= np.ptp(distinct)]
    period = min(seasons, key=lambda period: np.mean(errors(period) ** 2), default=step)
    n_seasons = np.maximum(np.ceil((later - distinct[-1] - step / 2) / period), 1)
    mean = means[np.searchsorted(edges, later - n_seasons * period)]
    past = errors(period)
    ends = ndtri(tails) * np.sqrt(np.sum(past**2) / max(len(past), 1))
    name = "seasonal naive" if seasons else "last value"
    return name, mean + np.outer([0, *ends], np.sqrt(n_seasons))


def _spacing(distinct: np.ndarray) -> float:
    """Give the mean of the steps near the median, since times are often written rounded."""
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    usual = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps - usual) <= usual / 4].mean())
