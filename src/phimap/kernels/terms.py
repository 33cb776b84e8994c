"""Sums of terms, each a function of the distance within a span of some embedded columns."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from phimap.compute import small
from phimap.compute.backend import Array, backend_of
from phimap.compute.blas import mirror
from phimap.kernels import fused
from phimap.kernels.fused import QUADRATIC, RBF


class Terms(NamedTuple):
    """Each term is a function of the squared distance, plus twice a Manhattan distance.

    A span's first columns count for the latter. Only an RBF term may have any, and it is then
    multiplied by ``exp(-‖·‖₁)``.
    """

    orders: np.ndarray  # (k,)  2ν for a Matérn kernel, or one of the codes in `fused`
    weights: np.ndarray  # (k,)  their variances
    spans: np.ndarray  # (k, 3)  each one's first column, its first Euclidean one, and the end

    @property
    def are_rough(self) -> np.ndarray:
        """For each term, whether its functions have no slope at a point."""
        return (self.orders == 1) | (self.spans[:, 0] < self.spans[:, 1])


def profile(order: int, distance: Array) -> tuple[Array, Array]:
    """Give a term's values, and its slopes: minus twice their derivative by the distance."""
    xp = backend_of(distance).xp
    if order == QUADRATIC:
        return (1 + distance) ** -2, 4 * (1 + distance) ** -3
    if order == RBF:
        decay = xp.exp(-distance / 2)
        return decay, decay
    r = xp.sqrt(int(order) * distance)
    decay = xp.exp(-r)
    if order == 1:  # Its slope is unbounded at 0, where it multiplies a gap of 0.
        return decay, decay * (r > 1e-7) / xp.clip(r, 1e-7, None)
    if order == 3:
        return (1 + r) * decay, 3 * decay
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay


def _distances(a: Array, b: Array, span: np.ndarray) -> Array:
    start, middle, stop = span
    rough = sum(abs(a[..., :, None, c] - b[..., None, :, c]) for c in range(start, middle))
    return 2 * rough + backend_of(a).squared_distances(a[..., middle:stop], b[..., middle:stop])


@singledispatch
def values(a: Array, b: Array | None, terms: Terms) -> Array:
    """Give the matrix between embedded rows a and b, or a and itself; or a stack of them."""
    b = a if b is None else b
    return sum(
        profile(order, _distances(a, b, span))[0] * weight
        for order, weight, span in zip(*terms, strict=True)
    )


@values.register(np.ndarray)
def _fused_values(a: np.ndarray, b: np.ndarray | None, terms: Terms) -> np.ndarray:
    other, shape = (a, small.UPPER) if b is None else (b, small.FULL)
    out = np.empty((*a.shape[:-1], other.shape[-2]), a.dtype)
    # A copy is always writable and in order, which spares Numba a compilation for each kind.
    stacks = [np.require(each, a.dtype, ["C", "W"]) for each in (a, other)] + [out]
    stacks = stacks if a.ndim == 3 else [each[None] for each in stacks]
    fused.fill_stack(*terms, *stacks, shape)
    for block in stacks[2] if b is None else ():
        mirror(block.T)
    return out


@singledispatch
def gradients(a: Array, W: Array, terms: Terms) -> tuple[Array, Array]:
    """Give the gradients of ``½ Σ W ∘ values(a)``, by the weights' logarithms and by a.

    W is symmetric. Equal values of a column may pull each other either way under the Manhattan
    distance. Those pulls cancel in any setting, since it moves both values alike.
    """
    xp = backend_of(a).xp
    by_weight, by_row = [], xp.zeros_like(a)
    for order, weight, span in zip(*terms, strict=True):
        (i, middle, j), (value, slope) = span, profile(order, _distances(a, a, span))
        by_weight.append(xp.sum(W * value) * weight / 2)
        gaps = a[:, None, i:j] - a[:, i:j]
        # The array API's `sign` would wait for the device, to look for NaN.
        rough = gaps[..., : middle - i]
        rough[...] = 1.0 * (rough > 0) - 1.0 * (rough < 0)
        by_row[:, i:j] -= ((W * slope * weight)[:, None] @ gaps)[:, 0]
    return xp.stack(by_weight), by_row


@gradients.register(np.ndarray)
def _fused_gradients(a: np.ndarray, W: np.ndarray, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    return fused.gradients(*terms, np.ascontiguousarray(a), np.ascontiguousarray(W))


class TermKernel:
    """A kernel that embeds its rows and then sums terms. Subclasses say how."""

    weights: np.ndarray

    @property
    def terms(self) -> Terms:
        """The terms, over the embedded columns."""
        raise NotImplementedError

    def embed(self, z: Array) -> Array:
        """Give the columns in which the terms measure distance. It ignores any carried ones."""
        raise NotImplementedError

    @property
    def n_terms(self) -> int:
        """The number of terms."""
        return len(self.weights)

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""
        return values(self.embed(a), None if b is None else self.embed(b), self.terms)

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""
        return backend_of(a).xp.full_like(a[..., 0], self.weights.sum())
