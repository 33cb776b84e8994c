"""The stationary kernels as one pass over memory. `stationary.profile` is the plain version."""

from typing import Any

import numpy as np

from phimap.compute.jit import exp, fused
from phimap.compute.neighbours import squared_distances


@fused
def add_term(
    order: int, weight: float, a: Any, columns: Any, lower_only: bool, out: Any, slopes: Any
) -> None:
    """Add ``weight·k(a, columnsᵀ)`` to `out`, and write its slopes unless `slopes` is empty.

    `order` is 2ν for a Matérn kernel and 0 for the RBF. All arrays are float32 or all float64.
    """
    real = out.dtype.type
    w, twice_nu, half, one, third = real(weight), real(order), real(0.5), real(1), real(1 / 3)
    linear, quadratic = real(order > 1), real((order == 5) / 3)
    # exp gives exactly 0 from here on; stopping keeps the polynomial beside it finite.
    farthest = real(1e6)
    r, decay = np.empty(columns.shape[1], out.dtype), np.empty(columns.shape[1], out.dtype)
    for i in range(len(a)):
        n = i + 1 if lower_only else columns.shape[1]
        squared_distances(a[i], columns, n, r)
        if order == 0:
            for j in range(n):
                decay[j] = w * exp(-half * r[j])
                out[i, j] += decay[j]
        else:
            for j in range(n):
                r[j] = np.sqrt(twice_nu * (farthest if r[j] > farthest else r[j]))
            for j in range(n):
                decay[j] = w * exp(-r[j])
                out[i, j] += decay[j] * (one + r[j] * (linear + quadratic * r[j]))
        if slopes.size == 0:
            continue
        if order == 1:
            for j in range(n):
                slopes[i, j] = decay[j] / r[j] if r[j] > real(1e-7) else real(0)
        elif order == 5:
            for j in range(n):
                slopes[i, j] = twice_nu * third * decay[j] * (one + r[j])
        else:
            for j in range(n):
                slopes[i, j] = max(twice_nu, one) * decay[j]
