"""What a part of φ is, and a row of parts with their prior deviations."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from phimap.compute.backend import Array, backend_of

# In ranges from a column's middle. New rows often lie a little outside a few dozen old ones.
_FADES_FROM = 1.5
# These parts are reported together with others.
_LABELS = {"slope": "trend", "bends": "trend", "jumps": "trend", "days": "calendar"}


class Part(Protocol):
    """Some features of the standardised columns u, whose weights have learned prior variances.

    With a variance of 1, a group's features add about 1 to the variance of the training rows.
    """

    @property
    def name(self) -> str:
        """The name of its variances among the tuned parameters."""

    @property
    def fades(self) -> bool:
        """Whether it vanishes far outside the training rows' range."""

    @property
    def groups(self) -> np.ndarray:
        """For each feature, which of the part's variances it has."""

    @property
    def columns(self) -> np.ndarray:
        """For each feature, the input column that it describes, or -1 for the part as a whole."""

    def __call__(self, u: Array) -> Array:
        """Give the rows' features. They are smooth in u."""


@dataclass(frozen=True)
class Fade:
    """A window that is 1 on and about the training rows' range, and 0 far outside it."""

    middle: np.ndarray  # (d,)
    extent: np.ndarray  # (d,)

    @classmethod
    def around(cls, u: np.ndarray, but: int | None = None) -> "Fade":
        """Give the window of some rows, which may be endless along one column."""
        low, high = u.min(axis=0), u.max(axis=0)
        extent = np.where(high > low, high - low, 1.0)
        return cls((low + high) / 2, np.where(np.arange(len(low)) == but, np.inf, extent))

    def __call__(self, u: Array) -> Array:
        """Give its value at each row: (n, 1)."""
        backend = backend_of(u)
        xp, middle, extent = backend.xp, *map(backend.constant, (self.middle, self.extent))
        excess = xp.clip(xp.abs(u[:, : len(middle)] - middle) / extent - _FADES_FROM, 0, None)
        return xp.exp(-xp.vecdot(excess, excess) / 2)[:, None]


@dataclass(frozen=True)
class Parts:
    """The parts' features at rows z, each times its weight's prior deviation.

    With a window there is one feature more. It is 0 where the window is 1, and takes over the
    variance of the parts that fade, so that a far query is as uncertain as it should be.
    """

    members: tuple[Part, ...] = ()
    fade: Fade | None = None
    deviations: np.ndarray = field(default_factory=lambda: np.empty(0))  # (size,)
    stretch: np.ndarray = field(default_factory=lambda: np.ones(1))  # from u to z

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.deviations)

    @property
    def far_variance(self) -> float:
        """The variance that the parts which fade leave far away."""
        return 0.0 if self.fade is None else float(self.deviations[-1] ** 2)

    @property
    def labels(self) -> list[int | str]:
        """For each feature, the input column that it describes, or else its part's name."""
        own = [
            int(c) if c >= 0 else _LABELS.get(part.name, part.name)
            for part in self.members
            for c in part.columns
        ]
        return own + ["constant"] * (self.fade is not None)

    def unscaled(self, u: Array) -> Array:
        """Give the members' own features at standardised rows."""
        return backend_of(u).xp.concat(self._faded(u)[0], axis=1)

    def _faded(self, u: Array) -> tuple[list[Array], Array]:
        """Give each member's features under the window, and the window."""
        window = 1 if self.fade is None else self.fade(u)
        each = (part(u) * window if part.fades else part(u) for part in self.members)
        return [u[:, :0], *each], window

    def __call__(self, z: Array) -> Array:
        """Give the rows' features."""
        backend = backend_of(z)
        each, window = self._faded(z / backend.constant(self.stretch))
        if self.fade is not None:
            each.append(1 - window)
        return backend.xp.concat(each, axis=1) * backend.constant(self.deviations)
