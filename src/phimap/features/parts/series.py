"""Parts in time: a trend's jumps, seasons, and special days. They go on for ever."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phimap.compute.backend import Array, backend_of


@dataclass(frozen=True)
class Bends:
    """Soft changes of slope at even intervals, in models of format 3 or older."""

    column: int
    places: np.ndarray  # (size,)
    width: float
    middle: float  # of the rows. The trend's line has the slope there, and bends face away.
    height: float

    name, fades = "bends", False

    @property
    def columns(self) -> np.ndarray:
        """They are reported as a whole."""
        return np.full(len(self.places), -1)

    def __call__(self, u: Array) -> Array:
        """Give the hinges."""
        backend = backend_of(u)
        xp, places = backend.xp, backend.constant(self.places)
        past = (u[:, self.column, None] - places) * xp.sign(places - self.middle) / self.width
        return xp.logaddexp(past, 0 * past) * (self.width * self.height)


@dataclass(frozen=True)
class Season:
    """Harmonics of one period, each with its own variance."""

    column: int
    period: float  # in the data's units
    frequencies: np.ndarray  # (harmonics,)  in radians, for a unit of u

    fades = False

    @property
    def name(self) -> str:
        """It is named by its period."""
        return f"season {self.period:.6g}"

    @property
    def groups(self) -> np.ndarray:
        """A harmonic's cosine and sine share a variance."""
        return np.tile(np.arange(len(self.frequencies)), 2)

    @property
    def columns(self) -> np.ndarray:
        """They are reported as a whole."""
        return np.full(2 * len(self.frequencies), -1)

    def __call__(self, u: Array) -> Array:
        """Give the cosines, and then the sines."""
        backend = backend_of(u)
        phases = u[:, self.column, None] * backend.constant(self.frequencies)
        return backend.xp.concat([backend.xp.cos(phases), backend.xp.sin(phases)], axis=1)


@dataclass(frozen=True)
class Jumps:
    """Spans of time whose level is another: before a jump, or at a spike."""

    column: int
    starts: np.ndarray  # (size,)
    ends: np.ndarray  # (size,)

    name, fades = "jumps", False

    @property
    def groups(self) -> np.ndarray:
        """All jumps share a variance."""
        return np.zeros(len(self.ends), int)

    @property
    def columns(self) -> np.ndarray:
        """They are reported as a whole."""
        return np.full(len(self.ends), -1)

    def __call__(self, u: Array) -> Array:
        """Give the spans' indicators. All lie in the past, so a forecast is free of them."""
        backend, time = backend_of(u), u[:, self.column, None]
        inside = (backend.constant(self.starts) < time) & (time < backend.constant(self.ends))
        return backend.xp.astype(inside, u.dtype)


@dataclass(frozen=True)
class MonthEnds:
    """The effects of a month's first day and of its last, in a column of dates."""

    column: int
    center: float  # in days since 1970, where u is 0
    scale: float

    name, fades = "calendar", False
    groups, columns = np.zeros(2, int), np.full(2, -1)

    def __call__(self, u: Array) -> Array:
        """Give the two days' indicators."""
        dates = self._dates(u) + np.arange(2)
        return backend_of(u).asarray(1.0 * (dates == dates.astype("datetime64[M]")))

    def _dates(self, u: Array) -> np.ndarray:
        # Rounding must not move a midnight into the day before.
        days = self.center + self.scale * backend_of(u).to_numpy(u[:, self.column, None])
        return np.floor(np.clip(days + 1e-6, -1e9, 1e9)).astype(np.int64).astype("datetime64[D]")


@dataclass(frozen=True)
class MonthLength(MonthEnds):
    """The effect of a month's number of days on its total, which a season misses in a leap year."""

    groups, columns = np.zeros(1, int), np.full(1, -1)

    def __call__(self, u: Array) -> Array:
        """Give the days past 30."""
        months = self._dates(u).astype("datetime64[M]")
        return backend_of(u).asarray(((months + 1) - months.astype("M8[D]")).astype(float) - 30)


@dataclass(frozen=True)
class Days:
    """The effects of some sets of days, such as each Easter Monday, in a column of dates."""

    column: int
    center: float  # in days since 1970, where u is 0
    scale: float
    days: np.ndarray  # (p,)
    owners: np.ndarray  # (p,)  the set to which each belongs

    name, fades = "days", False

    @property
    def groups(self) -> np.ndarray:
        """All sets share a variance."""
        return np.zeros(self.owners.max() + 1, int)

    @property
    def columns(self) -> np.ndarray:
        """They are reported as a whole."""
        return self.groups - 1

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        days, places = np.unique(np.append(self.days, np.inf), return_inverse=True)
        table = np.zeros((len(days), len(self.groups)))
        table[places[:-1], self.owners] = 1
        return days, table

    def __call__(self, u: Array) -> Array:
        """Give the sets' indicators."""
        backend, (known, table) = backend_of(u), self._table
        days = np.floor(self.center + self.scale * backend.to_numpy(u[:, self.column]) + 1e-6)
        places = np.searchsorted(known, days)
        return backend.asarray(table[np.where(known[places] == days, places, -1)])
