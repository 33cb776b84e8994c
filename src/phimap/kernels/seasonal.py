"""The kernel of daily and hourly series: products of decays in time, in phases and in columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.kernels.terms import TermKernel, Terms

_THURSDAY = 3  # Day 0, the first of 1970, is one.


@dataclass(frozen=True)
class Clock:
    """The features of a row among which the terms choose.

    They are its d columns, of which one is the time; a cosine for each period, and then a sine;
    an indicator for each weekday; and one for a day off.
    """

    column: int
    center: float  # the time where that column is 0
    scale: np.ndarray  # (d,)  the time's unit, and for each other column its deviation's inverse
    periods: tuple[float, ...]
    holidays: np.ndarray  # in days since 1970. Each counts as a Sunday.

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the features of some rows, or of a stack of them."""
        own = z[..., : len(self.scale)] * self.scale
        time = own[..., self.column, None]
        phases = 2 * np.pi * (time + self.center % np.array(self.periods)) / self.periods
        # Rounding must not move a midnight into the day before.
        days = np.floor(time + self.center + 1e-6)
        weekday = np.where(np.isin(days, self.holidays), 6, (days + _THURSDAY) % 7)
        # One storm or one sale would otherwise lie beyond the reach of all other rows.
        own = np.where(np.arange(len(self.scale)) == self.column, own, 3 * np.arcsinh(own / 3))
        each = own, np.cos(phases), np.sin(phases), weekday == np.arange(7), weekday > 4
        return np.concatenate(each, axis=-1)


@dataclass(frozen=True)
class Seasonal(TermKernel):
    """A sum of terms, each with its own scales along some of a clock's features."""

    clock: Clock
    weights: np.ndarray  # (k,)
    orders: np.ndarray  # (k,)
    spans: np.ndarray  # (k, 3)
    used: np.ndarray  # (w,)  which feature each embedded column is
    stretch: np.ndarray  # (w,)
    labels: tuple[str, ...]  # the component to which each term belongs
    argument: str = "matern12"

    @cached_property
    def terms(self) -> Terms:
        """Each term has its own copy of its features."""
        return Terms(self.orders, self.weights, self.spans)

    def embed(self, z: Array) -> Array:
        """Give the columns in which the terms measure distance."""
        backend = backend_of(z)
        return backend.asarray(self.clock(backend.to_numpy(z)).take(self.used, -1) * self.stretch)

    def scaled(self, factor: float | np.ndarray) -> "Seasonal":
        """Give a multiple of this kernel, or of each term."""
        return replace(self, weights=factor * self.weights)
