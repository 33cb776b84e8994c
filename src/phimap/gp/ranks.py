"""A smooth map of each column to a mix of its values and its ranks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phimap.compute.jit import exp, fused
from phimap.kernels.base import Scaling, spread

_SQUASH = 3.0  # Beyond so many deviations, a column's tail grows only as a logarithm.
_SPAN_OF_RANKS = 3.5  # This is the range of a uniform column, in its deviations.
_SOFTNESS = 0.75  # Steps as wide as this share of their spacing add up to nearly a line.


def robust_scaling(X: np.ndarray) -> Scaling:
    """Scale by the middle two thirds of each column. A column of two values has a step of 2."""
    least, low, middle, high, most = np.quantile(X, [0, 0.16, 0.5, 0.84, 1], axis=0)
    has_two = (least < most) & ((least == X) | (most == X)).all(axis=0)
    return Scaling(middle, np.where(has_two, most - least, np.maximum(high - low, spread(X))) / 2)


@dataclass(frozen=True)
class Ranks:
    """The values have their long tails shortened. The ranks are a sum of soft steps at quantiles.

    Outside the training range the values go on in a straight line, so a far query stays far.
    """

    low: np.ndarray  # (d,)  the training range
    high: np.ndarray  # (d,)
    places: np.ndarray  # (d, k)  of the steps, among the shortened values
    widths: np.ndarray  # (d, k)
    heights: np.ndarray  # (d, k)
    mix: np.ndarray  # (d,)  the ranks' share

    @classmethod
    def of(cls, u: np.ndarray, knots: np.ndarray) -> "Ranks":
        """Lay a step between each two of some quantiles, (k + 1, d), of the scaled columns u."""
        pairs = zip(np.sort(u.T), knots.T, strict=True)
        ranks = np.transpose([c.searchsorted(k) + c.searchsorted(k, "right") for c, k in pairs])
        ends = _SQUASH * np.arcsinh(knots / _SQUASH)
        span = np.minimum(np.ptp(ends, axis=0), _SPAN_OF_RANKS)
        heights = np.diff(ranks, axis=0) / np.maximum(np.ptp(ranks, axis=0), 1) * span
        widths = np.maximum(_SOFTNESS * np.diff(ends, axis=0), 1e-12)
        steps = ((ends[1:] + ends[:-1]) / 2).T.copy(), widths.T.copy(), heights.T.copy()
        return cls(knots[0], knots[-1], *steps, np.zeros(u.shape[1]))

    def mixed(self, mix: np.ndarray) -> "Ranks":
        """Give the map with other shares."""
        return replace(self, mix=mix)

    def of_columns(self, which: np.ndarray) -> "Ranks":
        """Give the map of the columns in another order."""
        return Ranks(*(each[which] for each in vars(self).values()))

    def apart(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the shortened values, and what the ranks differ from them by."""
        inside = np.clip(u, self.low, self.high) / _SQUASH
        values = _SQUASH * np.arcsinh(inside) + (u - _SQUASH * inside) / np.sqrt(1 + inside**2)
        return values, _steps(values.T.copy(), self.places, self.widths, self.heights).T - values

    def __call__(self, u: np.ndarray) -> np.ndarray:
        """Give the mixed columns."""
        values, gaps = self.apart(u)
        return values + self.mix * gaps

    def undone(self, v: np.ndarray) -> np.ndarray:
        """Give the scaled columns of some mixed ones, by bisection."""
        reach = self.high - self.low + np.abs(v).max(initial=1)
        low, high = self.low - 100 * reach, self.high + 100 * reach
        for _ in range(64):
            middle = np.broadcast_to((low + high) / 2, v.shape)
            is_low = self(middle) < v
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return low


@fused
def _steps(columns: Any, places: Any, widths: Any, heights: Any) -> Any:
    out = np.zeros_like(columns)
    for c in range(len(columns)):
        for k in range(places.shape[1]):
            place, rate, height = places[c, k], 2 / widths[c, k], heights[c, k]
            for i in range(columns.shape[1] if height else 0):
                out[c, i] += height * (1 / (1 + exp((place - columns[c, i]) * rate)) - 0.5)
    return out
