"""Columns of an exported recording that are no measurements: counters, clocks and scores."""

import numpy as np
import pandas as pd

from phimap.tables.columns import Column, Quantity
from phimap.tables.names import quoted

_LEAST_STEPS = 20
_MOST_STAGES = 12
CLOCK = "a counter or a clock"


def steps_of(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give the change in each column from each row to the next of its group."""
    return pd.DataFrame(values).groupby(groups).diff().to_numpy()


def reason_to_leave_out(column: Column, values: np.ndarray, steps: np.ndarray) -> str | None:
    """Say why a column is no measurement, if its values and its name leave no doubt."""
    if _ticks(column, steps):
        return CLOCK
    is_named = any(word in column.name.lower() for word in ("score", "stage", "label"))
    return "a scorer's stages, which --labels takes" if is_named and _n_stages(values) else None


def _n_stages(values: np.ndarray) -> int:
    seen = np.unique(values[~np.isnan(values)])
    is_few = len(values) > _LEAST_STEPS and 1 < len(seen) <= _MOST_STAGES
    return len(seen) if is_few and not (seen % 1).any() else 0


def _ticks(column: Column, steps: np.ndarray) -> bool:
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
    """Warn of a column with a few values that each last: scored stages, or else a switch."""
    steps, shares = steps[~np.isnan(steps)], pd.Series(values).value_counts(normalize=True)
    n_stages, by_chance = _n_stages(values), 1 - shares @ shares
    if not (n_stages and len(steps) and 0 < np.mean(steps != 0) < by_chance / 3):
        return None
    name = quoted(column.name)
    return (
        f"{name} has only {n_stages} values, and looks like a label. As an input it would give "
        f"the states away. If it is one, give --labels {name} or --drop {name}."
    )
