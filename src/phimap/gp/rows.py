"""Training rows in a canonical form, and the choice of those to hold out."""

from dataclasses import dataclass

import numpy as np

from phimap.kernels.base import spread

HELD_OUT = 2000


@dataclass(frozen=True)
class Rows:
    """Distinct rows of positive weight. A weight counts how often the row was seen."""

    X: np.ndarray  # (n, d)
    Y: np.ndarray  # (n, t)
    weights: np.ndarray  # (n,)
    # For rows that are not normal, the latent's mean and variance at each, given the others.
    beliefs: np.ndarray | None = None  # (n, 2)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        beliefs = None if self.beliefs is None else self.beliefs[which]
        return Rows(self.X[which], self.Y[which], self.weights[which], beliefs)


def merge(X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> tuple[Rows, np.ndarray]:
    """Drop rows of weight zero, add up the weights of equal rows, and sort.

    After this a weight equals a repeated row, and the order of the rows is forgotten. Also gives
    the place of each input row among the merged ones, or -1.
    """
    used = np.flatnonzero(weights > 0)
    table = np.hstack([X[used], Y[used]])
    order = _lexical_order(table)
    table, used = table[order], used[order]
    first = np.concatenate([[True], (table[1:] != table[:-1]).any(axis=1)])
    places = np.full(len(X), -1)
    places[used] = np.cumsum(first) - 1
    merged = used[first]
    return Rows(X[merged], Y[merged], np.bincount(places[used], weights[used])), places


def _lexical_order(table: np.ndarray) -> np.ndarray:
    """Sort by the first column, and by all the others only where it has ties."""
    order = np.argsort(table[:, 0])
    same = np.diff(table[order, 0]) == 0
    tied = np.concatenate([same, [False]]) | np.concatenate([[False], same])
    order[tied] = order[tied][np.lexsort(table[order[tied]].T[::-1])]
    return order


def find_near_copies(rows: Rows) -> np.ndarray:
    """Give each row the number of the first row of which it is a near copy, or its own.

    A near copy has exactly the same target, and columns far closer than chance would put any two
    rows with that target. It is one measurement seen twice, and says nothing about the noise.
    """
    n, d = rows.X.shape
    u = (rows.X - rows.X[0]) / spread(rows.X)
    order = np.lexsort([u @ np.sqrt(np.arange(1.0, d + 1)), *rows.Y.T])
    new_target = np.concatenate([[True], (np.diff(rows.Y[order], axis=0) != 0).any(axis=1)])
    target = np.cumsum(new_target)
    radius = np.minimum(1e-3, 0.05 * np.bincount(target)[target] ** (-1 / d))
    starts = new_target
    starts[1:] |= np.abs(np.diff(u[order], axis=0)).max(axis=1) > radius[1:]
    first = np.empty(n, np.intp)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    return first


def choose_held(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark about `HELD_OUT` rows, and about a fifth at most, without parting a unit."""
    held = _shuffle_units(units, rng) < min(HELD_OUT, len(units) / 5)
    return ~held if 0.5 < held.mean() < 1 else held & ~held.all()  # a unit may be most rows


def _shuffle_units(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Put the rows in a random line with each unit together; give where each row's unit starts.

    A cut of this line at any value therefore never parts a unit.
    """
    _, first, unit, sizes = np.unique(units, True, True, True)
    # Going by each unit's first row makes the line independent of the units' names.
    line = np.argsort(first)[rng.permutation(len(sizes))]
    starts = np.empty_like(sizes)
    starts[line] = np.cumsum(sizes[line]) - sizes[line]
    return starts[unit]
