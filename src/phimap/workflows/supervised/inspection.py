"""Asking a table's model what each column does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtri
from sklearn.base import is_classifier

from phimap.gp import reporting
from phimap.gp.columns import Parsed
from phimap.tables.columns import Category, Column, Quantity
from phimap.tables.encoding import Encoding
from phimap.workflows.supervised.scores import TAILS
from phimap.workflows.supervised.summary import HeldOut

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
    """A model, with the rows that it held out and what it said of them."""

    target: str
    gp: Any
    held: HeldOut

    @property
    def columns(self) -> list[Column]:
        """The table's columns that the model uses."""
        return self.encoding.columns

    @property
    def encoding(self) -> Encoding:
        """How it reads them."""
        return cast(Encoding, reporting.examples_of(self.gp).columns.encoding)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Give each column's Shapley value, for some of the held-out rows."""
        about = {k: v[rows] for k, v in self.held.about.items() if k in ("groups", "exposure")}
        found = self.gp.explain(Parsed(self.held.values[rows]), **about)
        return found.iloc[:, 1 : 1 + len(self.columns)].to_numpy()

    def importances(self) -> np.ndarray:
        """Give the root mean square change of the answers when each column is shuffled."""
        (n, d), rng = self.held.values.shape, np.random.default_rng(0)
        values = self.held.values[
            np.resize(rng.permutation(n), np.clip(_MOST_QUERIES // d, 50, 500))
        ]
        own, others = self._answers(values), rng.permutation(values)
        shuffled = (np.where(np.arange(d) == j, others, values) for j in range(d))
        return np.array([np.sqrt(np.mean((self._answers(each) - own) ** 2)) for each in shuffled])

    def _answers(self, values: np.ndarray) -> np.ndarray:
        if is_classifier(self.gp):
            return self.gp.predict_proba(Parsed(values))
        return self.gp.predict(Parsed(values), **self._unit)

    @property
    def _unit(self) -> dict[str, float]:
        return {"exposure": 1} if "exposure" in self.held.about else {}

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
        # Each row keeps its place in a cycle that so coarse a grid would show as false dips.
        cycle = column.cycle_below(np.ptp(grid) / 3) if isinstance(column, Quantity) else 0
        for value in grid:
            own = self.held.values[chosen, j]
            values[:, j] = own + cycle * np.round((value - own) / cycle) if cycle else value
            points.append(self._mean_with_band(Parsed(values)))
        return Effect(grid, *np.swapaxes(points, 0, 1))

    def _mean_with_band(self, X: Parsed) -> Any:
        if is_classifier(self.gp):
            p = self.gp.predict_proba(X)
            return [p.mean(axis=0), *np.quantile(p, [0.25, 0.75], axis=0)]
        means, covariance = self.gp.predict(X, return_cov=True, include_noise=False, **self._unit)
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
            return self._latent(Parsed(values))

        own, single = latent(), {j: latent(j) for j in columns}
        spread = max(np.sqrt(own.var(axis=0).mean()), np.finfo(float).tiny)
        pairs = list(combinations(columns, 2))
        joint = (latent(j, k) - single[j] - single[k] + own for j, k in pairs)
        return {p: np.sqrt(np.mean(d**2)) / 2 / spread for p, d in zip(pairs, joint, strict=True)}

    def _latent(self, X: Parsed) -> np.ndarray:
        """Give the function on the scale where effects add: before the likelihood's link."""
        if not is_classifier(self.gp):
            return self.gp.components(X).to_numpy().sum(axis=1, keepdims=True)
        logs = np.log(np.maximum(self.gp.predict_proba(X), 1e-12))
        return logs - logs.mean(axis=1, keepdims=True)
