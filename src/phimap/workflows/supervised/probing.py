"""Asking a table's model what each column does, on rows that it has not seen."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.tables.columns import Category
from phimap.workflows.supervised.model import HeldOut, TableModel, with_codes
from phimap.workflows.supervised.scores import LEVEL

_MOST_QUERIES = 20_000  # for all permutations together
_BACKGROUND_ROWS, _GRID_POINTS, _MOST_LEVELS = 20, 15, 10


class Effect(NamedTuple):
    """The mean answer over some rows, as one column takes each value of a grid in all of them."""

    grid: np.ndarray  # (g,)  parsed values
    mean: np.ndarray  # (g, curves)  one curve, or one for each class
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Probe:
    """A model as it stood before it saw its held-out rows."""

    model: TableModel
    gp: Any
    held: HeldOut

    @classmethod
    def of(cls, model: TableModel, held: HeldOut) -> "Probe":
        """Rewind the model."""
        return cls(model, reporting.restored(model.gp, held.mark), held)

    def features(self, values: np.ndarray) -> np.ndarray:
        """Give what the GP sees of parsed rows."""
        return with_codes(self.model.encoder._expand(values), self.model.rbm)

    def importances(self) -> np.ndarray:
        """Give the rise in RMSE or log loss when each column is shuffled among the rows."""
        rng, (n, d) = np.random.default_rng(0), self.held.values.shape
        some = rng.permutation(n)[: max(_MOST_QUERIES // d, 50)]
        rows = np.tile(some, int(np.clip(_MOST_QUERIES // (d * len(some)), 1, 5)))
        values, y, weights = self.held.values[rows], self.held.y[rows], self.held.weights[rows]

        def loss(j: int | None) -> float:
            shuffled = values.copy()
            if j is not None:
                shuffled[:, j] = rng.permutation(values[:, j])
            X = self.features(shuffled)
            if not isinstance(self.gp, GPClassifier):
                return np.average((self.gp.predict(X) - y) ** 2, weights=weights) ** 0.5
            p = self.gp.predict_proba(X)[np.arange(len(y)), np.searchsorted(self.gp.classes_, y)]
            return -np.average(np.log(np.maximum(p, 1e-15)), weights=weights)

        return np.array([loss(j) for j in range(d)]) - loss(None)

    def effect(self, j: int) -> Effect:
        """Give a column's partial dependence.

        A regression's band is the GP's interval for that mean. That of classes spans the middle
        half of the rows.
        """
        column, own = self.model.encoder._columns[j], self.held.values[:, j]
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
