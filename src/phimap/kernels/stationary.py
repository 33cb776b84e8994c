"""The RBF and Matérn kernels, and sums of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np
from scipy.optimize.elementwise import find_root

from phimap.compute import small
from phimap.compute.backend import Array, backend_of, diagonal
from phimap.compute.blas import mirror
from phimap.kernels import fused
from phimap.kernels.base import Derivative, Derivatives

ORDERS = {"matern12": 1, "matern32": 3, "matern52": 5, "rbf": 0}
"""The named kernels, from rough to smooth, with 2ν of the Matérn ones."""

_NEIGHBOURHOOD = 32  # rows


def profile(name: str, squared: Array) -> Array:
    """Give the kernel's values at squared distances."""
    xp = backend_of(squared).xp
    if name == "rbf":
        return xp.exp(-0.5 * squared)
    r = xp.sqrt(ORDERS[name] * squared)
    decay = xp.exp(-r)
    if name == "matern12":
        return decay
    return (1 + r) * decay if name == "matern32" else (1 + r + r * r / 3) * decay


def slope(name: str, squared: Array) -> Array:
    """Give ``-2 dk/d|a - b|²`` at squared distances."""
    xp = backend_of(squared).xp
    if name == "rbf":
        return xp.exp(-0.5 * squared)
    r = xp.sqrt(ORDERS[name] * squared)
    decay = xp.exp(-r)
    if name == "matern12":  # it is unbounded at 0, where no scale can move it
        return xp.where(r > 1e-7, decay / xp.clip(r, 1e-7, None), 0.0)
    return 3 * decay if name == "matern32" else 5 / 3 * (1 + r) * decay


