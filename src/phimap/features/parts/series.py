"""Parts in time: a trend's bends and jumps, seasons, and the month's ends. They go on for ever."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import Array, backend_of

_BENDS_A_SPAN = 10
_SPANS = 2  # the second lies ahead, where the slope may change as it has before


@dataclass(frozen=True)
class Bends:
    """Soft changes of slope at even intervals: the integral of a random walk."""

    column: int
    places: np.ndarray  # (size,)
    width: float
    middle: float  # of the rows. The trend's line has the slope there, and bends face away.
    height: float

    name, fades = "bends", False

    @classmethod
    def of(cls, u: np.ndarray, column: int) -> "Bends":
        """Lay bends along the rows' times, and as far again."""
        start, span = u[:, column].min(), np.ptp(u[:, column]) or 1.0
        gap = span / _BENDS_A_SPAN
        places = start + gap * (np.arange(_SPANS * _BENDS_A_SPAN) + 0.5)
        return cls(column, places, gap / 3, start + span / 2, 4 / span)

    @property
    def groups(self) -> np.ndarray:
        """All bends share a variance."""
        return np.zeros(len(self.places), int)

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
        backend = backend_of(u)
        # Rounding must not move a midnight into the day before.
        days = self.center + self.scale * backend.to_numpy(u[:, self.column, None])
        days = np.clip(days + 1e-6, -1e9, 1e9)
        dates = (np.floor(days).astype(np.int64) + np.arange(2)).astype("datetime64[D]")
        return backend.asarray(1.0 * (dates == dates.astype("datetime64[M]")))
