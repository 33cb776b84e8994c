"""Asking a table's model what each column does, on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.base import is_classifier
from sklearn.inspection import permutation_importance

from phimap.gp import reporting
from phimap.tables.columns import Category, Column, Quantity
from phimap.workflows.supervised.model import Features, TableModel, features_of
from phimap.workflows.supervised.scores import LEVEL, TAILS, Cases, asked, loss
from phimap.workflows.supervised.summary import Earlier, HeldOut

_MOST_QUERIES = 20_000  # for all permutations together
_BACKGROUND_ROWS, _GRID_POINTS, _MOST_LEVELS, _PAIRED_ROWS = 20, 15, 10, 200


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
        if isinstance(earlier := held.snapshot, Earlier):
            return cls(model.target, Features(earlier.encoding, earlier.rbm), earlier.gp, held)
        gp = reporting.restored(model.gp, earlier)
        return cls(model.target, features_of(model), gp, held)

    @property
    def columns(self) -> list[Column]:
        """The table's columns that the model uses."""
        return self.features.encoding.columns

    @cached_property
    def cases(self) -> Cases:
        """The held-out rows, as the GP takes them."""
        return Cases(
            self.features(self.held.values), self.held.y, self.held.weights, self.held.about
        )

    @cached_property
    def answers(self) -> dict[str, np.ndarray]:
        """All that is said of the held-out rows."""
        return reporting.answers(self.gp, self.cases.X, LEVEL, **asked(self.held.about))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """A classifier's, for the held-out rows."""
        return self.gp.predict_proba(self.features(self.held.values))

    def importances(self) -> np.ndarray:
        """Give the rise in RMSE or log loss when each column is shuffled among the rows."""
        held, (n, d) = self.held, self.held.values.shape
        some = np.random.default_rng(0).permutation(n)[: max(_MOST_QUERIES // d, 50)]

        def gain(gp: Any, values: np.ndarray, y: np.ndarray) -> float:
            return -loss(gp, self.cases.take(some)._replace(X=self.features(values)))

        n_repeats = int(np.clip(_MOST_QUERIES // (d * len(some)), 1, 5))
        rows = held.values[some], held.y[some]
        found = permutation_importance(
            self.gp, *rows, scoring=gain, n_repeats=n_repeats, random_state=0
        )
        return found.importances_mean

    def effect(self, j: int) -> Effect:
        """Give a column's partial dependence, at an exposure of 1.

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
            if isinstance(column, Quantity) and column.kind == "date":
                # Each row keeps its own season, which so coarse a grid would turn into false dips.
                X = self.features(values)
                X[:, self.features.encoding.first_feature(column.name)] = value
            else:
                values[:, j] = value
                X = self.features(values)
            points.append(self._mean_with_band(X))
        return Effect(grid, *np.swapaxes(points, 0, 1))

    def _mean_with_band(self, X: np.ndarray) -> Any:
        if is_classifier(self.gp):
            p = self.gp.predict_proba(X)
            return [p.mean(axis=0), *np.quantile(p, [0.25, 0.75], axis=0)]
        unit = {"exposure": 1} if "exposure" in self.held.about else {}
        means, covariance = self.gp.predict(X, return_cov=True, include_noise=False, **unit)
        mean, deviation = means.mean(), np.sqrt(max(covariance.mean(), 0))
        steps = np.array([0, *ndtri(TAILS)])[:, None]
        if not reporting.likelihood_of(self.gp).is_logarithmic or mean <= 0:
            return mean + deviation * steps
        return mean * np.exp(np.sqrt(np.log1p((deviation / mean) ** 2)) * steps)

    def interactions(self, columns: Sequence[int]) -> dict[tuple[int, int], float]:
        """Give each pair's joint effect beyond the sum of its two, over the function's spread.

        Both columns of each row are swapped for other rows' values. The second difference is 0
        for a sum of effects, and otherwise has four times the variance of the joint effect.
        """
        rng, rows = np.random.default_rng(0), self.held.values
        some = np.resize(rng.permutation(len(rows)), _PAIRED_ROWS)
        others = {j: rows[rng.permutation(some), j] for j in columns}

        def latent(*swapped: int) -> np.ndarray:
            values = rows[some]
            for j in swapped:
                values[:, j] = others[j]
            return self._latent(self.features(values))

        own, single = latent(), {j: latent(j) for j in columns}
        spread = max(np.sqrt(own.var(axis=0).mean()), np.finfo(float).tiny)
        pairs = list(combinations(columns, 2))
        joint = (latent(j, k) - single[j] - single[k] + own for j, k in pairs)
        return {p: np.sqrt(np.mean(d**2)) / 2 / spread for p, d in zip(pairs, joint, strict=True)}

    def _latent(self, X: np.ndarray) -> np.ndarray:
        """Give the function on the scale where effects add: before the likelihood's link."""
        if not is_classifier(self.gp):
            return self.gp.components(X).to_numpy().sum(axis=1, keepdims=True)
        logs = np.log(np.maximum(self.gp.predict_proba(X), 1e-12))
        return logs - logs.mean(axis=1, keepdims=True)
