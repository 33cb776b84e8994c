"""The question of what comes next in time."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from phimap.gp.periods import CALENDAR, spacing
from phimap.gp.questions.base import Question
from phimap.gp.rows import Rows

_ASKED, _AT_SEASONAL_LAGS = 0.125, 0.3  # shares of a block
_OLDEST = 30_000  # A block's history reaches back by so many rows.
_LATEST_SHARE = 0.6  # Origins lie in this last share of the rows, and mostly near its end.
# The usual horizon in steps, for steps of at least so many days.
_HORIZONS = {300: 5, 80: 8, 25: 12, 5: 13, 0.9: 28}


def usual_horizon(time: np.ndarray, is_date: bool) -> int:
    """Give the steps ahead that people ask about: by the calendar, or else a tenth of the times."""
    step, n = spacing(time), len(np.unique(time))
    steps = min(n // 10, 336)
    if is_date:  # Within a day it is a week, unless the steps are so short that a day is many.
        within = round(min(7 / step, max(1 / step, 336)))
        steps = next((own for least, own in _HORIZONS.items() if step >= least), within)
    return max(min(steps, n // 5), 1)


@dataclass(frozen=True)
class Future(Question):
    """Each method is described in `phimap.gp.questions.base`."""

    column: int
    step: float  # between rows, in the units of time
    horizon: float  # in those units too
    periods: tuple[float, ...]

    # One holiday or one outage must not set the scales of all the ordinary days.
    degrees, block = 4.0, 256

    @classmethod
    def of(
        cls, time: np.ndarray, column: int, steps: int | None, periods: tuple, is_date: bool
    ) -> "Future":
        """Give the question of so many steps ahead, or of the usual number."""
        step, steps = spacing(time), steps or usual_horizon(time, is_date)
        lags = {*periods, *(each for each in (*CALENDAR, 364.0) if is_date and each > 1.5 * step)}
        return cls(column, step, (steps + 0.25) * step, tuple(sorted(lags)))

    def steps(self, n_rows: int) -> int:
        """A short series can afford more. Of a long one, the latest rows decide."""
        return int(np.clip(30_000 / n_rows, 40, 120))

    def units(self, rows: Rows, firsts: np.ndarray) -> np.ndarray:
        """A row goes with its near copies."""
        return firsts

    def blocks(
        self, rows: Rows, z: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """A block is a forecast, in order of time: rows at all lags, and some up to the horizon."""
        order = np.argsort(rows.X[:, self.column], stable=True)
        time, n = rows.X[order, self.column], len(order)
        if n <= size:
            return [order] * count
        last = max(int(np.searchsorted(time, time[-1] - self.horizon, "right")), size)
        origins = last - (_LATEST_SHARE * (last - size) * rng.random(count) ** 2).astype(int)
        return [order[self._block(time, origin, size, rng)] for origin in origins]

    def _block(
        self, time: np.ndarray, origin: int, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        end = max(int(np.searchsorted(time, time[origin - 1] + self.horizon, "right")), origin + 1)
        asked = origin + np.sort(rng.permutation(end - origin)[: int(_ASKED * size)])
        # The rows with the least keys are taken, each by a chance that falls as 1 over its lag.
        lags = np.arange(min(origin, _OLDEST), 0, -1)
        keys = rng.exponential(size=len(lags)) * lags
        if periods := [each for each in self.periods if each < time[origin] - time[0]]:
            shape = int(_AT_SEASONAL_LAGS * size)
            period, at = rng.choice(periods, shape), time[rng.choice(asked, shape)]
            turns = (
                np.ceil((at - time[origin - 1]) / period) + np.floor(12 ** rng.random(shape)) - 1
            )
            lagged = np.searchsorted(time, at - turns * period - self.step / 2) - origin
            keys[lagged[(-len(keys) < lagged) & (lagged < 0)]] = 0
        known = np.argpartition(keys, size - len(asked) - 1)[: size - len(asked)]
        return np.r_[origin - len(keys) + np.sort(known), asked]


def latest_horizons(time: np.ndarray, horizon: float, count: int) -> list[slice]:
    """Cut up to `count` horizons off the end of times in order, leaving half of the rows."""
    ends = [len(time)]
    while len(ends) <= count and len(time) / 2 <= (
        start := int(np.searchsorted(time, time[ends[-1] - 1] - horizon, "right"))
    ):
        ends.append(start)
    return [slice(start, stop) for start, stop in pairwise(ends[::-1])]
