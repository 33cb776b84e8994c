"""From a table to a scored GP of all its rows."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from phimap.data.sources import ClusterArray, is_mapped, read
from phimap.data.spill import stacked
from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.model import KEEP_ROWS
from phimap.gp.questions.future import usual_horizon
from phimap.gp.regressor import GPRegressor
from phimap.gp.series.population import are_long
from phimap.tables.diagnostics import near_duplicates
from phimap.tables.encoder import encoding_of, with_encoding
from phimap.tables.encoding import Encoding
from phimap.tables.names import counted, quoted
from phimap.tables.parsing.dates import as_dates
from phimap.workflows.supervised.by_series import by_series
from phimap.workflows.supervised.forecasts import Forecasts, forecast_in_turn
from phimap.workflows.supervised.groups import Calendars
from phimap.workflows.supervised.model import Features, TableModel
from phimap.workflows.supervised.scores import (
    Cases,
    Scores,
    naive_forecast,
    of_forecast,
    score,
)
from phimap.workflows.supervised.series import Series, averaged
from phimap.workflows.supervised.splits import Split, horizons, random_split, split_in_time
from phimap.workflows.supervised.summary import BySeries, Earlier, FitSummary, HeldOut
from phimap.workflows.supervised.support import Extent
from phimap.workflows.supervised.table import ParsedRows, TrainingTable

_ENOUGH_TO_CALIBRATE = 100
_ROWS_AT_ONCE = 2**18
_ORIGINS, _ORIGINS_OF_MANY, _ROWS_TO_FORECAST_FROM = 4, 2, 10
_ROWS_TO_TUNE_AGAIN = 3000  # A few groups' spread is worth learning from all of them.


@dataclass(frozen=True)
class FitOptions:
    """How to fit a table."""

    resources: dict[str, Any]  # random_state, device, n_jobs, memory and verbose
    likelihood: str = "auto"
    correction: str = "full"
    learn_features: bool = False
    on_cluster: bool = False
    periods: tuple[float, ...] | None = None  # None finds them
    horizon: int | None = None
    holidays: str | None = None


class _Design(NamedTuple):
    """Rows as the GP takes them. The arrays may lie in files."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # 0 for a held-out row
    held_weights: np.ndarray  # 0 for the others
    about: np.ndarray

    @classmethod
    def of(
        cls, table: TrainingTable, rows: ParsedRows, features: Features, split: Split
    ) -> "_Design":
        X, held = features(rows.values, rows.places), np.isin(rows.units, split.held_units)
        if len(split.held_groups):
            held |= np.isin(table.named(rows.about)["groups"], split.held_groups)
        # A file cannot be mapped if it is empty.
        about = rows.about if table.about else np.zeros((len(X), 1), bool)
        return cls(X, rows.y, rows.weights * ~held, rows.weights * held, about)


class _Scored(NamedTuple):
    features: Features
    gp: Any
    scores: Scores | None
    design: _Design


class _Fitted(NamedTuple):
    """A model of all the rows, and how it was scored on the way."""

    features: Features
    gp: Any
    held_out: HeldOut | None
    latest: Scores | None = None
    known: Scores | None = None
    by_series: BySeries | None = None
    forecasts: Forecasts | None = None


def fit(table: TrainingTable, options: FitOptions, source: str) -> TableModel:
    """Fit all rows but some, score those, and then let the GP see them too."""
    found, time = _check(table, options), table.modelled_time
    place = None if time is None else encoding_of(table.encoder).names.index(time)
    extent, calendars, series = Extent(table.sample, place), None, None
    chunks = extent.watch(table.chunks())
    if table.roles.groups and place is not None:
        rows = ParsedRows(*map(np.concatenate, zip(*chunks, strict=True)))
        rows = rows.take(rows.weights > 0)
        group, times = table.named(rows.about)["groups"], rows.values[:, place]
        calendars = Calendars.of(table.keys, group, times)
        if are_long(times, group):
            fitted = _in_turn(table, options, rows, calendars)
        else:
            fitted = _at_random(table, options, [rows])
    elif time is not None:
        fitted = _at_random(table, options, chunks, holds_out=False)
        scored = _in_turn(table, options, table.sample.take(table.sample.weights > 0))
        fitted = fitted._replace(held_out=scored.held_out, forecasts=scored.forecasts)
    else:
        fitted = _at_random(table, options, chunks)
        if split := split_in_time(table):
            with _fit_and_score(table, options, split) as earlier:
                fitted = fitted._replace(latest=earlier.scores)
    features, gp, held_out, latest, known, each, forecasts = fitted
    if time is not None:
        rows = table.sample.take(table.sample.weights > 0)
        record = averaged(rows.values[:, place], rows.y)
        series = Series(time, extent.latest, record, None, table.zone)
        if forecasts is not None and each is None:
            series = replace(series, forecast=forecasts.band(), by_distance=forecasts.by_distance())
    found += near_duplicates(features.encoding.columns)  # of which the encoder has warned
    n_rows, support, roles = table.scan.n_rows, extent.support(), table.roles
    summary = FitSummary(
        source, n_rows, held_out, latest, found, support, series, known, calendars, each
    )
    encoder, estimators = with_encoding(table.encoder, features.encoding), (features.rbm, gp)
    rbm, gp = map(_at_rest, estimators)
    return TableModel(
        str(roles.target), encoder, rbm, gp, summary, roles.exposure, roles.groups, roles.error
    )


