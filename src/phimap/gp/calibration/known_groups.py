"""A factor on the variances of groups that the model knows, from forecasts of their last rows.

Whole groups that are held out say nothing of these. And a group's last rows are often unlike its
others: a patient's visits end because the illness has turned.
"""

import numpy as np
import pandas as pd

from phimap.gp.factor import add_to_diagonal
from phimap.gp.rows import Rows
from phimap.gp.settings import Settings

_MOST_ROWS, _MOST_OF_A_GROUP, _LAST = 1500, 40, 2
_FEWEST_HELD = 20


def known_factor(settings: Settings, rows: Rows) -> float:
    """Hold out the last rows of some groups along their first slope, and widen to their errors."""
    grouping = settings.inputs.grouping
    if grouping is None or not len(grouping.columns) or rows.cavities is not None:
        return 1.0
    column = grouping.columns[0] if settings.inputs.time is None else settings.inputs.time
    rows = rows[np.lexsort([-rows.X[:, column], np.asarray(rows.group)])]
    rows = rows[np.flatnonzero(_by_group(rows).cumcount() < _MOST_OF_A_GROUP)[:_MOST_ROWS]]
    groups = _by_group(rows)
    held = ((groups.cumcount() < _LAST) & (groups.cumcount(ascending=False) > 0)).to_numpy()
    if held.sum() < _FEWEST_HELD:
        return 1.0
    z, Y, noise = settings.observe(rows)[0]
    C = settings.covariance(z)
    across = add_to_diagonal(C, noise + 1e-14 * C.trace())[~held][:, held]
    gains = np.linalg.solve(C[~held][:, ~held], across)
    variances = C.diagonal()[held] - np.sum(gains * across, axis=0)
    return max(float(np.mean((Y[held] - gains.T @ Y[~held]) ** 2 / variances[:, None])), 1.0)


def _by_group(rows: Rows) -> "pd.api.typing.SeriesGroupBy":
    return pd.Series(rows.weights).groupby(rows.group)
