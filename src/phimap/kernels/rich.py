"""The one kernel that ``kernel="auto"`` tunes on every table."""

from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from typing import Any

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.jit import fused
from phimap.kernels.fused import QUADRATIC, RBF
from phimap.kernels.terms import TermKernel, Terms

_ORDERS = np.array([5, RBF, QUADRATIC, RBF])
_NEAREST_NAMES = "matern52", "rbf", "matern32", "matern12"


@dataclass(frozen=True)
class Rich(TermKernel):
    """A sum of four terms in the first d columns of z, each with its own length scales.

    A Matérn-5/2 and an RBF term serve smooth functions, and a rational quadratic one,
    ``(1 + ‖·‖²)⁻²``, serves rows that nearly repeat. Those three also see r sums of the columns.
    The rough term, ``exp(-‖·‖₁)`` of a piecewise linear warp of each column, serves steps.
    """

    weights: np.ndarray  # (4,)
    directions: np.ndarray  # (d, r)
    stretch: np.ndarray  # (3, d + r)  the inverse length scales of the columns, and of their sums
    knots: np.ndarray  # (d, k)  rising, and perhaps with ties
    slopes: np.ndarray  # (d, k + 1)  the warp's: below the knots, between each two, and above

    @property
    def argument(self) -> str:
        """The named kernel that is most like the term with the most variance."""
        return _NEAREST_NAMES[self.weights.argmax()]

    @cached_property
    def terms(self) -> Terms:
        """Each term has its own copy of the columns."""
        d, w = len(self.knots), self.stretch.shape[1]
        smooth = [(start, start, start + w) for start in (0, w, 2 * w)]
        return Terms(_ORDERS, self.weights, np.array([*smooth, (3 * w, 3 * w + d, 3 * w + d)]))

    def embed(self, z: Array) -> Array:
        """Give the columns in which the terms measure distance."""
        return _embedded(z, self)

    def scaled(self, factor: float) -> "Rich":
        """Give a multiple of this kernel."""
        return replace(self, weights=factor * self.weights)

    def of_columns(self, which: np.ndarray) -> "Rich":
        """Give the same kernel for rows whose columns are in another order."""
        stretch = np.hstack([self.stretch[:, which], self.stretch[:, len(which) :]])
        warp = self.knots[which], self.slopes[which]
        return Rich(self.weights, self.directions[which], stretch, *warp)

    def stretched(self, by: np.ndarray) -> "Rich":
        """Give the same kernel for rows whose columns have been multiplied by some factors."""
        each, stretch = by[:, None], self.stretch / np.r_[by, np.ones(len(self.directions.T))]
        warp = self.knots * each, self.slopes / each
        return Rich(self.weights, self.directions / each, stretch, *warp)


@singledispatch
def _embedded(z: Array, kernel: Rich) -> Array:
    backend, own = backend_of(z), z[..., : len(kernel.knots)]
    xp, arrays = backend.xp, (kernel.directions, kernel.stretch, kernel.knots, kernel.slopes)
    directions, stretch, knots, slopes = (xp.astype(backend.constant(a), z.dtype) for a in arrays)
    rough, wide = slopes[:, 0] * (own - knots[:, 0]), xp.concat([own, own @ directions], axis=-1)
    for k in range(knots.shape[1]):
        rough += (slopes[:, k + 1] - slopes[:, k]) * xp.clip(own - knots[:, k], 0, None)
    return xp.concat([*(wide * each for each in stretch), rough], axis=-1)


@_embedded.register(np.ndarray)
def _fused_embedded(z: np.ndarray, kernel: Rich) -> np.ndarray:
    flat = np.require(z.reshape(-1, z.shape[-1]), float, ["C", "W"])
    arrays = kernel.directions, kernel.stretch, kernel.knots, kernel.slopes
    out = _embed(flat, *map(np.ascontiguousarray, arrays))
    return out.reshape(*z.shape[:-1], out.shape[1]).astype(z.dtype, copy=False)


@fused
def _embed(z: Any, directions: Any, stretch: Any, knots: Any, slopes: Any) -> Any:
    (d, r), heights = directions.shape, np.zeros_like(knots)
    for c in range(d):
        for k in range(1, knots.shape[1]):
            heights[c, k] = heights[c, k - 1] + slopes[c, k] * (knots[c, k] - knots[c, k - 1])
    out, wide = np.empty((len(z), stretch.size + d)), np.empty(d + r)
    for i in range(len(z)):
        wide[d:] = 0
        for c in range(d):
            x, piece = z[i, c], 0
            for k in range(knots.shape[1]):
                piece += x > knots[c, k]
            k = max(piece - 1, 0)
            out[i, stretch.size + c] = heights[c, k] + slopes[c, piece] * (x - knots[c, k])
            wide[c] = x
            for k in range(r):
                wide[d + k] += x * directions[c, k]
        for term in range(len(stretch)):
            for c in range(d + r):
                out[i, term * (d + r) + c] = wide[c] * stretch[term, c]
    return out


@fused
def through_warp(z: Any, knots: Any, slopes: Any, by_rough: Any) -> tuple[Any, Any, Any]:
    """From a gradient by the warped columns, give those by z, by the knots and by the slopes.

    The rows lie between the first knot and the last. Where a row lies on a knot, the two move
    together, so either side's slope gives the same sum.
    """
    d, n_knots = knots.shape
    by_slope, by_knot, sums = np.zeros_like(slopes), np.zeros_like(knots), np.zeros_like(slopes)
    by_z = np.empty_like(z)
    for i in range(len(z)):
        for c in range(d):
            piece = 1
            for k in range(1, n_knots - 1):
                piece += z[i, c] > knots[c, k]
            sums[c, piece] += by_rough[i, c]
            by_slope[c, piece] += by_rough[i, c] * (z[i, c] - knots[c, piece - 1])
            by_z[i, c] = by_rough[i, c] * slopes[c, piece]
    for c in range(d):
        beyond = 0.0  # the sum over the rows past this piece, which it lifts by its whole height
        for piece in range(n_knots - 1, 0, -1):
            by_slope[c, piece] += beyond * (knots[c, piece] - knots[c, piece - 1])
            by_knot[c, piece] += beyond * slopes[c, piece]
            beyond += sums[c, piece]
            by_knot[c, piece - 1] -= beyond * slopes[c, piece]
    return by_z, by_knot, by_slope
