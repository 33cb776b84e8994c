"""From the columns of a user's X to the finite features that a GP is fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from phimap.data.frames import time_kind, to_pandas
from phimap.data.sources import is_dask, is_mapped
from phimap.gp.places import Area
from phimap.tables.columns import UNSEEN, Category, Quantity
from phimap.tables.encoder import TableEncoder, as_frame, encoding_of, is_named
from phimap.tables.encoding import Encoding
from phimap.tables.names import distinct, match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import refuse
from phimap.tables.parsing.dates import zone_in

_GAPS_TO_LEARN = 5  # From so many in training, a model knows what a gap means.


@dataclass(frozen=True)
class Columns:
    """Cells are parsed to *values*, one float each and NaN for a gap, which become *features*."""

    medians: np.ndarray | None = None  # (columns,)  of plain numbers, which are their own features
    encoding: Encoding | None = None  # of any other table
    rbm: Any = None  # It adds its codes to the features.
    names: tuple[str, ...] = ()  # of that table's columns, with any that were left out
    # If several columns name the groups, one holds their labels, and the others join the table.
    crossed: tuple[str, ...] = ()
    label_column: int | None = None
    area: Area | None = None  # if two columns are a place

    def parse(self, frame: pd.DataFrame, given: Notation) -> np.ndarray:
        """Give the values of new rows of a table. Labels of groups may be left out."""
        assert self.encoding is not None
        absent = [n for n in self.crossed if match_column(n, list(frame)) is None]
        if not absent:
            return self.encoding.parse(frame, given)
        is_there = ~np.isin(self.encoding.names, absent)
        own = replace(self.encoding, columns=list(compress(self.encoding.columns, is_there)))
        values = np.full((len(frame), len(is_there)), np.nan)
        values[:, is_there] = own.parse(frame, given)
        return values

    def features(self, values: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        """Give the features; of training rows, given their places in the table."""
        if self.encoding is None:
            return self.plain(values)
        X = self.encoding.expand(values, places)
        return X if self.rbm is None else np.hstack([X, self.rbm.transform(X)])

    def plain(self, values: np.ndarray) -> np.ndarray:
        """Give only those that do not depend on the targets or on an mcRBM."""
        if self.encoding is not None:
            return self._without_targets.expand(values)
        gaps = np.isnan(values)
        return np.where(gaps, np.asarray(self.medians), values) if gaps.any() else values

    @cached_property
    def _without_targets(self) -> Encoding:
        assert self.encoding is not None
        own = self.encoding.columns
        columns = [replace(c, means=None) if isinstance(c, Category) else c for c in own]
        return replace(self.encoding, columns=columns)

    @property
    def plain_owners(self) -> np.ndarray:
        """The place of the column behind each of those."""
        if self.encoding is None:
            return np.arange(len(np.asarray(self.medians)))
        return self._without_targets.owners

    def unknown(self, values: np.ndarray) -> np.ndarray:
        """Mark the cells that a model cannot read: new categories, and gaps that it never met."""
        if self.encoding is None:
            return np.isnan(values)
        return (np.isnan(values) & ~self._knows_gaps) | self.unseen(values)

    def unseen(self, values: np.ndarray) -> np.ndarray:
        """Mark the new categories."""
        return (values == UNSEEN) & self.are_categories

    @cached_property
    def are_categories(self) -> np.ndarray:
        """For each column, whether it holds labels."""
        own = self.encoding.columns if self.encoding else range(len(np.asarray(self.medians)))
        return np.array([isinstance(column, Category) for column in own])

    @cached_property
    def _knows_gaps(self) -> np.ndarray:
        assert self.encoding is not None
        return np.array([column.n_gaps >= _GAPS_TO_LEARN for column in self.encoding.columns])

    @property
    def feature_names(self) -> list[str]:
        """The names of an encoded table's features."""
        assert self.encoding is not None
        learned = [] if self.rbm is None else self.rbm.get_feature_names_out()
        return distinct([*self.encoding.features, *learned])

    @cached_property
    def firsts(self) -> np.ndarray:
        """The place of each named column's first feature, or -1 if it was left out."""
        own = self.encoding
        assert own is not None
        return np.array([own.first_feature(n) if n in own.names else -1 for n in self.names])

    @property
    def marks(self) -> tuple[int, ...]:
        """The places of the features that mark the crossed columns' labels."""
        if (encoding := self.encoding) is None:
            return ()
        own = (c for c in encoding.columns if c.name in self.crossed and isinstance(c, Category))
        return tuple(encoding.first_feature(c.name) + j for c in own for j in range(c.n_marks))


