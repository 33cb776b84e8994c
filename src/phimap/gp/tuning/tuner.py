"""From rows and what the user gave to settings: the start, the search and the final steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.factor import not_positive_definite
from phimap.gp.groups import Grouping
from phimap.gp.input_map import NEGLIGIBLE, Carried, InputMap, standardised
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.propagation import first_cavities
from phimap.gp.posteriors.average import Draw, count_draws
from phimap.gp.rows import Rows
from phimap.gp.settings import Given, Settings
from phimap.gp.tuning.budget import BUDGET, Stage
from phimap.gp.tuning.candidates import NOISE_BOUNDS, STRETCH_BOUNDS, WEIGHT_BOUNDS, Candidate
from phimap.gp.tuning.draws import draw_settings
from phimap.gp.tuning.parameters import FIXED, Parameter
from phimap.gp.tuning.parts import faded, with_constant, with_trend
from phimap.gp.tuning.samples import Problem, Trial
from phimap.gp.tuning.search import choose, noise_multiple
from phimap.gp.tuning.series import with_bends_for
from phimap.gp.tuning.sites import NonNormal
from phimap.gp.tuning.targets import winsorised
from phimap.kernels.base import Scaling, spread
from phimap.kernels.grouped import GroupEffects
from phimap.kernels.objects import is_object

# No data can tell a noise below this share of its leave-one-out variance from none. A lower floor
# interpolates more closely, and makes a repeated measurement's error bar absurd.
_LEAST_NOISE_SHARE = 0.01


class Task(NamedTuple):
    """What is to be tuned, besides the rows."""

    given: Given
    likelihood: Likelihood
    start: Candidate | None = None  # its form stays, and only its parameters move
    averages: bool = False  # whether the posterior can average over draws of the settings
    carried: Carried | None = None  # the fitted transformer of a trend
    origin: np.ndarray | None = None  # (d,)  that of a fitted feature map
    last_stage: Stage = BUDGET.final
    filters: bool = False  # whether it is a series that the Kalman filter fits
    grouping: Grouping | None = None


def tune(rows: Rows, task: Task, rng: np.random.Generator, engine: Engine) -> Settings:
    """Learn what is not given."""
    given, start = task.given, task.start
    problem, targets = pose(rows, task, rng, engine)
    candidate = start or first_candidate(problem, task, targets.scale[0] ** 2)
    Y, draws = problem.rows.Y, list[tuple[Candidate, float]]()
    varying = np.flatnonzero(Y.any(axis=0) | bool(problem.non_normal))
    # A target that never moves has next to no amplitude, unless one row is all there is to see.
    variances = np.full(Y.shape[1], 1e-12 if problem.rescale and len(rows) > 1 else 1.0)

    if len(varying) and (candidate.n_free or given.is_auto):
        some = Y[:, varying[:: -(-len(varying) // BUDGET.targets)]]
        fewer = replace(problem, rows=replace(problem.rows, Y=some))
        if task.likelihood.joins_targets:
            fewer = pose(merged_classes(rows), task, rng, engine)[0]
        hidden = 0.0
        if given.is_open and problem.rescale and given.time is None and start is None:
            fewer, hidden = winsorised(fewer, candidate)
        best, draws = _finished(fewer, start or choose(fewer, candidate, given), task)
        candidate, multiples = best.candidate, best.score.variances
        if hidden := hidden / multiples[0]:
            candidate = candidate.with_noise(candidate.noise + hidden)
            draws = [(each.with_noise(each.noise + hidden / k), k) for each, k in draws]
        if problem.rescale and len(multiples) < len(varying):
            multiples = problem.sample(candidate, BUDGET.final).rate(candidate).variances[varying]
        if problem.rescale:
            variances[varying] = multiples
    targets = replace(targets, scale=targets.scale * np.sqrt(variances))
    settings = _settings(candidate, rows.X, targets, task.likelihood)
    settings = _with_draws(settings, draws, is_normal=not problem.non_normal)
    return settings if given.prior_mean is not None else _recentred(settings)


def merged_classes(rows: Rows) -> Rows:
    """Merge neighbouring classes until they are few enough to tune on. No row is lost."""
    t = rows.Y.shape[1]
    return replace(
        rows, Y=np.add.reduceat(rows.Y, np.arange(0, t, -(-t // BUDGET.targets)), axis=1)
    )


def _finished(
    problem: Problem, candidate: Candidate, task: Task
) -> tuple[Trial, list[tuple[Candidate, float]]]:
    """Take the last steps on the largest sample, and draw other settings that the rows allow."""
    given, stage = task.given, task.last_stage
    if candidate.parts.fade is not None:
        candidate = faded(candidate, problem.rows.X)
    if given.time is not None and len(problem.rows) <= stage.whole_up_to:
        # Converge fully: a small gain in likelihood can decide between a wandering level and a
        # bending trend, whose forecasts differ widely.
        stage = stage._replace(steps=12, tolerance=5e-5)
    sample = problem.sample(candidate, stage)
    best = sample.improve(candidate if given.time is None else with_bends_for(sample, candidate))
    if not np.isfinite(best.score.loss):
        raise not_positive_definite()
    candidate, draws = best.candidate, []
    n_draws = count_draws(len(problem.rows)) if task.averages and given.has_priors else 0
    if given.is_open and given.time is None:
        if problem.rescale and (times := noise_multiple(problem, candidate)) > 1:
            candidate = candidate.with_noise(times * candidate.noise)
            best = best._replace(
                score=replace(best.score, variances=sample.rate(candidate).variances)
            )
        if problem.rows.X.shape[1] <= BUDGET.columns_with_scales:
            candidate = candidate.released()
    if n_draws:
        draws = draw_settings(sample, best := sample.improve(candidate, 0), n_draws)
    if given.white is None and not problem.non_normal:
        variances = best.score.left_out[1].ravel() + candidate.noise / sample.rows.weights
        least = _LEAST_NOISE_SHARE * np.quantile(variances, 0.25) * problem.typical_weight
        candidate = candidate.with_noise(max(candidate.noise, least))
        draws = [(each.with_noise(max(each.noise, least)), times) for each, times in draws]
    return best._replace(candidate=candidate), draws


def pose(
    rows: Rows, task: Task, rng: np.random.Generator, engine: Engine
) -> tuple[Problem, Scaling]:
    """Give the problem, and the scaling that brings its targets' size to about 1."""
    given, likelihood = task.given, task.likelihood
    Y, is_normal = likelihood.working(rows), likelihood.is_normal(rows)
    mean, rescale = given.prior_mean, given.own_amplitudes and is_normal
    if mean is None:
        mean = Y[0] + np.average(Y - Y[0], axis=0, weights=rows.weights)
    scale = likelihood.scale(spread(np.vstack([Y, 2 * mean - Y])))  # the root mean square about it
    if not rescale:
        scale = np.full_like(scale, np.sqrt(task.start.unit) if task.start else scale.max())
    targets, real = Scaling(mean, scale), None
    if not is_normal:
        cavities = first_cavities(len(rows), mean, likelihood.units(scale[0], 1.0).step)
        real = NonNormal(likelihood, targets, replace(rows, cavities=cavities))
    has_priors = given.has_priors or given.time is not None or not is_normal
    scaled = Rows(rows.X, targets(Y), rows.weights, group=rows.group)
    return Problem(scaled, rescale, rng, engine, has_priors, real), targets


