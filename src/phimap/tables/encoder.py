"""TableEncoder."""

import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_choice
from phimap.compute.rollback import all_or_nothing
from phimap.data.frames import to_pandas
from phimap.tables.diagnostics import near_duplicates
from phimap.tables.encoding import Encoding
from phimap.tables.names import check_width, find_column, quoted
from phimap.tables.options import Notation, ReadOptions, as_tuple
from phimap.tables.wording import naming_arguments


@dataclass(eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a data frame with text, dates and gaps into finite numbers.

    Numbers stay as they are, also when they are written as text. Categories become indicators,
    and dates a count of days with their cycles. Gaps are filled and marked. Identifiers, free text
    and constant columns are left out. A cell that does not fit its column is an error that names
    it. Both GPs do this by themselves, with the default arguments.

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

    _encoding: Encoding = field(init=False)

    categorical: Any = ()
    _: KW_ONLY
    numeric: Any = ()
    missing: Any = ()
    decimal: str | None = None
    day_first: bool | None = None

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
        return self._encoding.expand(values, np.arange(len(values)))

    @naming_arguments()
    def transform(self, X: Any) -> np.ndarray:
        """Encode rows. Columns are matched by name, and others are ignored.

        Unseen categories, and gaps in a column that had none, give a warning.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        return encoding_of(self).expand(parse(self, X, Notation()))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Give the names of `transform`'s columns."""
        return np.array(encoding_of(self).features, object)

    @property
    def summary_(self) -> dict[str, str]:
        """What was done with each column, in words."""
        return encoding_of(self).summary

    @all_or_nothing
    @naming_arguments()
    def _fit(self, X: Any, y: Any) -> np.ndarray:
        check_choice("decimal", self.decimal, [None, ".", ","])
        check_choice("day_first", self.day_first, [None, True, False])
        frame = as_frame(X := to_pandas(X))
        check_width(frame.columns)
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if is_named(X):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        notation = ReadOptions.of(missing=self.missing).notation
        notation = replace(notation, decimal=self.decimal, day_first=self.day_first)
        given = [(self.numeric, "number"), (self.categorical, "text")]
        kinds = {find_column(n, frame): kind for names, kind in given for n in as_tuple(names)}
        encoding = Encoding.of(frame, notation, kinds)
        for warning in near_duplicates(encoding.columns):
            warnings.warn(warning, stacklevel=2)
        values = encoding.values(frame, encoding.notation)
        if y is not None:
            check_consistent_length(values, y)
            encoding = encoding.with_means(values, y, np.arange(len(values)))
        self._encoding = encoding
        return values


def encoding_of(encoder: TableEncoder) -> Encoding:
    """Give what an encoder has learned."""
    if not hasattr(encoder, "_encoding"):  # the check costs as much as parsing a row
        check_is_fitted(encoder)
    return encoder._encoding


def with_encoding(encoder: TableEncoder, encoding: Encoding) -> TableEncoder:
    """Give a copy of a fitted encoder that holds another encoding of the same table."""
    copied = copy(encoder)
    copied._encoding = encoding
    return copied


def parse(encoder: TableEncoder, X: Any, given: Notation) -> np.ndarray:
    """Give the values of new rows, with a warning of gaps that their features will not mark."""
    encoding = encoding_of(encoder)
    values = encoding.parse(frame := named_as(encoder, X, list(encoding.summary)), given)
    for column, gaps in zip(encoding.columns, np.isnan(values).T, strict=True):
        if not column.n_gaps and gaps.any():
            warnings.warn(
                f"Column {quoted(column.name)} had no gaps in training, so the median stands in "
                f"for them, as in row {frame.index[gaps.argmax()]}.",
                stacklevel=2,
            )
    return values


def named_as(estimator: Any, X: Any, names: list[str]) -> pd.DataFrame:
    """Give new rows as a frame: by name if both tables have names, and else by position."""
    frame = as_frame(X := to_pandas(X))
    if is_named(X) and hasattr(estimator, "feature_names_in_"):
        return frame
    if frame.shape[1] != len(names):
        raise ValueError(
            f"X has {frame.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{len(names)} features as input. Give the same columns as in fit."
        )
    return frame.set_axis(names, axis=1)


def is_named(X: Any) -> bool:
    """Say whether X is a frame whose columns all have text for names."""
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns.tolist())


def as_frame(X: Any) -> pd.DataFrame:
    """Give any table as a frame with such names."""
    if isinstance(X, pd.DataFrame) and X.size:
        return X if is_named(X) else X.rename(columns=str)
    cells = check_array(X, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(cells).infer_objects().add_prefix("x")
