"""A table with a target, read once and understood, and its rows as numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.gp.columns import without_cycles
from phimap.gp.periods import spacing
from phimap.gp.places import find_coordinates
from phimap.tables import diagnostics
from phimap.tables.columns import Category, Quantity
from phimap.tables.encoder import TableEncoder, encoding_of, with_encoding
from phimap.tables.inference import kind_of
from phimap.tables.options import Notation
from phimap.tables.parsing.dates import as_dates, days, has_weeks, is_date_code, zone_in
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import (
    Roles,
    errors_of,
    exposures_of,
    groups_of,
    times_of,
    weights_of,
)
from phimap.tables.scan import Chunks, Scan
from phimap.workflows.supervised.groups import codes_of_keys, hidden_series
from phimap.workflows.supervised.target import Target, sides_of

_FEWEST_DATES = 8  # fewer are batches, and no series
# Dates are a series if this share of their steps is the usual one, and they have at most this many
# rows each.
_PACED, _ROWS_A_TIME = 0.6, 1.2


class ParsedRows(NamedTuple):
    """Rows of the table, as numbers."""

    values: np.ndarray  # (n, columns)
    y: np.ndarray  # for classes, their numbers
    weights: np.ndarray
    about: np.ndarray  # (n, k)  a column for each name in the table's `about`
    lines: np.ndarray  # the numbers by which a file's rows are known
    places: np.ndarray  # among the rows that have a target

    def take(self, which: np.ndarray) -> "ParsedRows":
        """Give some of the rows."""
        return ParsedRows(*(part[which] for part in self))


@dataclass(frozen=True)
class TrainingTable:
    """A table that is ready to be fitted."""

    scan: Scan
    roles: Roles
    notation: Notation
    encoder: TableEncoder
    targets: Callable[[pd.DataFrame], np.ndarray]
    classes: np.ndarray | None
    n_without_target: int
    about: tuple[str, ...]  # the keywords by which a GP takes what else is known of a row
    crossed: tuple[str, ...]  # the columns of groups that are inputs, as `Columns` describes
    coordinates: Any  # as a GP takes them
    _keys: list[pd.DataFrame] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        chunks: Chunks,
        roles: Roles,
        given: Notation,
        task: str,
        likelihood: str,
        coordinates: Any = "auto",
    ) -> "TrainingTable":
        """Pass over the table. `task` is "regression", "classification" or "auto"."""
        first = iter(chunks())
        top = next(first)
        roles, unread = roles.found_in(top), [chain([top], first)]
        target = Target(str(roles.target), given, likelihood, roles.event is not None)
        scan = Scan.of(lambda: target.labelled(unread.pop() if unread else chunks()))
        sample = scan.sample.drop(columns=[n for n in roles.drop if n != roles.time])
        notation = settle(sample, given)
        if roles.error or roles.event:
            if task == "classification":
                raise ValueError("--error and --event are not for classes. Leave them out.")
            task = "regression"
        targets, classes = target.reader(sample, notation, task)
        has_limits = roles.event or (classes is None and target.n_limits)
        known = {"exposure": roles.exposure, "groups": roles.groups}
        known |= {"censored": has_limits, "y_error": roles.error}  # type: ignore[dict-item]
        about = tuple(name for name, given in known.items() if given)
        apart = {roles.target, roles.weight, roles.exposure, roles.error, roles.event}
        inputs = [name for name in sample if name not in {*apart, *roles.groups, *roles.drop}]
        crossed = _crossed(sample, inputs, roles, notation)
        roles = replace(roles, categorical=(*roles.categorical, *crossed))
        cells = sample[inputs := [*inputs, *crossed]]
        if roles.time is not None:
            notation = replace(notation, weeks=has_weeks(sample[roles.time], notation))
        if roles.time in inputs and is_date_code(sample[roles.time], notation):
            cells = cells.assign(**{str(roles.time): as_dates(days(sample[roles.time], notation))})
        elif roles.time in inputs and kind_of(sample[roles.time], notation) == "number":
            roles = replace(roles, numeric=(*roles.numeric, str(roles.time)))
        encoder = roles.encoder(inputs, notation).fit(cells)
        encoding = encoding_of(encoder)
        by_name = sorted(encoding.columns, key=lambda column: column.name)
        encoding = replace(
            encoding, columns=by_name, notation=encoding.notation.otherwise(notation)
        )
        encoder = with_encoding(encoder, encoding)
        table = cls(
            scan,
            roles,
            notation,
            encoder,
            targets,
            classes,
            target.n_without,
            about,
            crossed,
            coordinates,
        )
        if (time := table.modelled_time) is not None:
            encoder._encoding = without_cycles(encoding, time)
        return table

    @cached_property
    def sample(self) -> ParsedRows:
        """The rows by which the table is judged."""
        return self._parse(self.scan.sample, self.scan.places)

    def chunks(self) -> Iterator[ParsedRows]:
        """Give every row that has a target."""
        if self.scan.is_whole:
            yield self.sample
            return
        start = 0
        for chunk in self.scan.chunks():
            yield self._parse(chunk, np.arange(start, start := start + len(chunk)))

    def _parse(self, chunk: pd.DataFrame, places: np.ndarray) -> ParsedRows:
        roles, notation = self.roles, self.notation
        values, y = encoding_of(self.encoder).values(chunk, notation), self.targets(chunk)
        weights = weights_of(chunk[roles.weight], notation) if roles.weight else np.ones(len(y))
        about = np.empty((len(y), len(self.about)))
        for j, name in enumerate(self.about):
            about[:, j] = self._read(name, chunk)
        lines = chunk.index.to_numpy(np.int64) if chunk.index.dtype.kind == "i" else places
        return ParsedRows(values, y, weights, about, lines, places)

    def _read(self, name: str, chunk: pd.DataFrame) -> np.ndarray:
        roles, notation = self.roles, self.notation
        if name == "exposure":
            return exposures_of(chunk[roles.exposure], notation)
        if name == "y_error":
            return errors_of(chunk[roles.error], notation)
        if name == "censored":
            return sides_of(
                chunk[roles.target], chunk[roles.event] if roles.event else None, notation
            )
        keys = pd.DataFrame({name: groups_of(chunk[name], notation) for name in roles.groups})
        codes = codes_of_keys(keys := keys.drop(columns=list(self.crossed)))
        self._keys.append(keys.set_axis(codes)[~pd.Index(codes).duplicated()])
        return codes

    @property
    def keys(self) -> pd.DataFrame:
        """The labels of the groups that have been read, under their codes."""
        keys = pd.concat(self._keys)
        return keys[~keys.index.duplicated()]

    def named(self, about: np.ndarray) -> dict[str, np.ndarray]:
        """Give what else is known of some rows, as a GP takes it."""
        return {name: about[:, j] for j, name in enumerate(self.about)}

    def row_names(self, rows: ParsedRows) -> list[str]:
        """Give the names by which the user knows some rows."""
        return list(
            map(str, self.scan.sample.index[rows.places] if self.scan.is_whole else rows.lines)
        )

    def warnings(self) -> list[str]:
        """Give what the user should know before trusting the scores."""
        columns, (values, y, *_) = encoding_of(self.encoder).columns, self.sample
        found, numeric = [], diagnostics.numbers_by_name(columns, values)
        if self.classes is None:
            numeric = {str(self.roles.target): y} | numeric
        else:
            classes = Category.of(str(self.roles.target), pd.Series(list(map(str, self.classes))))
            found += diagnostics.near_duplicates([classes])
        for name in self.roles.groups:
            levels = pd.unique(groups_of(self.scan.sample[name], self.notation))
            found += filter(None, [diagnostics.spelled_alike(name, levels)])
        others = [j for j, column in enumerate(columns) if column.name != self.time]
        leaks = diagnostics.target_leaks([columns[j] for j in others], values[:, others], y)
        names = encoding_of(self.encoder).names
        if self.classes is None and self.time in names and not (self.roles.groups or self.is_map):
            found += hidden_series(columns, values, names.index(self.time))
        return found + diagnostics.warnings_of_codes(diagnostics.codes_for_gaps(numeric)) + leaks

    @cached_property
    def time(self) -> str | None:
        """The column that orders the rows: the given one, or else the table's first date."""
        encoding = encoding_of(self.encoder)
        dates = {c.name for c in encoding.columns if isinstance(c, Quantity) and c.kind == "date"}
        return self.roles.time or next((name for name in encoding.summary if name in dates), None)

    @cached_property
    def is_map(self) -> bool:
        """Whether two columns are a place. Any time is then one more of its dimensions."""
        encoding = encoding_of(self.encoder)
        are_numbers = [
            getattr(c, "kind", "") == "number" and c.name != self.roles.time
            for c in encoding.columns
        ]
        return find_coordinates(self.coordinates, encoding.names, are_numbers) is not None

    @cached_property
    def modelled_time(self) -> str | None:
        """That column, if a regression can follow it with a trend and seasons."""
        encoding = encoding_of(self.encoder)
        if self.classes is not None or self.time is None or self.time not in encoding.names:
            return None
        if self.is_map:
            return None
        times = self.sample.values[:, encoding.names.index(self.time)]
        if np.isnan(times).any():
            return None
        distinct = np.unique(times)
        if self.roles.time is not None or len(distinct) < _FEWEST_DATES:
            return self.roles.time
        # Among other columns, a date that repeats or keeps no pace only stamps a table's rows.
        is_paced = np.mean(np.diff(distinct) < 1.5 * spacing(distinct)) > _PACED
        is_paced |= not self.scan.is_whole  # A sample of the rows cannot tell.
        is_series = is_paced and len(times) < _ROWS_A_TIME * len(distinct)
        return self.time if is_series or self.roles.groups or len(encoding.columns) == 1 else None

    @cached_property
    def zone(self) -> str | None:
        """That column's time zone."""
        return None if self.modelled_time is None else zone_in(self.scan.sample[self.time])

    def times(self) -> np.ndarray | None:
        """Give the sample's values of that column."""
        if self.roles.time is not None:
            cells = self.scan.sample[self.roles.time]
            if is_date_code(cells, self.notation):
                cells = pd.Series(
                    as_dates(days(cells, self.notation)), cells.index, name=cells.name
                )
            return times_of(cells, self.notation).astype(float)
        names = encoding_of(self.encoder).names
        return None if self.time is None else self.sample.values[:, names.index(self.time)]


def _crossed(sample: pd.DataFrame, inputs: list[str], roles: Roles, notation: Notation) -> tuple:
    """Give all columns of groups but the one with the most labels. In time, they name a series."""
    if (
        len(roles.groups) < 2
        or roles.time
        or any(kind_of(sample[n], notation) == "date" for n in inputs)
    ):
        return ()
    most = max(roles.groups, key=lambda name: len(pd.unique(groups_of(sample[name], notation))))
    return tuple(name for name in roles.groups if name != most)
