"""From a table to a scored GP of all its rows."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from phimap.data.sources import ClusterArray, is_mapped, read, read_scattered
from phimap.data.spill import stacked
from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.gp.columns import Columns, Encoded, Parsed
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.questions.future import usual_horizon
from phimap.gp.regressor import GPRegressor
from phimap.gp.rows import HELD_OUT
from phimap.gp.series.population import are_long
from phimap.tables.diagnostics import near_duplicates
from phimap.tables.encoder import encoding_of, with_encoding
from phimap.tables.names import counted, quoted
from phimap.tables.wording import worded
from phimap.workflows.supervised.by_series import by_series
from phimap.workflows.supervised.forecasts import forecast_in_turn, horizons
from phimap.workflows.supervised.groups import Calendars
from phimap.workflows.supervised.scores import (
    Cases,
    Scores,
    linear_loss,
    naive_forecast,
    of_forecast,
    score,
)
from phimap.workflows.supervised.series import Series, averaged
from phimap.workflows.supervised.summary import FitSummary, Fitted, HeldOut
from phimap.workflows.supervised.support import Extent
from phimap.workflows.supervised.table import ParsedRows, TrainingTable

_ENOUGH_TO_SCORE = 20
_ROWS_AT_ONCE = 2**18
_ORIGINS, _ORIGINS_OF_MANY, _ROWS_TO_FORECAST_FROM, _MOST_SERIES_SCORED = 4, 2, 10, 2000
# A table with dates that is no series gets a second score, on this latest share of its rows.
_LATEST = 0.1


@dataclass(frozen=True)
class FitOptions:
    """How to fit a table."""

    arguments: dict[str, Any]  # the GP's. A classifier takes those that it has.
    learn_features: bool = False
    on_cluster: bool = False


def fit(table: TrainingTable, options: FitOptions, source: str) -> Fitted:
    """Fit a GP to all the rows, and score it on the question that it will be asked."""
    found, roles, time = _check(table, options), table.roles, table.modelled_time
    names, sample = encoding_of(table.encoder).names, table.sample.take(table.sample.weights > 0)
    extent = Extent(len(names), None if time is None else names.index(time))
    chunks = extent.watch(table.chunks())
    if roles.groups and time is not None:  # Each group needs all its times, for its calendar.
        chunks = iter([rows := ParsedRows(*map(np.concatenate, zip(*chunks, strict=True)))])
        sample = rows.take(rows.weights > 0)
    on_disk = (options.on_cluster or not table.scan.is_whole) and not (roles.groups and time)
    gp, held, known = _fit_gp(table, options, sample, chunks, on_disk, scores=True)
    found += near_duplicates(encoding_of(table.encoder).columns)  # of which the encoder has warned
    labels = (
        {str(n): own.unique().tolist() for n, own in table.keys.items()} if roles.groups else {}
    )
    summary = FitSummary(
        source, table.scan.n_rows, held, None, found, extent.support(), None, known
    )
    summary = replace(summary, labels=labels)
    if extent.time is not None:
        record = averaged(sample.values[:, extent.time], sample.y)
        series = Series(str(time), extent.latest, record, None, table.zone)
        summary = _in_time(table, options, gp, sample, replace(summary, series=series))
    elif not (roles.groups or table.is_map):
        summary = replace(summary, latest=_of_the_latest(table, options))
    columns = reporting.examples_of(gp).columns
    for estimator in filter(None, (gp, columns.rbm)):  # This machine's resources are not kept.
        estimator.set_params(verbose=False, n_jobs=None, memory="auto")
    assert columns.encoding is not None
    others = roles.exposure, roles.groups, roles.error, roles.event, roles.weight
    return Fitted(
        str(roles.target), with_encoding(table.encoder, columns.encoding), gp, summary, *others
    )


def _check(table: TrainingTable, options: FitOptions) -> list[str]:
    """Refuse what cannot be fitted. Warn of the rest, and give the warnings for the report."""
    if not table.sample.weights.any():
        raise ValueError(f"Every weight in {quoted(table.roles.weight)} is 0. Correct them.")
    for name in ("periods", "horizon", "holidays") if table.modelled_time is None else ():
        if (given := options.arguments.get(name)) and given != "auto":
            raise ValueError(
                f"--{name.replace('periods', 'period')} is for a regression with a column of times "
                "that has no gaps. Name that column with --time, and do not drop it."
            )
    if table.n_without_target:
        n_rows = counted(table.n_without_target, "row")
        warnings.warn(f"Left out {n_rows} without a target.", stacklevel=3)
    for warning in (found := table.warnings()):
        warnings.warn(worded(warning), stacklevel=3)
    return found


def _fit_gp(
    table: TrainingTable,
    options: FitOptions,
    sample: ParsedRows,
    chunks: Iterable[ParsedRows] | None = None,
    on_disk: bool = False,
    *,
    scores: bool = False,
) -> tuple[Any, HeldOut | None, Scores | None]:
    """Fit some rows, or all those of which they are a sample. Also give the fit's own scores."""
    columns = _columns(table, options, sample)
    is_numeric = (
        len(columns.feature_names) == len(columns.names) and not columns.are_categories.any()
    )

    def block(rows: ParsedRows) -> tuple[np.ndarray, ...]:
        # A file cannot be mapped if it is empty, so what is not needed becomes a column of bytes.
        nothing = np.zeros((len(rows.y), 1), bool)
        own = rows._replace(about=rows.about if table.about else nothing)
        own = own._replace(values=nothing) if is_numeric else own
        return columns.features(rows.values, rows.places), *own

    with stacked(map(block, [sample] if chunks is None else chunks), on_disk) as (X, *others):
        rows = ParsedRows(*others)
        rows, y = rows._replace(values=X) if is_numeric else rows, rows.y
        gp, about = _unfitted(table, options, rows), table.named(rows.about)
        if "groups" in about and not np.ptp(table.named(sample.about)["groups"]):
            del about["groups"]
        if options.on_cluster and on_disk:
            X = X.view(ClusterArray)
        # A Dask target makes the GP fit its series on the workers.
        elif options.on_cluster and table.modelled_time is not None:
            import dask.array

            y = dask.array.from_array(y)
        encoded = Encoded(columns, X, sample.values, sample.weights, True, table.zone)
        about |= {"sample_weight": rows.weights}
        seen, held, known = reporting.fit_and_test(gp, encoded, y, about, table.classes, scores)
        if held is None or len(sample.y) < _ENOUGH_TO_SCORE:
            return gp, None, None
        train = Cases.of(seen, table.classes is not None)
        return gp, _held_out(table, gp, rows, train, held), known and _of_known(gp, train, known)


