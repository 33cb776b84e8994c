"""Which rows of a recording follow each other, given their groups and times."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

_LATE = 1.5  # in sampling intervals; a later row follows a break, and an earlier one has jitter
_MOST_GAPS = 2**20  # from which the sampling interval is judged
_STRETCH = 256  # consecutive rows, of which a sample takes some


class Succession(NamedTuple):
    """Rows lined up group by group, in the order of time."""

    rows: np.ndarray  # their numbers
    follows: np.ndarray  # whether each comes one step after the last, with no break

    @classmethod
    def of(cls, n_rows: int, groups: Any = None, time: Any = None) -> "Succession":
        """Check groups and times, and line their rows up."""
        members = group_numbers(groups, n_rows)
        rows = np.argsort(members, kind="stable")
        members = members[rows]
        follows = np.r_[False, members[1:] == members[:-1]]
        if time is None:
            return cls(rows, follows)
        if pd.api.types.infer_dtype(time := per_row("time", time, n_rows)) == "datetime":
            time = pd.to_datetime(time, utc=True).tz_localize(None).to_numpy()
        if time.dtype.kind not in "iufMm" or np.isnan(time).any():
            raise ValueError("time must hold numbers or NumPy datetimes, or pandas' own.")
        if not follows.any():
            return cls(rows, follows)
        time = time[rows]
        onward = np.r_[False, time[1:] > time[:-1]]
        if not onward[follows].all():
            if (order := _sorting(time, members, follows)) is not None:
                rows, time = rows[order], time[order]
                del order
            elif onward[follows].mean() >= 2 / 3:
                # Times that restart, as epoch numbers do each day, begin a new sequence there.
                follows &= onward
            elif (time[1:] >= time[:-1])[follows[1:]].all():
                raise ValueError(
                    f"Times repeat within a group, as in row {rows[(follows & ~onward).argmax()]}. "
                    "Give finer times, or none. If these are different recordings, tell them apart "
                    "with groups."
                )
            else:
                raise ValueError(
                    "Times repeat within a group, and its rows are not in the order of time "
                    "either. If they are from different animals or recordings, tell them apart "
                    "with groups."
                )
        time = np.diff(time)
        time = time[follows[1:]].astype(float, copy=False)
        follows[follows.copy()] = time < _LATE * _interval(time)
        return cls(rows, follows)

    def only(self, kept: np.ndarray) -> "Succession":
        """Give the line of the rows that are marked. Each of the others is a break."""
        on = kept[self.rows]
        return Succession(self.rows[on], (self.follows & np.roll(on, 1))[on])

    def stretches(self, n_rows: int, rng: np.random.Generator) -> "Succession":
        """Give about so many rows, in unbroken stretches from all over the recording."""
        n_whole, n_wanted = len(self.rows) // _STRETCH, max(n_rows // _STRETCH, 8)
        if n_whole <= n_wanted:
            return self
        starts = _STRETCH * np.sort(rng.choice(n_whole, n_wanted, replace=False))
        places = (starts[:, None] + np.arange(_STRETCH)).ravel()
        return Succession(self.rows[places], self.follows[places] & (places % _STRETCH > 0))

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the row numbers of each pair of rows that follow each other."""
        return self.rows[:-1][self.follows[1:]], self.rows[self.follows]


def per_row(name: str, values: Any, n_rows: int, *, may_lack: bool = False) -> np.ndarray:
    """Check that there is one value for each row."""
    column = column_or_1d(np.asarray(values))
    if not may_lack and (missing := pd.isna(column)).any():
        raise ValueError(f"{name} is None or NaN in row {missing.argmax()}. Give every row one.")
    if len(column) != n_rows:
        raise ValueError(
            f"{name} must have one value for each of {n_rows} rows, not {len(column)}."
        )
    return column


def group_numbers(groups: Any, n_rows: int) -> np.ndarray:
    """Number the groups in sorted order. By default there is one."""
    if groups is None:
        return np.zeros(n_rows, np.int32)
    groups = per_row("groups", groups, n_rows)
    return np.searchsorted(np.unique(groups), groups).astype(np.int32)


def _sorting(time: np.ndarray, members: np.ndarray, together: np.ndarray) -> np.ndarray | None:
    """Give the order that sorts each group's times, or None if one of them repeats."""
    order = np.lexsort((time, members))
    time = time[order]
    return None if (time[1:] == time[:-1])[together[1:]].any() else order


def _interval(gaps: np.ndarray) -> float:
    """Give the shortest gap that is common, to within jitter: the first full [gap, 1.5·gap)."""
    if len(gaps) > _MOST_GAPS:
        gaps = np.random.default_rng(0).choice(gaps, _MOST_GAPS)
    ordered = np.sort(gaps)
    ends = np.searchsorted(ordered, _LATE * ordered)
    counts = ends - np.arange(len(ends))
    start = (counts >= counts.max() / 10).argmax()
    return ordered[(start + ends[start] - 1) // 2]
