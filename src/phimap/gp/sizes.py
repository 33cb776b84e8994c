"""How many landmarks and neighbours "auto" stands for. Time goes with the square of each."""

from dataclasses import replace

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.features.nystroem import LandmarkBasis
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal
from phimap.gp.model import Model
from phimap.gp.settings import Settings

_FEWEST_WITH_ROWS, _FEWEST_ALONE, MANY_LANDMARKS = 64, 256, 400
# What the landmarks miss, as a share of the noise variance: so little that nothing can show it,
# and so much that a query's neighbours do.
_LOST_IN_NOISE, _PLAIN_TO_NEIGHBOURS = 0.01, 0.2
# What many must take from the error of the fewest, and as a share of what more neighbours take.
_GAIN_FOR_LANDMARKS, _SHARE_OF_NEIGHBOURS = 0.025, 0.5

_FEW_NEIGHBOURS, USUAL_NEIGHBOURS, _MANY_NEIGHBOURS = 64, 128, 160
# What the usual number must take from the error of few: to be worth its time, and to call for many.
_GAIN_FOR_USUAL, _GAIN_FOR_MANY = 0.005, 0.08
_N_POSING, _MOST_ROWS = 48, 65_536


def has_enough_landmarks(noise: float, has_neighbours: bool, missed: np.ndarray) -> bool:
    """Judge by the mean variance that is left after each landmark so far."""
    if len(missed) < (_FEWEST_WITH_ROWS if has_neighbours else _FEWEST_ALONE):
        return False
    share = missed[-1] / max(noise, NOISE_FLOOR)
    return share < _LOST_IN_NOISE or (has_neighbours and share > _PLAIN_TO_NEIGHBOURS)


def needs_many_landmarks(settings: Settings, X: np.ndarray, engine: Engine) -> bool:
    """Judge by the error bars of rows that pose as queries, with random rows as the landmarks.

    It is so for a smooth function of many columns, where even the nearest rows are far away.
    """
    if len(X) < 2 * MANY_LANDMARKS:
        return False
    # A stream of its own, so that asking changes no other draw of the fit.
    z = settings.inputs(X[np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS]])
    kernel, landmarks = settings.kernel.padded(settings.inputs.n_carried), z[-MANY_LANDMARKS:]
    noise = settings.noise + 1e-8 * kernel.diagonal(landmarks).mean()
    # Each landmark's value is known from its share of the rows.
    lower = NUMPY.cholesky(add_to_diagonal(kernel(landmarks), noise * len(landmarks) / len(z)))
    basis = LandmarkBasis(kernel, landmarks, lower)

    def variances(near: np.ndarray) -> np.ndarray:
        rows = z[near[::-1]]  # the posing row comes last
        prior, phi = add_to_diagonal(kernel(rows), noise), basis(rows)
        few = NUMPY.subtract_outer(prior.copy(), phi[:, :_FEWEST_WITH_ROWS])
        many = NUMPY.subtract_outer(prior, phi)
        nearest = few[-_FEW_NEIGHBOURS - 1 :, -_FEW_NEIGHBOURS - 1 :]
        return np.array([NUMPY.cholesky(each)[-1, -1] ** 2 for each in (nearest, few, many)])

    neighbours = Index.of(z).nearest(z[:_N_POSING], USUAL_NEIGHBOURS + 1)
    widths = np.sqrt(sum(engine.map(variances, list(neighbours))))
    by_neighbours, by_landmarks = 1 - widths[1:] / widths[:-1]
    return by_landmarks > max(_GAIN_FOR_LANDMARKS, _SHARE_OF_NEIGHBOURS * by_neighbours)


def with_neighbours(model: Model, engine: Engine) -> Model:
    """Choose their number by the error bars of rows that pose as queries.

    The model's own variance tells this from a few rows, where real errors would need thousands.
    """
    if (n := len(model.rows)) <= 2 * _MANY_NEIGHBOURS:
        return model
    usual, few = model.by_neighbours(), replace(model, n_neighbors=_FEW_NEIGHBOURS)
    z = usual.rows.take(posing := np.arange(0, n, -(-n // _N_POSING))).z
    quiet = replace(engine, verbose=False)
    wide, narrow = (
        np.sqrt(each.moments(z, quiet, without=posing).variance.mean() + model.settings.noise)
        for each in (few.by_neighbours(), usual)
    )
    if (gain := 1 - narrow / wide) <= _GAIN_FOR_USUAL:
        return few.conditioned(engine)
    if gain > _GAIN_FOR_MANY and model.correction == "full":  # a cell has several times as many
        return replace(model, n_neighbors=_MANY_NEIGHBOURS).conditioned(engine)
    return model
