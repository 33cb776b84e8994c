"""The RBF and Matérn kernels, and sums of one of them at several scales."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import Array, backend_of, squared_distances
from phimap.compute.blas import mirror
from phimap.kernels.base import Derivatives
from phimap.kernels.fused import add_term

ORDERS = {"matern12": 1, "matern32": 3, "matern52": 5, "rbf": 0}
"""The named kernels, from rough to smooth, with 2ν of the Matérn ones."""


def profile(name: str, a: Array, b: Array) -> tuple[Array, Array]:
    """Give the kernel's values between two sets of rows, and its slopes ``-2 dk/d|a - b|²``."""
    xp = backend_of(a).xp
    squared = squared_distances(a, b)
    if name == "rbf":
        values = xp.exp(-squared / 2)
        return values, values
    r = xp.sqrt(ORDERS[name] * squared)
    decay = xp.exp(-r)
    if name == "matern12":  # its slope is unbounded at 0, where no scale can move it
        return decay, xp.where(r > 1e-7, decay / xp.clip(r, 1e-7, None), 0.0)
    if name == "matern32":
        return (1 + r) * decay, 3 * decay
    return (1 + r + r**2 / 3) * decay, 5 / 3 * (1 + r) * decay


@dataclass(frozen=True)
class Stationary:
    """``k(z, z') = Σₜ weightsₜ · profile(|stretchₜ ∘ (z - z')|)``."""

    name: str
    weights: np.ndarray  # (terms,)
    stretch: np.ndarray  # (terms, d)  inverse length scales

    @classmethod
    def plain(cls, name: str, n_columns: int) -> "Stationary":
        """Give the kernel of unit variance and unit length scales."""
        return cls(name, np.ones(1), np.ones((1, n_columns)))

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; for tensors, a stack."""
        backend = backend_of(a)
        other = a if b is None else b
        out = backend.xp.zeros((*a.shape[:-1], other.shape[-2]), dtype=a.dtype, device=a.device)
        for weight, stretch in zip(self.weights, self.stretch, strict=True):
            stretch = backend.xp.asarray(stretch, dtype=a.dtype, device=a.device)
            if backend.has_fused_kernels:
                rows = np.multiply(a, stretch, order="C")
                columns = np.multiply(other.T, stretch[:, None], order="C")
                add_term(ORDERS[self.name], weight, rows, columns, b is None, out, out[:0])
            else:
                out += weight * profile(self.name, a * stretch, other * stretch)[0]
        if b is None and backend.has_fused_kernels:
            mirror(out)
        return out

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""
        return backend_of(a).xp.full_like(a[:, 0], self.weights.sum())

    def matching_stretch(self, value: float) -> np.ndarray:
        """Give the stretch of the single term that falls to `value` as fast along each column."""
        total = self.weights.sum()
        share = np.clip(value / total, 0.05, 1 - 1e-8)
        # One more column, of unit stretch in every term, stands for the single term.
        stretch = np.column_stack([self.stretch, np.ones(len(self.weights))])
        low, high = np.full(stretch.shape[1], -50.0), np.full(stretch.shape[1], 50.0)
        for _ in range(50):
            middle = (low + high) / 2
            gaps = (stretch * np.exp(middle)).reshape(-1, 1)
            values = profile(self.name, gaps, np.zeros((1, 1)))[0].reshape(stretch.shape)
            short = self.weights @ values > share * total
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.exp(low[-1] - low[:-1])

    def linearise(self, rows: Array) -> tuple[Array, Derivatives]:
        """Give the rows' matrix, and its derivatives by each term's log weight and log stretch."""
        backend = backend_of(rows)
        scaled = [(rows - rows[0]) * backend.asarray(stretch) for stretch in self.stretch]
        terms = [self._term(w, z) for w, z in zip(self.weights, scaled, strict=True)]

        def derivatives(W: Array, alpha: Array) -> tuple[Array, Array]:
            parts = [
                _term_derivatives(z, *term, W, alpha) for z, term in zip(scaled, terms, strict=True)
            ]
            traces, products = zip(*parts, strict=True)
            return backend.xp.concat(traces), backend.xp.concat(products, axis=2)

        return sum((values for values, _ in terms[1:]), terms[0][0]), derivatives

    def input_gradients(self, rows: Array, alpha: Array) -> Array:
        """Give the gradient of ``Σᵢ αᵢ k(·, rowsᵢ)`` at the rows, for each α: (t, n, d)."""
        backend, total = backend_of(rows), 0
        for weight, stretch in zip(self.weights, map(backend.asarray, self.stretch), strict=True):
            z = (rows - rows[0]) * stretch
            slopes, each = self._term(weight, z)[1], alpha.T[:, :, None]
            total = total + (slopes @ (each * z) - (slopes @ each) * z) * stretch
        return total

    def _term(self, weight: float, z: Array) -> tuple[Array, Array]:
        if not backend_of(z).has_fused_kernels:
            values, slopes = profile(self.name, z, z)
            return weight * values, weight * slopes
        values, slopes = np.zeros((len(z), len(z))), np.empty((len(z), len(z)))
        z = np.ascontiguousarray(z)
        add_term(ORDERS[self.name], weight, z, z.T.copy(), True, values, slopes)
        mirror(values)
        mirror(slopes)
        return values, slopes


def _term_derivatives(
    z: Array, values: Array, slopes: Array, W: Array, alpha: Array
) -> tuple[Array, Array]:
    """Use ``∂K/∂log stretchⱼ = -slopes ∘ (zⱼ - zⱼ')²``, with the square expanded into products."""
    xp = backend_of(z).xp
    n, d = z.shape
    powers = xp.concat([xp.ones_like(z[:, :1]), z, z * z], axis=1)
    sums = (W * slopes) @ powers[:, : d + 1]
    by_stretch = 2 * xp.sum(z * (sums[:, 1:] - z * sums[:, :1]), axis=0)
    by_weight = xp.reshape(W, (1, n * n)) @ xp.reshape(values, (n * n,))

    moments = slopes @ (alpha.T[:, :, None] * powers)
    moved = z * (2 * moments[:, :, 1 : d + 1] - z * moments[:, :, :1]) - moments[:, :, d + 1 :]
    products = xp.concat([(values @ alpha).T[:, :, None], moved], axis=2)
    return xp.concat([by_weight, by_stretch]), products
