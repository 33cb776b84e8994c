"""Sums of terms, each a function of the distance within a span of some embedded columns."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root

from phimap.compute import small
from phimap.compute.backend import Array, backend_of
from phimap.compute.blas import mirror
from phimap.kernels import fused
from phimap.kernels.fused import MANHATTAN, QUADRATIC, RBF


class Terms(NamedTuple):
    """Terms that follow each other may share a span. Otherwise the spans do not overlap."""

    orders: np.ndarray  # (k,)  2ν for a Matérn kernel, or one of the codes in `fused`
    weights: np.ndarray  # (k,)  their variances
    spans: np.ndarray  # (k, 2)  the first of each one's columns, and one past the last


def profile(order: int, distance: Array) -> tuple[Array, Array]:
    """Give a term's values and slopes at Manhattan distances, or else at squared Euclidean ones.

    The slope is minus the derivative by a Manhattan distance, and twice that by a squared one.
    """
    xp = backend_of(distance).xp
    if order == QUADRATIC:
        return (1 + distance) ** -2, 4 * (1 + distance) ** -3
    if order in (RBF, MANHATTAN):
        decay = xp.exp(-distance / (2 if order == RBF else 1))
        return decay, decay
    r = xp.sqrt(int(order) * distance)
    decay = xp.exp(-r)
    if order == 1:  # Its slope is unbounded at 0, where it multiplies a gap of 0.
        return decay, xp.where(r > 1e-7, decay / xp.clip(r, 1e-7, None), 0.0)
    if order == 3:
        return (1 + r) * decay, 3 * decay
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay


def _distances(order: int, a: Array, b: Array) -> Array:
    if order != MANHATTAN:
        return backend_of(a).squared_distances(a, b)
    return sum(abs(a[..., :, None, c] - b[..., None, :, c]) for c in range(a.shape[-1]))


@singledispatch
def values(a: Array, b: Array | None, terms: Terms) -> Array:
    """Give the matrix between embedded rows a and b, or a and itself; or a stack of them."""
    b = a if b is None else b
    return sum(
        float(weight) * profile(order, _distances(order, a[..., i:j], b[..., i:j]))[0]
        for order, weight, (i, j) in zip(*terms, strict=True)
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
def gradients(a: Array, W: Array, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Give the gradients of ``½ Σ W ∘ values(a)``, by the weights' logarithms and by a.

    W is symmetric. Equal values of a column may pull each other either way under the Manhattan
    distance. Those pulls cancel in any setting, since it moves both values alike.
    """
    backend, by_weight = backend_of(a), []
    xp, by_row = backend.xp, backend.xp.zeros_like(a)
    for order, weight, (i, j) in zip(*terms, strict=True):
        value, slope = profile(order, _distances(order, a[:, i:j], a[:, i:j]))
        by_weight.append(float(weight) / 2 * xp.sum(W * value))
        gaps = a[:, None, i:j] - a[:, i:j]
        pulls = (float(weight) * W * slope)[:, None]
        by_row[:, i:j] -= (pulls @ (xp.sign(gaps) if order == MANHATTAN else gaps))[:, 0]
    return backend.to_numpy(xp.stack(by_weight)), backend.to_numpy(by_row)


@gradients.register(np.ndarray)
def _fused_gradients(a: np.ndarray, W: np.ndarray, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    return fused.gradients(*terms, np.ascontiguousarray(a), np.ascontiguousarray(W))


def matching_stretch(terms: Terms, stretch: np.ndarray, value: float) -> np.ndarray:
    """Give, for each column, the inverse of the step along it at which the sum falls to `value`.

    `stretch` has each term's inverse length scales: (k, d). The result is in the units in which a
    step of 1 would do that to terms of unit length scales.
    """
    shares = terms.weights / terms.weights.sum()
    wanted = np.clip(value / terms.weights.sum(), 0.05, 1 - 1e-8)

    def excess(log_step: np.ndarray, *own: np.ndarray) -> np.ndarray:
        steps = zip(terms.orders, np.array(own) * np.exp(log_step), strict=True)
        each = [profile(k, step if k == MANHATTAN else step**2)[0] for k, step in steps]
        return shares @ each - wanted

    with_unit = np.column_stack([stretch, np.ones(len(stretch))])
    log_steps = find_root(excess, (-50, 50), args=tuple(with_unit), tolerances={"xatol": 1e-9}).x
    return np.exp(log_steps[-1] - log_steps[:-1])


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
