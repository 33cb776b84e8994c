"""Parts that take the columns one at a time: a constant, lines and curves."""

from dataclasses import dataclass, replace

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.kernels.base import spread


@dataclass(frozen=True)
class Constant:
    """The uncertainty of the prior mean."""

    fades: bool

    name = "constant"
    groups, columns = np.zeros(1, int), np.full(1, -1)

    def __call__(self, u: Array) -> Array:
        """Give a column of ones."""
        return backend_of(u).xp.ones_like(u[:, :1])


@dataclass(frozen=True)
class Lines:
    """Some columns themselves, under one variance."""

    name: str
    fades: bool
    used: np.ndarray  # (size,)  which columns of u
    center: np.ndarray  # (size,)
    scale: np.ndarray  # (size,)

    @classmethod
    def of(cls, name: str, u: np.ndarray, used: np.ndarray, *, fades: bool) -> "Lines":
        """Give each column the same share of the variance."""
        own = u[:, used]
        return cls(name, fades, used, own.mean(axis=0), spread(own) * np.sqrt(len(used)))

    @classmethod
    def of_indicators(cls, u: np.ndarray, used: np.ndarray) -> "Lines":
        """Give each column of two values the same prior on its step, however rare one value is."""
        own = u[:, used]
        step = np.ptp(own, axis=0)
        scale = step * np.linalg.norm(spread(own) / step)
        return cls("categories", True, used, own.mean(axis=0), scale)

    @property
    def groups(self) -> np.ndarray:
        """All features share a variance."""
        return np.zeros(len(self.used), int)

    @property
    def columns(self) -> np.ndarray:
        """A trend that was asked for is reported whole, and the others column by column."""
        return self.used if self.fades else np.full(len(self.used), -1)

    def __call__(self, u: Array) -> Array:
        """Give the centred and scaled columns."""
        used, center, scale = map(backend_of(u).constant, (self.used, self.center, self.scale))
        return (u[:, used] - center) / scale


@dataclass(frozen=True)
class Curves:
    """A curve in each of some columns, with its own variance: a sum of soft steps at quantiles.

    Independent heights make it a smoothed random walk in the column's ranks, so it bends most
    freely where the rows are dense, and is level outside their range.
    """

    columns: np.ndarray  # (size,)
    places: np.ndarray  # (size,)
    widths: np.ndarray  # (size,)
    center: np.ndarray  # (size,)
    height: np.ndarray  # (size,)

    name, fades = "curves", True

    @classmethod
    def of(cls, u: np.ndarray, used: np.ndarray, n_steps: int) -> "Curves":
        """Lay up to so many steps along each column."""
        edges = [_edges(u[:, column], n_steps) for column in used]
        columns = np.repeat(used, [len(each) - 1 for each in edges])
        places = np.concatenate([(each[1:] + each[:-1]) / 2 for each in edges])
        widths = np.concatenate([np.diff(each) / 2 for each in edges])
        plain = cls(columns, places, widths, 0 * places, 1 + 0 * places)
        steps = plain(u)
        height = np.bincount(plain.groups, steps.var(axis=0))[plain.groups] ** -0.5
        return replace(plain, center=steps.mean(axis=0), height=height)

    @property
    def groups(self) -> np.ndarray:
        """Each column has a variance."""
        return np.unique(self.columns, return_inverse=True)[1]

    def __call__(self, u: Array) -> Array:
        """Give the steps."""
        backend = backend_of(u)
        columns, places, widths, center, height = map(backend.constant, vars(self).values())
        return (backend.xp.tanh((u[:, columns] - places) / widths) - center) * height


def _edges(values: np.ndarray, n_steps: int) -> np.ndarray:
    """Give quantiles that are half those of the rows and half those of the distinct values."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_steps + 1:
        return distinct
    shares = counts / len(values) + 1 / len(distinct)
    ranks = np.cumsum(shares) - shares / 2
    return np.interp(np.linspace(ranks[0], ranks[-1], n_steps + 1), ranks, distinct)
