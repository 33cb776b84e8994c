"""TableEncoder."""

from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_choice
from phimap.compute.rollback import all_or_nothing
from phimap.tables.columns import FOLDS, Category, Column
from phimap.tables.names import distinct, find_column
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.readers.grids import MAX_COLUMNS, check_width
from phimap.tables.sorting import learn

_MOST_TARGETS = 4  # that describe each of many categories


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a data frame with text, dates and gaps into finite numbers.

    Numbers stay as they are, also when they are written as text. Categories become indicators,
    and dates a count of days with their cycles. Gaps are filled and marked. Identifiers, free text
    and constant columns are left out. A cell that does not fit its column is an error that names
    it, and the error's options, such as ``--missing``, are the arguments here.

    Parameters
    ----------
    categorical : list of str, default=()
        Columns to take as categories, whatever they look like: postal codes, say.
    numeric : list of str, default=()
        Columns to take as numbers, even if they look like identifiers.
    missing : list of str or float, default=()
        Codes for a gap, such as -200, beside empty cells, NA, NaN, NULL and the like.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where no cell of the table shows what 1,234 means.
    day_first : bool, optional
        Whether 01/02/2024 is in February. It is needed only where no date of the table shows it.

    Attributes
    ----------
    summary_ : dict of str to str
        What was done with each column, in words.

    Examples
    --------
    >>> table = pd.DataFrame({"size": ["1,5", "", "2,5"], "town": ["Ulm", "Pau", "Ulm"]})
    >>> encoder = TableEncoder().set_output(transform="pandas")
    >>> encoder.fit_transform(table)
       size  size_missing  town=Ulm
    0   1.5           0.0       1.0
    1   2.0           1.0       0.0
    2   2.5           0.0       1.0
    """

    _columns: list[Column]

    def __init__(
        self,
        categorical: Any = (),
        *,
        numeric: Any = (),
        missing: Any = (),
        decimal: str | None = None,
        day_first: bool | None = None,
    ) -> None:
        self.categorical = categorical
        self.numeric = numeric
        self.missing = missing
        self.decimal = decimal
        self.day_first = day_first

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, median and categories.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Up to 10,000 columns, each with up to 100,000 categories.
        y : array-like of shape (n_rows,), optional
            With it, a column of over 32 categories also gives each one's mean target.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and encode the rows. Unlike in `transform`, no row's mean target holds its own."""
        values = self._fit(X, y)
        return self._expand(values, np.arange(len(values)))

    def transform(self, X: Any) -> np.ndarray:
        """Encode rows. Columns are matched by name, and others are ignored.

        Unseen categories, and gaps in a column that had none, give a warning.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        return self._expand(self._parse(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Give the names of `transform`'s columns."""
        check_is_fitted(self)
        return np.array(distinct(name for c in self._columns for name in c.features), object)

    @all_or_nothing
    def _fit(self, X: Any, y: Any) -> np.ndarray:
        check_choice("decimal", self.decimal, [None, ".", ","])
        check_choice("day_first", self.day_first, [None, True, False])
        frame = _as_frame(X)
        check_width(frame.columns)
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if _is_named(X):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        codes = tuple(str(code).removesuffix(".0") for code in _as_list(self.missing))
        self._notation = settle(frame, Notation(codes, self.decimal, self.day_first))
        given = [(self.numeric, "number"), (self.categorical, "text")]
        kinds = {find_column(str(n), frame): kind for names, kind in given for n in _as_list(names)}
        made = {
            name: learn(cells, self._notation, kinds.get(name), frame.shape[1] == 1)
            for name, cells in frame.items()
        }
        self._columns = [column for column in made.values() if not isinstance(column, str)]
        self.summary_ = {
            name: f"left out: {column}" if isinstance(column, str) else str(column)
            for name, column in made.items()
        }
        self._check_size(len(frame))
        values = self._values(frame, self._notation)
        if y is not None:
            check_consistent_length(values, y)
            self._learn_means(values, y, np.arange(len(values)))
        return values

    def _check_size(self, n_rows: int) -> None:
        if not self._columns:
            reason, _ = Counter(self.summary_.values()).most_common(1)[0]
            raise ValueError(
                f"No column is of use in these {n_rows:,} sample(s); most are {reason}. Give more "
                "rows, or name a column with --numeric or --categorical."
            )
        if (count := sum(len(column.features) for column in self._columns)) > MAX_COLUMNS:
            raise ValueError(
                f"The columns give {count:,} features; the limit is {MAX_COLUMNS:,}. Leave some "
                "out with --drop."
            )

    def _learn_means(self, values: np.ndarray, y: Any, numbers: np.ndarray) -> None:
        """Tell the columns of many categories the targets of the rows with these numbers."""
        for j, column in enumerate(self._columns):
            if isinstance(column, Category) and column.is_many:
                column = column.with_means(values[:, j], _as_targets(y), _folds(numbers))
                self._columns[j], self.summary_[column.name] = column, str(column)

    def _parse(self, X: Any, notation: Notation | None = None) -> np.ndarray:
        """Give one value for each kept column. A new table's own notation comes first."""
        check_is_fitted(self)
        frame = _as_frame(X)
        if not (_is_named(X) and hasattr(self, "feature_names_in_")):
            if frame.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {frame.shape[1]} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input. Give the same columns as in fit."
                )
            frame = frame.set_axis(list(self.summary_), axis=1)
        frame = frame[[find_column(column.name, frame) for column in self._columns]]
        check_width(frame.columns)
        notation = settle(frame, notation or Notation()).otherwise(self._notation)
        return self._values(frame.set_axis([c.name for c in self._columns], axis=1), notation)

    def _values(self, frame: pd.DataFrame, notation: Notation) -> np.ndarray:
        return np.column_stack([c.parse(frame[c.name], notation) for c in self._columns])

    def _expand(self, values: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
        """Give the features of parsed rows; of training rows, given their numbers."""
        folds = None if numbers is None else _folds(numbers)
        pairs = zip(self._columns, values.T, strict=True)
        return np.stack([f for c, own in pairs for f in c.expand(own, folds)], axis=1, dtype=float)

    def _decode(self, features: np.ndarray) -> pd.DataFrame:
        """Give the table whose features are nearest to these."""
        ends = np.cumsum([len(column.features) for column in self._columns])
        pairs = zip(self._columns, np.split(features, ends[:-1], axis=1), strict=True)
        return pd.DataFrame({c.name: c.spell(c.collapse(own)) for c, own in pairs})


def _folds(numbers: np.ndarray) -> np.ndarray:
    """Deal rows out by a hash, so that no cycle in the table lines up with the folds."""
    return (pd.util.hash_array(numbers.astype(np.int64)) % FOLDS).astype(int)


def _as_list(values: Any) -> list[Any]:
    return [values] if np.isscalar(values) else list(values)


def _is_named(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame) and X.size:
        return X.rename(columns=str)
    cells = check_array(X, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(cells).infer_objects().add_prefix("x")


def _as_targets(y: Any) -> np.ndarray:
    """Give numbers as they are, and labels as indicators of the commonest."""
    y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    if y.dtype.kind in "iuf":
        return y.reshape(len(y), -1)[:, :_MOST_TARGETS].astype(float)
    common = pd.Series(y.ravel()).value_counts().index.to_numpy()
    return 1.0 * (y.reshape(-1, 1) == common[: np.clip(len(common) - 1, 1, _MOST_TARGETS)])
