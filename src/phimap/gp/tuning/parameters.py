"""The values that tuning learns, by name, and the coordinates in which it moves them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

FIXED = -1


@dataclass(frozen=True)
class Parameter:
    """An array of positive values, held as logarithms. All four arrays have its shape."""

    log: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ties: np.ndarray  # entries with one number move together, and `FIXED` ones stay

    @classmethod
    def of(cls, log: Any, bounds: Any, ties: Any = None) -> "Parameter":
        """Broadcast bounds and ties. By default every entry moves on its own."""
        log = np.array(log, float)
        ties = np.arange(log.size).reshape(log.shape) if ties is None else ties
        return cls(log, *(np.full(log.shape, each) for each in (*bounds, ties)))

    @property
    def value(self) -> np.ndarray:
        """The values themselves."""
        return np.exp(self.log)

    @cached_property
    def moves(self) -> np.ndarray:
        """For each set of entries that move together, which they are: (free, entries)."""
        ties = self.ties.ravel()
        return ties == np.unique(ties[ties != FIXED])[:, None]

    def at(self, log: Any) -> "Parameter":
        """Give a copy with the entries that are not fixed set to these, within their bounds."""
        moved = np.where(self.ties == FIXED, self.log, np.clip(log, self.low, self.high))
        return replace(self, log=moved)

    def joined(self, other: "Parameter", axis: int) -> "Parameter":
        """Give these entries followed by others, which move apart from them."""
        ties = np.where(other.ties == FIXED, FIXED, other.ties + self.ties.max() + 1)
        log = np.clip(other.log, other.low, other.high)
        pairs = (self.log, log), (self.low, other.low), (self.high, other.high), (self.ties, ties)
        return Parameter(*(np.concatenate(pair, axis) for pair in pairs))


@dataclass(frozen=True)
class Coordinates:
    """What an optimiser sees of named parameters: one number for each tie, 0 at their values."""

    start: Mapping[str, Parameter]

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each parameter's coordinates lie."""
        ends = accumulate((len(each.moves) for each in self.start.values()), initial=0)
        return dict(zip(self.start, (slice(*pair) for pair in pairwise(ends)), strict=True))

    def bounds(self) -> np.ndarray:
        """Give how far each coordinate may go: (free, 2)."""
        room = [
            [(each.low - each.log).ravel()[tie].max(), (each.high - each.log).ravel()[tie].min()]
            for each in self.start.values()
            for tie in each.moves
        ]
        return np.reshape(room, (-1, 2))

    def parameters(self, x: np.ndarray) -> dict[str, Parameter]:
        """Give the parameters at a point."""
        moved = {}
        for name, each in self.start.items():
            change = x[self.places[name]] @ each.moves
            log = each.log + change.reshape(each.log.shape)
            moved[name] = Parameter(log, each.low, each.high, each.ties)
        return moved
