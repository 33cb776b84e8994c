"""A sample of the training rows. It tells what is novel, and what a gap may hide."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array

from phimap.compute.neighbours import Index
from phimap.gp.columns import Columns
from phimap.gp.ranks import robust_scaling
from phimap.gp.rows import hash_rows
from phimap.kernels.base import Scaling

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES, _LOOKED_AT = 1000, 100, 2**17, 20_000
_FEW_VALUES = 20
# The usual distance, from which novelty starts, is this quantile of the distances between examples
# and their nearest neighbours.
_USUAL_SHARE = 0.98
_LEAST_USUAL = 0.1  # in a column's deviations


@dataclass(frozen=True)
class Examples:
    """Distinct rows as parsed values, each with the weight of the rows that it stands for."""

    columns: Columns
    values: np.ndarray  # (m, columns)
    weights: np.ndarray  # (m,)
    size: int  # the most that it keeps after a fit
    levels: dict[int, np.ndarray]  # all the values of each column that may name units
    known: dict[Any, Any] = field(default_factory=dict)  # what a model has worked out from them

    @classmethod
    def of(
        cls, columns: Columns, values: np.ndarray, weights: np.ndarray, is_small: bool, levels: dict
    ) -> "Examples":
        """Sample some rows. A small model keeps only a few."""
        size = int(
            np.clip(_MOST_VALUES // values.shape[1] * (not is_small), _FEWEST_ROWS, _MOST_ROWS)
        )
        return cls(columns, *_sample(values, weights, size), size, levels)

    def plus(self, values: np.ndarray, weights: np.ndarray) -> "Examples":
        """Add rows. Once there are twice as many as it keeps, they are thinned by their weights."""
        levels = {j: np.union1d(own, values[weights > 0, j]) for j, own in self.levels.items()}
        new = _sample(values, weights, self.size)
        values, weights = map(np.concatenate, zip((self.values, self.weights), new, strict=True))
        if len(values) > 2 * self.size:
            chosen, counts = np.unique(evenly(weights, self.size), return_counts=True)
            values, weights = values[chosen], counts * weights.sum() / self.size
        return Examples(self.columns, values, weights, self.size, levels)

    @cached_property
    def _scaling(self) -> Scaling:
        return robust_scaling(self._plain(self.values))

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Give the features of some rows, without any that was learned from the targets."""
        return self._scaling(self._plain(values))

    def _plain(self, values: np.ndarray) -> np.ndarray:
        area = self.columns.area
        return self.columns.plain(values if area is None else area.wrapped(values))

    @cached_property
    def index(self) -> Index:
        """The examples, standardised."""
        return Index(self.standardised(self.values))

    @cached_property
    def ranges(self) -> np.ndarray:
        """Each column's least and largest value."""
        return np.array([np.fmin.reduce(self.values), np.fmax.reduce(self.values)])

    @cached_property
    def continuous_scales(self) -> np.ndarray:
        """The unit in which each column is standardised; 0 for labels, and for a few values."""
        owners, counts = self.columns.plain_owners, pd.DataFrame(self.values).nunique().to_numpy()
        scales = self._scaling.scale[np.searchsorted(owners, range(len(counts)))]
        return scales * (~self.columns.are_categories & (counts > _FEW_VALUES))

    @cached_property
    def _usual_distance(self) -> float:
        u = self.index.rows
        apart = np.linalg.norm(u - u[self.index.nearest(u, min(2, len(u)))[:, -1]], axis=1)
        return max(float(np.quantile(apart, _USUAL_SHARE)), _LEAST_USUAL)

    def novelty(self, values: np.ndarray, *, left_out: bool = False) -> np.ndarray:
        """Give about 0 up to the usual distance from the nearest example, and 1 from three on.

        With `left_out`, rows that are examples themselves are measured against the others.
        """
        u, known = self.standardised(values).clip(-1e15, 1e15), self.index.rows
        near = self.index.nearest(u, min(1 + left_out, len(known)))
        apart = np.linalg.norm(u[:, None] - known[near], axis=2)
        apart = np.where(apart[:, 0] > 0, apart[:, 0], apart[:, -1])
        found = -np.expm1(-((apart / self._usual_distance) ** 4) / 12)
        return np.where(self.columns.unseen(values).any(axis=1), 1.0, found)


def evenly(weights: np.ndarray, count: int) -> np.ndarray:
    """Choose places in proportion to their weights, by systematic sampling."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])


def _sample(values: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose distinct rows by a hash of their ranks, so that no order or unit matters."""
    used = np.flatnonzero(weights)
    if len(used) > _LOOKED_AT:
        used = np.sort(np.random.default_rng(0).choice(used, _LOOKED_AT, replace=False))
    some = np.asarray(values[used], float)
    _, first, place = np.unique(hash_rows([some]), return_index=True, return_inverse=True)
    some, own = some[first], np.bincount(place, weights[used])
    ranks = np.array([np.unique(each, return_inverse=True)[1] for each in some.T])
    keys = hash_array(ranks.ravel()).reshape(ranks.shape).sum(axis=0)
    chosen = np.argsort(keys)[:size]
    return some[chosen], own[chosen] * weights.sum() / own[chosen].sum()