def _columns(table: TrainingTable, options: FitOptions, sample: ParsedRows) -> Columns:
    y = sample.y if table.classes is None else sample.y.astype(object)
    encoding, rbm = encoding_of(table.encoder).with_means(sample.values, y, sample.places), None
    if options.learn_features:
        from phimap.mcrbm.estimator import McRBM

        shared = "random_state", "device", "n_jobs", "memory", "verbose"
        rbm = McRBM(**{k: v for k, v in options.arguments.items() if k in shared})
        rbm.fit(encoding.expand(sample.values, sample.places))
    return Columns(None, encoding, rbm, encoding.names, table.crossed)


def _unfitted(table: TrainingTable, options: FitOptions, rows: ParsedRows) -> Any:
    if table.classes is not None:
        own = GPClassifier().get_params()
        return GPClassifier(**{k: v for k, v in options.arguments.items() if k in own})
    gp = GPRegressor(**options.arguments).set_params(time=table.modelled_time)
    if table.is_map and table.roles.time in encoding_of(table.encoder).names:
        gp.set_params(time=table.roles.time)
    if gp.correction == "variance":  # Only rows that it holds out can score it.
        gp.calibrate = (
            len(np.unique(table.sample.values[:HELD_OUT], axis=0)) >= 2 * _ENOUGH_TO_SCORE
        )
    if gp.likelihood == "auto" and is_mapped(rows.y) and "y_error" not in table.about:
        # The GP chooses by a sample of a file, and the other rows must suit its choice too.
        for batch in gen_batches(len(rows.y), _ROWS_AT_ONCE):
            y = read(rows.y, batch)
            if y.min() < 0:
                return gp.set_params(likelihood="normal")
            if Counts.domain.excludes(y).any() and table.modelled_time is None:
                gp.set_params(likelihood="power")
    return gp


