"""Rules such as "plan = 1 and calls < 3", in models of format 3 or older."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import Array, backend_of


@dataclass(frozen=True)
class Rules:
    """Products of soft steps, under one variance. A short rule is filled up with sure steps."""

    used: np.ndarray  # (size, steps)  which column of u
    places: np.ndarray  # (size, steps)
    widths: np.ndarray  # (size, steps)  negative for a step down
    center: np.ndarray  # (size,)
    height: float

    name, fades = "rules", True

    @property
    def columns(self) -> np.ndarray:
        """A rule of one step describes its column."""
        return np.where(np.isfinite(self.places[:, 1]), -1, self.used[:, 0])

    def __call__(self, u: Array) -> Array:
        """Give how far each rule holds."""
        backend, holds = backend_of(u), 1
        steps = (backend.constant(each).T for each in (self.used, self.places, self.widths))
        for used, places, widths in zip(*steps, strict=True):
            holds = holds * (1 + backend.xp.tanh((u[:, used] - places) / widths)) / 2
        return (holds - backend.constant(self.center)) * self.height
