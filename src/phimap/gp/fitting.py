"""One fit from start to end: hold out, tune, build φ, condition, and predict the held-out rows."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.constants import golden
from sklearn.base import clone

from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap, KernelFeatures
from phimap.features.eigen import EigenFeatures
from phimap.gp.arguments import MAX_FEATURES
from phimap.gp.calibration.forecasts import forecasts
from phimap.gp.cavities import settled
from phimap.gp.groups import Grouping
from phimap.gp.input_map import Carried, InputMap
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.propagation import first_cavities
from phimap.gp.model import EXACT_UP_TO, KEEP_ROWS, Model, Summary, is_exact
from phimap.gp.posteriors.average import AveragePosterior
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.local import USUAL_NEIGHBOURS
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.questions.base import Question
from phimap.gp.questions.future import Future
from phimap.gp.questions.groups import NewGroups
from phimap.gp.questions.places import NewPlaces
from phimap.gp.questions.rows import NewRows
from phimap.gp.rows import HELD_OUT, Rows, choose_held, deal_folds, find_near_copies
from phimap.gp.series.population import tune_population
from phimap.gp.series.search import filter_suffices, find_periods, is_fine
from phimap.gp.series.zeros import closures
from phimap.gp.settings import Given, Settings
from phimap.gp.sizes import MANY_LANDMARKS, MOST_ROWS, Sizes, choose_sizes, has_enough_landmarks
from phimap.gp.tuning.parameters import Values
from phimap.gp.tuning.stages import choose_settings
from phimap.gp.tuning.tuner import Task
from phimap.kernels.base import Scaling
from phimap.kernels.objects import is_object

_FOLDS = 20
_ROWS_A_TIME = 4  # With more, a table's rows only carry a date.
_TYPICAL_ROWS, _CANDIDATES_IF_EXACT = 1000, 600
_LANDMARKS_IN_TIME = 16  # The exact path only reports them, and a series should take milliseconds.


@dataclass(frozen=True)
class Plan:
    """An estimator's arguments, checked."""

    given: Given
    features: KernelFeatures  # a template, or a fitted map to use as it is
    correction: str
    n_neighbors: int | None  # None is to be chosen
    hold_out: bool
    robust: bool
    start: Values | None
    carried: Carried | None
    wild: np.ndarray  # the rows with a cell so far out that tuning must not see them
    may_resize: bool  # whether the number of landmarks is to be chosen
    many_series: bool  # whether each group has the filter's whole model
    widens: bool  # whether a forecast's variance may grow to suit past ones
    has_labels: bool  # whether the targets are the indicators of classes
    order: np.ndarray  # in which the columns get their random numbers


class Fit(NamedTuple):
    """A model, and what came to light on the way."""

    model: Model
    features: KernelFeatures
    outliers: np.ndarray  # the rows that were set aside
    held_out: tuple[Rows, Moments] | None  # rows, predicted as if they had not been seen
    rows: Rows  # the others, or a source's sample; those that are held out together share a group
    probabilities: np.ndarray | None = None  # a classifier's, for the held-out rows

    @property
    def typical(self) -> Rows:
        """A thousand or so rows, with a series' last one."""
        # Subsample by the golden ratio, so that the sample cannot alias with a season.
        n, time = len(self.rows), self.model.settings.inputs.time or 0
        some = np.flatnonzero(np.arange(n) * golden % 1 < _TYPICAL_ROWS / n)
        return self.rows[np.union1d(some, self.rows.X[:, time].argmax())]


class Prepared(NamedTuple):
    """A tuned model that has seen no rows yet, and which rows are to be held out or set aside."""

    model: Model
    features: KernelFeatures
    holds_out: bool
    held: np.ndarray  # none on the exact path, which predicts every row from the others
    outliers: np.ndarray
    rows: Rows  # with their cavities; those that are held out together have one group


def fit(rows: Rows, plan: Plan, rng: np.random.Generator, engine: Engine) -> Fit:
    """Fit merged rows. Those of one group, and near copies, are held out together."""
    if plan.many_series:
        return _fit_many_series(rows, plan, rng, engine)
    exact = is_series(plan, rows) or is_exact(plan.correction, len(rows), plan.n_neighbors or 0)
    prepared = prepare(rows, plan, rng, engine, exact=exact)
    model, features, holds_out, held, outliers, rows = prepared
    if not exact:
        sides = (rows[side & ~outliers] for side in (~held, held))
        summaries = [model.summarise(side, engine) for side in sides if len(side)]
        return finish(prepared, summaries, rng, engine)
    model, held_out = model.updated(rows[~outliers], engine), None
    if isinstance(posterior := model.posterior, WindowPosterior):
        held_out = forecasts(posterior, rows[~outliers], engine) if holds_out else None
    elif holds_out:
        held_out = cross_predicted(model, rows[~outliers], engine)
    return Fit(model, features, outliers, held_out, rows[~outliers])


