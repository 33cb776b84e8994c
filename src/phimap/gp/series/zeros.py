"""What the zeros in a series of amounts mean: intermittent demand, or a time of being closed."""

import numpy as np
import pandas as pd

from phimap.gp.periods import CALENDAR, spacing

# A run of zeros is a closure if it has at least this many rows, and the other rows give it less
# than this chance.
_SHORTEST, _BY_CHANCE = 5, 1e-6


def share_of_switches(y: np.ndarray) -> float:
    """Give the share of steps from 0 to more, or back. Where a target may be negative, it is 0."""
    return np.count_nonzero(np.diff(y == 0)) / len(y) if y.min() >= 0 else 0.0


def closures(time: np.ndarray, y: np.ndarray, periods: tuple, is_date: bool) -> np.ndarray:
    """Mark long runs of zeros that have ended, as before a launch or during a repair.

    They say nothing of the level. Zeros that come round with a season, as nights do, are kept.
    """
    out, order = np.zeros(len(y), bool), np.argsort(time, stable=True)
    time, is_zero = time[order], y[order] == 0
    if y.min() < 0 or not is_zero.any():
        return out
    runs = np.cumsum(np.r_[0, np.diff(is_zero)])
    sizes = np.bincount(runs)[runs]
    is_long = is_zero & (sizes >= _SHORTEST)
    chance = (np.sum(is_zero & ~is_long) + 1) / (np.sum(~is_long) + 2)
    is_closed = is_long & (chance**sizes < _BY_CHANCE) & (runs < runs[-1])
    # Amounts that come down to 0 by degrees have simply been low.
    is_closed &= np.quantile(y[y > 0], 0.1) > np.median(y[y > 0]) / 4 if y.any() else False
    for period in (*periods, *CALENDAR * is_date):
        if period > 1.5 * spacing(time):
            others = (
                np.interp(time + by, time, runs, -1, -1).round().astype(int)
                for by in (-period, period)
            )
            again = [(other != runs) & np.isin(other, runs[is_long]) for other in others]
            is_closed &= (
                pd.Series(again[0] | again[1]).groupby(runs).transform("mean").to_numpy() < 0.5
            )
    out[order] = is_closed
    return out
