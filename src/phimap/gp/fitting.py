"""One fit from start to end: hold out, tune, build φ, condition, and predict the held-out rows."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.constants import golden

from phimap.compute.engine import Engine
from phimap.features.base import KernelFeatures
from phimap.gp.building import exact_model, large_model, origin_of
from phimap.gp.calibration.forecasts import forecasts
from phimap.gp.cavities import settled
from phimap.gp.groups import Grouping
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.model import KEEP_ROWS, Model, Summary, is_exact
from phimap.gp.plan import Plan
from phimap.gp.posteriors.average import AveragePosterior
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.exact import ExactPosterior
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
from phimap.gp.settings import Settings
from phimap.gp.tuning.stages import choose_settings
from phimap.gp.tuning.tuner import Task

_FOLDS = 20
# With more rows than this at each time, the rows are a table with dates, and not one series.
_ROWS_A_TIME = 4
_TYPICAL_ROWS = 1000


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
    held: np.ndarray
    outliers: np.ndarray
    rows: Rows  # with their cavities; those that are held out together have one group


def fit(rows: Rows, plan: Plan, rng: np.random.Generator, engine: Engine) -> Fit:
    """Fit merged rows. Those of one group, and near copies, are held out together."""
    if plan.many_series:
        return _fit_many_series(rows, plan, rng, engine)
    if is_series(plan, rows) or is_exact(plan.correction, len(rows), plan.n_neighbors or 0):
        return _fit_exact(rows, plan, rng, engine)
    *_, held, outliers, rows = prepared = prepare(rows, plan, rng, engine)
    sides = (rows[side & ~outliers] for side in (~held, held))
    summaries = [prepared.model.summarise(side, engine) for side in sides if len(side)]
    return finish(prepared, summaries, rng, engine)


def _fit_exact(rows: Rows, plan: Plan, rng: np.random.Generator, engine: Engine) -> Fit:
    """Condition on all rows at once. Each can then be predicted from the others."""
    question, units, originals = _question(rows, plan)
    settings, outliers, task = _tuned(rows, originals, plan, question, rng, engine, exact=True)
    if is_series(plan, rows):
        inputs, j = settings.inputs, plan.given.time
        unit = np.asarray(inputs.stretch)[j] / inputs.scaling.scale[j]
        settings = replace(settings, horizon=float(cast(Future, task.question).horizon * unit))
    model, features = exact_model(rows.X, plan, settings, rng, engine)
    rows = replace(settled(model, rows, engine), group=units)[~outliers]
    model, held_out = model.updated(rows, engine), None
    # The Kalman filter's intervals are checked by its own forecasts instead.
    if _holds_out(plan, units) and not task.filters:
        if isinstance(model.posterior, WindowPosterior):
            held_out = forecasts(model.posterior, rows, engine)
        else:
            held_out = cross_predicted(model, rows, engine)
    return Fit(model, features, outliers, held_out, rows)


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
    settings = tune_population(rows, plan.given, plan.widens)
    model, features = exact_model(rows.X[:_TYPICAL_ROWS], plan, settings, rng, engine)
    return Fit(model.updated(rows, engine), features, np.zeros(len(rows), bool), None, rows)


def prepare(rows: Rows, plan: Plan, rng: np.random.Generator, engine: Engine) -> Prepared:
    """Choose the held-out rows, tune, and build φ, for a model past the exact path."""
    question, units, originals = _question(rows, plan)
    held = choose_held(units, rng) if _holds_out(plan, units) else np.zeros(len(rows), bool)
    held[plan.wild] = False
    settings, outliers, _ = _tuned(rows, originals, plan, question, rng, engine, exact=False)
    model, features = large_model(rows, plan, settings, rng, engine)
    rows = replace(settled(model, rows, engine), group=units)
    return Prepared(model, features, held, outliers, rows)


def _question(rows: Rows, plan: Plan) -> tuple[Question, np.ndarray, np.ndarray]:
    """Give the question, the units that it holds out whole, and the rows that tuning may see."""
    question: Question = NewRows(plan.has_labels) if rows.group is None else NewGroups()
    question = NewPlaces(plan.given.place) if plan.given.place else question
    firsts = find_near_copies(rows)
    originals = firsts == np.arange(len(rows))
    originals[plan.wild] = False
    return question, question.units(rows, firsts), originals


def _holds_out(plan: Plan, units: np.ndarray) -> bool:
    return plan.hold_out and bool((units != units[0]).any())


def _tuned(
    rows: Rows,
    originals: np.ndarray,
    plan: Plan,
    question: Question,
    rng: np.random.Generator,
    engine: Engine,
    *,
    exact: bool,
) -> tuple[Settings, np.ndarray, Task]:
    """Give the settings, the rows that are set aside, and what the tuner was asked."""
    given, origin = plan.given, origin_of(plan.features)
    task = Task(given, NORMAL, question, plan.start, exact, plan.carried, origin, order=plan.order)
    if given.is_grouped:
        seen = rows[originals]
        labels = np.asarray(seen.group)
        task = task._replace(
            grouping=Grouping.of(seen.X, seen.Y[:, 0], labels, given.time, given.crossed)
        )
    closed = np.zeros(len(rows), bool)
    if given.time is not None:
        seen = rows[originals]
        periods = find_periods(seen, given)
        if exact and is_series(plan, rows) and rows.Y.shape[1] == 1:
            closed = closures(rows.X[:, given.time], rows.Y[:, 0], periods, given.is_date)
        if closed.any():
            periods = find_periods(seen := rows[originals & ~closed], given)
        task = _in_time(task._replace(periods=periods), seen)
    outliers = closed.copy()
    settings, outliers[~closed] = choose_settings(
        rows[~closed], originals[~closed], task, plan.robust, rng, engine
    )
    return settings, outliers, task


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
    model, features, held, outliers, rows = prepared
    model, held_out = model.plus(summaries[0], engine), None
    if len(summaries) > 1 and (held := held & ~outliers).any():
        asked = rows[rng.permutation(np.flatnonzero(held))[:HELD_OUT]]
        held_out = asked, model.fitted.moments(model.settings.inputs(asked.X, asked.group), engine)
    for summary in summaries[1:]:
        model = model.plus(summary, engine)
    model.cells(engine)
    return Fit(model, features, outliers, held_out, rows[~outliers])