def cross_predicted(model: Model, rows: Rows, engine: Engine) -> tuple[Rows, Moments] | None:
    """Give all the rows of an exact model, each predicted without its fold, if there are two."""
    if not (folds := deal_folds(rows, _FOLDS)).any():
        return None
    return rows, cast(ExactPosterior | AveragePosterior, model.fitted).cross_predict(folds, engine)


def is_series(plan: Plan, rows: Rows) -> bool:
    """Say whether the rows follow one another in time, so that they are one series."""
    if plan.given.time is None or plan.given.is_grouped or plan.correction not in KEEP_ROWS:
        return False
    return len(rows) <= _ROWS_A_TIME * len(np.unique(rows.X[:, plan.given.time]))


def _fit_many_series(rows: Rows, plan: Plan, rng: np.random.Generator, engine: Engine) -> Fit:
    settings, template = tune_population(rows, plan.given, plan.widens), plan.features
    template = clone(template).set_params(n_components=_LANDMARKS_IN_TIME)
    features = _build_features(rows.X[:_TYPICAL_ROWS], template, settings, rng, engine)
    model = Model(settings, features._basis, "full", USUAL_NEIGHBOURS).updated(rows, engine)
    return Fit(model, features, np.zeros(len(rows), bool), None, rows)


def prepare(
    rows: Rows,
    plan: Plan,
    rng: np.random.Generator,
    engine: Engine,
    *,
    exact: bool = False,
) -> Prepared:
    """Choose the held-out rows, tune, and build φ."""
    n, firsts = len(rows), find_near_copies(rows)
    question: Question = NewRows(plan.has_labels) if rows.group is None else NewGroups()
    question = NewPlaces(plan.given.place) if plan.given.place else question
    originals, units = firsts == np.arange(n), question.units(rows, firsts)
    hold_out = plan.hold_out and (units != units[0]).any()
    held = choose_held(units, rng) if hold_out and not exact else np.zeros(n, bool)
    originals[plan.wild] = held[plan.wild] = False
    origin = _plain_inputs(plan.features).scaling.center if _is_fitted(plan.features) else None
    task = Task(
        plan.given, NORMAL, question, plan.start, exact, plan.carried, origin, order=plan.order
    )
    if plan.given.is_grouped:
        seen = rows[originals]
        grouping = Grouping.of(
            seen.X, seen.Y[:, 0], np.asarray(seen.group), plan.given.time, plan.given.crossed
        )
        task = task._replace(grouping=grouping)
    closed = np.zeros(n, bool)
    if (j := plan.given.time) is not None:
        periods = find_periods(rows[originals], plan.given)
        if exact and is_series(plan, rows) and rows.Y.shape[1] == 1:
            closed = closures(rows.X[:, j], rows.Y[:, 0], periods, plan.given.is_date)
        periods = find_periods(rows[originals & ~closed], plan.given) if closed.any() else periods
        task = _in_time(task._replace(periods=periods), rows[originals & ~closed])
    outliers = closed.copy()
    settings, outliers[~closed] = choose_settings(
        rows[~closed], originals[~closed], task, plan.robust, rng, engine
    )
    # The filter's intervals are checked by forecasts alone, whatever else is held out.
    hold_out = hold_out and not (task.filters and exact)
    if exact and is_series(plan, rows):
        inputs = settings.inputs
        unit = np.asarray(inputs.stretch)[j] / inputs.scaling.scale[j]
        settings = replace(settings, horizon=float(cast(Future, task.question).horizon * unit))
    template, stop, sizes = plan.features, {}, Sizes()
    if not exact and plan.correction in KEEP_ROWS and (plan.may_resize or not plan.n_neighbors):
        sizes = _sizes(rows, settings, engine)
    if plan.may_resize and settings.horizon is not None:
        template = clone(template).set_params(n_components=_LANDMARKS_IN_TIME)
    if plan.may_resize and not exact:
        # A few rows of counts or classes tell too little to stand in for landmarks.
        has_neighbours = plan.correction in KEEP_ROWS and settings.likelihood.is_normal(rows)
        if has_neighbours and sizes.many_landmarks:
            template = clone(template).set_params(n_components=MANY_LANDMARKS)
            has_neighbours = False
        stop["is_enough"] = partial(has_enough_landmarks, settings.noise, has_neighbours, n)
    X = rows.X
    if exact and plan.may_resize:  # It predicts without landmarks, so a few candidates will do.
        X = X[np.linspace(0, len(X) - 1, min(len(X), _CANDIDATES_IF_EXACT)).astype(int)]
    features = _build_features(X, template, settings, rng, engine, **stop)
    n_neighbors = sizes.n_neighbors
    if plan.given.place is not None:  # A query in a hole needs more than the rows' own show.
        n_neighbors = max(n_neighbors, USUAL_NEIGHBOURS)
    if plan.correction == "cells":  # a cell consults several times as many rows anyway
        n_neighbors = min(n_neighbors, USUAL_NEIGHBOURS)
    model = Model(settings, features._basis, plan.correction, plan.n_neighbors or n_neighbors)
    rows = replace(settled(model, rows, engine), group=units)
    return Prepared(model, features, bool(hold_out), held, outliers, rows)


