"""How many landmarks and neighbours "auto" stands for. Time goes with the square of each."""

from typing import NamedTuple

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.features.nystroem import LandmarkBasis
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.local import USUAL_NEIGHBOURS
from phimap.kernels.base import Kernel

_FEWEST_WITH_ROWS, _FEWEST_ALONE, MANY_LANDMARKS = 64, 256, 400
# Stop adding landmarks if the residual variance is under the first share of the noise variance,
# where it no longer matters; or over the second, where a query's neighbours predict it well.
_LOST_IN_NOISE, _PLAIN_TO_NEIGHBOURS = 0.01, 0.2
# A rough term leaves a residual that more landmarks hardly lower. So a large fit also stops once
# their last doubling has gained less than this share of the noise variance, and they miss less
# than this share of the signal's.
_GAIN_FOR_DOUBLING, _LITTLE_OF_THE_SIGNAL = 0.1, 0.01
_CHEAP = 5e8  # Up to so many rows times landmarks squared, more of them cost little beside tuning.
# Use many landmarks only if they narrow the error bars by the first share, and by at least the
# second share of what more neighbours would.
_GAIN_FOR_LANDMARKS, _SHARE_OF_NEIGHBOURS = 0.025, 0.5

_NEIGHBOURS = np.arange(64, 161, 16)
# Take the fewest neighbours whose error bars are at most this share wider than with the most.
# A log loss gains more from neighbours than an RMSE does, so classes get a smaller share.
_WIDER, _WIDER_FOR_CLASSES = 0.015, 0.005
_N_QUERIES, MOST_ROWS = 32, 65_536


class Sizes(NamedTuple):
    """What a table's error bars call for."""

    many_landmarks: bool = False  # as for a smooth function of many columns
    n_neighbors: int = USUAL_NEIGHBOURS


def has_enough_landmarks(
    noise: float, has_neighbours: bool, wants_many: bool, n_rows: int, missed: np.ndarray
) -> bool:
    """Judge by the mean variance that is left after each landmark so far."""
    if len(missed) < (_FEWEST_WITH_ROWS if has_neighbours else _FEWEST_ALONE):
        return False
    halfway, share = missed[[len(missed) // 2, -1]] / max(noise, NOISE_FLOOR)
    is_dear = n_rows * len(missed) ** 2 > _CHEAP
    is_slow = halfway - share < _GAIN_FOR_DOUBLING and missed[-1] < _LITTLE_OF_THE_SIGNAL
    is_plain = has_neighbours and not wants_many and share > _PLAIN_TO_NEIGHBOURS
    return share < _LOST_IN_NOISE or (is_dear and (is_slow or is_plain))


def choose_sizes(kernel: Kernel, rows: Observed, has_labels: bool, engine: Engine) -> Sizes:
    """Compare the error bars at a few of some shuffled rows, with others as the landmarks.

    The model's own variance tells this from a few rows, where real errors would need thousands.
    """
    if len(z := rows.z) < 2 * MANY_LANDMARKS:
        return Sizes()
    landmarks = z[-MANY_LANDMARKS:]
    noise = rows.noise + 1e-8 * kernel.diagonal(landmarks).mean()
    # Each landmark's value is known as well as its share of the rows would tell it.
    lower = NUMPY.cholesky(add_to_diagonal(kernel(landmarks), len(landmarks) / np.sum(1 / noise)))
    basis = LandmarkBasis(kernel, landmarks, lower)

    def variances(near: np.ndarray) -> np.ndarray:
        """Give the query's variance given its first k neighbours: with few landmarks, and many."""
        near = np.roll(near, -1)  # The query was its own nearest row, and now comes last.
        prior, phi = add_to_diagonal(kernel(z[near]), noise[near]), basis(z[near])
        prior[-1, -1] += np.median(noise[near]) - noise[near[-1]]
        few = NUMPY.subtract_outer(prior.copy(), phi[:, :_FEWEST_WITH_ROWS])
        # The last row of a Cholesky factor holds what each neighbour in turn explains of the query.
        last = np.array([NUMPY.cholesky(r)[-1] for r in (few, NUMPY.subtract_outer(prior, phi))])
        return np.cumsum(last[:, ::-1] ** 2, axis=1)[:, ::-1]

    neighbours = Index(z).nearest(z[:_N_QUERIES], _NEIGHBOURS[-1] + 1)
    few, many = np.sqrt(sum(engine.map(variances, list(neighbours))))
    by_landmarks = 1 - many[USUAL_NEIGHBOURS] / few[USUAL_NEIGHBOURS]
    by_neighbours = 1 - few[USUAL_NEIGHBOURS] / few[_NEIGHBOURS[0]]
    widest = few[-1] * (1 + (_WIDER_FOR_CLASSES if has_labels else _WIDER))
    return Sizes(
        by_landmarks > max(_GAIN_FOR_LANDMARKS, _SHARE_OF_NEIGHBOURS * by_neighbours),
        int(_NEIGHBOURS[np.argmax(few[_NEIGHBOURS] <= widest)]),
    )
