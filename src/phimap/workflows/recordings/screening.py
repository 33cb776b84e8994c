"""Columns of an exported recording that are no measurements: counters, clocks and scores."""

import numpy as np
import pandas as pd

from phimap.tables.columns import Column, Quantity
from phimap.tables.names import quoted

_LEAST_STEPS = 20
_MOST_STAGES = 12


def steps_of(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give the change in each column from each row to the next of its group."""
    return pd.DataFrame(values).groupby(groups).diff().to_numpy()


def ticks(column: Column, steps: np.ndarray) -> bool:
    """Say whether a column counts or times the rows: it rises, and mostly by one step.

    Dates a day or more apart carry the week and the season, and are measurements of those.
    """
    steps = steps[~np.isnan(steps)]
    if not isinstance(column, Quantity) or len(steps) < _LEAST_STEPS:
        return False
    usual = np.median(steps)
    is_regular = np.mean(steps > 0) > 0.98 and np.isclose(steps, usual, 1e-3, 0).mean() > 0.5
    return bool(is_regular and (column.kind != "date" or usual < 0.99))


def likely_label(column: Column, values: np.ndarray, steps: np.ndarray) -> str | None:
    """Warn of a column with a few values that each last, as scored stages do."""
    steps = steps[~np.isnan(steps)]
    seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(steps) < _LEAST_STEPS or not 1 < len(seen) <= _MOST_STAGES or (seen % 1).any():
        return None
    by_chance = 1 - ((counts / counts.sum()) ** 2).sum()
    is_named = any(word in column.name.lower() for word in ("score", "stage", "label"))
    if not (is_named or 0 < np.mean(steps != 0) < by_chance / 3):
        return None
    name = quoted(column.name)
    return (
        f"{name} has only {len(seen)} values, and looks like a label. As an input it would give "
        f"the states away. If it is one, give --labels {name} or --drop {name}."
    )
