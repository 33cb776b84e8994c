"""Groups of rows: their codes, the columns in which they differ, and keeping them together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array

from phimap.compute.backend import NUMPY
from phimap.kernels.base import spread

_MOST_SLOPES, _CLEAR_SLOPES = 2, 2.0  # the second is in standard errors
_MOST_VALUES = 2**21  # in the search for slopes
_STEPS = 8  # of a group's wandering about its line


def as_codes(keys: np.ndarray) -> np.ndarray:
    """Turn hashes into floats above 0, which a column of z can hold. 0 is for no label at all."""
    return ((keys >> np.uint64(12)) + 1.0) / 2**52


def codes_of(labels: Any) -> np.ndarray:
    """Give each label's code. 7, 7.0 and "7" are one label."""
    places, distinct = pd.factorize(labels)
    text = [
        str(int(each) if isinstance(each, float) and each.is_integer() else each)
        for each in distinct.tolist()
    ]
    return as_codes(hash_array(np.array(text, object), categorize=False))[places]


@dataclass(frozen=True)
class Grouping:
    """The features ψ in which a group departs from the others: a level, and some slopes.

    A slope is two lines, one from each end of its column's range. Their variances then say where
    the groups lie closest together, as a correlation of level and slope would. No group follows its
    line exactly, so a random walk along the column goes with it. Where the groups are crossed
    with other labels, as stores with brands, a group also has a level of its own for each of those.
    """

    columns: np.ndarray  # (c,)  of X
    low: np.ndarray  # (c,)
    extent: np.ndarray  # (c,)
    crossed: tuple[int, ...] = ()  # the columns of X that mark those labels

    @classmethod
    def along(cls, X: np.ndarray, columns: list[int]) -> "Grouping":
        """Give slopes in some columns that vary."""
        return cls(np.array(columns, int), X[:, columns].min(axis=0), np.ptp(X[:, columns], axis=0))

    @classmethod
    def of(
        cls, X: np.ndarray, y: np.ndarray, group: np.ndarray, time: int | None, crossed: tuple = ()
    ) -> "Grouping":
        """Give slopes in time, and in the columns where the groups' own slopes clearly differ."""
        some = group <= np.quantile(group, min(_MOST_VALUES / X.size, 1), method="higher")
        scores = _slope_scores(X[some], y[some], np.unique(group[some], return_inverse=True)[1])
        if time is not None and np.ptp(X[:, time]):
            scores[time] = np.inf
        scores[list(crossed)] = 0
        best = np.argsort(-scores, stable=True)[:_MOST_SLOPES]
        return replace(cls.along(X, best[scores[best] > _CLEAR_SLOPES].tolist()), crossed=crossed)

    @property
    def variances(self) -> np.ndarray:
        """For each feature, the number of its variance. Each walk has one, and the marks one."""
        n = len(self.columns)
        walks = np.arange(1 + 2 * n, 1 + 3 * n).repeat(_STEPS)
        return np.r_[: 1 + 2 * n, walks, np.full(len(self.crossed), 1 + 3 * n)]

    @property
    def size(self) -> int:
        """The number of features."""
        return 1 + (2 + _STEPS) * len(self.columns) + len(self.crossed)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give ψ. The lines level off a whole range beyond the rows."""
        along = np.clip((X[:, self.columns] - self.low) / self.extent, -1, 2)
        steps = np.clip(_STEPS * along[:, :, None] - np.arange(_STEPS), 0, 1) / np.sqrt(_STEPS)
        own = along, 1 - along, steps.reshape(len(X), -1), X[:, list(self.crossed)]
        return np.column_stack([np.ones(len(X)), *own])


def _slope_scores(X: np.ndarray, y: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Give each column's score test for a variance of the groups' slopes, in standard errors."""
    frame = pd.DataFrame(np.c_[X, y] / spread(np.c_[X, y]))
    within = (frame - frame.groupby(group).transform("mean")).round(9).to_numpy()
    u, y = within[:, :-1], within[:, -1]
    terms = pd.DataFrame(u * (y - u @ np.linalg.lstsq(u, y, rcond=1e-6)[0])[:, None])
    by_chance = (terms**2).groupby(group).sum().to_numpy()
    excess = terms.groupby(group).sum().to_numpy() ** 2 - by_chance
    return excess.sum(axis=0) / (np.sqrt(2) * np.linalg.norm(by_chance, axis=0) + 1e-12)


def together(z: np.ndarray, group: np.ndarray, most: int) -> np.ndarray:
    """Move each run of up to `most` near rows of a group to one point, so that a split keeps it."""
    group = pd.factorize(group)[0]  # Their names must not matter.
    order = np.concatenate(NUMPY.split_rows(z, most))
    order = order[np.argsort(group[order], stable=True)]
    ranks = np.arange(len(z)) - np.searchsorted(group[order], group[order])
    starts = np.flatnonzero(ranks % most == 0)
    sizes = np.diff(starts, append=len(z))
    centres = np.add.reduceat(z[order], starts) / sizes[:, None]
    # Groups that were measured alike have one centre, and a split would cut through them all.
    centres += 1e-6 * (z.std() + 1) * np.random.default_rng(0).standard_normal(centres.shape)
    return centres.repeat(sizes, axis=0)[np.argsort(order)]


class Members:
    """Finds the rows of each group."""

    def __init__(self, group: np.ndarray) -> None:
        self.order = np.argsort(group, stable=True)
        self.codes, self.starts, self.sizes = np.unique(
            group[self.order], return_index=True, return_counts=True
        )

    @classmethod
    def of(cls, parts: Iterable[Any], column: int) -> "Members":
        """Read the groups from a column of some stored rows' z."""
        return cls(np.concatenate([part.z[:, column] for part in parts]))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, i: int) -> np.ndarray:
        return self.order[self.starts[i] :][: self.sizes[i]]

    def find(self, codes: np.ndarray) -> np.ndarray:
        """Give the number of each code's group, or -1."""
        places = np.minimum(np.searchsorted(self.codes, codes), len(self) - 1)
        return np.where(self.codes[places] == codes, places, -1)

    def ahead_of(self, near: np.ndarray, codes: np.ndarray, most: int) -> np.ndarray:
        """Put up to `most` rows of each query's group before its neighbours, and drop the last."""
        found, steps = self.find(codes)[:, None], np.arange(most)
        sizes = np.where(found >= 0, self.sizes[found], 0)
        own = self.starts[found] + steps * np.maximum(sizes, most) // most
        own = np.where(steps < sizes, self.order.take(own, mode="clip"), -1)
        is_spare = np.hstack([own < 0, (near[:, :, None] == own[:, None]).any(axis=2)])
        kept = np.argsort(is_spare, axis=1, stable=True)[:, : near.shape[1]]
        return np.take_along_axis(np.hstack([own, near]), kept, axis=1)
