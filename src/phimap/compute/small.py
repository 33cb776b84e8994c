"""Products and factors of matrices that fit the cache, inside a fused kernel.

BLAS first copies its operands, and LAPACK works through a matrix in narrow panels. On a few hundred
rows that takes most of their time. Here one loop does all the work in place: it sums four rows of
``aᵀb`` in SIMD registers. The operand a may have any strides, and all others have contiguous rows.
"""

from typing import Any

import numpy as np

from phimap.compute.jit import fused
from phimap.compute.lanes import load_at, store_at, width_of, zero_for

MOST_ROWS = 640
"""Of a matrix that these functions handle faster than BLAS does."""

FULL, UPPER, OF_LOWER = np.array([0, 1, 2])
"""Flags for the part of a product that is wanted, and for a b that is triangular.

They are NumPy's integers, because Numba would compile a function again for each of Python's.
"""


@fused
def matrix(n_rows: int, n_columns: int, like: Any) -> Any:
    """Give room for a matrix whose columns spread evenly over the cache.

    Each row starts a cache line, and takes an odd number of them.
    """
    line = 64 // like.itemsize
    stride = (-(-n_columns // line) | 1) * line
    room = np.empty(n_rows * stride + line, like.dtype)
    start = -np.int64(room.ctypes.data // like.itemsize) % line
    return room[start : start + n_rows * stride].reshape(n_rows, stride)[:, :n_columns]


@fused
def copy(source: Any, out: Any) -> None:
    """Copy a matrix of any strides and precision."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]


@fused
def four_from(i: int, n: int) -> tuple[Any, ...]:
    """Give four numbers from i on, with the last below n in place of any that are not."""
    last = n - 1
    return (
        np.uint64(i),
        np.uint64(min(i + 1, last)),
        np.uint64(min(i + 2, last)),
        np.uint64(min(i + 3, last)),
    )


@fused
def _sums(a: Any, b: Any, i: int, j: int, first: int, last: int) -> tuple[Any, ...]:
    """Give four rows of ``aᵀb`` from (i, j) on, summed over some rows of a and b."""
    i0, i1, i2, i3 = four_from(i, a.shape[1])
    s0 = s1 = s2 = s3 = zero_for(b)
    for k in range(np.uint64(first), np.uint64(last)):
        x = load_at(b, k, j)
        s0 += a[k, i0] * x
        s1 += a[k, i1] * x
        s2 += a[k, i2] * x
        s3 += a[k, i3] * x
    return s0, s1, s2, s3


@fused
def multiply(alpha: float, a: Any, b: Any, beta: float, out: Any, shape: int) -> None:
    """Set ``out = alpha·aᵀb + beta·out``. What is not wanted means nothing after."""
    lanes, n = width_of(b), len(out)
    for j in range(0, out.shape[1], lanes):
        first = j if shape & OF_LOWER else 0
        for i in range(0, min(j + lanes, n) if shape & UPPER else n, 4):
            sums = _sums(a, b, i, j, first, len(b))
            for r in range(4):
                if i + r < n:
                    before = beta * load_at(out, i + r, j) if beta else zero_for(out)
                    store_at(out, i + r, j, before + alpha * sums[r])


@fused
def _eliminate(upper: Any, b: Any, shape: int) -> bool:
    """Solve ``upperᵀ x = b`` in place. With `UPPER` they are one, and become its factor."""
    lanes, n = width_of(b), len(b)
    for j in range(0, b.shape[1], lanes):
        first = j if shape & OF_LOWER else 0
        for i in range(first, min(j + lanes, n) if shape & UPPER else n, 4):
            sums = _sums(upper, b, i, j, first, i)
            for r in range(4):
                if i + r < n:
                    row = np.uint64(i + r)
                    x = load_at(b, row, j) - sums[r]
                    for k in range(r):
                        x -= upper[np.uint64(i + k), row] * load_at(b, i + k, j)
                    pivot = upper[row, row]
                    if shape & UPPER and i >= j:
                        store_at(b, row, j, x)
                        if not upper[row, row] > 0:
                            return False
                        pivot = np.sqrt(upper[row, row])
                    store_at(b, row, j, x * (b.dtype.type(1) / pivot))
    return True


@fused
def factorise(a: Any) -> bool:
    """Replace ``[K B]`` by ``[Lᵀ L⁻¹B]``, and say whether K was positive definite.

    It reads K's upper triangle, and what it leaves below the diagonal means nothing.
    """
    return _eliminate(a, a, UPPER)


@fused
def solve(upper: Any, b: Any) -> None:
    """Replace b by ``L⁻¹b``, given ``Lᵀ``."""
    _eliminate(upper, b, FULL)


@fused
def invert(upper: Any, out: Any) -> None:
    """Set `out` to ``L⁻¹``, given ``Lᵀ``."""
    for i in range(len(out)):
        for j in range(0, len(out), width_of(out)):
            store_at(out, i, j, zero_for(out))
        out[i, i] = 1
    _eliminate(upper, out, OF_LOWER)
