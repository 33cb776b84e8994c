"""A Cholesky factor of any size in main memory, its inverse, and that one's Gram matrix.

A matrix that fits the cache goes to `small`. A larger one is cut into panels for BLAS, which
threads share. The panels do not depend on the threads, so neither does the result.
"""

from typing import Any

import numpy as np

from phimap.compute import blas, small
from phimap.compute.jit import fused
from phimap.compute.threads import worker_pool

_PANEL = 256  # rows


def _panels(n: int) -> list[slice]:
    return [slice(start, min(start + _PANEL, n)) for start in range(0, n, _PANEL)]


def cholesky(a: np.ndarray, n_threads: int) -> bool:
    """Replace a symmetric matrix by its lower factor, and say whether it was positive definite."""
    if len(a) <= small.MOST_ROWS:
        return _cholesky(a)

    def update(rows: slice) -> bool:
        """Bring some rows of the panel's columns up to date, and factorise the next corner."""
        blas.gemm(-1.0, a[rows, :start], False, a[panel, :start], True, 1.0, a[rows, panel])
        blas.trsm(a[panel, panel], True, True, a[rows, panel])
        blas.syrk(-1.0, a[rows, panel], False, 1.0, a[rows, rows])
        a[panel, rows] = 0
        return rows.start > panel.stop or _cholesky(a[rows, rows])

    panels = _panels(len(a))
    is_positive = _cholesky(a[panels[0], panels[0]])
    with worker_pool(n_threads) as parallel_map:
        for i, panel in enumerate(panels):
            start = panel.start
            is_positive = is_positive and all(list(parallel_map(update, panels[i + 1 :])))
    return is_positive


def invert(lower: np.ndarray, out: np.ndarray, n_threads: int) -> None:
    """Set `out` to ``L⁻¹``."""
    if len(lower) <= small.MOST_ROWS:
        return _invert(lower, out)

    def fill(panel: slice) -> None:
        out[: panel.start, panel] = 0
        _invert(lower[panel, panel], out[panel, panel])
        for rows in panels[panels.index(panel) + 1 :]:
            known = slice(panel.start, rows.start)
            blas.gemm(
                -1.0, lower[rows, known], False, out[known, panel], False, 0.0, out[rows, panel]
            )
            _solve(lower[rows, rows], out[rows, panel])

    with worker_pool(n_threads) as parallel_map:
        list(parallel_map(fill, panels := _panels(len(lower))))


def gram(lower: np.ndarray, out: np.ndarray, n_threads: int) -> None:
    """Set `out` to ``LᵀL``."""

    def fill(panel: slice) -> None:
        below = lower[panel.start :]
        blas.syrk(1.0, below[:, panel], True, 0.0, out[panel, panel])
        before = slice(panel.start)
        blas.gemm(1.0, below[:, panel], True, below[:, before], False, 0.0, out[panel, before])

    if len(lower) <= small.MOST_ROWS:
        _gram(lower, out)
        return blas.mirror(out.T)
    with worker_pool(n_threads) as parallel_map:
        list(parallel_map(fill, _panels(len(lower))))
    blas.mirror(out)


def solve(lower: np.ndarray, b: np.ndarray, transposed: bool) -> None:
    """Replace b by ``L⁻¹b``, or by ``L⁻ᵀb``."""
    if transposed or len(lower) > small.MOST_ROWS:
        blas.trsm(lower, transposed, False, b)
    else:
        _solve(lower, b)


# A slice with a step has no known layout, so each of `small`'s functions is compiled only once.
@fused
def _cholesky(a: Any) -> bool:
    upper = small.matrix(len(a), len(a), a)
    small.copy(a.T[::1], upper)
    is_positive = small.factorise(upper)
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = upper[j, i] if j <= i else 0
    return is_positive


@fused
def _invert(lower: Any, out: Any) -> None:
    small.invert(lower.T[::1], out[::1])


@fused
def _solve(lower: Any, b: Any) -> None:
    small.solve(lower.T[::1], b[::1])


@fused
def _gram(lower: Any, out: Any) -> None:
    small.multiply(1.0, lower[::1], lower[::1], 0.0, out[::1], small.UPPER | small.OF_LOWER)
