"""What both GPs say of a row besides its prediction: why that is so, and how novel the row is."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from phimap.data.rowwise import in_memory, rowwise
from phimap.gp.arguments import read_exposure
from phimap.gp.estimator import GPEstimator
from phimap.gp.groups import Members
from phimap.gp.predictive import Queries
from phimap.gp.shapley import Explainer, Function
from phimap.tables.names import distinct


class Explains(GPEstimator):
    """A base of both GPs, which supply the two private methods below."""

    def _explained(self, queries: Queries) -> np.ndarray:
        """Give what is to be explained: (q, 1), or each class's log odds."""
        raise NotImplementedError

    def _rough_link(self, typical: Queries) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Give about the same from features and the posterior's means, with a typical variance."""
        raise NotImplementedError

    @rowwise
    def novelty(self, X: Any, *, groups: Any = None) -> np.ndarray:
        """Say how far each row lies from the training rows. Their targets play no part.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`.
        groups : array-like of shape (n_queries,), optional
            They matter only among many series, where a new one has a novelty of 1.

        Returns
        -------
        ndarray of shape (n_queries,)
            Near 0 for a row as close to the training rows as they are to each other, and near 1
            from three times as far. A new category gives 1.
        """
        values, labels = self._parse(X, groups)
        return self._novelty(values, self._queries(values, labels))

    def _novelty(self, values: np.ndarray, queries: Queries) -> np.ndarray:
        model, examples = self._model, self._examples
        if queries.gaps is not None:  # Only the cells that are there can be novel.
            is_gap = queries.gaps.mask & np.isnan(values)
            values = replace(queries.gaps, mask=is_gap).filled(1)[0]
        found = examples.novelty(values)
        if model.settings.population is None:
            return found
        return np.where(model.knows(model.settings.inputs(queries.X, queries.group)), found, 1.0)

    def explain(self, X: Any, *, groups: Any = None, exposure: Any = None) -> pd.DataFrame:
        """Say how much each column moves each row's prediction from that of the training rows.

        These are Shapley values against a sample of the training rows. They describe the model,
        and show no cause.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`.
        groups, exposure : optional
            As for `predict`.

        Returns
        -------
        DataFrame
            ``base``, a column for each of X's, and ``group`` if the model has groups. They add up
            to `predict`; for two classes, to the second's log odds; for more, to the likeliest's.
        """
        values, labels = self._parse(*in_memory(X, groups))
        queries, rows = self._queries(values, labels), np.arange(len(values))
        whole = self._explained(queries)
        chosen = whole.argmax(axis=1)
        shares, base = self._shares(values, queries)
        shares, base = shares[rows, :, chosen], base[chosen]
        # The paths take a gap for its column's median. What its fillings change is its own share.
        if queries.gaps is not None:
            mask, rest = queries.gaps.mask, whole[rows, chosen] - shares.sum(axis=1)
            shares[:, 1:] += mask * (rest / np.maximum(mask.sum(axis=1), 1))[:, None]
        columns = self._examples.columns
        names = list(getattr(self, "feature_names_in_", (f"x{j}" for j in range(values.shape[1]))))
        own = names if columns.encoding is None else columns.encoding.names
        found = pd.DataFrame(shares[:, 1:], X.index if isinstance(X, pd.DataFrame) else None, own)
        if columns.encoding is not None:
            found = found.reindex(columns=pd.unique(np.r_[columns.names, own]), fill_value=0.0)
        first, last = distinct([*found, "base", "group"])[-2:]
        found.insert(0, first, base)
        if self._given.is_grouped:
            found[last] = shares[:, 0] - base
        return found * np.exp(self._offset(exposure, len(found)))

    def _shares(self, values: np.ndarray, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Give each query's Shapley values within its group, and the base of a row with none."""
        examples, engine = self._examples, replace(queries.engine, verbose=False)

        def asked(rows: np.ndarray, code: float = 0.0) -> Queries:
            group = np.full(len(rows), code) if code else None
            return Queries(examples.columns.features(rows), np.zeros((len(rows), 1)), engine, group)

        def model(code: float) -> Function:
            return lambda rows: self._explained(asked(rows, code))

        stand_in = None
        if (means := self._model.rough_means) is not None:
            link = self._rough_link(asked(examples.values[:4]))

            def stand_in(rows: np.ndarray) -> np.ndarray:
                return link(X := examples.columns.features(rows), means(X, engine))

        if "paths" not in examples.known:
            explainer = Explainer.of(examples, model(0), stand_in, bool(self._model.n_draws))
            examples.known["paths"] = explainer, explainer(model(0), stand_in, values[:1])[0, 0]
        explainer, base = examples.known["paths"]
        members = Members(np.zeros(len(values)) if queries.group is None else queries.group)
        each = (
            explainer(model(c), stand_in, values[members[i]]) for i, c in enumerate(members.codes)
        )
        return np.concatenate(list(each))[np.argsort(members.order)], base

    def _offset(self, exposure: Any, n_rows: int) -> np.ndarray:
        """Give the logarithm of each row's exposure."""
        if getattr(self, "_has_exposure", False) == (exposure is None):
            raise ValueError(
                "The model was fitted with exposure, so give exposure= here too: 1 for a rate."
                if exposure is None
                else "The model was fitted without exposure. Give it to fit too, or leave it out."
            )
        offset = 0.0 if exposure is None else np.log(read_exposure(exposure, n_rows))[:, None]
        return np.broadcast_to(offset, (n_rows, 1))
