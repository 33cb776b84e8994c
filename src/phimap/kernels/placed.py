"""The rich kernel, with terms in the plain distance between places."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.kernels.rich import Rich
from phimap.kernels.terms import TermKernel, Terms

ORDERS = np.array([1, 1, 1, 3, 3])
"""Three rough terms and two smooth ones, as 2ν."""


def place_terms(variances: np.ndarray, k: int, start: int = 0) -> Terms:
    """Give the terms, each on its own k embedded columns."""
    firsts = start + k * np.arange(len(ORDERS))
    return Terms(ORDERS, variances, np.c_[firsts, firsts, firsts + k])


@dataclass(frozen=True)
class Placed(TermKernel):
    """The place has k columns of z, after those that the rich kernel sees."""

    rich: Rich
    variances: np.ndarray  # (5,)
    stretch: np.ndarray  # (k, 5·k)  each term's own linear map of those columns

    @cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        """The variances of all the terms."""
        return np.r_[self.rich.weights, self.variances]

    @property
    def argument(self) -> str:
        """The named kernel that is most like the term with the most variance."""
        if self.rich.weights.max() > self.variances.max():
            return self.rich.argument
        return f"matern{ORDERS[self.variances.argmax()]}2"

    @cached_property
    def terms(self) -> Terms:
        """The rich kernel's come first."""
        own = place_terms(self.variances, len(self.stretch), self.rich.terms.spans.max())
        return Terms(*map(np.concatenate, zip(self.rich.terms, own, strict=True)))

    def embed(self, z: Array) -> Array:
        """Give the columns in which the terms measure distance."""
        backend, first = backend_of(z), self.rich.stretch.shape[1]
        stretch = backend.xp.astype(backend.constant(self.stretch), z.dtype)
        own = z[..., first : first + len(stretch)] @ stretch
        return backend.xp.concat([self.rich.embed(z), own], axis=-1)

    def scaled(self, factor: float) -> "Placed":
        """Give a multiple of this kernel."""
        return replace(self, rich=self.rich.scaled(factor), variances=factor * self.variances)
