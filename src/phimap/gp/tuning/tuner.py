"""From rows and what the user gave to settings: the start, the search and the final steps."""

from dataclasses import replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.factor import not_positive_definite
from phimap.gp.input_map import InputMap, standardised
from phimap.gp.rows import Rows
from phimap.gp.settings import Given, Settings
from phimap.gp.tuning.candidates import NOISE_BOUNDS, STRETCH_BOUNDS, WEIGHT_BOUNDS, Candidate
from phimap.gp.tuning.choices import FINAL, choose
from phimap.gp.tuning.parameters import FIXED, Parameter
from phimap.gp.tuning.search import Problem
from phimap.kernels.base import Scaling, spread
from phimap.kernels.objects import is_object

# Each further target steadies the settings a little, and adds its share to every step's time.
_MOST_TARGETS = 12
# Rows a column. With fewer, the choices could fit the held-out rows, which therefore sit them out.
# With more they take part: a rare kind of row among them may be all that shows a column's use.
_ROWS_TO_HIDE_NONE = 400
# No data can tell a noise below this share of its leave-one-out variance from none. A lower floor
# interpolates more closely, and makes a repeated measurement's error bar absurd.
_LEAST_NOISE_SHARE = 0.01


def tune(
    rows: Rows,
    held: np.ndarray,
    given: Given,
    start: Candidate | None,
    rng: np.random.Generator,
    engine: Engine,
) -> Settings:
    """Learn what is not given; from a `start`, only the parameters. `held` marks held-out rows."""
    targets = _target_scaling(rows, given)
    if start is not None and not given.own_amplitudes:
        targets = replace(targets, scale=np.full_like(targets.scale, np.sqrt(start.unit)))
    candidate = start or _first_candidate(rows, given, targets.scale[0] ** 2)
    rows = replace(rows, Y=targets(rows.Y))
    varying = np.flatnonzero(rows.Y.any(axis=0))
    # A target that never moves has next to no amplitude, unless one row is all there is to see.
    variances = np.full(rows.Y.shape[1], 1e-12 if given.own_amplitudes and len(rows) > 1 else 1.0)

    if len(varying) and (candidate.n_free or given.is_auto):
        some = replace(rows, Y=rows.Y[:, varying[:: -(-len(varying) // _MOST_TARGETS)]])
        problem = Problem(some, given.own_amplitudes, rng, engine)
        if start is None:
            plenty = len(rows) >= _ROWS_TO_HIDE_NONE * rows.X.shape[1]
            shown = problem if plenty else replace(problem, rows=some[~held])
            candidate = choose(shown, candidate, given)
        steps = 3 if start is None else 12
        candidate, score = problem.sample(candidate, FINAL).improve(candidate, steps)
        if not np.isfinite(score.loss):
            raise not_positive_definite()
        if given.white is None:
            least = _LEAST_NOISE_SHARE * score.low_variance * np.median(rows.weights)
            candidate = candidate.with_noise(max(candidate.noise, least))
        if given.own_amplitudes and len(score.variances) == len(varying):
            variances[varying] = score.variances
        elif given.own_amplitudes:
            everything = replace(problem, rows=rows).sample(candidate, FINAL)
            variances[varying] = everything.rate(candidate).variances[varying]
    return _settings(candidate, rows.X, targets.center, targets.scale * np.sqrt(variances))


def _target_scaling(rows: Rows, given: Given) -> Scaling:
    """Give the prior mean, and a scale that brings the targets' size to about 1."""
    mean = given.prior_mean
    if mean is None:
        mean = rows.Y[0] + np.average(rows.Y - rows.Y[0], axis=0, weights=rows.weights)
    scale = spread(np.vstack([rows.Y, 2 * mean - rows.Y]))  # the root mean square about the mean
    return Scaling(mean, scale if given.own_amplitudes else np.full_like(scale, scale.max()))


def _first_candidate(rows: Rows, given: Given, unit: float) -> Candidate:
    """Give the start of tuning, with one shared length scale; `unit` is the targets' variance."""
    d, typical_weight = rows.X.shape[1], np.log(np.median(rows.weights))
    noise = Parameter.of(np.log(0.1) + typical_weight, NOISE_BOUNDS + typical_weight)
    if given.white is not None and given.white.n_dims:
        noise = Parameter.of(
            *(v[0] - np.log(unit) for v in (given.white.theta, given.white.bounds))
        )
    elif given.noise_variance is not None:
        noise = Parameter.of(np.log(max(given.noise_variance / unit, 1e-300)), NOISE_BOUNDS, FIXED)

    if is_object(given.kernel):
        theta = Parameter.of(given.kernel.theta, given.kernel.bounds.reshape(-1, 2).T)
        inputs = InputMap(Scaling(np.zeros(d), np.ones(d)))
        return Candidate(inputs, given.kernel, {"noise": noise, "theta": theta}, unit)

    inputs = standardised(rows.X)
    stretch = Parameter.of(np.full((1, d), -np.log(d) / 2), STRETCH_BOUNDS, ties=0)
    if given.length_scale is not None:
        inputs = InputMap(replace(inputs.scaling, scale=given.length_scale))
        stretch = Parameter.of(np.zeros((1, d)), STRETCH_BOUNDS, FIXED)
    is_free = given.signal_variance is None and not given.own_amplitudes
    weight = np.log((given.signal_variance or unit) / unit)
    weights = Parameter.of([weight], WEIGHT_BOUNDS, 0 if is_free else FIXED)
    name = "matern32" if given.is_auto else given.kernel
    return Candidate(inputs, name, {"noise": noise, "weights": weights, "stretch": stretch}, unit)


def _settings(candidate: Candidate, X: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> Settings:
    """Move the candidate's scales into the input map, and its variance into the amplitudes."""
    metric = candidate.metric(X)
    kernel, variance = candidate.covariance().normalised(X, metric)
    inputs, noise = replace(candidate.inputs, stretch=metric), candidate.noise / variance
    return Settings(inputs, kernel, noise, mean, scale * np.sqrt(variance), candidate)
