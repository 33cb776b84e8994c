"""How many landmarks and neighbours "auto" stands for. Time goes with the square of each."""

from dataclasses import replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.model import Model

_FEWEST_WITH_ROWS, _FEWEST_ALONE = 64, 256  # landmarks
# What the landmarks miss, as a share of the noise variance: so little that nothing can show it,
# and so much that a query's neighbours do.
_LOST_IN_NOISE, _PLAIN_TO_NEIGHBOURS = 0.01, 0.2
# And as a share of what half as many miss. Above it, neighbours gain more for their time.
_SLOW_DECAY = 0.4

_FEW_NEIGHBOURS, USUAL_NEIGHBOURS, _MANY_NEIGHBOURS = 64, 128, 160
# What the usual number must take from the error of few: to be worth its time, and to call for many.
_GAIN_FOR_USUAL, _GAIN_FOR_MANY = 0.005, 0.08
_N_POSING = 48


def has_enough_landmarks(noise: float, has_neighbours: bool, missed: np.ndarray) -> bool:
    """Judge by the mean variance that is left after each landmark so far."""
    if len(missed) < (_FEWEST_WITH_ROWS if has_neighbours else _FEWEST_ALONE):
        return False
    bar = max(_PLAIN_TO_NEIGHBOURS * noise, _SLOW_DECAY * missed[len(missed) // 2])
    return missed[-1] < _LOST_IN_NOISE * noise or (has_neighbours and missed[-1] > bar)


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
