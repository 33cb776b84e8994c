"""Which factors each covariance unit may pool, and where P starts."""

import math
from typing import Any

import numpy as np

from phimap.compute.arguments import check_choice

POOLINGS = ("local", "full", "identity", "topographic")
_NEIGHBOURS = 16


def pooling_of(pooling: Any, n_factors: int, n_units: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the first P, and the mask of its entries that training may change."""
    if not isinstance(pooling, str):
        start = _checked(pooling, n_factors, n_units)
        return start, start != 0
    check_choice("pooling", pooling, POOLINGS)
    if pooling == "topographic":
        mask = _torus(n_factors, n_units)
        return -(mask / mask.sum(axis=0)), mask
    # Factors and units lie evenly on one ring, and each starts joined to the nearest of the others.
    factor, unit = np.indices((n_factors, n_units))
    nearest = unit * n_factors // max(n_units, 1)
    own = (factor == nearest) | (unit == factor * n_units // max(n_factors, 1))
    near = (factor - nearest + _NEIGHBOURS // 2) % max(n_factors, 1) < _NEIGHBOURS
    mask = {"local": own | near, "full": np.ones_like(own), "identity": own}[pooling]
    return np.where(own, -1.0, 0.0), mask


def _torus(n_factors: int, n_units: int) -> np.ndarray:
    side = math.isqrt(n_factors)
    if side * side != n_factors or side % 2 or side == 0 or 4 * n_units != n_factors:
        raise ValueError(
            "pooling='topographic' pools a square of factors with an even side at stride 2, so it "
            f"needs 4k² factors and k² covariance units (576 and 144, say), not {n_factors} and "
            f"{n_units}. Change the sizes, or give pooling as a matrix."
        )
    ring = (np.arange(side)[:, None] - np.arange(0, side, 2)) % side < 3
    return np.kron(ring, ring)


def _checked(pooling: Any, n_factors: int, n_units: int) -> np.ndarray:
    start = np.array(pooling, dtype=float)
    if start.shape != (n_factors, n_units):
        raise ValueError(
            f"pooling must be one of {POOLINGS} or a matrix of n_factors × n_covariance_units = "
            f"{n_factors} × {n_units}, but has shape {start.shape}."
        )
    if not np.all(np.isfinite(start) & (start <= 0)):
        raise ValueError(
            "A pooling matrix must have finite entries of at most 0. For the older codes' FH, "
            "give -FH."
        )
    return start