def _at_random(
    table: TrainingTable, options: FitOptions, chunks: Iterable[ParsedRows], holds_out: bool = True
) -> _Fitted:
    """Score rows or groups that are held out at random, and then add them."""
    split = random_split(
        table, options.resources["random_state"], options.on_cluster, chunks, holds_out
    )
    with _fit_and_score(table, options, split) as (features, gp, scores, design):
        known, earlier = _of_known_groups(table, split, features, gp), reporting.snapshot(gp)
        if not (is_stale := _is_stale(table, split)):
            _add_held_rows(table, gp, design)
    kept: Any = _earlier(features, gp, in_time=False) if is_stale else earlier
    if is_stale:
        features, gp = _at_random(table, options, table.chunks(), holds_out=False)[:2]
    return _Fitted(features, gp, scores and _held_out(table, split.test, scores, kept), known=known)


def _in_turn(
    table: TrainingTable, options: FitOptions, rows: ParsedRows, calendars: Calendars | None = None
) -> _Fitted:
    """Score forecasts of the latest horizons. A model of many series then takes in the last one."""
    encoding, about = encoding_of(table.encoder), table.named(rows.about)
    time = encoding.column(str(table.modelled_time))
    times, is_date = (
        rows.values[:, encoding.names.index(time.name)],
        getattr(time, "kind", "") == "date",
    )
    steps = options.horizon or usual_horizon(times, is_date)
    count = _ORIGINS if calendars is None else _ORIGINS_OF_MANY
    turn = horizons(about.get("groups", 0 * times), times, steps, count)
    if calendars is None and (np.sum(turn == 0) < _ROWS_TO_FORECAST_FROM or not turn.any()):
        return _Fitted(Features(encoding, None), None, None)
    first, last = rows.take(turn == 0), rows.take(turn == 1)
    split = Split(first, rows.take(np.empty(0, int)), [first], rows.units[:0], on_disk=False)
    with _fit_and_score(table, options, split) as (features, gp, _, _):
        cases = Cases(features(rows.values), rows.y, rows.weights, about)
    if not turn.any():
        return _Fitted(features, gp, None)
    found = forecast_in_turn(gp, cases, turn)
    if calendars is None:
        held = _held_out(table, last, found.scores, _earlier(features, gp, in_time=True))
        return _Fitted(features, gp, held, forecasts=found)
    gp.partial_fit(*(own := cases.take(turn == 1))[:3], **own.about)
    held = _held_out(table, split.test, found.scores, found.snapshot)
    return _Fitted(features, gp, held, by_series=by_series(gp, cases, found, calendars))


def _earlier(features: Features, gp: Any, *, in_time: bool) -> Earlier:
    return Earlier(features.encoding, _at_rest(features.rbm), _at_rest(gp), in_time)


def _check(table: TrainingTable, options: FitOptions) -> list[str]:
    """Refuse what cannot be fitted. Warn of the rest, and give the warnings for the report."""
    if not table.sample.weights.any():
        raise ValueError(f"Every weight in {quoted(table.roles.weight)} is 0. Correct them.")
    of_time = {"period": options.periods, "horizon": options.horizon, "holidays": options.holidays}
    for name in filter(of_time.get, of_time if table.modelled_time is None else ()):
        raise ValueError(
            f"--{name} is for a regression with a column of times that has no gaps. Name that "
            "column with --time, and do not drop it."
        )
    if table.n_without_target:
        n_rows = counted(table.n_without_target, "row")
        warnings.warn(f"Left out {n_rows} without a target.", stacklevel=3)
    for warning in (found := table.warnings()):
        warnings.warn(warning, stacklevel=3)
    return found


def _is_stale(table: TrainingTable, split: Split) -> bool:
    """Say whether the settings must be learned again, with the held-out rows.

    They must if those hold some of a few groups, or targets that lie far outside the others.
    """
    if table.roles.groups and len(split.held_units) and table.scan.n_rows <= _ROWS_TO_TUNE_AGAIN:
        return True
    if table.classes is not None or not len(split.test.y):
        return False
    seen, held = split.train.y[split.train.weights > 0], split.test.y
    return bool(max(held.max() - seen.max(), seen.min() - held.min()) > np.ptp(seen))


def _at_rest(estimator: Any) -> Any:
    """Take this machine's resources out of an estimator that is to be kept."""
    return estimator and estimator.set_params(verbose=False, n_jobs=None, memory="auto")


