"""Choosing landmarks by randomly pivoted Cholesky, keeping the best of each block of draws.

The blocks and their rejection step are those of Epperly, Tropp and Webber, "Embrace rejection"
(2024). Alone, such draws favour lonely rows, and in many columns they do worse than uniform ones.
"""

from functools import partial, reduce

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.kernels.base import Kernel

_PROPOSALS, _KEPT = 128, 32
# A residual this far below the row's own variance is rounding error.
_EXHAUSTED = 1e-12
# New rows gain nothing from what a landmark explains of itself, so that counts for little.
_OWN_SHARE = 0.1


def choose_landmarks(
    kernel: Kernel, z: np.ndarray, most: int, rng: np.random.Generator, engine: Engine
) -> tuple[np.ndarray, np.ndarray]:
    """Give up to `most` row numbers, and the Cholesky factor of those rows' kernel matrix.

    Rows are proposed with a probability proportional to what the landmarks so far leave of their
    variance, until there are enough or nothing is left.
    """
    most = min(most, len(z))
    factor, residuals = np.zeros((len(z), most)), np.empty((len(z), _PROPOSALS))
    left = kernel.diagonal(z)
    negligible = _EXHAUSTED * left
    chosen = np.empty(0, np.intp)
    pieces = engine.slices(len(z), 32 * _PROPOSALS)

    def propose(proposed: np.ndarray, rows: slice) -> np.ndarray:
        known = factor[:, : len(chosen)]
        residuals[rows] = kernel(z[rows], z[proposed]) - known[rows] @ known[proposed].T
        return NUMPY.gram(residuals[rows])

    while len(chosen) < most and (left > 0).any():
        proposed = rng.choice(len(z), _PROPOSALS, p=left / left.sum())
        overlaps = reduce(np.add, engine.map(partial(propose, proposed), pieces))
        among = residuals[proposed]
        left[proposed] = among.diagonal()
        bars = np.maximum(rng.random(_PROPOSALS) * left[proposed], negligible[proposed])
        kept, lower = _eliminate(among, overlaps, bars, min(most - len(chosen), _KEPT))
        new = proposed[kept]
        if len(new):
            columns = NUMPY.solve_rows(lower, residuals.take(kept, axis=1))
            columns[new] = lower
            factor[:, len(chosen) : len(chosen) + len(new)] = columns
            left -= np.vecdot(columns, columns)
            chosen = np.concatenate([chosen, new])
        left[new] = 0
        left[left <= negligible] = 0
    return chosen, np.tril(factor[chosen, : len(chosen)])


def _eliminate(
    among: np.ndarray, overlaps: np.ndarray, bars: np.ndarray, most: int
) -> tuple[list[int], np.ndarray]:
    """Run Cholesky on the proposals, each time at the one that explains the most variance.

    With R the residual kernel between all rows and the proposals, `overlaps` is ``RᵀR`` and
    `among` the proposals' own rows of R. Both are overwritten. A pivot must stay above its bar.
    """
    columns = np.zeros((most, len(bars)))
    kept: list[int] = []
    # Ties go to the earlier draw, and not to rounding.
    favour = np.linspace(1.001, 1, len(bars))
    pivots = among.diagonal()
    while len(kept) < most and len(able := np.flatnonzero(pivots > bars)):
        gains = overlaps.diagonal()[able] / pivots[able] - (1 - _OWN_SHARE) * pivots[able]
        i = int(able[np.argmax(gains * favour[able])])
        columns[len(kept)] = among[i] / np.sqrt(pivots[i])
        shares = among[i] / pivots[i]  # R becomes R - R[:, i]·sharesᵀ
        change = np.outer(shares, overlaps[i] - overlaps[i, i] / 2 * shares)
        overlaps -= change + change.T
        among -= np.outer(shares, among[i])
        kept.append(i)
    return kept, np.tril(columns[: len(kept), kept].T)
