"""How both GPs take X: as plain numbers where it is that, and otherwise as a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from phimap.data.frames import to_pandas
from phimap.data.sources import is_dask
from phimap.data.validation import is_clean, time_columns, validate
from phimap.gp.arguments import read_groups, read_weights
from phimap.gp.columns import Columns, Encoded, Parsed, needs_encoding
from phimap.gp.examples import Examples
from phimap.gp.groups import as_codes
from phimap.gp.model import KEEP_ROWS
from phimap.gp.places import Area, Coordinates, are_degrees, find_coordinates
from phimap.gp.rows import Rows, hash_rows
from phimap.gp.settings import Given
from phimap.gp.units import recurring_levels
from phimap.tables.encoder import TableEncoder, named_as
from phimap.tables.encoding import Encoding
from phimap.tables.options import Notation
from phimap.tables.wording import naming_arguments

_ROWS_LOOKED_AT = 1_000_000
_WHOSE = "Such arguments are those of fit_table and TableEncoder."


class ReadsTables(BaseEstimator):
    """The base of both GPs that lies between a user's X and the features."""

    _examples: Examples
    correction: str
    coordinates: Any
    coordinates_: tuple[str, str] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _encoding(self) -> Encoding | None:
        """That of a table which is more than finite numbers."""
        return self._examples.columns.encoding if hasattr(self, "_examples") else None

    @property
    def encoder_(self) -> TableEncoder | None:
        """What was made of a table's text, dates and gaps; None if X was finite numbers."""
        check_is_fitted(self, "_model")
        if (encoding := self._encoding) is None:
            return None
        encoder = TableEncoder()
        encoder._encoding, encoder.n_features_in_ = encoding, len(encoding.summary)
        if hasattr(self, "feature_names_in_"):
            encoder.feature_names_in_ = np.array(list(encoding.summary), object)
        return encoder

    def _place(self, given: Given, X: Any) -> Given:
        """Add the columns of a place, given the rows' features. Its time is then no series'."""
        names, encoding = self._feature_names, self._encoding
        names = [f"x{j}" for j in range(X.shape[1])] if names is None else list(names)
        is_auto = isinstance(self.coordinates, str) and self.coordinates == "auto"
        wanted = self.coordinates
        kinds = ["number"] * len(names)
        for j, kind in time_columns(self).items():
            kinds[j] = kind
        if encoding is not None:
            kinds = [""] * len(names)
            for own in encoding.columns:
                kinds[encoding.first_feature(own.name)] = getattr(own, "kind", "")
            if not isinstance(wanted, str | None):
                known, wanted = self._examples.columns.names, np.ravel(np.array(wanted, object))
                wanted = [known[j] if isinstance(j, int) and j < len(known) else j for j in wanted]
        found = find_coordinates(wanted, names, [kind == "number" for kind in kinds])
        self.coordinates_ = None
        if found is None or (is_auto and not (given.is_open and given.time not in found[:2])):
            return given
        across, up, in_degrees = found
        X = np.asarray(X[:: len(X) // _ROWS_LOOKED_AT + 1])
        if not given.is_open:
            raise ValueError(
                "A place has terms of its own in kernel='auto'. Leave out coordinates, or else the "
                "kernel, the length scale and the signal variance."
            )
        of_series = given.periods or given.horizon or given.holidays
        if not np.ptp(X[:, [across, up]], axis=0).any() or (is_auto and of_series):
            return given
        time = (
            next((j for j, kind in enumerate(kinds) if kind == "date"), None)
            if given.time is None
            else given.time
        )
        self.coordinates_ = names[across], names[up]
        place = Coordinates(across, up, in_degrees and are_degrees(X, across, up, names), time)
        return replace(given, place=place, time=None)

    @naming_arguments(_WHOSE)
    def _read_training(
        self, X: Any, y: Any, weights: Any, groups: Any, wants_cycles: bool
    ) -> tuple[Encoded | None, Any]:
        """Encode X if it needs that. Also give one label for each row's group."""
        self.__dict__.pop("_examples", None)
        time, keys = getattr(self, "time", None), _keys(groups)
        # In time, each combination of labels is a series. Otherwise the columns are crossed.
        crossed = keys if time is None else None
        if not isinstance(X, Encoded):
            if y is None or (crossed is None and not needs_encoding(X, time, wants_cycles)):
                return None, _labels(groups, None)
            check_consistent_length(X, y, crossed)
            # Labels that are numbers must not be averaged as a category's mean target.
            y = np.asarray(y, object if is_classifier(self) else float)
            X = Encoded.of(X, y, weights, time, crossed)
        levels = recurring_levels(np.where(X.columns.are_categories, 0, X.values))
        self._keep_examples(X.columns, X.values, read_weights(X.weights, len(X.values)), levels)
        return X, _labels(groups, X.columns.label_column)

    def _keep_examples(
        self, columns: Columns, values: np.ndarray, weights: np.ndarray, levels: dict
    ) -> None:
        is_small = self.correction not in KEEP_ROWS
        self._examples = Examples.of(columns, values, weights, is_small, levels)

    def _finish_reading(self, table: Encoded | None, rows: Rows, place: Coordinates | None) -> None:
        """Sample plain rows, now that they are checked, or name a table's columns. Add the area."""
        if table is None:
            columns = Columns(np.median(rows.X[:: len(rows) // 1000 + 1], axis=0))
            self._keep_examples(columns, rows.X, rows.weights, recurring_levels(rows.X))
        else:
            self.n_features_in_ = len(table.columns.names)
            if table.is_named:
                self.feature_names_in_ = np.array(table.columns.names, object)
        if place is not None:
            examples, encoding = self._examples, self._encoding
            own = [int(j if encoding is None else encoding.owners[j]) for j in place[:2]]
            area = Area.of(own[0], own[1], rows.X[:, place[:2]], place.are_degrees)
            levels = {j: each for j, each in examples.levels.items() if j not in own}
            self._examples = replace(
                examples, columns=replace(examples.columns, area=area), levels=levels
            )

    @property
    def _feature_names(self) -> Any:
        if self._encoding is not None:
            return np.array(self._examples.columns.feature_names, object)
        return getattr(self, "feature_names_in_", None)

    def _by_column(self, by_feature: np.ndarray, left_out: float, axis: int = 0) -> np.ndarray:
        """Give each of the user's columns what its first feature has."""
        if self._encoding is None:
            return by_feature
        firsts = self._examples.columns.firsts
        found = np.moveaxis(by_feature, axis, 0)[firsts]
        found[firsts < 0] = left_out
        return np.moveaxis(found, 0, axis)

    def _parse(self, X: Any, groups: Any) -> tuple[np.ndarray, Any]:
        """Give new rows' values, and one label for each row's group."""
        if not hasattr(self, "_model"):
            check_is_fitted(self, "_model")
        columns = self._examples.columns
        if isinstance(X, Parsed):
            return X.values, groups
        if columns.encoding is not None:
            X = self._parse_table(X, _keys(groups), columns, columns.encoding)
        elif not is_clean(self, X):
            checks = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
            X = validate(self, X, reset=False, **checks)
        return X, _labels(groups, columns.label_column)

    @naming_arguments(_WHOSE)
    def _parse_table(
        self, X: Any, keys: pd.DataFrame | None, columns: Columns, encoding: Encoding
    ) -> np.ndarray:
        if isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2 and X.size:
            is_numeric = encoding.names == columns.names and not columns.are_categories.any()
            if is_numeric and X.shape[1] == len(columns.names) and not np.isinf(X).any():
                return X.astype(float)
            if X.shape[1] == len(columns.feature_names) and hasattr(self, "feature_names_in_"):
                return encoding.collapse(X[:, : len(encoding.owners)])  # It is `encoder_`'s output.
        frame = named_as(self, X, list(columns.names))
        if columns.label_column is not None and keys is not None:
            if keys.shape[1] != len(columns.crossed) + 1:
                raise ValueError(
                    f"groups has {keys.shape[1]} columns, and had {len(columns.crossed) + 1} in "
                    "fit. Give the same ones, in their order."
                )
            others = keys.drop(columns=keys.columns[columns.label_column]).to_numpy().T
            frame = frame.assign(**dict(zip(columns.crossed, others, strict=True)))
        return columns.parse(frame, Notation())


def _keys(groups: Any) -> pd.DataFrame | None:
    """Give groups as a frame, if several columns name them."""
    if groups is None or is_dask(groups) or np.ndim(groups := to_pandas(groups)) != 2:
        return None
    keys = pd.DataFrame(groups).rename(columns=lambda n: n if isinstance(n, str) else f"group {n}")
    return keys if keys.shape[1] > 1 else None


def _labels(groups: Any, column: int | None) -> Any:
    """Give one label a row: that of one of several columns, or else one for their combination."""
    if (keys := _keys(groups)) is None:
        if groups is not None and column is not None:
            raise ValueError("groups had several columns in fit. Give the same ones, or none.")
        return np.asarray(groups)[:, 0] if np.ndim(groups) == 2 else groups
    if column is not None:
        return keys.iloc[:, column].to_numpy()
    codes: Any = [read_groups(own.to_numpy(), len(keys), may_lack=True) for _, own in keys.items()]
    return np.where(np.all(codes, axis=0), as_codes(hash_rows(codes)), np.nan)
