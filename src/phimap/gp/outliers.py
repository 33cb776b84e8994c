"""Finding gross outliers: among the targets for ``robust=True``, and among the columns always."""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.posteriors.base import Observed
from phimap.gp.settings import Settings

DEVIATIONS = 6.0
_NORMAL_MEDIAN = 0.6745  # of a standard normal's absolute value
_SUSPECT_NOISE = 1e4  # so large that the row says nothing of the others
# A heavy tail thins out by degrees. A mistyped cell lies this many times as far out as the rest.
_WILD = 200
_MOST_WILD_CELLS, _FEWEST_OTHERS = 3, 9  # in a column


def find_wild_cells(X: np.ndarray) -> np.ndarray:
    """Give the rows and columns, (cells, 2), of the few cells that would set a column's scale."""
    cells = []
    for column, values in enumerate(X.T if len(X) > _MOST_WILD_CELLS + _FEWEST_OTHERS else ()):
        distance = np.abs(values - np.median(values[:: -(-len(X) // 1000)]))
        far = -np.sort(np.partition(-distance, _MOST_WILD_CELLS)[: _MOST_WILD_CELLS + 1])
        gaps = np.flatnonzero((far[:-1] / _WILD > far[1:]) & (far[1:] > 0))
        if len(gaps):
            cells += [(row, column) for row in np.flatnonzero(distance >= far[gaps[-1]])]
    return np.array(cells, np.intp).reshape(-1, 2)


def find_outliers(
    settings: Settings, rows: Observed, suspects: np.ndarray, engine: Engine
) -> np.ndarray:
    """Mark rows that are over six robust deviations from what the rows near them predict.

    The `suspects` of an earlier round predict nobody, but are judged again themselves.
    """
    errors = np.empty_like(rows.Y)

    def judge(cell: np.ndarray) -> None:
        z, Y, noise = rows.take(cell)
        extra = _SUSPECT_NOISE * suspects[cell]
        prior = settings.covariance(z)
        P = NUMPY.invert_from_cholesky(factorise(add_to_diagonal(prior, noise + extra)))
        variance = np.maximum(1 / P.diagonal() - extra, noise)
        errors[cell] = np.abs(P @ Y) / (P.diagonal() * np.sqrt(variance))[:, None]

    engine.each(judge, split_rows(rows.z, 600), "Looking for outliers")
    # Where most targets are predicted exactly, the median says nothing about the others.
    deviation = np.maximum(np.median(errors, axis=0) / _NORMAL_MEDIAN, 0.05)
    return (errors > DEVIATIONS * deviation).any(axis=1)
