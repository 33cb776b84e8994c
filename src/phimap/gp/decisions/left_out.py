"""Each training row, predicted without itself and its copies. The settings stay as they are."""

from dataclasses import replace

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import residual_variance
from phimap.gp.decisions.stored import members, row_keys
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.fading import N_LOCAL_ERRORS, average_errors
from phimap.gp.posteriors.linear import LinearPosterior
from phimap.gp.posteriors.local import Answer, LocalPosterior
from phimap.gp.rows import Rows


def left_out(model: Model, rows: Rows, engine: Engine) -> Moments:
    """Predict merged rows. One that a model with rows does not hold is predicted as it is."""
    if isinstance(model.fitted, LinearPosterior):
        seen, _ = model.settings.observe(model.with_beliefs(rows, engine))
        return _by_weights(model.fitted, seen, engine)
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
    if model.is_exact:
        own = _exact(model, places[is_held])
    else:
        own = _by_neighbours(model.by_neighbours(), stored, places[is_held], engine)
    _put(out, is_held, own)
    if not is_held.all():
        _put(out, ~is_held, model.fitted.moments(z[~is_held], engine))
    return out


def _put(out: Moments, which: np.ndarray, values: Moments) -> None:
    for whole, part in zip(out, values, strict=True):
        whole[which] = part


def _places(model: Model, stored: Observed, rows: Rows, z: np.ndarray) -> np.ndarray:
    """Give each row's number among the stored ones, or -1."""
    settings, keys, own_keys = model.settings, row_keys(model, z), row_keys(model, stored.z)
    Y = settings.targets(settings.likelihood.working(rows.Y, rows.weights))
    order, own_order = np.lexsort([*Y.T, keys]), np.lexsort([*stored.Y.T, own_keys])
    first, last = (np.searchsorted(own_keys[own_order], keys, side) for side in ("left", "right"))
    places = np.full(len(z), -1)
    if settings.likelihood.is_normal(rows.Y):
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


def _exact(model: Model, places: np.ndarray) -> Moments:
    """Average the closed forms, as the posterior averages its predictions."""
    exact = [one for one in members(model.fitted) if isinstance(one, ExactPosterior)]
    each = [one.cross_predict(np.arange(len(model.rows))) for one in exact]
    means, variances, errors, _ = (np.array(part)[:, places] for part in zip(*each, strict=True))
    variance = variances.mean(axis=0) + means.var(axis=0).mean(axis=1)
    return Moments(means.mean(axis=0), variance, errors.mean(axis=0), variance)


def _downdated(
    rows: Observed, mean: np.ndarray, rest: np.ndarray, of_theta: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take each row out of θ, to which it was an observation with the variance `others`."""
    kept = np.maximum(1 - of_theta / others, 1e-12)  # 1 less the row's leverage
    return rows.Y - (rows.Y - mean) / kept[:, None], rest + of_theta / kept


def _by_weights(posterior: LinearPosterior, rows: Observed, engine: Engine) -> Moments:
    plain, basis = replace(posterior, add_residual=False).moments(rows.z, engine), posterior.basis
    missed = np.zeros(len(rows.z))
    for part in engine.slices(len(missed), 32 * basis.size) if posterior.add_residual else []:
        missed[part] = residual_variance(basis, rows.z[part], basis(rows.z[part]))
    mean, variance = _downdated(rows, plain.mean, missed, plain.variance, rows.noise)
    return plain._replace(mean=mean, variance=variance)


def _by_neighbours(
    posterior: LocalPosterior, stored: Observed, places: np.ndarray, engine: Engine
) -> Moments:
    """Pass over each row among its neighbours, and take out of θ what it adds to them."""
    rows, xp, t = stored.take(places), engine.backend.xp, stored.Y.shape[1]
    out, rest = Moments.empty(len(places), t, engine.backend), engine.backend.zeros((len(places),))

    def store(answer: Answer) -> None:
        queries, _, distances, mean, solves = answer
        root, errors = posterior.weights.whiten(solves.psi), xp.flip(solves.errors, axis=1)
        out.mean[queries], out.variance[queries] = mean, xp.vecdot(root, root)
        rest[queries], nearest = xp.clip(solves.variance, 0, None), distances[:, :N_LOCAL_ERRORS]
        out.local_errors[queries] = average_errors(errors, nearest, posterior.fade)

    k = min(posterior.n_neighbors, len(stored.z) - 1)
    replace(posterior, n_neighbors=k).solve(rows.z, engine, store, N_LOCAL_ERRORS, places)
    found, missed = out.to_numpy(), engine.backend.to_numpy(rest)
    mean, variance = _downdated(rows, found.mean, missed, found.variance, missed + rows.noise)
    return found._replace(mean=mean, variance=variance)
