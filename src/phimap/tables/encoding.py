"""How a table's columns become features, as a plain value that `TableEncoder` learns."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from phimap.tables.columns import FOLDS, Category, Column
from phimap.tables.inference import infer_column
from phimap.tables.names import MAX_COLUMNS, check_width, distinct, find_columns, listed
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.parsing.numbers import LARGEST

_FEW_CELLS = 500
_MOST_TARGETS = 4  # that describe each of many categories


@dataclass(frozen=True)
class Encoding:
    """The columns that are kept, from cells to *values* (one float each) to *features*."""

    columns: list[Column]
    notation: Notation  # of the training table
    summary: dict[str, str]  # what was done with each of its columns, in words

    @classmethod
    def of(cls, frame: pd.DataFrame, given: Notation, kinds: dict[str, str]) -> "Encoding":
        """Learn from a table. `kinds` holds "number" or "text" for columns that the user named."""
        notation, is_alone = settle(frame, given), frame.shape[1] == 1
        made = {
            n: infer_column(cells, notation, kinds.get(n), is_alone) for n, cells in frame.items()
        }
        columns = [column for column in made.values() if not isinstance(column, str)]
        summary = {n: f"left out: {c}" if isinstance(c, str) else str(c) for n, c in made.items()}
        if not columns:
            reason, _ = Counter(summary.values()).most_common(1)[0]
            raise ValueError(
                f"No column is of use in these {len(frame):,} sample(s); most are {reason}. Give "
                "more rows, or name a column with --numeric or --categorical."
            )
        if (count := sum(len(column.features) for column in columns)) > MAX_COLUMNS:
            raise ValueError(
                f"The columns give {count:,} features; the limit is {MAX_COLUMNS:,}. Leave some "
                "out with --drop."
            )
        return cls(columns, notation, summary)

    @property
    def features(self) -> list[str]:
        """The features' names."""
        return distinct(name for column in self.columns for name in column.features)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def owners(self) -> np.ndarray:
        """The place of each feature's column."""
        return np.repeat(range(len(self.columns)), [len(c.features) for c in self.columns])

    @property
    def typical(self) -> np.ndarray:
        """The values of a row at each column's median, or its commonest category."""
        return np.array([0.0 if isinstance(c, Category) else c.median for c in self.columns])

    @property
    def gap_marks(self) -> list[int]:
        """The places of the features that mark gaps."""
        marks = (name == f"{c.name}_missing" for c in self.columns for name in c.features)
        return [j for j, is_mark in enumerate(marks) if is_mark]

    def column(self, name: str) -> Column:
        """Give a column by its name."""
        return self.columns[self.names.index(name)]

    def first_feature(self, name: str) -> int:
        """Give the place among the features of a number or a date itself."""
        return int(np.searchsorted(self.owners, self.names.index(name)))

    def with_means(self, values: np.ndarray, y: Any, places: np.ndarray) -> "Encoding":
        """Tell the columns of many categories the targets of these training rows."""
        columns = [
            column.with_means(own, _as_targets(y), _folds(places))
            if isinstance(column, Category) and column.is_many
            else column
            for column, own in zip(self.columns, values.T, strict=True)
        ]
        summary = self.summary | {column.name: str(column) for column in columns}
        return replace(self, columns=columns, summary=summary)

    def values(self, frame: pd.DataFrame, notation: Notation) -> np.ndarray:
        """Parse rows of the training table, whose names and notation are settled."""
        return np.transpose([c.parse(frame[c.name], notation) for c in self.columns])

    def parse(self, frame: pd.DataFrame, given: Notation) -> np.ndarray:
        """Parse another table. Its own notation comes before that of the training table."""
        if frame.size < _FEW_CELLS and (plain := self._as_they_are(frame, given)) is not None:
            return plain
        names = find_columns(self.names, frame.columns.tolist())
        if not frame.columns.is_unique:
            check_width(frame[names].columns)
        pairs = [(column, frame[name]) for column, name in zip(self.columns, names, strict=True)]
        written = {c.name: cells for c, cells in pairs if not isinstance(c, Category)}
        notation = settle(written, given).otherwise(self.notation)
        values = np.column_stack([column.parse(cells, notation) for column, cells in pairs])
        if len(values) > 2 and (is_blank := np.isnan(values).all(axis=0)).any():
            blank = listed(np.array(self.names)[is_blank])
            warnings.warn(f"Every row is empty in {blank}. Check that none was lost.", stacklevel=2)
        return values

    def _as_they_are(self, frame: pd.DataFrame, given: Notation) -> np.ndarray | None:
        """Read cells that are all plain numbers and known labels. A Series for each costs more."""
        places = {name: j for j, name in enumerate(frame.columns.tolist())}
        has_codes = given.missing or self.notation.missing
        if has_codes or len(places) < frame.shape[1] or not places.keys() >= set(self.names):
            return None
        pairs = [(column.value_of, places[column.name]) for column in self.columns]
        values = np.array([[read(row[j]) for read, j in pairs] for row in frame.to_numpy(object)])
        return values if values.size and (np.abs(values) <= LARGEST).all() else None

    def expand(self, values: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        """Give the features of parsed rows; of training rows, given their places in the table."""
        folds = None if places is None else _folds(places)
        pairs = zip(self.columns, values.T, strict=True)
        return np.array([f for c, own in pairs for f in c.expand(own, folds)], float).T.copy()

    def collapse(self, features: np.ndarray) -> np.ndarray:
        """Give the values whose features are nearest to these."""
        each = (c.collapse(features[:, self.owners == j]) for j, c in enumerate(self.columns))
        return np.column_stack(list(each))

    def decode(self, features: np.ndarray) -> pd.DataFrame:
        """Give those values as a table."""
        pairs = zip(self.columns, self.collapse(features).T, strict=True)
        return pd.DataFrame({column.name: column.spell(own) for column, own in pairs})


def _folds(numbers: np.ndarray) -> np.ndarray:
    """Deal rows out by a hash, so that no cycle in the table lines up with the folds."""
    return (pd.util.hash_array(numbers.astype(np.int64)) % FOLDS).astype(int)


def _as_targets(y: Any) -> np.ndarray:
    """Give numbers as they are, and labels as indicators of the commonest."""
    y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    if y.dtype.kind in "iuf":
        return y.reshape(len(y), -1)[:, :_MOST_TARGETS].astype(float)
    common = pd.Series(y.ravel()).value_counts().index.to_numpy()
    return 1.0 * (y.reshape(-1, 1) == common[: np.clip(len(common) - 1, 1, _MOST_TARGETS)])
