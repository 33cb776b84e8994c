"""Finding gross outliers among the targets, for ``robust=True``."""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.posteriors.base import Observed
from phimap.kernels.base import Kernel

DEVIATIONS = 6.0
_NORMAL_MEDIAN = 0.6745  # of a standard normal's absolute value
_SUSPECT_NOISE = 1e4  # so large that the row says nothing of the others


def find_outliers(
    kernel: Kernel, rows: Observed, suspects: np.ndarray, engine: Engine
) -> np.ndarray:
    """Mark rows that are over six robust deviations from what the rows near them predict.

    The `suspects` of an earlier round predict nobody, but are judged again themselves.
    """
    errors = np.empty_like(rows.Y)

    def judge(cell: np.ndarray) -> None:
        z, Y, noise = rows.take(cell)
        extra = _SUSPECT_NOISE * suspects[cell]
        P = NUMPY.invert_from_cholesky(factorise(add_to_diagonal(kernel(z), noise + extra)))
        variance = np.maximum(1 / P.diagonal() - extra, noise)
        errors[cell] = np.abs(P @ Y) / (P.diagonal() * np.sqrt(variance))[:, None]

    engine.each(judge, split_rows(rows.z, 600), "Looking for outliers")
    # Where most targets are predicted exactly, the median says nothing about the others.
    deviation = np.maximum(np.median(errors, axis=0) / _NORMAL_MEDIAN, 0.05)
    return (errors > DEVIATIONS * deviation).any(axis=1)
