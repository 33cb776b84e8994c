"""A table's groups: their keys, each one's calendar, and series that were not named."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from phimap.gp.groups import Members, as_codes
from phimap.gp.series.population import are_long
from phimap.tables.columns import Category, Column, Quantity
from phimap.tables.names import listed, quoted
from phimap.workflows.supervised.series import Series

_N_LATEST, _FEWEST_FOR_A_CALENDAR = 500, 8
_MOST_KEYS, _MOST_CANDIDATES = 3, 8


def codes_of_keys(keys: pd.DataFrame) -> np.ndarray:
    """Give a number for each row's labels."""
    return as_codes(pd.util.hash_pandas_object(keys.astype(object), index=False).to_numpy())


@dataclass(frozen=True)
class Calendars:
    """Each group's labels and latest times. Groups that have the same times share them."""

    labels: np.ndarray  # (groups, key columns)  text
    calendar: np.ndarray  # (groups,)  which one each has
    times: np.ndarray  # those of all calendars, one after another
    ends: np.ndarray  # (calendars,)  where each one ends

    @classmethod
    def of(cls, keys: pd.DataFrame, group: np.ndarray, time: np.ndarray) -> "Calendars":
        """Gather them from every row. `keys` has the groups' labels, under their codes."""
        members, everyones = Members(group), np.unique(time)
        keys, found, calendar = keys[keys.index.isin(members.codes)], dict[bytes, int](), []
        for i in members.find(keys.index.to_numpy()):
            own = np.unique(time[members[i]])
            shared = everyones[: np.searchsorted(everyones, own[-1], "right")]
            if len(own) < _FEWEST_FOR_A_CALENDAR and np.array_equal(shared[-len(own) :], own):
                own = shared if len(shared) > 1 else np.r_[2 * own - everyones[1:2], own]
            calendar.append(found.setdefault(own[-_N_LATEST:].tobytes(), len(found)))
        times, ends = np.frombuffer(b"".join(found)), np.cumsum([len(each) // 8 for each in found])
        return cls(keys.to_numpy(object), np.array(calendar), times.copy(), ends)

    def next_times(self, series: Series, column: Quantity, n: int, which: np.ndarray) -> pd.Index:
        """Give the next n times of each of some groups, one group after another."""
        used, places = np.unique(self.calendar[which], return_inverse=True)
        latest = np.split(self.times, self.ends[:-1])
        first, *others = (series.after(latest[i]).next_cells(column, n) for i in used)
        return first.append(others)[(n * places[:, None] + np.arange(n)).ravel()]


def hidden_series(columns: list[Column], values: np.ndarray, time: int) -> list[str]:
    """Warn if times repeat because the table holds several series, which some categories name."""
    frame = pd.DataFrame(values)
    n_repeats = frame.duplicated([time]).sum()
    if n_repeats < len(frame) / 4:
        return []
    candidates = [j for j, column in enumerate(columns) if isinstance(column, Category)]
    for size in range(1, _MOST_KEYS + 1):
        for keys in map(list, combinations(candidates[:_MOST_CANDIDATES], size)):
            if frame.duplicated([time, *keys]).sum() > n_repeats / 100:
                continue
            if are_long(values[:, time], frame.groupby(keys, dropna=False).ngroup().to_numpy()):
                names = [columns[j].name for j in keys]
                return [
                    f"Times repeat in {quoted(columns[time].name)}, and the rows differ in "
                    f"{listed(names)}. The model and its scores take no account of that. For a "
                    f"forecast of each, give {' '.join(f'--group {quoted(n)}' for n in names)}."
                ]
    return []