class Parsed(NamedTuple):
    """Rows to predict whose cells are read already. A fitted GP takes them in place of X."""

    values: np.ndarray


class Encoded(NamedTuple):
    """Training rows whose cells are read already. `fit` takes them in place of X."""

    columns: Columns
    features: np.ndarray  # They may lie in a file.
    values: np.ndarray  # of all the rows, or of a sample
    weights: Any  # of those
    is_named: bool = True
    zone: str | None = None  # of the times

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, time: Any, keys: pd.DataFrame | None) -> "Encoded":
        """Read any table as `TableEncoder` does. An array's numbers all stay as they are.

        Of several columns that name the groups, all but the one with the most labels join it.
        """
        frame = as_frame(X := to_pandas(X))
        names, labels, label_column = list(frame), [], None
        time = (
            names[time]
            if isinstance(time, int | np.integer) and -len(names) <= time < len(names)
            else time
        )
        if keys is not None:
            label_column = int(keys.nunique().argmax())
            crossed = keys.drop(columns=keys.columns[label_column])
            labels = distinct([*names, *crossed])[len(names) :]
            frame = frame.assign(**dict(zip(labels, crossed.to_numpy().T, strict=True)))
        kept = (n for n in names if n == time or not is_named(X))
        numeric = [name for name in kept if frame[name].dtype.kind in "biuf"]
        encoding = encoding_of(TableEncoder(labels, numeric=numeric).fit(frame))
        values, zone = encoding.values(frame, encoding.notation), None
        if time in encoding.names:
            gaps = np.isnan(values[:, encoding.names.index(time)])
            refuse(frame[time], gaps, "but every row needs a time. Fill it in.")
            encoding, zone = without_cycles(encoding, time), zone_in(frame[time])
        places = np.arange(len(values))
        encoding = encoding.with_means(values, y, places)
        columns = Columns(None, encoding, None, tuple(names), tuple(labels), label_column)
        features = columns.features(values, places)
        return cls(columns, features, values, weights, is_named(X), zone)

    def time_column(self, time: Any) -> tuple[int, bool, str | None]:
        """Give the place of the time among the features, whether it is a date, and its zone."""
        encoding = self.columns.encoding
        name = time if isinstance(time, str) else self.columns.names[time]
        assert encoding is not None
        if name not in encoding.names or not isinstance(own := encoding.column(name), Quantity):
            raise ValueError(f"time={quoted(name)} needs numbers or dates that vary. Name another.")
        return encoding.first_feature(name), own.kind == "date", self.zone


def without_cycles(encoding: Encoding, time: str) -> Encoding:
    """Take the calendar's cycles off a column of times, since the GP finds its seasons itself."""
    own = encoding.columns
    columns = [
        replace(c, cycles=()) if isinstance(c, Quantity) and c.name == time else c for c in own
    ]
    summary = encoding.summary | {column.name: str(column) for column in columns}
    return replace(encoding, columns=columns, summary=summary)


def needs_encoding(X: Any, time: Any, wants_cycles: bool) -> bool:
    """Say whether a table in memory has text, categories or gaps, or dates besides its time."""
    if is_dask(X) or is_mapped(X) or issparse(X):
        return False
    if not isinstance(X := to_pandas(X), pd.DataFrame):
        if (X := np.asarray(X)).ndim != 2 or X.dtype.kind not in "fOSUMm" or not X.size:
            return False
        if X.dtype.kind == "f":
            return bool(np.isnan(X.max()))
        X = pd.DataFrame(X).infer_objects()
    for j, (name, cells) in enumerate(X.items()):
        if cells.hasnans:
            return True
        if cells.dtype.kind in "biufc":
            continue
        kind, is_time = time_kind(cells), time in (name, j, j - X.shape[1])
        if kind is None or (kind == "date" and wants_cycles and not is_time):
            return True
    return False
