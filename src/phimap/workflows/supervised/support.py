"""Where the training rows lie: each column's range, and examples from which to fill a gap."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from phimap.tables.columns import UNSEEN, Category, Quantity
from phimap.tables.encoding import Encoding
from phimap.tables.names import listed, quoted
from phimap.workflows.supervised.table import ParsedRows

_N_EXAMPLES, _N_LATEST = 1000, 2000
N_FILLINGS = 8  # each costs a prediction for every row with a gap
_NEAREST = 1 / 8  # of the examples: more are surer to span the true value, and widen the bar
_MARGIN = 0.01  # of a range, by which a new row may pass it without a word
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Support:
    """Parsed values of the training table."""

    low: np.ndarray  # (columns,)  NaN for a column that may be passed
    high: np.ndarray
    examples: np.ndarray  # (rows, columns)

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

    def fillings(self, encoding: Encoding, values: np.ndarray) -> np.ndarray:
        """Fill each row's gaps in `N_FILLINGS` ways, which span the examples nearest to it."""
        gaps, lacking = gaps_in(encoding, values), gaps_in(encoding, self.examples)
        known = encoding.expand(self.examples)
        centre, scale = known.mean(axis=0), known.std(axis=0)
        scale[scale == 0] = np.inf
        known, own = (known - centre) / scale, (encoding.expand(values) - centre) / scale
        counts = ~gaps[:, encoding.owners]
        filled, levels = np.tile(values, (N_FILLINGS, 1, 1)), np.linspace(0, 1, N_FILLINGS)
        for part in gen_batches(len(values), _ROWS_AT_ONCE):
            # Squared distances in the columns that a row has, less a term that is the row's own.
            distances = counts[part] @ (known**2).T - 2 * (counts[part] * own[part]) @ known.T
            for j in np.flatnonzero(gaps[part].any(axis=0) & ~lacking.all(axis=0)):
                rows, donors = np.flatnonzero(gaps[part, j]), np.flatnonzero(~lacking[:, j])
                count = max(int(_NEAREST * len(donors)), N_FILLINGS)
                nearest = np.argsort(distances[np.ix_(rows, donors)], kind="stable")[:, :count]
                likely = self.examples[donors[nearest], j]
                filled[:, part.start + rows, j] = np.quantile(likely, levels, 1, method="nearest")
        return filled


class Extent:
    """Gathers a table's support while its rows pass on their way to the GP."""

    def __init__(self, sample: ParsedRows, time: int | None) -> None:
        self.time, self.latest = time, np.empty(0)  # a column, and its last distinct values
        used = sample.values[sample.weights > 0]
        self.examples = used[np.random.default_rng(0).permutation(len(used))[:_N_EXAMPLES]]
        self.low, self.high = np.full((2, used.shape[1]), np.nan)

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
        return Support(self.low, np.where(is_time, np.nan, self.high), self.examples)


def gaps_in(encoding: Encoding, values: np.ndarray) -> np.ndarray:
    """Mark the cells that tell a model nothing: empty ones, and categories that it never saw."""
    is_category = [isinstance(column, Category) for column in encoding.columns]
    return np.isnan(values) | ((values == UNSEEN) & is_category)
