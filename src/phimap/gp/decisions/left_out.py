"""Each training row, predicted without itself and its copies. The settings stay as they are."""

from dataclasses import replace

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.cavities import settled
from phimap.gp.decisions.stored import query_keys, row_keys
from phimap.gp.likelihoods.propagation import as_cavities, towards
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.posteriors.store import RowStore
from phimap.gp.rows import Rows, hash_rows

_SWEEPS = 8
_FAR, _CUBED_ROWS_TO_REFIT = 0.7, 10**7  # a factor of two, and about a second's work


def left_out(model: Model, rows: Rows, engine: Engine) -> Moments:
    """Predict merged rows. One that a model with rows does not hold is predicted as it is."""
    if not len(model.rows):
        seen, _ = model.settings.observe(model.with_cavities(rows, engine))
        return model.fitted.without_each(seen, np.empty(0, int), engine)
    stored, z = model.rows.whole(), model.settings.inputs(rows.X, rows.group)
    places = _places(model, stored, rows, z, engine)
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
    elif (
        model.is_exact and len(z) == len(stored.z) and not model.settings.likelihood.is_normal(rows)
    ):
        _refit_influential(model, rows, out, engine)
    return out


def _refit_influential(model: Model, rows: Rows, out: Moments, engine: Engine) -> None:
    """Fit again without each row that moves the posterior far, since it shaped the other sites."""
    settings, blank = model.settings, replace(model, rows=RowStore(), posterior=None)
    z = settings.inputs(rows.X, rows.group)
    step = settings.likelihood.units(settings.amplitude[0], 1).step
    moves = (
        np.abs(model.fitted.moments(z, engine).mean - out.mean)[:, 0] * settings.amplitude / step
    )
    for i in np.argsort(-moves)[: _CUBED_ROWS_TO_REFIT // len(z) ** 3]:
        if moves[i] > _FAR:
            others = settled(blank, rows[np.arange(len(z)) != i], engine)
            out.put(np.array([i]), blank.updated(others, engine).fitted.moments(z[[i]], engine))


def _places(
    model: Model, stored: Observed, rows: Rows, z: np.ndarray, engine: Engine
) -> np.ndarray:
    """Give each row's number among the stored ones, or -1."""
    settings, keys, own_keys = model.settings, query_keys(model, z), row_keys(model, stored.z)
    if rows.group is not None and settings.inputs.grouping is not None:
        j = settings.inputs.group_column
        keys, own_keys = keys ^ hash_rows([z[:, j]], 1), own_keys ^ hash_rows([stored.z[:, j]], 1)
    order = np.argsort(own_keys, stable=True)
    first, last = (np.searchsorted(own_keys[order], keys, side) for side in ("left", "right"))
    is_normal = settings.likelihood.is_normal(rows)
    seen = settings.observe(rows)[0] if is_normal else _as_sites(model, rows, z, engine)
    places, least = np.full(len(z), -1), np.full(len(z), np.inf)
    for offset in range((last - first).max()):
        open_ = np.flatnonzero(first + offset < last)
        own, other = seen.take(open_), stored.take(at := order[first[open_] + offset])
        if is_normal:
            gaps = np.where(np.all(np.isclose(other.Y, own.Y, 1e-12, 1e-12), axis=1), 0, np.inf)
        else:  # only the sites are stored, so take the one that is most like the row's own
            gaps = np.sum((other.Y - own.Y) ** 2, axis=1) / own.noise
            gaps += np.log(other.noise / own.noise) ** 2
        closer = gaps < least[open_]
        places[open_[closer]], least[open_[closer]] = at[closer], gaps[closer]
    return places


def _as_sites(model: Model, rows: Rows, z: np.ndarray, engine: Engine) -> Observed:
    """Give the sites that training rows must have, for the posterior to be what it is."""
    settings = model.settings
    mean, variance = cavity = model.fitted.best.moments(z, engine)[:2]
    for _ in range(_SWEEPS):
        seen, _ = settings.observe(replace(rows, cavities=as_cavities(settings.targets, *cavity)))
        kept = np.maximum(1 - variance / seen.noise, 1e-3)
        # If the model was not fitted to this row, the iteration may diverge, so limit each step.
        cavity = towards(cavity[0], seen.Y - (seen.Y - mean) / kept[:, None]), variance / kept
    return seen
