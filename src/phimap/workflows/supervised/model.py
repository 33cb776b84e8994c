"""The model that ``phimap fit`` makes: a GP that takes a table as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_count, check_number
from phimap.data.frames import to_pandas
from phimap.gp import reporting
from phimap.tables.encoder import TableEncoder, encoding_of, parse
from phimap.tables.encoding import Encoding
from phimap.tables.given import beside, chunks_of, is_file
from phimap.tables.names import find_columns, listed, match_column
from phimap.tables.options import Notation, ReadOptions, as_tuple
from phimap.tables.parsing.cells import labels
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import errors_of, exposures_of
from phimap.workflows.supervised.groups import codes_of_keys
from phimap.workflows.supervised.series import MAX_AHEAD
from phimap.workflows.supervised.summary import FitSummary
from phimap.workflows.supervised.support import gaps_in
from phimap.workflows.supervised.target import typed
from phimap.workflows.supervised.totals import DRAWS, drawn_totals, numbered

_MAX_FOR_ALL = 10_000_000  # rows ahead, over all series


@dataclass(frozen=True)
class Features:
    """What the GP sees of parsed rows: their encoding, and an mcRBM's codes of that."""

    encoding: Encoding
    rbm: Any

    def __call__(self, values: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        """Give the features; of training rows, given their places in the table."""
        X = self.encoding.expand(values, places)
        return X if self.rbm is None else np.hstack([X, self.rbm.transform(X)])


class ParsedQueries(NamedTuple):
    """Parsed rows to predict."""

    values: np.ndarray
    about: dict[str, np.ndarray]  # by a GP's keywords


@dataclass(frozen=True, repr=False)
class TableModel:
    """A GP on a table's own columns, which are matched by name.

    `predict_table` gives all that it knows of each row. Its other methods take a data frame, and
    are otherwise those of `GPRegressor` or `GPClassifier`.

    Attributes
    ----------
    target : str
    encoder : TableEncoder
    rbm : McRBM or None
        With ``--learn-features``, it adds its codes to the encoded columns.
    gp : GPRegressor or GPClassifier
    exposure : str or None
        The column to which counts are proportional. Rows to predict need it too.
    groups : tuple of str
        The columns that name a row's group. A row to predict that lacks them is a new group's.
    error : str or None
        The column of known standard errors. A row to predict that lacks it has none.
    """

    target: str
    encoder: TableEncoder
    rbm: Any
    gp: Any
    _summary: FitSummary
    exposure: str | None = None
    groups: tuple[str, ...] = ()
    error: str | None = None

    def __repr__(self) -> str:
        return f"<{type(self.gp).__name__} of {self.target!r}, from {self._summary.n_rows:,} rows>"

    @property
    def classes_(self) -> np.ndarray:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return self.gp.classes_

    @property
    def scores_(self) -> pd.DataFrame:
        """What ``phimap fit`` prints: a row for each measure. It is empty for too few rows."""
        held, columns = self._summary.held_out, {}
        found = {"": None if held is None else held.scores, ", latest rows": self._summary.latest}
        found[", known groups"] = self._summary.known
        for suffix, scores in found.items():
            if scores is not None:
                for k, who in enumerate(["model", scores.baseline]):
                    columns[who + suffix] = {name: v[k] for name, v in scores.measures.items()}
        return pd.DataFrame(columns)

    def predict_table(
        self,
        rows: Any = None,
        level: float = 0.95,
        explain: bool = False,
        *,
        ahead: int | None = None,
        total: bool = False,
        mean: bool = False,
        by: str | Sequence[str] | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Give each row with its prediction, its error bars or probabilities, and its novelty.

        This is the command ``phimap predict``. It warns of rows outside the training range.

        Parameters
        ----------
        rows : path, data frame, dict or list of dicts
            A dict holds one row, or whole columns. A text file's cells come back as text.
        level : float, default=0.95
            The probability that a target lies between low and high.
        explain : bool, default=False
            Add a regression's `GPRegressor.components`, as ``TARGET_from_COLUMN`` and so on.
        ahead : int, optional
            In place of `rows`: continue each series by so many steps of its own calendar.
        total : bool, default=False
            Give one row a series, for the sum of its targets: ``rows``, and the four columns below.
        mean : bool, default=False
            Do so for their average.
        by : str or list of str, optional
            Give one such row for all rows that share these columns, across series too. An empty
            list gives one for the whole table.
        **reading
            As for `fit_table`. What the rows leave open is read as in training.

        Returns
        -------
        DataFrame
            The rows' own columns, ``TARGET_predicted``, then ``TARGET_std``, ``TARGET_low`` and
            ``TARGET_high``, or ``TARGET_probability_CLASS`` for each class, and ``novelty``.
        """
        if (rows is None) == (ahead is None):
            raise ValueError("Give either the rows to predict, or the number of steps ahead.")
        rows = rows if ahead is None else next_rows(self, ahead)
        options = replace(ReadOptions.of(**reading), expected=encoding_of(self.encoder).names)
        if wants_totals(total, mean, by):
            whole = pd.concat(chunks_of(rows, options))
            return total_of(self, whole, options.notation, level, by, mean)
        parts = [
            beside(chunk, answers(self, chunk, options.notation, level, explain))
            for chunk in chunks_of(rows, options)
        ]
        whole = pd.concat(parts) if len(parts) > 1 else parts[0]
        return whole.reset_index(drop=True) if is_file(rows) else whole

    def predict(self, X: Any, return_std: bool = False, *arguments: Any, **keywords: Any) -> Any:
        """Give the predicted targets or classes."""
        queries = queries_of(self, X, Notation())
        arguments = (return_std, *arguments) if return_std or arguments else ()
        features = features_of(self)(queries.values)
        found = self.gp.predict(features, *arguments, **keywords, **queries.about)
        if not return_std:
            return found
        return found[0], _with_gaps(self, queries, *found, *arguments[1:], **keywords)

    def predict_interval(self, X: Any, level: float = 0.95) -> Any:
        """Give intervals that hold a new measurement with a chosen probability."""
        self._method("predict_interval")
        said = said_of(self, queries_of(self, X, Notation()), level)
        return said["low"], said["high"]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each class's probability."""
        values, about = queries_of(self, X, Notation())
        return self._method("predict_proba")(features_of(self)(values), **about)

    def novelty(self, X: Any) -> np.ndarray:
        """Give 0 for a row on well-known ground, and 1 far from all training rows."""
        values, groups = parse(self.encoder, X, Notation()), _groups_in(self, X, Notation())
        return self.gp.novelty(features_of(self)(values), groups=groups)

    def sample_y(self, X: Any, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Draw whole functions from the posterior."""
        values, about = queries_of(self, X, Notation())
        features = features_of(self)(values)
        return self._method("sample_y")(features, *arguments, **keywords, **about)

    def _method(self, name: str) -> Any:
        if not hasattr(self.gp, name):
            raise ValueError(
                f"This model is a {type(self.gp).__name__}, which has no {name}. Fit it again "
                "with the other --task."
            )
        return getattr(self.gp, name)


def features_of(model: TableModel) -> Features:
    """Give what lies between a model's parsed rows and its GP."""
    return Features(encoding_of(model.encoder), model.rbm)


def summary_of(model: TableModel) -> FitSummary:
    """Give what was found while a model was fitted."""
    return model._summary


def next_rows(model: Any, n: int) -> pd.DataFrame:
    """Give the rows that continue a series, or each of many."""
    check_count("ahead", n)
    summary = summary_of(model) if isinstance(model, TableModel) else None
    calendars = summary.calendars if summary else None
    if n > (most := MAX_AHEAD if calendars is None else _MAX_FOR_ALL // len(calendars.labels)):
        raise ValueError(f"--ahead {n:,} is past the limit of {most:,}. Ask for fewer.")
    if summary is None or (series := summary.series) is None:
        raise ValueError(
            "--ahead needs a regression that follows a column of times. Make one with phimap fit, "
            "and name that column with --time."
        )
    encoding = encoding_of(model.encoder)
    if others := [n for n in (*encoding.names, model.exposure) if n not in (series.column, None)]:
        raise ValueError(
            f"This model also needs {listed(others)}, which --ahead cannot know. Give a table of "
            "the coming times with those columns, or fit again with --drop for each."
        )
    column: Any = encoding.column(series.column)
    if calendars is None:
        return pd.DataFrame({column.name: series.next_cells(column, n)})
    keys = zip(model.groups, calendars.labels.T, strict=True)
    times = calendars.next_times(series, column, n, np.arange(len(calendars.labels)))
    return pd.DataFrame(
        {k: typed(pd.Index(own)).repeat(n) for k, own in keys} | {column.name: times}
    )


def wants_totals(total: bool, mean: bool, by: Any) -> bool:
    """Check the options that ask for sums or for means."""
    if by is not None and not (total or mean):
        raise ValueError("--by says which rows to add up. Give --total or --mean with it.")
    return total or mean


def total_of(
    model: Any,
    rows: pd.DataFrame,
    given: Notation,
    level: float,
    by: Any = None,
    mean: bool = False,
) -> pd.DataFrame:
    """Give a row for the sum or the mean of the targets that share some columns, or a group."""
    if not isinstance(model, TableModel) or not hasattr(model.gp, "sample_y"):
        raise ValueError("--total and --mean are for a regression from phimap fit. Leave them out.")
    check_number("level", level, 0, 1)
    if not len(rows):
        raise ValueError("There are no rows to add up. Give at least one.")
    queries, groups = _checked_queries(model, rows, given), _present(model, model.groups, rows)
    X, found = features_of(model)(queries.values), summary_of(model).by_series
    keys = rows[groups if by is None else list(dict.fromkeys(find_columns(as_tuple(by), rows)))]
    totals, series = numbered(keys), rows[groups] if found and groups else None

    def draw(own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        about = {name: each[own] for name, each in queries.about.items()}
        return model.gp.sample_y(X[own], DRAWS, rng, True, **about)

    sums, sizes = drawn_totals(draw, totals, series, found and found.shared), np.bincount(totals)
    low, high = np.quantile(sums, [(1 - level) / 2, (1 + level) / 2], axis=1, method="nearest")
    said = {"predicted": np.bincount(totals, model.gp.predict(X, **queries.about))}
    said |= {"std": sums.std(axis=1), "low": low, "high": high}
    columns = named({name: own / sizes**mean for name, own in said.items()}, model.target)
    firsts = keys.iloc[np.unique(totals, return_index=True)[1]].reset_index(drop=True)
    return beside(firsts, {"rows": sizes} | columns)


def _checked_queries(model: TableModel, rows: pd.DataFrame, given: Notation) -> ParsedQueries:
    queries, support = queries_of(model, rows, given), summary_of(model).support
    if support is not None:
        support.warn_if_outside(encoding_of(model.encoder), queries.values, rows.index)
    return queries


def queries_of(model: TableModel, X: Any, given: Notation) -> ParsedQueries:
    """Parse rows, with what else the model takes of them."""
    values, encoding = parse(model.encoder, X, given), encoding_of(model.encoder)
    if not (model.exposure or model.error or model.groups):
        return ParsedQueries(values, {})
    frame, about = pd.DataFrame(to_pandas(X)), {}

    def read(name: str, reader: Callable[[pd.Series, Notation], np.ndarray]) -> np.ndarray:
        return reader(frame[name], settle({"": frame[name]}, given).otherwise(encoding.notation))

    if model.exposure is not None:
        name = find_columns([*encoding.names, model.exposure], frame)[-1]
        about["exposure"] = read(name, exposures_of)
    for name in _present(model, [model.error] if model.error else [], frame):
        about["y_error"] = read(name, errors_of)
    if (groups := _groups_in(model, frame, given)) is not None:
        about["groups"] = groups
    return ParsedQueries(values, about)


def _groups_in(model: TableModel, X: Any, given: Notation) -> np.ndarray | None:
    """Give the rows' groups, if they name any."""
    if not model.groups or not (
        names := _present(model, model.groups, frame := pd.DataFrame(to_pandas(X)))
    ):
        return None
    notation = given.otherwise(encoding_of(model.encoder).notation)
    return codes_of_keys(
        pd.DataFrame({name: labels(frame[name], notation).array for name in names})
    )


def _present(model: TableModel, names: Sequence[str], frame: pd.DataFrame) -> list[str]:
    """Find columns that rows may lack altogether. Having only some of them is a mistake."""
    inputs = encoding_of(model.encoder).names
    others = [str(name) for name in frame if name not in inputs]
    is_there = any(match_column(name, others) is not None for name in names)
    return find_columns(names, others) if is_there else []


def answers(
    model: TableModel, rows: pd.DataFrame, given: Notation, level: float, explain: bool
) -> dict[str, np.ndarray]:
    """Give the columns that are written beside the rows."""
    queries = _checked_queries(model, rows, given)
    said = said_of(model, queries, level)
    if explain:
        features = features_of(model)
        owners = [features.encoding.names[j] for j in features.encoding.owners]
        said |= explained(model.gp, features(queries.values), owners, queries.about.get("groups"))
    return named(said, model.target)


def explained(gp: Any, X: Any, owners: list[str], groups: Any = None) -> dict[str, np.ndarray]:
    """Give a GP's components, with those of a column's features added up under its name."""
    if not hasattr(gp, "components") or np.ndim(gp.prior_mean_):
        raise ValueError("Only a regression of one target can be explained. Leave --explain out.")
    frame, n = gp.components(X, groups=groups), gp.n_features_in_
    features = getattr(gp, "feature_names_in_", [f"x{j}" for j in range(n)])
    owner = dict(zip(features, [*owners, *["learned features"] * n], strict=False))
    parts = {name: own.to_numpy() for name, own in frame.items() if name not in owner}
    columns: dict[str, Any] = {}
    for name, own in frame.items():
        if name in owner:
            key = owner[name] + " (column)" * (owner[name] in parts)
            columns[key] = columns.get(key, 0) + own.to_numpy()
    ordered = {"constant": parts.pop("constant")} | columns | parts
    return {f"from_{name}": values for name, values in ordered.items()}


def named(said: dict[str, np.ndarray], target: str) -> dict[str, np.ndarray]:
    """Give a GP's answers the names of columns."""
    columns = {}
    for name, values in said.items():
        if values.ndim == 1:
            columns[name if name == "novelty" else f"{target}_{name}"] = values
        else:
            columns |= {f"{target}{j + 1}_{name}": own for j, own in enumerate(values.T)}
    return columns


def said_of(model: TableModel, queries: ParsedQueries, level: float) -> dict[str, np.ndarray]:
    """Give all that is said of each row, by name."""
    said = reporting.answers(model.gp, features_of(model)(queries.values), level, **queries.about)
    if "std" not in said:
        return said
    mean, std = said["predicted"], _with_gaps(model, queries, said["predicted"], said["std"])
    if (wider := std > said["std"]).any():
        low, high, growth = said["low"], said["high"], std[wider] / said["std"][wider] - 1
        low[wider] -= growth * np.abs(mean - low)[wider]
        high[wider] += growth * np.abs(high - mean)[wider]
        low[:], high[:] = map(reporting.likelihood_of(model.gp).nearest, (low, high))
    return said | {"std": std}


def _with_gaps(
    model: TableModel,
    queries: ParsedQueries,
    mean: np.ndarray,
    std: np.ndarray,
    *more: Any,
    **how: Any,
) -> np.ndarray:
    """Give deviations that also allow for what each gap may hide.

    The GP takes a filled gap for a measurement, which may lie on safer ground than the true one.
    So the variance is at least the largest of some likely fillings, plus their disagreement.
    """
    features, support = features_of(model), summary_of(model).support
    values, about = queries
    gaps = gaps_in(features.encoding, values)
    if support is None or not len(rows := np.flatnonzero(gaps.any(axis=1))):
        return std
    filled = support.fillings(features.encoding, values[rows])
    how |= {name: np.tile(each[rows], len(filled)) for name, each in about.items()}
    found = model.gp.predict(features(np.concatenate(filled)), True, *more, **how)
    means, stds = np.reshape(found, (2, len(filled), len(rows)))
    # In a column that had gaps in training, a gap may itself predict the target. The shift that it
    # causes is then no error, and does not widen the error bar.
    is_learned = ~(gaps[rows] & [not c.n_gaps for c in features.encoding.columns]).any(axis=1)
    centre = np.where(is_learned, means.mean(axis=0), mean[rows])
    least, std = np.sqrt((stds**2).max(axis=0) + ((means - centre) ** 2).mean(axis=0)), std.copy()
    std[rows] = np.maximum(std[rows], least)
    return std