def _of_known_groups(
    table: TrainingTable, split: Split, features: Features, gp: Any
) -> Scores | None:
    """Score rows of groups that the model has seen. In time, each has its own baseline."""
    if split.known is None or not len(split.known.y):
        return None
    train, test = _cases(table, split.train, split.known, features)
    scores = score(gp, train, test)._replace(linear=None)
    if table.modelled_time is None:
        return scores
    return of_forecast(scores, test, *naive_forecast(train, test, gp.time, gp.periods_))


def _cases(
    table: TrainingTable, train: ParsedRows, test: Any, features: Features
) -> tuple[Cases, Cases]:
    return (
        Cases(features(train.values, train.places), *train[1:3], table.named(train.about)),
        Cases(features(test.values), test.y, test.weights, table.named(test.about)),
    )


def _held_out(table: TrainingTable, rows: ParsedRows, scores: Any, snapshot: Any) -> HeldOut:
    group = ", ".join(table.roles.groups) or None
    return HeldOut(
        *rows[:3], snapshot, scores, group, table.named(rows.about), table.row_names(rows)
    )


@contextmanager
def _fit_and_score(table: TrainingTable, options: FitOptions, split: Split) -> Iterator[_Scored]:
    """Learn everything afresh, so that nothing of the test rows leaks into their scores."""
    train, test = split.train, split.test
    features = _learn_features(table, options, train)
    blocks = (_Design.of(table, rows, features, split) for rows in split.chunks)
    with stacked(blocks, split.on_disk) as arrays:
        design, scores = _Design(*arrays), None
        X = design.X.view(ClusterArray) if options.on_cluster and split.on_disk else design.X
        gp = _fit_gp(table, options, train, design._replace(X=X), features.encoding)
        if len(test.y):
            scores = score(gp, *_cases(table, train, test, features))
        yield _Scored(features, gp, scores, design)


def _learn_features(table: TrainingTable, options: FitOptions, train: ParsedRows) -> Features:
    y = train.y if table.classes is None else train.y.astype(str)
    encoding = encoding_of(table.encoder).with_means(train.values, y, train.places)
    if not options.learn_features:
        return Features(encoding, None)
    from phimap.mcrbm.estimator import McRBM

    X = encoding.expand(train.values, train.places)
    return Features(encoding, McRBM(**options.resources).fit(X))


def _fit_gp(
    table: TrainingTable,
    options: FitOptions,
    train: ParsedRows,
    design: _Design,
    encoding: Encoding,
) -> Any:
    about, groups = table.named(design.about), table.named(train.about).get("groups")
    if groups is not None and not np.ptp(groups[train.weights > 0]):
        del about["groups"]
    rows = design.X, design.y, design.weights
    arguments: dict[str, Any] = options.resources | {"correction": options.correction}
    if table.classes is not None:
        return GPClassifier(**arguments).partial_fit(*rows, **about, classes=table.classes)
    if options.correction == "variance" and len(np.unique(train.units)) >= _ENOUGH_TO_CALIBRATE:
        arguments["calibrate"] = True
    if (time := table.modelled_time) is not None:
        arguments["time"] = j = encoding.first_feature(time)
        arguments["periods"] = "auto" if options.periods is None else options.periods
        arguments |= {"horizon": options.horizon, "holidays": options.holidays}
        is_held = options.correction in KEEP_ROWS or not is_mapped(design.X)
        if getattr(encoding.column(time), "kind", "") == "date" and is_held:
            X = pd.DataFrame(
                np.array(design.X)
            )  # a column of dates tells the GP to try the calendar
            X[j] = pd.DatetimeIndex(as_dates(design.X[:, j]), tz="UTC").tz_convert(table.zone)
            rows = X, *rows[1:]
        if options.on_cluster and not is_mapped(design.X):
            import dask.array

            rows = rows[0], dask.array.from_array(design.y), rows[2]
    gp = GPRegressor(likelihood=_likelihood(table, options, train, design), **arguments)
    return gp.fit(*rows, **about)


def _likelihood(
    table: TrainingTable, options: FitOptions, train: ParsedRows, design: _Design
) -> str:
    """Leave the choice to the GP only if what suits its first rows will suit the later ones."""
    if options.likelihood != "auto":
        return options.likelihood
    name, first = "auto", train.y[train.weights > 0]
    for batch in gen_batches(len(design.y), _ROWS_AT_ONCE):
        is_used = read(design.weights, batch) + read(design.held_weights, batch) > 0
        y = read(design.y, batch)[is_used]
        if (y < 0).any():
            return "normal"
        if Counts.domain.excludes(y).any() and not Counts.domain.excludes(first).any():
            name = "power"
    if "censored" in table.about and not table.named(train.about)["censored"].any():
        return "power"
    return name


def _add_held_rows(table: TrainingTable, gp: Any, design: _Design) -> None:
    for batch in gen_batches(len(design.y), _ROWS_AT_ONCE):
        if (held := read(design.held_weights, batch) > 0).any():
            X, y, _, weights, about = (read(part, batch)[held] for part in design)
            gp.partial_fit(X, y, weights, **table.named(about))
