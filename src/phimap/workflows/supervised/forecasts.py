"""Forecasts from several origins, each beside the seasonal naive forecast from the same rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.gp import reporting
from phimap.gp.columns import Parsed
from phimap.workflows.supervised.scores import (
    Cases,
    Scores,
    naive_forecast,
    of_forecast,
    score,
)
from phimap.workflows.supervised.series import averaged

_FEWEST_TIMES = 3
_DISTANCES = 14  # The errors by distance ahead are drawn in at most so many steps.


class Forecasts(NamedTuple):
    """What was said of some rows before the model saw them."""

    scores: Scores
    # A row for each: its "group", "time", "ahead" in steps, "actual" target, "predicted" one with
    # its "low" and "high", and "naive" forecast.
    rows: pd.DataFrame
    last: reporting.Answers  # all that was said from the last origin

    def band(self, rows: Any = slice(None)) -> np.ndarray:
        """Give the time, the prediction, its interval's ends and the target, to draw."""
        return averaged(
            *self.rows[rows][["time", "predicted", "low", "high", "actual"]].to_numpy().T
        )

    def by_distance(self) -> np.ndarray:
        """Give steps ahead, with the mean absolute errors of the model and of the naive there."""
        rows, width = self.rows, -(-self.rows["ahead"].max() // _DISTANCES)
        errors = rows[["predicted", "naive"]].sub(rows["actual"], axis=0).abs()
        return (
            errors.assign(ahead=rows["ahead"])
            .groupby((rows["ahead"] - 1) // width)
            .mean()
            .to_numpy()[:, [2, 0, 1]]
        )


def horizons(group: np.ndarray, times: np.ndarray, steps: int, count: int) -> np.ndarray:
    """Number each series' latest horizons from 1, the last. The rows before them all get 0.

    Half of a series' times stay before them.
    """
    ranks = pd.Series(times).groupby(group).rank("dense", ascending=False)
    sizes = ranks.groupby(group).transform("max")
    is_held = (ranks <= np.minimum(steps * count, sizes // 2)) & (sizes >= _FEWEST_TIMES)
    return np.where(is_held, np.ceil(ranks / steps), 0).astype(int)


def forecast_in_turn(gp: Any, cases: Cases, horizons: np.ndarray, time: int) -> Forecasts:
    """Forecast each horizon, and then add its rows to a model that has seen those numbered 0."""
    parts, each = [], []
    for k in range(horizons.max(), 0, -1):
        train, test = cases.take((horizons == 0) | (horizons > k)), cases.take(horizons == k)
        said = reporting.answers(gp, Parsed(test.X), test.about, y=test.y)
        name, naive = naive_forecast(train, test, time, gp.periods_)
        each.append(of_forecast(score(gp, train, test, said), test, name, naive))
        rows = pd.DataFrame({name: said[name] for name in ("predicted", "low", "high")})
        rows = rows.assign(group=test.about.get("groups", 0), time=test.X[:, time])
        ahead = rows.groupby("group")["time"].rank("dense")
        parts.append(rows.assign(ahead=ahead, actual=test.y, naive=naive[0]))
        if k > 1:
            gp.partial_fit(Parsed(test.X), test.y, test.weights, **test.about)
    weights = np.bincount(horizons, cases.weights)[:0:-1]
    return Forecasts(_pooled(each, weights), pd.concat(parts, ignore_index=True), said)


def _pooled(each: list[Scores], weights: np.ndarray) -> Scores:
    """Give the scores of all the rows together."""
    measures = {}
    for name in [name for name in each[0].measures if all(name in one.measures for one in each)]:
        power = 2 if name == "RMSE" else 1
        values = np.array([one.measures[name] for one in each]) ** power
        measures[name] = tuple((np.average(values, 0, weights) ** (1 / power)).tolist())
    n_rows, baseline = sum(one.n_rows for one in each), max(one.baseline for one in each)
    return Scores(n_rows, measures, None, baseline, len(each))
