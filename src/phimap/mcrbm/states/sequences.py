"""Which rows of a recording follow each other, given their groups and times."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

_LATE = 1.5  # in sampling intervals; a later row follows a break, and an earlier one has jitter


def per_row(name: str, values: Any, n_rows: int) -> np.ndarray:
    """Check that there is one value for each row."""
    column = column_or_1d(check_array(values, ensure_2d=False, dtype=None, input_name=name))
    if len(column) != n_rows:
        raise ValueError(
            f"{name} must have one value for each of {n_rows} rows, not {len(column)}."
        )
    return column


def group_numbers(groups: Any, n_rows: int) -> np.ndarray:
    """Number the groups in sorted order. By default there is one."""
    if groups is None:
        return np.zeros(n_rows, int)
    return np.unique(per_row("groups", groups, n_rows), return_inverse=True)[1]


def _neighbours(members: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    together = np.diff(members[order]) == 0
    return order[:-1][together], order[1:][together]


def steps(members: np.ndarray, time: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Give the row numbers of each pair of rows that follow each other."""
    as_given = _neighbours(members, np.argsort(members, kind="stable"))
    if time is None or not len(as_given[0]):
        return as_given
    if time.dtype.kind not in "iufMm" or np.isnan(time).any():
        raise ValueError("time must hold numbers or NumPy datetimes, with none missing.")
    before, after = _neighbours(members, np.lexsort((time, members)))
    if (time[after] == time[before]).any():
        # A clock that restarts, as epoch numbers do each day: only the rows' order tells the days.
        before, after = as_given
        onward = time[after] > time[before]
        if onward.mean() < 2 / 3:
            raise ValueError(
                "Times repeat within a group, and its rows are not in the order of time either. If "
                "they are from different animals or recordings, tell them apart with groups."
            )
        before, after = before[onward], after[onward]
    gaps = (time[after] - time[before]).astype(float)
    # The shortest gap that is common, to within jitter: the first well-filled [gap, 1.5·gap).
    ordered = np.sort(gaps)
    ends = np.searchsorted(ordered, _LATE * ordered)
    counts = ends - np.arange(len(ends))
    start = (counts >= counts.max() / 10).argmax()
    follows = gaps < _LATE * ordered[(start + ends[start] - 1) // 2]
    return before[follows], after[follows]
