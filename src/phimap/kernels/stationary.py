"""The RBF and Matérn kernels, and sums of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.kernels.fused import RBF
from phimap.kernels.terms import TermKernel, Terms

ORDERS = {"matern12": 1, "matern32": 3, "matern52": 5, "rbf": RBF}
"""The named kernels, from rough to smooth, with 2ν of the Matérn ones."""


@dataclass(frozen=True)
class Stationary(TermKernel):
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
    def terms(self) -> Terms:
        """Each term has its own copy of the columns."""
        spans = self.stretch.shape[1] * (np.arange(self.n_terms)[:, None] + [0, 0, 1])
        return Terms(np.array([ORDERS[name] for name in self.names]), self.weights, spans)

    def embed(self, z: Array) -> Array:
        """Give the rows times each term's stretch, side by side."""
        backend = backend_of(z)
        stretch = backend.xp.astype(backend.constant(self.stretch), z.dtype, copy=False)
        copies = z[..., None, : stretch.shape[1]] * stretch
        return copies.reshape(*z.shape[:-1], self.stretch.size)

    def scaled(self, factor: float) -> "Stationary":
        """Give a multiple of this kernel."""
        return replace(self, weights=factor * self.weights)
