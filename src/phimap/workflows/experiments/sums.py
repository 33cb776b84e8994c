"""Finding the columns that add up to the same total in every run."""

import numpy as np
from scipy.optimize import LinearConstraint, milp

from phimap.gp.decisions.space import Sum

_ROUNDING = 0.011  # three thirds are written as 0.99
_MOST_RUNS, _MOST_COLUMNS = 50, 60


def sums_in(values: np.ndarray, columns: list[int]) -> list[Sum]:
    """Give sums of some columns that are no coincidence, of which no two share a column."""
    runs = np.unique(values[:, columns], axis=0)
    runs = runs[~np.isnan(runs).any(axis=1)]
    # Among many columns and few runs, some set adds up to anything.
    if not 2 <= len(columns) <= min(3 * len(runs), _MOST_COLUMNS) or len(runs) < 3:
        return []
    for usual in 100.0, 1.0, None:
        chosen = _nearest(runs[:: -(-len(runs) // _MOST_RUNS)], usual)
        totals = runs[:, chosen].sum(axis=1)
        total = usual or float(f"{totals[0]:.9g}")
        is_kept = np.allclose(totals, total, _ROUNDING if usual else 1e-6, 0)
        if chosen.any() and is_kept and (usual or len(runs) >= chosen.sum() + 3):
            found = Sum(np.compress(chosen, columns).tolist(), total)
            return [found, *sums_in(values, np.compress(~chosen, columns).tolist())]
    return []


def _nearest(runs: np.ndarray, total: float | None) -> np.ndarray:
    """Mark the columns whose sum strays least from a total, or the fewest whose sum is constant.

    The unknowns are a 0 or 1 for each column, and the greatest error.
    """
    d = runs.shape[1]
    terms = runs / total if total else (runs - runs[0]) / np.abs(runs).max(axis=0).min()
    aim, error = float(bool(total)), np.ones((len(runs), 1))
    found = milp(
        np.r_[np.full(d, 1e-6 if total else 1), 1],
        integrality=np.arange(d + 1) < d,
        bounds=(0, np.r_[np.ones(d), _ROUNDING if total else 1e-6]),
        constraints=[
            LinearConstraint(np.hstack([terms, -error]), ub=aim),
            LinearConstraint(np.hstack([terms, error]), lb=aim),
            LinearConstraint(np.arange(d + 1) < d, lb=2),
        ],
        options={"node_limit": 1000},
    )
    return np.zeros(d, bool) if found.x is None else found.x[:d] > 0.5
