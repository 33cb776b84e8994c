"""Training rows in a canonical form, and the choice of those to hold out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.util import hash_array

from phimap.kernels.base import spread

HELD_OUT, _HELD_UNITS = 2000, 20
# Settings are learned from at most this many targets. More would steady them little, and cost time.
MOST_TARGETS = 12


@dataclass(frozen=True)
class Rows:
    """Rows, with all that is known of each. A field is None where no row has it."""

    X: np.ndarray  # (n, d)
    Y: np.ndarray  # (n, t)
    weights: np.ndarray  # (n,)  how often each was seen
    exposure: np.ndarray | None = None  # (n,)  the time or size to which a count is proportional
    group: np.ndarray | None = None  # (n,)  a number for each; a group is held out whole
    # For rows that are not normal, the latent's means and variance at each, given the others.
    cavities: np.ndarray | None = None  # (n, t + 1)
    censored: np.ndarray | None = None  # (n,)  the true target is below Y at -1, and above at 1
    error: np.ndarray | None = None  # (n,)  the target's known standard error
    number: np.ndarray | None = None  # (n,)  its place among the rows as they were given

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        if not isinstance(which, slice) and np.asarray(which).dtype.kind == "i":
            # This is several times as quick as indexing.
            return Rows(**{name: each.take(which, axis=0) for name, each in self.fields.items()})
        return Rows(**{name: each[which] for name, each in self.fields.items()})

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """The fields that these rows have."""
        return {name: each for name, each in vars(self).items() if each is not None}

    @property
    def measured(self) -> list[np.ndarray]:
        """The fields in which two rows must agree to be copies of each other."""
        apart = "weights", "cavities", "number"
        return [each for name, each in self.fields.items() if name not in apart]

    @property
    def sides(self) -> np.ndarray:
        """For each row, the side on which it is censored, or 0."""
        return np.zeros(len(self)) if self.censored is None else self.censored

    @property
    def is_plain(self) -> bool:
        """Whether no target is censored or has an error of its own."""
        return not any(each is not None and each.any() for each in (self.censored, self.error))


def column_order(rows: Rows) -> np.ndarray:
    """Order the columns by their skewness, and ties by their correlation with the target.

    A fit deals out its random numbers in this order, so it does not depend on the table's own.
    """
    weights = rows.weights / rows.weights.sum()

    def standardised(values: np.ndarray) -> np.ndarray:
        values = (values - values[0]) / np.maximum(np.abs(values).max(axis=0), 1e-300)
        values -= weights @ values
        return values / np.maximum(np.sqrt(weights @ (values * values)), 1e-12)

    u, y = standardised(rows.X), standardised(rows.Y[:, 0])
    return np.lexsort(np.abs([weights * y @ u, weights @ (u * u * u)]).round(6))


def merge(rows: Rows, columns: np.ndarray | slice = slice(None)) -> tuple[Rows, np.ndarray]:
    """Drop rows of weight zero, add up the weights of copies, and sort by some order of columns.

    After this a weight equals a repeated row, and the order of the rows is forgotten. Also gives
    the place of each input row among the merged ones, or -1.
    """
    used = np.flatnonzero(rows.weights > 0)
    table = np.column_stack([rows.X[used][:, columns], *(own[used] for own in rows.measured[1:])])
    order = _lexical_order(table)
    table, used = table[order], used[order]
    is_first = np.concatenate([[True], (table[1:] != table[:-1]).any(axis=1)])
    places = np.full(len(rows), -1)
    places[used] = np.cumsum(is_first) - 1
    return replace(
        rows[used[is_first]], weights=np.bincount(places[used], rows.weights[used])
    ), places


def _lexical_order(table: np.ndarray) -> np.ndarray:
    """Sort by the first column, and by all the others only where it has ties."""
    order = np.argsort(table[:, 0])
    same = np.diff(table[order, 0]) == 0
    tied = np.concatenate([same, [False]]) | np.concatenate([[False], same])
    order[tied] = order[tied][np.lexsort(table[order[tied]].T[::-1])]
    return order


def hash_rows(tables: list[np.ndarray], salt: int = 0) -> np.ndarray:
    """Give numbers that are equal for rows that are equal in all the tables."""
    keys = np.full(len(tables[0]), salt, np.uint64)
    for table in tables:
        for column in np.atleast_2d(table.T):
            keys = hash_array(keys ^ (column + 0.0).view(np.uint64))  # adding 0 turns -0 into 0
    return keys


def find_near_copies(rows: Rows) -> np.ndarray:
    """Give each row the number of the first row of which it is a near copy, or its own.

    A near copy has exactly the same target, and columns far closer than chance would put any two
    rows with that target. It is one measurement seen twice, and says nothing about the noise.
    """
    n, d = rows.X.shape
    u = (rows.X - rows.X[0]) / spread(rows.X)
    Y = np.column_stack(rows.measured[1:])
    order = np.lexsort([u @ np.sqrt(np.arange(1.0, d + 1)), *Y.T])
    new_target = np.concatenate([[True], (np.diff(Y[order], axis=0) != 0).any(axis=1)])
    target = np.cumsum(new_target)
    radius = np.minimum(1e-3, 0.05 * np.bincount(target)[target] ** (-1 / d))
    starts = new_target
    starts[1:] |= np.abs(np.diff(u[order], axis=0)).max(axis=1) > radius[1:]
    first = np.empty(n, np.intp)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    return first


def choose_held(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark about `HELD_OUT` rows or twenty large units, and about a fifth at most."""
    wanted = max(HELD_OUT, _HELD_UNITS * len(units) / len(pd.unique(units)))
    held = _shuffle_units(units, rng) < min(wanted, len(units) / 5)
    return ~held if 0.5 < held.mean() < 1 else held & ~held.all()  # a unit may be most rows


def deal_folds(rows: Rows, n_folds: int) -> np.ndarray:
    """Deal the groups to some folds in turn, in the order of their first rows."""
    _, first, group = np.unique(np.asarray(rows.group), True, True)
    return np.argsort(np.argsort(first))[group] % n_folds


def _shuffle_units(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Put the rows in a random line with each unit together; give where each row's unit starts.

    A cut of this line at any value therefore never parts a unit.
    """
    _, first, unit, sizes = np.unique(units, True, True, True)
    # Order the units by their first rows before shuffling, so that their names do not matter.
    line = np.argsort(first)[rng.permutation(len(sizes))]
    starts = np.empty_like(sizes)
    starts[line] = np.cumsum(sizes[line]) - sizes[line]
    return starts[unit]