def first_candidate(problem: Problem, task: Task, unit: float) -> Candidate:
    """Give the start of tuning, with one shared length scale; `unit` is the targets' variance."""
    X, given, typical_weight = problem.rows.X, task.given, np.log(problem.typical_weight)
    d = X.shape[1]
    first = task.likelihood.first_noise
    noise = Parameter.of(
        np.log(first or 1e-300) + typical_weight,
        NOISE_BOUNDS + typical_weight,
        0 if first else FIXED,
    )
    if given.white is not None and given.white.n_dims:
        noise = Parameter.of(
            *(v[0] - np.log(unit) for v in (given.white.theta, given.white.bounds))
        )
    elif given.noise_variance is not None:
        noise = Parameter.of(np.log(max(given.noise_variance / unit, 1e-300)), NOISE_BOUNDS, FIXED)

    if is_object(given.kernel):
        inputs, kernel = InputMap(Scaling(np.zeros(d), np.ones(d))), given.kernel
        own = {"theta": Parameter.of(kernel.theta, kernel.bounds.reshape(-1, 2).T)}
    else:
        inputs, kernel = standardised(X), ("matern32" if given.is_auto else given.kernel,)
        stretch = Parameter.of(np.full((1, d), -np.log(d) / 2), STRETCH_BOUNDS, ties=0)
        if given.factors is not None:
            # The prior's typical scale then depends on the factors, and not on their categories.
            scale = 0.6 * np.sqrt((given.factors[-1] + 1) / d)
            inputs = InputMap(Scaling(inputs.scaling.center, np.full(d, scale)))
            stretch = Parameter.of(stretch.log, STRETCH_BOUNDS, given.factors)
        if given.length_scale is not None:
            origin = inputs.scaling.center if task.origin is None else task.origin
            inputs = InputMap(Scaling(origin, given.length_scale))
            stretch = Parameter.of(np.zeros((1, d)), STRETCH_BOUNDS, FIXED)
        is_free = given.signal_variance is None and not problem.rescale
        weight = np.log((given.signal_variance or unit) / unit)
        own = {"weights": Parameter.of([weight], WEIGHT_BOUNDS, 0 if is_free else FIXED)}
        own["stretch"] = stretch
    candidate = Candidate(inputs, kernel, {"noise": noise} | own, unit)
    candidate = with_trend(replace(candidate, carried=task.carried, n_rows=len(X)), X, given)
    candidate = candidate.with_grouping(task.grouping)
    return with_constant(candidate, X, given) if problem.non_normal else candidate


