"""The regressor's methods that lead to decisions."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_count, generator
from phimap.compute.engine import Engine
from phimap.compute.threads import blas_settings
from phimap.data.rowwise import in_memory, rowwise
from phimap.gp.arguments import check_some_weight
from phimap.gp.decisions.arguments import check_batch, read_bounds
from phimap.gp.decisions.improvement import Acquisition, Result
from phimap.gp.decisions.left_out import left_out
from phimap.gp.decisions.slopes import slope_deviations, slopes
from phimap.gp.decisions.space import Space
from phimap.gp.decisions.stored import original_rows, query_keys, row_keys
from phimap.gp.decisions.suggestions import N_CENTRES, Search
from phimap.gp.functions import Functions
from phimap.gp.predictions import Predictions
from phimap.gp.rows import merge

_BEST_ROWS = 256  # those with the best targets, among which the best prediction is sought


class Decisions(Predictions):
    """A base of the regressor."""

    def suggest(
        self,
        bounds: Any = None,
        *,
        candidates: Any = None,
        pending: Any = None,
        n: int = 1,
        maximize: bool = False,
        random_state: Any = None,
    ) -> np.ndarray:
        """Say which rows to measure next, to find the lowest target or the highest.

        Each row has the greatest expected improvement, given the rows before it.

        Parameters
        ----------
        bounds : array-like of shape (n_columns, 2) or dict, optional
            A ``(low, high)`` for each column; equal ends hold a column fixed. A dict goes by the
            columns' names, or else their numbers. Other columns keep to the training rows' range.
        candidates : array-like of shape (n_candidates, n_columns), optional
            Choose among these instead, as for whole numbers and categories. With `bounds`, among
            those inside. One that was measured comes again only when no other is left.
        pending : array-like of shape (n_pending, n_columns), optional
            Rows that are being measured. They are not suggested, and count as explored.
        n : int, default=1
            The number of rows, up to 1,000.
        maximize : bool, default=False
            Seek the highest target.
        random_state : int, numpy generator or None, default=None
            Seeds the search within bounds.

        Returns
        -------
        ndarray of shape (n, n_columns)
            Different rows, the most promising first.
        """
        check_is_fitted(self, "_model")
        check_batch(n, maximize)
        model, rng, d = self._model, generator(random_state), self.n_features_in_
        if (t := len(model.settings.mean)) > 1:
            raise ValueError(
                f"suggest improves one target, and the model has {t}. Fit a model to the one that "
                "matters, or to a score that combines them."
            )
        if self._encoding is not None:
            raise ValueError(
                "suggest searches among finite numbers, and X had text, dates or gaps. Use "
                "suggest_table, which takes those."
            )
        names = list(getattr(self, "feature_names_in_", range(d)))
        if candidates is None or bounds is not None:
            bounds = read_bounds(bounds, names, model)
        under_way = np.empty((0, d))
        if pending is not None and len(pending):
            under_way = np.unique(self._rows(pending), axis=0)
        if candidates is None:
            options = rng.uniform(bounds[:, 0], bounds[:, 1], (1024, d))
        else:
            options = _open_candidates(self._rows(candidates), bounds, under_way, n)
        with blas_settings():
            search, centres = self._search(1.0 if maximize else -1.0, options)
            search = search.given(under_way)
            if candidates is None:
                return search.within(Space.box(*bounds.T), centres, under_way, n, rng)
            return options[search.among(options, n)]

    def _search(self, sign: float, X: np.ndarray) -> tuple[Search, np.ndarray]:
        """Give the search and the best rows: the model's own, or if it keeps none, those of X."""
        model, known = self._model, np.empty(0, np.uint64)
        result = Result.of(self._predictive, Engine.of(self), sign)
        if len(model.rows):
            z, Y, _ = model.rows.whole()
            known = row_keys(model, z)
            X = original_rows(model, z[np.argsort(-sign * Y[:, 0])[:_BEST_ROWS]])

        def is_known(rows: np.ndarray) -> np.ndarray:
            return np.isin(query_keys(model, model.settings.inputs(rows)), known)

        search = Search(Acquisition.of((result,), X, np.ones(len(X), bool)), is_known)
        return search, X[np.argsort(-sign * result(X)[0].mean(axis=0))[:N_CENTRES]]

    @rowwise
    def predict_gradient(
        self, X: Any, return_std: bool = False, *, exposure: Any = None, groups: Any = None
    ) -> Any:
        """Give the slope of `predict` along each column, in the data's units.

        A category's is that along its first label's indicator, and a date's leaves out its cycles.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`. A gap counts as any of the values that it may hide.
        return_std : bool, default=False
            Also give the standard deviations of the expected target's slopes.
        exposure : float or array-like of shape (n_queries,), optional
            Required if `fit` was given one.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.

        Returns
        -------
        gradient : ndarray of shape (n_queries, n_columns) or (n_queries, n_columns, n_targets)
        std : ndarray of the same shape
            Only with `return_std`.
        """
        queries = self._asked(X, exposure, groups)
        asked = [slopes, slope_deviations][: 1 + bool(return_std)]
        each = (self._by_column(own(self._predictive, queries), 0, axis=1) for own in asked)
        found = tuple(map(self._per_target, each))
        return found if return_std else found[0]

    def sample_functions(
        self, n_samples: int = 1, random_state: Any = None
    ) -> Callable[..., np.ndarray]:
        """Draw whole functions from the posterior, to be evaluated at any rows, at any time.

        Parameters
        ----------
        n_samples : int, default=1
            The number of functions.
        random_state : int, numpy generator or None, default=None
            Seeds them.

        Returns
        -------
        callable
            From X, with ``exposure=`` and ``groups=`` as for `predict`, to the expected targets: an
            array of shape (n_queries, n_samples) or (n_queries, n_targets, n_samples). A row's
            values do not depend on the other rows, or on later fits.
        """
        check_is_fitted(self, "_model")
        check_count("n_samples", n_samples)
        rng, engine = generator(random_state), Engine.of(self)
        return partial(
            copy(self)._evaluate, Functions.draw(self._predictive, n_samples, rng, engine)
        )

    def leave_one_out(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        groups: Any = None,
        censored: Any = None,
        y_error: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict each training row without it and its copies, under the settings as they are.

        Parameters
        ----------
        X, y, sample_weight, exposure, groups, censored, y_error
            As they were given to `fit`. The weights matter only to a model that keeps no rows.

        Returns
        -------
        mean, std : ndarray of the shape of y
            Of a new measurement at each row.
        """
        X, groups, *given = in_memory(X, groups, y, sample_weight, exposure, censored, y_error)
        values, labels = self._parse(X, groups)
        queries, rows = self._new_rows(values, labels, *given)
        if self._encoding is not None:  # A training row's features were made without its target.
            rows = replace(rows, X=self._examples.columns.features(values, np.arange(len(values))))
        z, engine = self._model.settings.inputs(rows.X, queries.group), queries.engine
        check_some_weight(rows.weights)
        rows, places = merge(rows)
        moments = left_out(self._model, rows, engine).take(places)
        if (unseen := places < 0).any():
            moments.put(unseen, self._model.fitted.moments(z[unseen], engine))
        mean, std = self._predictive.distribution(z, moments, queries).moments(True)
        return self._per_target(mean), self._per_target(std)

    def _evaluate(
        self, functions: Functions, X: Any, *, exposure: Any = None, groups: Any = None
    ) -> np.ndarray:
        return self._per_target(functions(self._asked(*in_memory(X, exposure, groups))), axis=1)

    def _rows(self, X: Any) -> np.ndarray:
        if np.isnan(rows := self._parse(in_memory(X)[0], None)[0].astype(float)).any():
            raise ValueError("A row to choose or under way has a gap (NaN). Fill it in.")
        return rows


def _open_candidates(
    rows: np.ndarray, bounds: np.ndarray | None, pending: np.ndarray, n: int
) -> np.ndarray:
    """Give the distinct candidates that are within the bounds and not under way."""
    if bounds is not None:
        slack = 1e-11 * (bounds[:, 1] - bounds[:, 0])
        rows = rows[((rows >= bounds[:, 0] - slack) & (rows <= bounds[:, 1] + slack)).all(axis=1)]
    distinct, first = np.unique(np.vstack([pending, rows]), return_index=True, axis=0)
    if len(rows := distinct[first >= len(pending)]) < n:
        raise ValueError(
            f"n={n} rows are asked for, and {len(rows)} different candidates are left that are "
            "within the bounds and not pending. Give more candidates, or a smaller n."
        )
    return rows
