"""The model that ``phimap fit`` makes: a GP that takes a table as it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phimap.gp.classifier import GPClassifier
from phimap.gp.regressor import GPRegressor
from phimap.gp.reporting import Snapshot
from phimap.mcrbm.estimator import McRBM
from phimap.tables.encoder import TableEncoder, encoding_of, parse
from phimap.tables.encoding import Encoding
from phimap.tables.options import Notation
from phimap.workflows.supervised.scores import Scores


@dataclass(frozen=True)
class HeldOut:
    """Rows that the GP had not yet seen when it was scored, kept for the report."""

    values: np.ndarray  # (n, columns)  as the encoder parses them
    y: np.ndarray  # (n,)
    weights: np.ndarray  # (n,)
    snapshot: Snapshot  # the GP before it saw them
    scores: Scores
    group: str | None  # the column whose groups were held out whole


@dataclass(frozen=True)
class FitSummary:
    """What was found while a model was fitted."""

    source: str
    n_rows: int
    held_out: HeldOut | None
    latest: Scores | None  # of the latest rows, by another model of the earlier ones
    warnings: list[str]


@dataclass(frozen=True)
class Features:
    """What the GP sees of parsed rows: their encoding, and an mcRBM's codes of that."""

    encoding: Encoding
    rbm: McRBM | None

    def __call__(self, values: np.ndarray, row_numbers: np.ndarray | None = None) -> np.ndarray:
        """Give the features; of training rows, given their numbers."""
        X = self.encoding.expand(values, row_numbers)
        return X if self.rbm is None else np.hstack([X, self.rbm.transform(X)])


@dataclass(frozen=True, repr=False)
class TableModel:
    """A GP on a table's own columns, which are matched by name.

    Its methods take a data frame, and are otherwise those of `GPRegressor` or `GPClassifier`.

    Attributes
    ----------
    target : str
    encoder : TableEncoder
    rbm : McRBM or None
        With ``--learn-features``, it adds its codes to the encoded columns.
    gp : GPRegressor or GPClassifier
    """

    target: str
    encoder: TableEncoder
    rbm: McRBM | None
    gp: GPRegressor | GPClassifier
    _summary: FitSummary

    def __repr__(self) -> str:
        return f"<{type(self.gp).__name__} of {self.target!r}, from {self._summary.n_rows:,} rows>"

    @property
    def classes_(self) -> np.ndarray:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return self.gp.classes_

    def predict(self, X: pd.DataFrame, *arguments: Any, **keywords: Any) -> Any:
        """Give the predicted targets or classes."""
        return self.gp.predict(self._features(X), *arguments, **keywords)

    def predict_interval(self, X: pd.DataFrame, level: float = 0.95) -> Any:
        """Give intervals that hold a new measurement with a chosen probability."""
        return self._method("predict_interval")(self._features(X), level)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Give each class's probability."""
        return self._method("predict_proba")(self._features(X))

    def novelty(self, X: pd.DataFrame) -> np.ndarray:
        """Give 0 for a row on well-known ground, and 1 far from all training rows."""
        return self.gp.novelty(self._features(X))

    def sample_y(self, X: pd.DataFrame, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Draw whole functions from the posterior."""
        return self._method("sample_y")(self._features(X), *arguments, **keywords)

    def _method(self, name: str) -> Any:
        if not hasattr(self.gp, name):
            raise ValueError(
                f"This model is a {type(self.gp).__name__}, which has no {name}. Fit it again "
                "with the other --task."
            )
        return getattr(self.gp, name)

    def _features(self, X: pd.DataFrame) -> np.ndarray:
        return features_of(self)(parse(self.encoder, X, Notation()))


def features_of(model: TableModel) -> Features:
    """Give what lies between a model's parsed rows and its GP."""
    return Features(encoding_of(model.encoder), model.rbm)


def summary_of(model: TableModel) -> FitSummary:
    """Give what was found while a model was fitted."""
    return model._summary