def _settings(
    candidate: Candidate, X: np.ndarray, targets: Scaling, likelihood: Likelihood
) -> Settings:
    """Move the candidate's scales into the input map, and its variance into the amplitudes."""
    metric = candidate.metric(X)
    kernel, variance = candidate.covariance().normalised(X, metric)
    inputs = replace(
        candidate.inputs, stretch=metric, carried=candidate.carried, grouping=candidate.grouping
    )
    parts = candidate.parts.with_variances(candidate.part_variances())
    stretch = np.r_[metric, np.full(inputs.n_carried, NEGLIGIBLE)]
    parts = replace(parts, deviations=parts.deviations / np.sqrt(variance), stretch=stretch)
    noise, amplitude = candidate.noise / variance, targets.scale * np.sqrt(variance)
    effects = _effects(candidate, inputs, 1 / variance)
    return Settings(
        inputs, kernel, noise, targets.center, amplitude, candidate, parts, likelihood, (), effects
    )


def _effects(candidate: Candidate, inputs: InputMap, factor: float) -> GroupEffects | None:
    """Give the groups' term of the kernel, with a factor on its variances."""
    if candidate.grouping is None:
        return None
    deviations = np.sqrt(factor * candidate.parameters["effects"].value)
    return GroupEffects(inputs.group_column, deviations / NEGLIGIBLE)


def _with_draws(
    settings: Settings, draws: list[tuple[Candidate, float]], *, is_normal: bool
) -> Settings:
    """Put drawn candidates in the units of the settings, whose noise becomes the draws' mean."""
    if not draws:
        return settings
    unit, found = settings.candidate.named_kernel().weights.sum(), []
    noises = np.array([candidate.noise * multiple / unit for candidate, multiple in draws])
    for (candidate, multiple), noise in zip(draws, noises, strict=True):
        kernel, parts = candidate.named_kernel(), candidate.parts
        weights, stretch = (
            kernel.weights * multiple / unit,
            kernel.stretch / settings.inputs.stretch,
        )
        parts = parts.with_variances(
            {k: v * multiple / unit for k, v in candidate.part_variances().items()}
        )
        kernel = replace(kernel, weights=weights, stretch=stretch)
        share = float(noise / noises.mean()) if is_normal else 1.0
        far = float(weights.sum() + parts.far_variance)
        effects = _effects(candidate, settings.inputs, multiple / unit)
        found.append(Draw(kernel, parts.deviations, share, far, effects))
    return replace(settings, noise=float(noises.mean()), draws=tuple(found))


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