@dataclass(frozen=True)
class Stationary:
    """``k(z, z') = Σₜ weightsₜ · profileₜ(|stretchₜ ∘ (z - z')|)``."""

    names: tuple[str, ...]  # each term's kind
    weights: np.ndarray  # (terms,)
    stretch: np.ndarray  # (terms, d)  inverse length scales

    @classmethod
    def plain(cls, name: str, n_columns: int) -> "Stationary":
        """Give the kernel of unit variance and unit length scales."""
        return cls((name,), np.ones(1), np.ones((1, n_columns)))

    @property
    def argument(self) -> str:
        """The ``kernel`` argument that asks for the kind of the term with the most variance."""
        return self.names[self.weights.argmax()]

    @cached_property
    def orders(self) -> np.ndarray:
        """Each term's entry in `ORDERS`."""
        return np.array([ORDERS[name] for name in self.names])

    @property
    def n_terms(self) -> int:
        """The number of terms, each with its own length scales."""
        return len(self.weights)

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""
        return values(a, b, self)

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""
        return backend_of(a).xp.full_like(a[..., 0], self.weights.sum())

    def padded(self, n_columns: int) -> "Stationary":
        """Give this kernel for rows with so many more columns, which are too small to matter."""
        wider = np.pad(self.stretch, ((0, 0), (0, n_columns)), constant_values=1)
        return Stationary(self.names, self.weights, wider)

    def metric(self, X: np.ndarray, inputs: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Give the stretch under which distance in ``inputs(X)`` tells how far the kernel falls."""
        if self.n_terms == 1:
            return self.stretch[0]
        # A sum of terms has no single length scale. Match one where it matters, at the distance of
        # a typical row's farthest neighbour.
        thin = -(-len(X) // 8192)
        u = inputs(X[::thin])
        rank = min(max(_NEIGHBOURHOOD // thin, 1), len(u) - 1)
        edge = -np.partition(-self(u[:: -(-len(u) // 64)], u), rank)[:, rank].mean()
        return self.matching_stretch(edge)

    def matching_stretch(self, value: float) -> np.ndarray:
        """Give the stretch of the single term that falls to `value` as fast along each column."""
        shares = self.weights / self.weights.sum()
        wanted = np.clip(value / self.weights.sum(), 0.05, 1 - 1e-8)
        # One more column, of unit stretch in every term, stands for the single term.
        stretch = np.column_stack([self.stretch, np.ones(self.n_terms)])

        def excess(log_gap: np.ndarray, *terms: np.ndarray) -> np.ndarray:
            squared = (np.array(terms) * np.exp(log_gap)) ** 2
            return shares @ list(map(profile, self.names, squared)) - wanted

        log_gaps = find_root(excess, (-50, 50), args=tuple(stretch)).x
        return np.exp(log_gaps[-1] - log_gaps[:-1])

    def normalised(self, X: np.ndarray, metric: np.ndarray) -> tuple["Stationary", float]:
        """Give this kernel on rows stretched by `metric` and with variance 1, and its variance."""
        variance = self.weights.sum()
        return Stationary(self.names, self.weights / variance, self.stretch / metric), variance

    def linearise(self, rows: Array) -> tuple[Array, Derivatives]:
        """Give a stack's matrices, and their derivatives by log "weights" and log "stretch"."""
        xp, terms = backend_of(rows).xp, self._terms(rows)

        def derivatives(W: Array, alpha: Array) -> dict[str, Derivative]:
            by_term = [_term_derivatives(*term, W, alpha) for term in terms]
            return {
                name: Derivative(*(xp.concat(part, axis=-1) for part in zip(*each, strict=True)))
                for name, *each in zip(("weights", "stretch"), *by_term, strict=True)
            }

        return sum((own for _, own, _ in terms[1:]), terms[0][1]), derivatives

    def input_gradients(self, rows: Array, alpha: Array) -> Array:
        """Give the gradient of ``Σᵢ αᵢ k(·, rowsᵢ)`` at a stack's rows: (b, t, n, d)."""
        total, each = 0, alpha.mT[..., None]
        stretches = backend_of(rows).constant(self.stretch)
        for (z, _, slopes), stretch in zip(self._terms(rows), stretches, strict=True):
            z, slopes = z[:, None], slopes[:, None]
            total = total + (slopes @ (each * z) - (slopes @ each) * z) * stretch
        return total

    def _terms(self, rows: Array) -> list[tuple[Array, Array, Array]]:
        """Give each term's scaled rows, values and slopes."""
        backend = backend_of(rows)
        stretch = backend.xp.astype(backend.constant(self.stretch), rows.dtype, copy=False)
        scaled = (rows - rows[:, :1]) * stretch[:, None, None]
        each = zip(scaled, self.names, self.weights, strict=True)
        terms = [(z, *values_and_slopes(z, name, weight)) for z, name, weight in each]
        for _, _, slopes in terms:
            diagonal(slopes)[...] = 0  # they multiply gaps of 0, and would add only rounding
        return terms


def _term_derivatives(
    z: Array, values: Array, slopes: Array, W: Array, alpha: Array
) -> tuple[Derivative, Derivative]:
    """Use ``∂K/∂log stretchⱼ = -slopes ∘ (zⱼ - zⱼ')²``, with the square expanded into products."""
    xp = backend_of(z).xp
    b, _, d = z.shape
    flat_trace = xp.vecdot(W.reshape(b, -1), values.reshape(b, -1))
    by_weight = Derivative(flat_trace[:, None], (values @ alpha).mT[..., None])

    powers = xp.concat([xp.ones_like(z[..., :1]), z, z * z], axis=-1)
    sums = (W * slopes) @ powers[..., : d + 1]
    traces = 2 * xp.sum(z * (sums[..., 1:] - z * sums[..., :1]), axis=1)
    z, moments = z[:, None], slopes[:, None] @ (alpha.mT[..., None] * powers[:, None])
    products = z * (2 * moments[..., 1 : d + 1] - z * moments[..., :1]) - moments[..., d + 1 :]
    return by_weight, Derivative(traces, products)


@singledispatch
def values(a: Array, b: Array | None, kernel: Stationary) -> Array:
    """Give a kernel's values between the rows of a and b, or of two stacks."""
    backend, b = backend_of(a), a if b is None else b
    stretches = backend.xp.astype(backend.constant(kernel.stretch), a.dtype, copy=False)
    first, *rest = (
        float(weight) * profile(name, backend.squared_distances(a * stretch, b * stretch))
        for name, weight, stretch in zip(kernel.names, kernel.weights, stretches, strict=True)
    )
    return sum(rest, first)


@values.register(np.ndarray)
def _fused_values(a: np.ndarray, b: np.ndarray | None, kernel: Stationary) -> np.ndarray:
    other, shape = (a, small.UPPER) if b is None else (b, small.FULL)
    out = np.empty((*a.shape[:-1], other.shape[-2]), a.dtype)
    terms = kernel.orders, kernel.weights, np.array(kernel.stretch, a.dtype, order="C")
    # A copy is always writable and in order, which spares Numba a compilation for each kind.
    stacks = [np.require(each, a.dtype, ["C", "W"]) for each in (a, other)] + [out]
    stacks = stacks if a.ndim == 3 else [each[None] for each in stacks]
    fused.fill_stack(*terms, *stacks, shape)
    for block in stacks[2] if b is None else ():
        mirror(block.T)
    return out


@singledispatch
def values_and_slopes(z: Array, name: str, weight: float) -> tuple[Array, Array]:
    """Give one term's values and slopes among the rows of each block of a stack."""
    squared = backend_of(z).squared_distances(z, z)
    return float(weight) * profile(name, squared), float(weight) * slope(name, squared)


@values_and_slopes.register(np.ndarray)
def _fused_values_and_slopes(z: np.ndarray, name: str, weight: float) -> tuple[Array, Array]:
    out = np.empty((2, *z.shape[:2], z.shape[1]), z.dtype)
    for rows, own, slopes in zip(np.ascontiguousarray(z), *out, strict=True):
        fused.values_and_slopes(ORDERS[name], weight, rows, own, slopes)
    return out[0], out[1]
