"""The stationary kernels as one pass over memory. `stationary.profile` is the plain version."""

from typing import Any

import numpy as np

from phimap.compute.blas import gemm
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
    if lower_only and out.itemsize == 4:
        # A floor of 1e-12 keeps its factor clear of subnormal numbers, which some CPUs crawl over.
        farthest = real(28**2 / order if order else 2 * 28)
    r, decay = np.empty(columns.shape[1], out.dtype), np.empty(columns.shape[1], out.dtype)
    for i in range(len(a)):
        # Whole vectors past the diagonal cost less than a loop's scalar remainder.
        n = min(i // 16 * 16 + 16, columns.shape[1]) if lower_only else columns.shape[1]
        squared_distances(a[i], columns, n, r)
        if order == 0:
            for j in range(n):
                decay[j] = w * exp(-half * (farthest if r[j] > farthest else r[j]))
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


@fused
def term_derivatives(
    z: Any, values: Any, slopes: Any, W: Any, alpha: Any, traces: Any, products: Any
) -> None:
    """Fill a stack's derivatives by a term's log weight, and then by each log stretch.

    `slopes` is overwritten.
    """
    (b, n, d), t = z.shape, alpha.shape[2]
    powers, moments = np.empty((n, 2 * d + 1), z.dtype), np.empty((n, 2 * d + 1), z.dtype)
    for block in range(b):
        own, V, S = z[block], values[block], slopes[block]
        for target in range(t):
            a, out = alpha[block, :, target].copy(), products[block, target]
            for i in range(n):
                powers[i, 0] = a[i]
                for c in range(d):
                    powers[i, 1 + c] = a[i] * own[i, c]
                    powers[i, 1 + d + c] = a[i] * own[i, c] * own[i, c]
            gemm(1.0, S, False, powers, False, 0.0, moments)
            for i in range(n):
                total = z.dtype.type(0)
                for j in range(n):
                    total += V[i, j] * a[j]
                out[i, 0] = total
                for c in range(d):
                    first = moments[i, 1 + c] + moments[i, 1 + c] - own[i, c] * moments[i, 0]
                    out[i, 1 + c] = own[i, c] * first - moments[i, 1 + d + c]
        sums = np.zeros(d + 1)
        for i in range(n):
            total, powers[i, 0] = z.dtype.type(0), 1
            for j in range(n):
                total += W[block, i, j] * V[i, j]
                S[i, j] *= W[block, i, j]
            sums[0] += total
            for c in range(d):
                powers[i, 1 + c] = own[i, c]
        gemm(1.0, S, False, powers[:, : d + 1], False, 0.0, moments[:, : d + 1])
        for i in range(n):
            for c in range(d):
                sums[1 + c] += 2 * own[i, c] * (moments[i, 1 + c] - own[i, c] * moments[i, 0])
        for c in range(d + 1):
            traces[block, c] = sums[c]
