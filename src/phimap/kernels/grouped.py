"""Each group's own departure from a shared function, as a term of the kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas.util import hash_array
from scipy.special import ndtri

from phimap.compute.backend import Array, backend_of
from phimap.kernels.base import Kernel


@dataclass(frozen=True)
class GroupEffects:
    """The covariance ``1[g = g'] · ψᵀψ'``. A column of z holds g, and the next ones hold ψ."""

    column: int
    deviations: np.ndarray  # (v,)  by which those columns are multiplied

    def features(self, z: Array) -> Array:
        """Give ψ."""
        own = z[..., self.column + 1 : self.column + 1 + len(self.deviations)]
        return own * backend_of(z).constant(self.deviations)

    def __call__(self, a: Array, b: Array) -> Array:
        """Give the matrix between the rows of a and b, or a stack of them."""
        same = a[..., :, None, self.column] == b[..., None, :, self.column]
        return same * (self.features(a) @ self.features(b).mT)

    def without(self, z: np.ndarray) -> np.ndarray:
        """Give rows that belong to no group, so that only the shared function is left."""
        z = z.copy()
        z[:, self.column : self.column + 1 + len(self.deviations)] = 0
        return z

    def drawn(self, z: np.ndarray, salts: np.ndarray) -> np.ndarray:
        """Give draws from the prior, (n, count), from random integers of the shape (v, count).

        A group's weights come from a hash, so they are the same whenever it is asked for.
        """
        codes, total = z[:, self.column, None].copy().view(np.uint64), 0.0
        for psi, salt in zip(self.features(z).T, salts, strict=True):
            bits = hash_array((codes ^ salt).ravel()).reshape(len(z), -1) >> np.uint64(12)
            total = total + psi[:, None] * ndtri((bits + 0.5) / 2**52)
        return np.asarray(total)


@dataclass(frozen=True)
class Grouped:
    """A shared kernel, plus the groups' effects."""

    shared: Kernel
    effects: GroupEffects

    @property
    def argument(self) -> Any:
        """The shared kernel's."""
        return self.shared.argument

    @property
    def n_terms(self) -> int:
        """The shared kernel's."""
        return self.shared.n_terms

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""
        return self.shared(a, b) + self.effects(a, a if b is None else b)

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""
        psi = self.effects.features(a)
        return self.shared.diagonal(a) + backend_of(a).xp.vecdot(psi, psi)

    def scaled(self, factor: float) -> "Grouped":
        """Give a multiple of this kernel."""
        effects = GroupEffects(self.effects.column, factor**0.5 * self.effects.deviations)
        return Grouped(self.shared.scaled(factor), effects)
