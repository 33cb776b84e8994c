"""From a table to a scored GP of all its rows."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from phimap.compute.arguments import generator
from phimap.data.sources import ClusterArray, is_mapped, read
from phimap.data.spill import stacked
from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.gp.likelihoods.names import OF_REGRESSORS
from phimap.gp.regressor import GPRegressor
from phimap.gp.rows import HELD_OUT, choose_held
from phimap.gp.series.population import are_long
from phimap.tables.diagnostics import near_duplicates
from phimap.tables.encoder import encoding_of, with_encoding
from phimap.tables.encoding import Encoding
from phimap.tables.names import counted, quoted
from phimap.tables.parsing.dates import as_dates
from phimap.workflows.supervised.by_series import by_series
from phimap.workflows.supervised.groups import Calendars, last_of_each
from phimap.workflows.supervised.model import Earlier, Features, FitSummary, HeldOut, TableModel
from phimap.workflows.supervised.scores import (
    LEVEL,
    Cases,
    Scores,
    asked,
    naive_forecast,
    of_forecast,
    score,
)
from phimap.workflows.supervised.series import Series, averaged
from phimap.workflows.supervised.support import Extent
from phimap.workflows.supervised.table import ParsedRows, TrainingTable

_ENOUGH_TO_HOLD_OUT = 20
_ENOUGH_TO_CALIBRATE = 100
_LATEST = 0.1  # of the rows
_ROWS_AT_ONCE = 2**18
_MOST_SERIES_SCORED = 2000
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


class _Split(NamedTuple):
    """What a model learns from, and what it is scored on."""

    train: ParsedRows  # those of the sample
    test: ParsedRows
    chunks: Iterable[ParsedRows]  # every row for the GP
    held_units: np.ndarray  # whose rows among those wait until it has been scored
    on_disk: bool
    held_groups: np.ndarray = np.empty(0)  # so do all rows of these
    known: ParsedRows | None = None  # more test rows, of groups that are in training too


class _Design(NamedTuple):
    """Rows as the GP takes them. The arrays may lie in files."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # 0 for a held-out row
    held_weights: np.ndarray  # 0 for the others
    about: np.ndarray

    @classmethod
    def of(
        cls, table: TrainingTable, rows: ParsedRows, features: Features, split: _Split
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


def fit(table: TrainingTable, options: FitOptions, source: str) -> TableModel:
    """Fit all rows but some, score those, and then let the GP see them too."""
    found, time = _check(table, options), table.modelled_time
    place = None if time is None else encoding_of(table.encoder).names.index(time)
    extent, latest, held_out, forecast = Extent(table.sample, place), None, None, None
    chunks, calendars, of_series = extent.watch(table.chunks()), None, None
    if table.roles.groups and place is not None:
        rows = ParsedRows(*map(np.concatenate, zip(*chunks, strict=True)))
        rows, chunks = rows.take(rows.weights > 0), iter([rows])
        group, times = table.named(rows.about)["groups"], rows.values[:, place]
        calendars = Calendars.of(table.keys, group, times)
        of_series = _split_each_series(rows, group, times) if are_long(times, group) else None
    elif in_time := _split_in_time(table):
        with _fit_and_score(table, options, in_time) as (features, gp, latest, _):
            if place is not None:
                latest, forecast = _as_forecast(table, in_time, features, gp, latest)
        if table.is_series:
            earlier = Earlier(features.encoding, _at_rest(features.rbm), _at_rest(gp), in_time=True)
            held_out = _held_out(table, in_time.test, latest, earlier)
            latest = None
    split, each = of_series or _random_split(table, options, chunks, held_out is None), None
    with _fit_and_score(table, options, split) as (features, gp, scores, design):
        known = _of_known_groups(table, split, features, gp)
        if scores is not None:
            held_out = _held_out(table, split.test, scores, reporting.snapshot(gp))
        if of_series and calendars and known:
            each = by_series(gp, *_cases(table, split.train, split.known, features), calendars)
            held_out, known = _held_out(table, split.test, known, reporting.snapshot(gp)), None
        if not (is_stale := not of_series and _is_stale(table, split)):
            _add_held_rows(table, gp, design)
    if is_stale:
        if scores is not None:
            earlier = Earlier(
                features.encoding, _at_rest(features.rbm), _at_rest(gp), in_time=False
            )
            held_out = _held_out(table, split.test, scores, earlier)
        all_rows = _random_split(table, options, table.chunks(), holds_out=False)
        with _fit_and_score(table, options, all_rows) as whole:
            features, gp = whole.features, whole.gp
    series = None
    if time is not None:
        rows = table.sample.take(table.sample.weights > 0)
        record = averaged(rows.values[:, place], rows.y)
        series = Series(time, extent.latest, record, forecast, table.zone)
    found += near_duplicates(features.encoding.columns)  # of which the encoder has warned
    n_rows, support = table.scan.n_rows, extent.support()
    return TableModel(
        str(table.roles.target),
        with_encoding(table.encoder, features.encoding),
        _at_rest(features.rbm),
        _at_rest(gp),
        FitSummary(
            source, n_rows, held_out, latest, found, support, series, known, calendars, each
        ),
        table.roles.exposure,
        table.roles.groups,
        table.roles.error,
    )


def _check(table: TrainingTable, options: FitOptions) -> list[str]:
    """Refuse what cannot be fitted. Warn of the rest, and give the warnings for the report."""
    if not table.sample.weights.any():
        raise ValueError(f"Every weight in {quoted(table.roles.weight)} is 0. Correct them.")
    if options.periods and table.modelled_time is None:
        raise ValueError(
            "--period is for a regression with a column of times that has no gaps. Name that "
            "column with --time, and do not drop it."
        )
    if table.n_without_target:
        n_rows = counted(table.n_without_target, "row")
        warnings.warn(f"Left out {n_rows} without a target.", stacklevel=3)
    for warning in (found := table.warnings()):
        warnings.warn(warning, stacklevel=3)
    return found


def _is_stale(table: TrainingTable, split: _Split) -> bool:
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


def _as_forecast(
    table: TrainingTable, split: _Split, features: Features, gp: Any, scores: Any
) -> tuple[Scores, np.ndarray]:
    """Give the latest rows' scores beside a rule of thumb's, and their forecast to draw."""
    train, test = _cases(table, split.train, split.test, features)
    said = reporting.answers(gp, test.X, LEVEL, **asked(test.about))
    band = averaged(test.X[:, gp.time], said["predicted"], said["low"], said["high"])
    return of_forecast(scores, test, *naive_forecast(train, test, gp.time, gp.periods_)), band


def _of_known_groups(
    table: TrainingTable, split: _Split, features: Features, gp: Any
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


def _random_split(
    table: TrainingTable, options: FitOptions, chunks: Iterable[ParsedRows], holds_out: bool
) -> _Split:
    """Hold out rows at random; or some groups whole, and the last rows of some others."""
    rows, rng = table.sample, generator(options.resources["random_state"])
    group, used = table.named(rows.about).get("groups"), rows.weights > 0
    holds_out &= len(rows.y) >= _ENOUGH_TO_HOLD_OUT
    held = choose_held(rows.units if group is None else group, rng) & holds_out
    test = _some(rows.take(held & used), rng)
    on_disk = options.on_cluster or not table.scan.is_whole
    if group is None or not holds_out:
        return _Split(rows.take(~held), test, chunks, rows.units[held], on_disk)
    times, last = table.times(), np.zeros(len(held), bool)
    is_timed = times is not None and not np.isnan(times).any()
    order = (
        times if is_timed else pd.util.hash_array(rows.units ^ rng.integers(2**63, dtype=np.uint64))
    )
    last[used] = last_of_each(group[used], np.asarray(order)[used]) & ~held[used]
    known = _some(rows.take(last), rng)
    train = rows.take(~held & ~np.isin(rows.units, known.units))
    return _Split(train, test, chunks, np.r_[known.units, test.units], on_disk, group[held], known)


def _split_each_series(rows: ParsedRows, group: np.ndarray, times: np.ndarray) -> _Split:
    """Hold out the latest rows of each series; of very many, those of a sample."""
    held = last_of_each(group, times) & (group <= np.unique(group)[:_MOST_SERIES_SCORED][-1])
    return _Split(
        rows.take(~held),
        rows.take(np.empty(0, int)),
        [rows],
        rows.units[held],
        False,
        known=rows.take(held),
    )


def _some(rows: ParsedRows, rng: np.random.Generator) -> ParsedRows:
    return rows.take(np.sort(rng.permutation(len(rows.y))[:HELD_OUT]))


def _split_in_time(table: TrainingTable) -> _Split | None:
    """Part the sample's latest rows from the earlier, if they have an order."""
    rows, times = table.sample, table.times()
    if times is None or np.isnan(times).all():
        return None
    late = times >= np.nanquantile(times, 1 - _LATEST, method="higher")
    train, test = (rows.take(side & (rows.weights > 0)) for side in (~late, late))
    if len(train.y) < _ENOUGH_TO_HOLD_OUT or not len(test.y):
        return None
    return _Split(train, _some(test, generator(0)), [train], rows.units[:0], on_disk=False)


@contextmanager
def _fit_and_score(table: TrainingTable, options: FitOptions, split: _Split) -> Iterator[_Scored]:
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
        if getattr(encoding.column(time), "kind", "") == "date" and not is_mapped(design.X):
            X = pd.DataFrame(design.X)  # a column of dates tells the GP to try the calendar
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
    first = train.y[train.weights > 0]
    domains = [each.domain for each in OF_REGRESSORS.values()]
    domains = [domain for domain in domains if not domain.excludes(first).any()]
    for batch in gen_batches(len(design.y), _ROWS_AT_ONCE):
        is_used = read(design.weights, batch) + read(design.held_weights, batch) > 0
        y = read(design.y, batch)[is_used]
        if any(domain.excludes(y).any() for domain in domains):
            return "normal"
    if "censored" in table.about and not table.named(train.about)["censored"].any():
        return "normal"
    return "auto"


def _add_held_rows(table: TrainingTable, gp: Any, design: _Design) -> None:
    for batch in gen_batches(len(design.y), _ROWS_AT_ONCE):
        if (held := read(design.held_weights, batch) > 0).any():
            X, y, _, weights, about = (read(part, batch)[held] for part in design)
            gp.partial_fit(X, y, weights, **table.named(about))
