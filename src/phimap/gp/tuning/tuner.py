"""From rows and what the user gave to settings."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean

from phimap.compute.engine import Engine
from phimap.features.parts.columns import Constant, Lines
from phimap.gp.factor import NOISE_FLOOR, not_positive_definite
from phimap.gp.groups import Grouping
from phimap.gp.input_map import Carried
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.places import Place
from phimap.gp.posteriors.average import count_draws
from phimap.gp.questions.base import Question
from phimap.gp.questions.future import Future
from phimap.gp.rows import MOST_TARGETS, Rows
from phimap.gp.settings import Given, Settings
from phimap.gp.tuning.covariance import Covariance
from phimap.gp.tuning.maximum import maximise
from phimap.gp.tuning.objective import Objective, Score
from phimap.gp.tuning.parameters import Values
from phimap.gp.tuning.placed import PlacedFamily
from phimap.gp.tuning.rich import RichFamily
from phimap.gp.tuning.series import series_covariance
from phimap.gp.tuning.targets import Targets, scaling_of, targets_of
from phimap.gp.tuning.textbook import NamedFamily, ObjectFamily
from phimap.gp.tuning.variational import ROWS_FOR_FLOAT32, approximate
from phimap.kernels.objects import is_object

_MOST_ROWS, _MOST_VALUES = 2**17, 2**22  # Blocks are drawn from a sample of at most this size.
_BLOCKS_FOR_SIZES = 4
# No data can tell a noise below this share of its leave-one-out variance from none. A lower floor
# interpolates more closely, and makes a repeated measurement's error bar absurd.
_LEAST_NOISE_SHARE = 0.01


class Task(NamedTuple):
    """What is to be tuned, besides the rows."""

    given: Given
    likelihood: Likelihood
    question: Question
    start: Values | None = None  # where an earlier fit ended
    averages: bool = False  # whether the posterior can average over draws of the settings
    carried: Carried | None = None  # the fitted transformer of a trend
    origin: np.ndarray | None = None  # (d,)  that of a fitted feature map
    grouping: Grouping | None = None
    periods: tuple[float, ...] = ()  # of a series' seasons
    filters: bool = False  # whether the Kalman filter's model serves that series
    order: np.ndarray | None = None  # of the columns among the parameters; None is their own
    effort: float = 1.0  # the share of the usual steps to take
    power: float = 1.0  # to which the likelihood is raised, against the priors


class Tuned(NamedTuple):
    """Settings, and how well they predict some rows from the others."""

    settings: Settings
    error: float  # the mean square, summed over the working targets; NaN unless rows are normal


def tune(rows: Rows, task: Task, rng: np.random.Generator, engine: Engine) -> Tuned:
    """Learn what is not given."""
    given, rows = task.given, _sample(rows, task, rng)
    objective = pose(rows, task, engine)
    layout, each = objective.layout, list[np.ndarray]()
    known = {k: v for k, v in (task.start or {}).items() if layout.shapes.get(k) == v.shape}
    x = layout.joined(layout.split(layout.whole.start) | known)
    x = x.clip(layout.whole.low, layout.whole.high)
    is_normal = objective.targets.rows.cavities is None
    if len(x) and (given.has_priors or given.time is not None or not is_normal):
        n_draws = count_draws(len(rows)) * (
            task.averages and given.has_priors and given.time is None
        )
        x, *each = approximate(objective, x, n_draws, rng, task.effort / (1 + bool(known)))
    elif len(x):
        x = maximise(objective, x, rng)
    values = list(map(layout.split, [x, *each]))
    scale, least_noise, error = _sizes(objective, rows, x, given, rng)
    mean = scaling_of(rows, given, objective.targets.likelihood_at(values[0])).center
    settings = _settings(objective, values, mean, scale, least_noise)
    settings = replace(settings, tuned=values[0] | {"order": np.asarray(task.order)})
    return Tuned(settings if given.prior_mean is not None else _recentred(settings), error)


def _sample(rows: Rows, task: Task, rng: np.random.Generator) -> Rows:
    """Give the rows; or of very many the latest, or a sample that has each column's ends."""
    X = rows.X
    size = max(min(_MOST_ROWS, _MOST_VALUES // rows.X.shape[1]), 16 * task.question.block)
    if len(rows) <= size:
        return rows
    if isinstance(task.question, Future):
        return rows[np.argsort(X[:, task.question.column], stable=True)[-size:]]
    units = task.question.units(rows, np.arange(len(rows)))
    units = np.unique(units, return_inverse=True)[1]
    some = np.argsort(rng.permutation(units.max() + 1)[units], stable=True)[:size]
    return rows[np.union1d(some, [X.argmin(axis=0), X.argmax(axis=0)])]


def pose(rows: Rows, task: Task, engine: Engine) -> Objective:
    """Give the loss of the rows under the covariance that the task calls for."""
    given, likelihood, t = task.given, task.likelihood, rows.Y.shape[1]
    if likelihood.joins_targets:  # Neighbouring classes are merged, so that no row is lost.
        rows = replace(rows, Y=np.add.reduceat(rows.Y, np.r_[: t : -(-t // MOST_TARGETS)], axis=1))
    targets = targets_of(rows, given, likelihood)
    if t > 1 and not likelihood.joins_targets:
        varying = np.flatnonzero(targets.scaling(likelihood.working(rows)).any(axis=0))
        targets = targets.only(
            varying[:: -(-len(varying) // MOST_TARGETS)] if len(varying) else [0]
        )
    own_amplitudes = given.own_amplitudes and targets.rows.cavities is None
    covariance = _covariance(targets, task)
    return Objective(covariance, targets, task.question, engine, own_amplitudes, task.power)


def _covariance(targets: Targets, task: Task) -> Covariance:
    given, rows, unit = task.given, targets.rows, targets.scaling.scale[0] ** 2
    Y, X, d = targets.scaling(targets.likelihood.working(rows)), rows.X, rows.X.shape[1]
    order = np.arange(d) if task.order is None else task.order
    if given.time is not None:
        whole = series_covariance(rows, Y, given, task.periods, order[order != given.time])
    elif given.is_open:
        is_linear = given.has_trend and task.carried is None
        place = given.place and Place.of(X, given.place)
        flat = place.flattened(X) if place else X
        family = RichFamily(flat, Y, order, has_lines=given.has_lines(d), bends=not is_linear)
        whole = Covariance(PlacedFamily(family, place, X) if place else family, rows)
    elif is_object(given.kernel):
        whole = Covariance(ObjectFamily(X, given.kernel, unit), rows)
    else:
        whole = Covariance(NamedFamily.of(X, given, unit, task.origin), rows)
    whole = replace(whole, carried=task.carried, grouping=task.grouping)
    if given.has_trend:
        name, used = "linear", np.flatnonzero(np.arange(d) != given.time)
        if task.carried is not None:
            name, used = "transformer", np.arange(-task.carried(X[:1]).shape[1], 0)
        if len(used):
            whole = whole.with_part(Lines.of(name, whole.columns, used, fades=False), 1.0)
    # The rows may move the prior mean: for ever beside a trend, and otherwise where they lie.
    lasts = given.has_trend or given.time is not None
    if given.prior_mean is None and (lasts or given.has_lines(d) or rows.cavities is not None):
        whole = whole.with_part(Constant(not lasts), 0.5, 0.5)
    return whole


def _sizes(
    objective: Objective, rows: Rows, x: np.ndarray, given: Given, rng: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """Give each target's amplitude, the least noise, and the left-out error, from a few blocks."""
    targets, t = objective.targets, rows.Y.shape[1]
    if targets.rows.cavities is not None:
        return np.full(t, targets.scaling.scale[0]), 0.0, np.nan
    # Tuning saw only some of the targets, and all of them need their amplitudes.
    scaling = scaling_of(rows, given, targets.likelihood)
    if not len(x):
        return scaling.scale, 0.0, np.nan
    objective = replace(objective, targets=replace(targets, rows=rows, scaling=scaling))
    size = objective.question.block
    blocks = objective.blocks(x, min(_BLOCKS_FOR_SIZES, -(-len(rows) // size)), size, rng)

    def scored(which: np.ndarray) -> Score | None:
        # A fit that float32 serves then never has to compile the gradient for float64.
        is_enough = given.has_priors and len(rows) > ROWS_FOR_FLOAT32
        return (is_enough and objective(x, which, np.float32)) or objective(x, which)

    scores = list(filter(None, objective.engine.map(scored, blocks)))
    if not scores:
        raise not_positive_definite()
    multiples, least_noise = np.ones(t), 0.0
    if objective.own_amplitudes:
        moves = scaling(targets.likelihood.working(rows)).any(axis=0)
        fits = np.mean([score.fits for score in scores], axis=0)
        # A target that never moves has next to no amplitude, unless one row is all there is.
        multiples[:] = 1e-12 if len(rows) > 1 else 1.0
        multiples[moves] = fits[moves] / gmean(fits[moves]) if moves.any() else ()
    if "noise" in targets.parameters and given.white is None:
        quiet = np.quantile([score.variances for score in scores], 0.25)
        least_noise = _LEAST_NOISE_SHARE * quiet * np.median(rows.weights)
    squares = np.mean([score.errors**2 for score in scores], axis=(0, 1))
    return scaling.scale * np.sqrt(multiples), least_noise, squares @ scaling.scale**2


def _settings(
    objective: Objective, values: list[Values], mean: np.ndarray, scale: np.ndarray, least: float
) -> Settings:
    """Give the settings of the first values, with the others as draws and their mean noise."""
    targets = objective.targets
    inputs, parts, (best, *draws), unit = objective.covariance.frozen(values)
    least = least and max(least, NOISE_FLOOR * unit)  # A posterior gives no row less than that.
    noises = np.maximum([*map(targets.noise, values[1:] or values)], least)
    if draws and targets.rows.cavities is None and noises.all():
        shares = noises / noises.mean()
        draws = [one._replace(noise=float(own)) for one, own in zip(draws, shares, strict=True)]
    noise, likelihood = float(noises.mean() / unit), targets.likelihood_at(values[0])
    settings = Settings(inputs, best.kernel, noise, mean, scale * unit**0.5, parts, likelihood)
    return replace(settings, draws=tuple(draws), effects=best.effects)


def _recentred(settings: Settings) -> Settings:
    """Move the prior mean to where the likelihood wants it, and widen the constant to match."""
    variance = settings.prior_variance * settings.amplitude[0] ** 2
    mean = settings.likelihood.prior_mean(settings.mean, variance)
    if not (shift := np.abs(mean - settings.mean).max() / settings.amplitude[0]):
        return settings
    added = np.zeros(settings.parts.size)
    added[settings.parts.labels.index("constant")] = shift
    parts = replace(settings.parts, deviations=np.hypot(settings.parts.deviations, added))
    draws = (each._replace(deviations=np.hypot(each.deviations, added)) for each in settings.draws)
    return replace(settings, mean=mean, parts=parts, draws=tuple(draws))
