"""Choosing landmarks by randomly pivoted Cholesky.

The blocked form with rejection sampling is that of Epperly, Tropp and Webber, "Embrace
rejection" (2024): it picks the same distribution of rows as one pivot at a time.
"""

from functools import partial

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.kernels.base import Kernel

_PROPOSALS = 128
# A residual this far below the row's own variance is rounding error.
_EXHAUSTED = 1e-12


def choose_landmarks(
    kernel: Kernel, z: np.ndarray, most: int, rng: np.random.Generator, engine: Engine
) -> tuple[np.ndarray, np.ndarray]:
    """Give up to `most` row numbers, and the Cholesky factor of those rows' kernel matrix.

    Each row is drawn with a probability proportional to what the earlier ones leave of its
    variance, until there are enough or nothing is left.
    """
    most = min(most, len(z))
    factor = np.zeros((len(z), most))
    left = kernel.diagonal(z)
    negligible = _EXHAUSTED * left
    chosen = np.empty(0, np.intp)

    def extend(new: np.ndarray, lower: np.ndarray, rows: slice) -> None:
        old = factor[:, : len(chosen)]
        columns = NUMPY.solve_rows(lower, kernel(z[rows], z[new]) - old[rows] @ old[new].T)
        factor[rows, len(chosen) : len(chosen) + len(new)] = columns
        left[rows] -= np.vecdot(columns, columns)

    while len(chosen) < most and (left > 0).any():
        proposed = rng.choice(len(z), _PROPOSALS, p=left / left.sum())
        known = factor[proposed, : len(chosen)]
        among = NUMPY.subtract_outer(kernel(z[proposed]), known)
        left[proposed] = among.diagonal()
        bars = np.maximum(rng.random(_PROPOSALS) * left[proposed], negligible[proposed])
        accepted, lower = _eliminate(among, bars, most - len(chosen))
        new = proposed[accepted]
        if len(new):
            engine.each(partial(extend, new, lower), engine.slices(len(z), 32 * _PROPOSALS))
            factor[new, len(chosen) : len(chosen) + len(new)] = lower
            chosen = np.concatenate([chosen, new])
        left[new] = 0
        left[left <= negligible] = 0
    return chosen, np.tril(factor[chosen, : len(chosen)])


def _eliminate(among: np.ndarray, bars: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
    """Run Cholesky on the proposals, skipping those whose pivot has fallen below its bar."""
    columns = np.zeros_like(among)
    accepted: list[int] = []
    for i, bar in enumerate(bars):
        column = among[i] - columns[: len(accepted), i] @ columns[: len(accepted)]
        if column[i] > bar and len(accepted) < most:
            columns[len(accepted)] = column / np.sqrt(column[i])
            accepted.append(i)
    return accepted, np.tril(columns[: len(accepted), accepted].T)
