"""How each of many series fared beside its own baseline, and which ones a report should draw."""

from typing import Any

import numpy as np
import pandas as pd

from phimap.gp.periods import spacing
from phimap.workflows.supervised.forecasts import Forecasts
from phimap.workflows.supervised.groups import Calendars, codes_of_keys
from phimap.workflows.supervised.scores import Cases
from phimap.workflows.supervised.series import averaged
from phimap.workflows.supervised.summary import BySeries, Example

_N_DRAWN = 4
_TIMES_FOR_SHARES, _MOST_SHARED = 120, 0.99


def by_series(
    gp: Any, cases: Cases, forecasts: Forecasts, calendars: Calendars, time: int
) -> BySeries:
    """Compare the forecasts, series by series."""
    rows, group, times = forecasts.rows, cases.about["groups"], cases.X[:, time]
    errors = rows[["predicted", "naive"]].sub(rows["actual"], axis=0).assign(size=rows["actual"])
    means = errors.abs().groupby(rows["group"]).mean()
    ratios = (means["predicted"] + 1e-300) / (means["naive"] + 1e-300)
    labels = pd.DataFrame(calendars.labels, codes_of_keys(pd.DataFrame(calendars.labels)))

    def example(code: float) -> Example:
        record = averaged(times[group == code], cases.y[group == code])
        return Example(labels.index.get_loc(code), record, forecasts.band(rows["group"] == code))

    # A baseline that is exact by luck makes any ratio huge, so rank by the loss for a series' size.
    lost = (means["predicted"] - means["naive"]) / (means.sum(axis=1) + 1e-300)
    largest, worst = (
        list(map(example, by.nlargest(_N_DRAWN).index)) for by in (means["size"], lost)
    )
    is_used = np.isin(group, means.index) & (times >= np.unique(times)[-_TIMES_FOR_SHARES:][0])
    wide = pd.Series(cases.y[is_used]).groupby([times[is_used], group[is_used]]).mean().unstack()
    lag = round(max(gp.periods_, default=0) / spacing(times))
    shared = _shares(wide.diff(lag if 0 < 2 * lag < len(wide) else 1), labels.loc[wide.columns])
    return BySeries(ratios.to_numpy(), largest, worst, shared)


def _shares(changes: pd.DataFrame, labels: pd.DataFrame) -> np.ndarray:
    """Give the shares of a series' errors that all series have, and all with each of its labels.

    They are the variance components of the changes from one season to the next.
    """
    z = ((changes - changes.mean()) / changes.std()).T
    keys, sums = [np.zeros(len(z)), *labels.T.to_numpy()], []
    for key in keys:  # the products of all pairs that have the key, and the number of those pairs
        each = z.fillna(0), z.notna()
        sums.append(
            [np.sum(v.groupby(key).sum().to_numpy() ** 2) - (v**2).sum(axis=None) for v in each]
        )
    overall, *within = (products / pairs if pairs else 0 for products, pairs in sums)
    shares = np.maximum([overall, *(own - max(overall, 0) for own in within)], 0)
    return shares / max(shares.sum() / _MOST_SHARED, 1)
