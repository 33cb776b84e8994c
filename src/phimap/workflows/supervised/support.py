"""The range of each column among the training rows."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phimap.tables.columns import Quantity
from phimap.tables.encoding import Encoding
from phimap.tables.names import listed, quoted
from phimap.workflows.supervised.table import ParsedRows

_N_LATEST = 2000
_MARGIN = 0.01  # of a range, by which a new row may pass it without a word


@dataclass(frozen=True)
class Support:
    """Parsed values of the training table."""

    low: np.ndarray  # (columns,)  NaN for a column that may be passed
    high: np.ndarray

    def warn_if_outside(self, encoding: Encoding, values: np.ndarray, rows: pd.Index) -> None:
        """Warn of numbers and dates that lie beyond all the training rows."""
        margin = _MARGIN * (self.high - self.low)
        outside = (values < self.low - margin) | (values > self.high + margin)
        outside &= [isinstance(column, Quantity) for column in encoding.columns]
        if not outside.any():
            return
        names = [encoding.columns[j].name for j in np.flatnonzero(outside.any(axis=0))]
        i, j = np.argwhere(outside)[0]
        column = encoding.columns[j]
        own, low, high = map(column.show, (values[i, j], self.low[j], self.high[j]))
        warnings.warn(
            f"Some rows lie outside the training range of {listed(names)}, where predictions and "
            f"error bars may not hold, as in row {rows[i]}: {quoted(column.name)} is {own}, and "
            f"was {low} to {high}.",
            stacklevel=2,
        )


class Extent:
    """Gathers a table's support while its rows pass on their way to the GP."""

    def __init__(self, n_columns: int, time: int | None) -> None:
        self.time, self.latest = time, np.empty(0)  # a column, and its last distinct values
        self.low, self.high = np.full((2, n_columns), np.nan)

    def watch(self, chunks: Iterable[ParsedRows]) -> Iterator[ParsedRows]:
        """Yield the chunks as they are."""
        for rows in chunks:
            used = rows.values if rows.weights.all() else rows.values[rows.weights > 0]
            self.low = np.fmin(self.low, np.fmin.reduce(used, initial=np.nan))
            self.high = np.fmax(self.high, np.fmax.reduce(used, initial=np.nan))
            if self.time is not None:
                times = np.r_[self.latest, used[:, self.time]]
                self.latest = np.sort(pd.unique(times[~np.isnan(times)]))[-_N_LATEST:]
            yield rows

    def support(self) -> Support:
        """Give that of the rows so far. A forecast is meant to leave the range of the times."""
        is_time = np.arange(len(self.low)) == self.time
        return Support(self.low, np.where(is_time, np.nan, self.high))
