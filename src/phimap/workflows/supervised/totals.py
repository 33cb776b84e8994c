"""Sums and means of a regression's targets, with intervals from joint draws."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from phimap.gp.groups import Members

MAX_TOTAL, DRAWS = 5000, 4000


def drawn_totals(
    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    totals: np.ndarray,
    series: pd.DataFrame | None,
    shared: np.ndarray | None,
) -> np.ndarray:
    """Give draws of each total, (totals, DRAWS), from the number of each row's total.

    `draw` gives joint draws of some rows. Many series, whose labels are in `series`, are drawn one
    by one. A Gaussian copula then gives their sums the correlation of the errors that they share.
    """
    rng, out = np.random.default_rng(0), np.zeros((totals.max() + 1, DRAWS))
    units = Members(totals if series is None else numbered(series))
    if units.sizes.max() > MAX_TOTAL:
        raise ValueError(
            f"--total adds up from 1 to {MAX_TOTAL:,} rows of a series or a table, and here are "
            f"{units.sizes.max():,}. Ask for fewer, or part them with --by."
        )
    if series is not None and shared is not None:
        labels = np.column_stack([0 * totals, *(numbered(series[[name]]) for name in series)])
    for rows in map(units.__getitem__, range(len(units))):
        sums = pd.DataFrame(draw(rows, rng)).groupby(totals[rows]).sum()
        values = sums.to_numpy()
        if series is not None and shared is not None:
            common = (
                np.random.default_rng([1, *key]).standard_normal(DRAWS)
                for key in enumerate(labels[rows[0]])
            )
            scores = np.sqrt(np.r_[shared, 1 - shared.sum()]) @ [
                *common,
                rng.standard_normal(DRAWS),
            ]
            values = np.sort(values)[:, np.argsort(np.argsort(scores))]
        out[sums.index] += values
    return out


def numbered(keys: pd.DataFrame) -> np.ndarray:
    """Number the rows' combinations of labels as they first appear."""
    if not keys.shape[1]:
        return np.zeros(len(keys), int)
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
