"""What a gap may hide, given the row's other columns: predictive mean matching (Little, 1988).

A linear model predicts the missing columns. The fillings are the real values of those examples for
which it predicts about the same. A continuous one is moved by what the two predictions differ.
"""

from dataclasses import dataclass, replace

import numpy as np

from phimap.gp.examples import Examples, evenly
from phimap.gp.groups import Members
from phimap.gp.rows import hash_rows

N_FILLINGS = 16  # Each costs a prediction.
_BANDWIDTH, _FEWEST_DONORS = 0.5, 8  # The first is in the linear model's errors.
_RIDGE = 0.01


@dataclass(frozen=True)
class Gaps:
    """Some rows' parsed values, and which of them are to be filled."""

    examples: Examples
    values: np.ndarray  # (q, columns)
    mask: np.ndarray  # (q, columns)
    effects: np.ndarray  # roughly how each of the examples' features moves the prediction

    def __getitem__(self, which: np.ndarray | slice) -> "Gaps":
        return replace(self, values=self.values[which], mask=self.mask[which])

    def fillings(self) -> np.ndarray:
        """Give the features of all the rows under each filling, one filling after another."""
        return self.examples.columns.features(np.concatenate(self.filled(N_FILLINGS)))

    def filled(self, count: int) -> np.ndarray:
        """Give so many fillings of each row: (count, q, columns)."""
        examples, out = self.examples, np.tile(self.values, (count, 1, 1))
        known, owners = examples.index.rows, examples.columns.plain_owners
        precision = examples.known.get("precision")
        if precision is None:
            covariance = np.atleast_2d(np.cov(known.T, ddof=0))
            ridge = _RIDGE + len(owners) / len(known)
            precision = np.linalg.inv(covariance + ridge * np.eye(len(owners)))
            examples.known["precision"] = precision
        own, patterns = examples.standardised(self.values), Members(hash_rows([1.0 * self.mask]))
        for rows in map(patterns.__getitem__, range(len(patterns))):
            if not (lacking := self.mask[rows[0]]).any():
                continue
            hidden = lacking[owners]
            # In this space, distance is that of the predictions, in units of their errors.
            root = np.linalg.cholesky(precision[np.ix_(hidden, hidden)])
            through = np.linalg.solve(root, precision[np.ix_(hidden, ~hidden)]).T
            # Donors are taken evenly along what they do to the prediction, so that few span it.
            order = np.argsort(known[:, hidden] @ self.effects[hidden], stable=True)
            order = order[~examples.columns.unknown(examples.values[order])[:, lacking].any(axis=1)]
            order = order if len(order) else np.arange(len(known))
            theirs = (known[:, ~hidden] @ through)[order]
            firsts = np.searchsorted(owners[hidden], np.flatnonzero(lacking))
            moves = np.linalg.inv(root)[:, firsts] * examples.continuous_scales[lacking]
            low, high = examples.ranges[:, lacking]
            for row in rows:
                apart = theirs - own[row, ~hidden].clip(-1e6, 1e6) @ through
                squares = np.vecdot(apart, apart)
                squares -= squares.min()
                nearest = min(_FEWEST_DONORS, len(squares) - 1)
                width = max(2 * _BANDWIDTH**2, np.partition(squares, nearest)[nearest])
                donors = evenly(examples.weights[order] * np.exp(-squares / width), count)
                moved = examples.values[order[donors]][:, lacking] + apart[donors] @ moves
                out[:, row, lacking] = moved.clip(low, high)
        return out
