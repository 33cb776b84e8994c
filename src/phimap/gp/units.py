"""Whole numbers that name a unit, as stores' numbers do. A new one says nothing of its effect."""

from collections.abc import Callable

import numpy as np

from phimap.gp.examples import Examples

_FEWEST_LEVELS, _MOST_LEVELS, _ROWS_A_LEVEL, _BACKGROUND = 6, 1000, 4, 8
# Von Neumann's ratio is near 0 for a smooth function of the number, and near 1 for mere names.
_UNORDERED = 0.5


def recurring_levels(X: np.ndarray) -> dict[int, np.ndarray]:
    """Give the distinct values of each column of whole numbers that recur, by its place."""
    found, top = {}, np.nan_to_num(X[:: len(X) // 64 + 1])
    for j in np.flatnonzero((top == top.round()).all(axis=0) & (np.ptp(top, axis=0) > 1)):
        levels = np.unique(X[:, j][~np.isnan(X[:, j])])
        is_whole = (levels == levels.round()).all()
        if is_whole and _FEWEST_LEVELS <= len(levels) <= min(_MOST_LEVELS, len(X) / _ROWS_A_LEVEL):
            found[int(j)] = levels
    return found


def new_units(
    examples: Examples, values: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Mark the whole numbers that training never saw, where the known ones' effects have no order.

    `predict` gives the latent function's means for some values.
    """
    mask = np.zeros(values.shape, bool)
    for j, levels in examples.levels.items():
        own = values[:, j]
        is_new = (own == own.round()) & (levels.take(levels.searchsorted(own), mode="clip") != own)
        if is_new.any() and ("names", j) not in examples.known:
            some = levels[len(levels) // 2 - min(len(levels) // 2, 32) :][:64]
            rows = np.tile(examples.values[:_BACKGROUND], (len(some), 1, 1))
            rows[:, :, j] = some[:, None]
            means = predict(np.concatenate(rows)).reshape(len(some), -1)
            steps = np.mean(np.diff(means, axis=0) ** 2)
            spread = 2 * means.var(axis=0, ddof=1).mean()
            examples.known["names", j] = steps > _UNORDERED * spread
        mask[:, j] = is_new & examples.known.get(("names", j), False)
    return mask