def _held_out(
    table: TrainingTable, gp: Any, rows: ParsedRows, train: Cases, held: reporting.Tested
) -> HeldOut:
    test = Cases.of(held.rows, table.classes is not None)
    scores = score(gp, train, test, held.said)
    if "censored" not in table.about:
        n_classes = None if table.classes is None else len(table.classes)
        scores = scores._replace(linear=linear_loss(train, test, n_classes))
    own = ParsedRows(*(read_scattered(part, np.asarray(held.rows.number)) for part in rows))
    own = own._replace(weights=test.weights)
    novelty = reporting.examples_of(gp).novelty(own.values, left_out=True)
    return _kept(table, own, held.said | {"novelty": novelty}, scores, is_forecast=False)


def _kept(
    table: TrainingTable, rows: ParsedRows, said: dict, scores: Scores, *, is_forecast: bool
) -> HeldOut:
    group = ", ".join(name for name in table.roles.groups if name not in table.crossed) or None
    about = table.named(rows.about)
    return HeldOut(*rows[:3], said, scores, group, about, table.row_names(rows), is_forecast)


def _of_known(gp: Any, train: Cases, known: reporting.Tested) -> Scores:
    """Score rows of groups that the model has seen. In time, each has its own baseline."""
    test = Cases.of(known.rows, hasattr(gp, "classes_"))
    scores = score(gp, train, test, known.said)
    if (time := reporting.time_of(gp)) is None:
        return scores
    last = pd.Series(train.X[:, time]).groupby(train.about["groups"]).transform("max")
    earlier = train.take((train.X[:, time] < last).to_numpy())
    if not np.isin(test.about["groups"], earlier.about["groups"]).all():
        return scores
    return of_forecast(scores, test, *naive_forecast(earlier, test, time, gp.periods_))


def _in_time(
    table: TrainingTable, options: FitOptions, gp: Any, rows: ParsedRows, summary: FitSummary
) -> FitSummary:
    """Score forecasts of the latest horizons, by a model that is tuned on the rows before them."""
    series, encoding = summary.series, encoding_of(table.encoder)
    assert series is not None
    j, calendars = encoding.names.index(series.column), None
    if (group := table.named(rows.about).get("groups")) is not None:
        calendars = Calendars.of(table.keys, group, rows.values[:, j])
        summary = replace(summary, calendars=calendars)
        if not are_long(rows.values[:, j], group):
            return summary
        rows = rows.take(group <= np.unique(group)[:_MOST_SERIES_SCORED][-1])
    cases, times = _cases(table, rows), rows.values[:, j]
    steps = gp.horizon or usual_horizon(times, getattr(encoding.columns[j], "kind", "") == "date")
    count = _ORIGINS if calendars is None else _ORIGINS_OF_MANY
    turn = horizons(cases.about.get("groups", 0 * times), times, steps, count)
    if np.sum(turn == 0) < _ROWS_TO_FORECAST_FROM or not turn.any():
        return replace(summary, held_out=None, known=None)
    found = forecast_in_turn(_fit_gp(table, options, rows.take(turn == 0))[0], cases, turn, j)
    last = np.flatnonzero(turn == 1)[: None if calendars is None else 0]
    said = {name: each[: len(last)] for name, each in found.last.items()}
    held = _kept(table, rows.take(last), said, found.scores, is_forecast=True)
    summary = replace(summary, held_out=held, known=None)
    if calendars is not None:
        return replace(summary, by_series=by_series(gp, cases, found, calendars, j))
    series = replace(series, forecast=found.band(), by_distance=found.by_distance())
    return replace(summary, series=series)


def _of_the_latest(table: TrainingTable, options: FitOptions) -> Scores | None:
    """Score the latest rows by a model of the earlier ones, where a date is not followed."""
    rows, times = table.sample, table.times()
    if times is None or np.isnan(times).all():
        return None
    late = times >= np.nanquantile(times, 1 - _LATEST, method="higher")
    train, test = (rows.take(side & (rows.weights > 0)) for side in (~late, late))
    if len(train.y) < _ENOUGH_TO_SCORE or not len(test.y):
        return None
    gp = _fit_gp(table, options, train)[0]
    cases = _cases(table, test.take(np.arange(0, len(test.y), len(test.y) // HELD_OUT + 1)))
    said = reporting.answers(gp, Parsed(cases.X), cases.about, y=cases.y)
    return score(gp, _cases(table, train), cases, said)


def _cases(table: TrainingTable, rows: ParsedRows) -> Cases:
    return Cases(*rows[:3], table.named(rows.about))
