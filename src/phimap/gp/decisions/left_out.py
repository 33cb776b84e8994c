"""Each training row, predicted without itself and its copies. The settings stay as they are."""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.decisions.stored import query_keys, row_keys
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.rows import Rows


def left_out(model: Model, rows: Rows, engine: Engine) -> Moments:
    """Predict merged rows. One that a model with rows does not hold is predicted as it is."""
    if not len(model.rows):
        seen, _ = model.settings.observe(model.with_cavities(rows, engine))
        return model.fitted.without_each(seen, np.empty(0, int), engine)
    stored, z = model.rows.whole(), model.settings.inputs(rows.X)
    places = _places(model, stored, rows, z)
    is_held, out = places >= 0, Moments.empty(len(z), stored.Y.shape[1], NUMPY)
    if len(stored.z) < 2:
        raise ValueError("The model has one distinct row, so none is left without it. Fit more.")
    if not is_held.any():
        raise ValueError(
            "None of these rows is among those that the model was fitted on. Give the training "
            "rows again, with their targets; for new rows, use predict."
        )
    out.put(
        is_held, model.fitted.without_each(stored.take(places[is_held]), places[is_held], engine)
    )
    if not is_held.all():
        out.put(~is_held, model.fitted.moments(z[~is_held], engine))
    return out


def _places(model: Model, stored: Observed, rows: Rows, z: np.ndarray) -> np.ndarray:
    """Give each row's number among the stored ones, or -1."""
    settings, keys, own_keys = model.settings, query_keys(model, z), row_keys(model, stored.z)
    Y = settings.targets(settings.likelihood.working(rows))
    order, own_order = np.lexsort([*Y.T, keys]), np.lexsort([*stored.Y.T, own_keys])
    first, last = (np.searchsorted(own_keys[own_order], keys, side) for side in ("left", "right"))
    places = np.full(len(z), -1)
    if settings.likelihood.is_normal(rows):
        for offset in range((last - first).max()):
            open_ = np.flatnonzero((places < 0) & (first + offset < last))
            at = own_order[first[open_] + offset]
            is_same = np.isclose(stored.Y[at], Y[open_], rtol=1e-12, atol=1e-12).all(axis=1)
            places[open_[is_same]] = at[is_same]
        return places
    # Only their sites are stored. Among rows at one place, those rise with the targets.
    ranks = np.argsort(order) - np.searchsorted(keys[order], keys)
    is_held = first + ranks < last
    places[is_held] = own_order[(first + ranks)[is_held]]
    return places
