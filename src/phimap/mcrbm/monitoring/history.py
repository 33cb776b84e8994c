"""What the earlier rows of a run say of each row. Nothing here looks at a later one."""

import numpy as np

from phimap.compute.jit import fused

_NEWEST = 0.3  # the weight of the newest row in an exponential average
_ENOUGH = 0.88  # of the whole weight. An average that lacks more counts as a gap.
MEMORY = 128
"""Rows further back have no weight, to rounding."""
# Sorted tables have rows that resemble their neighbours too, but seldom as closely as this.
_LEAST_CORRELATION, _FEWEST_STEPS = 0.8, 50


@fused
def smoothed(values: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Give each column's exponential average, from 0 at the start of each run."""
    out = _NEWEST * values
    for i in range(1, len(out)):
        for j in range(out.shape[1] if follows[i] else 0):
            out[i, j] += (1 - _NEWEST) * out[i - 1, j]
    return out


def with_past(Z: np.ndarray, follows: np.ndarray, lags: int) -> np.ndarray:
    """Join each row to the `lags` - 1 rows before it, and to the average of those before them."""
    parts = [Z]
    for lag in range(1, lags + 1):
        last = parts[-1]
        if lag == lags:
            weights = smoothed(1.0 * ~np.isnan(last), follows)
            weights[weights < _ENOUGH] = np.nan
            last = smoothed(np.nan_to_num(last, nan=0.0).copy(), follows) / weights
        parts.append(np.where(follows[:, None], np.roll(last, 1, axis=0), np.nan))
    return np.hstack(parts)


def follow_each_other(Z: np.ndarray, follows: np.ndarray) -> bool:
    """Say whether some standardised column is strongly correlated with its value a row earlier."""
    steps = np.diff(Z, axis=0)[follows[1:]]
    counts, varies = np.isfinite(steps).sum(axis=0), np.nanstd(Z, axis=0) > 0.5
    correlations = 1 - np.nansum(steps**2, axis=0) / np.maximum(2 * counts, 1)
    return bool((varies & (counts >= _FEWEST_STEPS) & (correlations > _LEAST_CORRELATION)).any())
