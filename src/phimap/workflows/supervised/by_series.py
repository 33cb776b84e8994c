"""How each of many series fared beside its own baseline, and which ones a report should draw."""

from typing import Any

import numpy as np
import pandas as pd

from phimap.gp.reporting import answers
from phimap.workflows.supervised.groups import Calendars, codes_of_keys
from phimap.workflows.supervised.scores import LEVEL, Cases, asked, naive_forecast
from phimap.workflows.supervised.series import averaged
from phimap.workflows.supervised.summary import BySeries, Example

_N_DRAWN = 4


def by_series(gp: Any, train: Cases, test: Cases, calendars: Calendars) -> BySeries:
    """Compare the forecasts of the test rows, series by series."""
    said = answers(gp, test.X, LEVEL, **asked(test.about))
    plain = naive_forecast(train, test, gp.time, gp.periods_)[1][0]
    errors = {"own": said["predicted"] - test.y, "plain": plain - test.y, "size": test.y}
    means = pd.DataFrame(errors).abs().groupby(test.about["groups"]).mean()
    ratios = (means["own"] + 1e-300) / (means["plain"] + 1e-300)
    places = pd.Index(codes_of_keys(pd.DataFrame(calendars.labels)))

    def example(code: float) -> Example:
        before, late = train.take(train.about["groups"] == code), test.about["groups"] == code
        times, ends = test.X[late, gp.time], (said[k][late] for k in ("predicted", "low", "high"))
        record = averaged(np.r_[before.X[:, gp.time], times], np.r_[before.y, test.y[late]])
        return Example(int(places.get_indexer([code])[0]), record, averaged(times, *ends))

    # A baseline that is exact by luck makes any ratio huge, so rank by the loss for a series' size.
    lost = (means["own"] - means["plain"]) / (means.sum(axis=1) + 1e-300)
    largest, worst = (
        list(map(example, by.nlargest(_N_DRAWN).index)) for by in (means["size"], lost)
    )
    return BySeries(ratios.to_numpy(), largest, worst)