def _in_time(task: Task, rows: Rows) -> Task:
    """Add the question of the future, and whether the Kalman filter suffices."""
    given, j, periods = task.given, task.given.time or 0, task.periods
    filters = not is_fine(given, rows, periods) and filter_suffices(given, rows)
    future = Future.of(rows.X[:, j], j, given.horizon, periods, given.is_date)
    question = task.question if given.is_grouped else future
    return task._replace(question=question, filters=filters)


def finish(
    prepared: Prepared, summaries: list[Summary], rng: np.random.Generator, engine: Engine
) -> Fit:
    """Take the summary of the rows not held out, predict the others, then take theirs, if any."""
    model, features, _, held, outliers, rows = prepared
    model, held_out = model.plus(summaries[0], engine), None
    if len(summaries) > 1 and (held := held & ~outliers).any():
        asked = rows[rng.permutation(np.flatnonzero(held))[:HELD_OUT]]
        held_out = asked, model.fitted.moments(model.settings.inputs(asked.X, asked.group), engine)
    for summary in summaries[1:]:
        model = model.plus(summary, engine)
    model.cells(engine)
    return Fit(model, features, outliers, held_out, rows[~outliers])


def _sizes(rows: Rows, settings: Settings, engine: Engine) -> Sizes:
    # A generator of its own, so that giving the sizes changes no other draw of the fit.
    some = rows[np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]]
    if not settings.likelihood.is_normal(rows):
        step = settings.likelihood.units(settings.amplitude[0], settings.noise).step
        some = replace(some, cavities=first_cavities(len(some), settings.mean, step))
    return choose_sizes(settings.kernel, settings.observe(some)[0], engine)


def _build_features(
    X: np.ndarray,
    template: KernelFeatures,
    settings: Settings,
    rng: np.random.Generator,
    engine: Engine,
    **options: Any,
) -> KernelFeatures:
    if _is_fitted(template):
        features = copy(template)
    else:
        features = clone(template)
        if features.get_params().get("random_state", 0) is None:
            features.set_params(random_state=int(rng.integers(2**31)))
        if isinstance(features, EigenFeatures) and len(X) > EXACT_UP_TO:
            X = X[rng.choice(len(X), EXACT_UP_TO, replace=False)]
        inputs = replace(settings.inputs, carried=None, grouping=None)
        features._build(X, inputs, settings.kernel, engine, **options)
    phi = FeatureMap(features._basis, settings.parts, settings.inputs.n_carried)
    if phi.size > MAX_FEATURES:
        raise ValueError(
            f"The feature map has {phi.size:,} features; a GP's limit is "
            f"{MAX_FEATURES:,}. Use fewer: correction='full' needs only a few hundred."
        )
    return features._use(settings.inputs, phi)


def _is_fitted(template: KernelFeatures) -> bool:
    return hasattr(template, "_basis") and not is_object(template.kernel)


def _plain_inputs(fitted: Any) -> InputMap:
    """Give a fitted feature map's own inputs, whose origin may differ from the GP's."""
    inputs = InputMap(fitted._inputs) if isinstance(fitted._inputs, Scaling) else fitted._inputs
    if inputs.warp or inputs.directions is not None or fitted._basis.kernel.n_terms > 1:
        raise ValueError(
            "This feature map comes from a GP that added to its kernel or its columns, so it "
            "cannot serve another. Continue that GP with partial_fit or warm_start instead."
        )
    return inputs
