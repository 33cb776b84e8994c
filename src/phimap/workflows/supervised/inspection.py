"""Asking a table's model what each column does, on rows that it has not seen."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm
from sklearn.inspection import permutation_importance

from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.tables.columns import Category, Column
from phimap.workflows.supervised.model import Features, HeldOut, TableModel, features_of
from phimap.workflows.supervised.scores import LEVEL, loss

_MOST_QUERIES = 20_000  # for all permutations together
_BACKGROUND_ROWS, _GRID_POINTS, _MOST_LEVELS = 20, 15, 10


class Effect(NamedTuple):
    """The mean answer over some rows, as one column takes each value of a grid in all of them."""

    grid: np.ndarray  # (g,)  parsed values
    mean: np.ndarray  # (g, curves)  one curve, or one for each class
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Inspection:
    """A model as it stood before it saw its held-out rows, with those rows."""

    target: str
    features: Features
    gp: Any
    held: HeldOut

    @classmethod
    def of(cls, model: TableModel, held: HeldOut) -> "Inspection":
        """Rewind the model."""
        gp = reporting.restored(model.gp, held.snapshot)
        return cls(model.target, features_of(model), gp, held)

    @property
    def columns(self) -> list[Column]:
        """The table's columns that the model uses."""
        return self.features.encoding.columns

    def importances(self) -> np.ndarray:
        """Give the rise in RMSE or log loss when each column is shuffled among the rows."""
        n, d = self.held.values.shape
        some = np.random.default_rng(0).permutation(n)[: max(_MOST_QUERIES // d, 50)]

        def gain(gp: Any, values: np.ndarray, y: np.ndarray) -> float:
            return -loss(gp, self.features(values), y, self.held.weights[some])

        rows = self.held.values[some], self.held.y[some]
        n_repeats = int(np.clip(_MOST_QUERIES // (d * len(some)), 1, 5))
        found = permutation_importance(
            self.gp, *rows, scoring=gain, n_repeats=n_repeats, random_state=0
        )
        return found.importances_mean

    def effect(self, j: int) -> Effect:
        """Give a column's partial dependence.

        A regression's band is the GP's interval for that mean. That of classes spans the middle
        half of the rows.
        """
        column, own = self.columns[j], self.held.values[:, j]
        if isinstance(column, Category):
            grid = np.arange(min(len(column.levels), _MOST_LEVELS), dtype=float)
        else:
            known = own[~np.isnan(own)] if np.isfinite(own).any() else np.array([column.median])
            levels = np.linspace(0.02, 0.98, _GRID_POINTS)
            grid = np.unique(np.quantile(known, levels, method="nearest"))
        chosen = np.random.default_rng(0).permutation(len(own))[:_BACKGROUND_ROWS]
        values, points = self.held.values[chosen], []
        for value in grid:
            values[:, j] = value
            X = self.features(values)
            if isinstance(self.gp, GPClassifier):
                p = self.gp.predict_proba(X)
                points.append([p.mean(axis=0), *np.quantile(p, [0.25, 0.75], axis=0)])
            else:
                mean, covariance = self.gp.predict(X, return_cov=True, include_noise=False)
                half = norm.ppf((1 + LEVEL) / 2) * np.sqrt(max(covariance.mean(), 0))
                points.append(mean.mean() + np.array([[0], [-half], [half]]))
        return Effect(grid, *np.swapaxes(points, 0, 1))
