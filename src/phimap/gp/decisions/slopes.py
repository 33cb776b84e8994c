"""The slopes of the predictions, by central differences.

They pass through the input map, the parts, a user's kernel or transformer and the link alike.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from phimap.gp.predictive import Predictive, Queries
from phimap.kernels.markov import Markov
from phimap.kernels.terms import TermKernel

# As shares of a column's scale. A variance is a second difference, and loses twice the digits.
_STEP_OF_MEANS, _STEP_OF_DEVIATIONS = 1e-4, 1e-3
# A rough term has no slope at a point, so beside a smooth term it counts over a longer step.
_STEP_OVER_ROUGHNESS = 0.1
_POINTS_OF_MEANS, _POINTS_OF_DEVIATIONS = 2**16, 256  # at once


def slopes(predictive: Predictive, queries: Queries) -> np.ndarray:
    """Give the mean's slope along each column: (q, d, t)."""
    found = []
    for points, gaps in _stencils(predictive, queries, _STEP_OF_MEANS, _POINTS_OF_MEANS):
        means = predictive.mean(points)
        found.append((means[1::2] - means[::2]) / gaps)
    return np.concatenate(found).reshape(*queries.X.shape, -1)


def slope_deviations(predictive: Predictive, queries: Queries) -> np.ndarray:
    """Give the deviation of the expected target's slope along each column: (q, d, t)."""
    kernel = predictive.model.settings.kernel
    is_rough: Any = kernel.terms.are_rough if isinstance(kernel, TermKernel) else np.False_
    is_rough = is_rough | isinstance(kernel, Markov)
    if is_rough.all():
        warnings.warn(
            "Under the Matérn-1/2 kernel the function has no slope at a point, so these deviations "
            "are those over a very short step, and large. Fit with kernel='matern32' or smoother.",
            stacklevel=2,
        )
    found = []
    step = _STEP_OVER_ROUGHNESS if is_rough.any() != is_rough.all() else _STEP_OF_DEVIATIONS
    for points, gaps in _stencils(predictive, queries, step, _POINTS_OF_DEVIATIONS):
        _, joint = predictive.covariance(points, include_noise=False)
        below, above = np.arange(len(joint)).reshape(-1, 2).T
        variance = joint[below, below] + joint[above, above] - 2 * joint[below, above]
        found.append(np.sqrt(np.maximum(variance, 0)) / gaps)
    return np.concatenate(found).reshape(*queries.X.shape, -1)


def _stencils(
    predictive: Predictive, queries: Queries, share: float, n_points: int
) -> Iterator[tuple[Queries, np.ndarray]]:
    """Yield the points below and above each query along each column, and each pair's gap."""
    (q, d), settings = queries.X.shape, predictive.model.settings
    # The parts bend on the scale of the column itself, however long the kernel's is.
    steps = share * np.minimum(settings.inputs.length_scales(), settings.inputs.scaling.scale)
    engine, n_pairs = replace(queries.engine, verbose=False), max(min(n_points, 2**22 // d) // 2, 1)
    for start in queries.engine.track(starts := range(0, q * d, n_pairs), "Slopes", len(starts)):
        rows, columns = np.divmod(np.arange(start, min(start + n_pairs, q * d)), d)
        X, pairs = queries.X[rows.repeat(2)].astype(float), 2 * np.arange(len(rows))
        step = np.maximum(steps[columns], 4 * np.spacing(np.abs(X[pairs, columns])))
        X[pairs, columns] -= step
        X[pairs + 1, columns] += step
        gaps = X[pairs + 1, columns] - X[pairs, columns]
        yield queries.take(rows.repeat(2))._replace(X=X, engine=engine, gaps=None), gaps[:, None]
