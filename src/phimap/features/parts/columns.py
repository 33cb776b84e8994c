"""Parts that take the columns one at a time: a constant, lines and curves."""

from dataclasses import dataclass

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
    """A curve in each of some columns, as a sum of soft steps, in models of format 3 or older."""

    columns: np.ndarray  # (size,)
    places: np.ndarray  # (size,)
    widths: np.ndarray  # (size,)
    center: np.ndarray  # (size,)
    height: np.ndarray  # (size,)

    name, fades = "curves", True

    def __call__(self, u: Array) -> Array:
        """Give the steps."""
        backend = backend_of(u)
        columns, places, widths, center, height = map(backend.constant, vars(self).values())
        return (backend.xp.tanh((u[:, columns] - places) / widths) - center) * height
