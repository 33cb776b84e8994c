"""Choosing landmarks by randomly pivoted Cholesky, keeping the best of each block of draws.

The blocks and their rejection step are those of Epperly, Tropp and Webber, "Embrace rejection"
(2024). Alone, such draws favour lonely rows, and in many columns they do worse than uniform ones.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add

import numpy as np

from phimap.compute.backend import Array
from phimap.compute.engine import Engine
from phimap.kernels.base import Kernel

_PROPOSALS, _KEPT = 128, 32
# A residual this far below the row's own variance is rounding error.
_EXHAUSTED = 1e-12
# New rows gain nothing from what a landmark explains of itself, so that counts for little.
_OWN_SHARE = 0.1


def choose_landmarks(
    kernel: Kernel,
    z: np.ndarray,
    most: int,
    rng: np.random.Generator,
    engine: Engine,
    is_enough: Callable[[np.ndarray], bool] = lambda missed: False,
) -> tuple[np.ndarray, np.ndarray]:
    """Give up to `most` row numbers, and the Cholesky factor of those rows' kernel matrix.

    Rows are proposed with a probability proportional to what the landmarks so far leave of their
    variance, until nothing is left or its mean after each landmark so far `is_enough`.
    """
    backend, most = engine.backend, min(most, len(z))
    left, z = kernel.diagonal(z), backend.asarray(z)
    factor, residuals = backend.zeros((len(z), most)), backend.zeros((len(z), _PROPOSALS))
    negligible = _EXHAUSTED * left
    chosen, missed = np.empty(0, np.intp), np.empty(0)
    pieces = engine.slices(len(z), 32 * _PROPOSALS)

    def propose(proposed: Array, rows: slice) -> Array:
        known = factor[:, : len(chosen)]
        residuals[rows] = kernel(z[rows], z[proposed]) - known[rows] @ known[proposed].T
        return backend.gram(residuals[rows])

    while len(chosen) < most and (left > 0).any() and not is_enough(missed):
        proposed = rng.choice(len(z), _PROPOSALS, p=left / left.sum())
        moved = backend.asarray(proposed)
        overlaps = reduce(add, engine.map(partial(propose, moved), pieces))
        among, overlaps = backend.all_to_numpy(residuals[moved], overlaps)
        left[proposed] = among.diagonal()
        bars = np.maximum(rng.random(_PROPOSALS) * left[proposed], negligible[proposed])
        kept, lower = _eliminate(among, overlaps, bars, min(most - len(chosen), _KEPT))
        new = proposed[kept]
        if len(new):
            kept, lower = backend.asarray(kept), backend.asarray(lower)
            columns = backend.solve_rows(lower, residuals[:, kept])
            columns[moved[kept]] = lower
            factor[:, len(chosen) : len(chosen) + len(new)] = columns
            squares, xp = columns * columns, backend.xp
            sums = xp.sum(squares, axis=1), xp.mean(squares, axis=0)
            by_row, by_landmark = backend.all_to_numpy(*sums)
            missed = np.r_[missed, left.mean() - np.cumsum(by_landmark)]
            left -= by_row
            chosen = np.concatenate([chosen, new])
        left[new] = 0
        left[left <= negligible] = 0
    return chosen, np.tril(backend.to_numpy(factor[backend.asarray(chosen), : len(chosen)]))


def _eliminate(
    among: np.ndarray, overlaps: np.ndarray, bars: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Cholesky on the proposals, each time at the one that explains the most variance.

    With R the residual kernel between all rows and the proposals, `overlaps` is ``RᵀR`` and
    `among` the proposals' own rows of R. A pivot must stay above its bar.
    """
    # A step takes c cᵀ from `among` and c uᵀ + u cᵀ from `overlaps`. Only their diagonals and
    # the next pivot's rows are needed, so the vectors are kept and the matrices left alone.
    C, U = np.zeros((2, most, len(bars)))
    pivots, norms = among.diagonal().copy(), overlaps.diagonal().copy()
    kept: list[int] = []
    # Ties go to the earlier draw, and not to rounding.
    favour = np.linspace(1.001, 1, len(bars))
    while (step := len(kept)) < most and len(able := np.flatnonzero(pivots > bars)):
        gains = norms[able] / pivots[able] - (1 - _OWN_SHARE) * pivots[able]
        i = int(able[np.argmax(gains * favour[able])])
        root = np.sqrt(pivots[i])
        column = (among[i] - C[:, i] @ C) / root
        column[i] = root
        overlap = (overlaps[i] - C[:, i] @ U - U[:, i] @ C) / root
        C[step], U[step] = column, overlap - overlap[i] / (2 * root) * column
        pivots -= column * column
        norms -= 2 * column * U[step]
        kept.append(i)
    return np.array(kept, np.intp), np.tril(C[: len(kept), kept].T)
