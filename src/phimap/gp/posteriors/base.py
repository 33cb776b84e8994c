"""What every posterior takes and gives.

From here on the targets are centred and divided by the signal's deviation, so that far from all
rows the function's variance is 1.
"""

from typing import NamedTuple, Protocol

import numpy as np

from phimap.compute.backend import Array, Backend, backend_of
from phimap.compute.engine import Engine
from phimap.gp.posteriors.fading import N_WINDOWS


class Observed(NamedTuple):
    """Training rows as a posterior sees them, or a stack of such blocks."""

    z: Array  # (n, d)
    Y: Array  # (n, t)
    noise: Array  # (n,)

    def take(self, which: Array | slice) -> "Observed":
        """Give some of the rows."""
        return Observed(*(part[which] for part in self))

    def join(self, *others: "Observed") -> "Observed":
        """Give these rows followed by others."""
        return Observed(*map(np.concatenate, zip(self, *others, strict=True)))


class Moments(NamedTuple):
    """What a posterior says of the function at q queries."""

    mean: Array  # (q, t)
    variance: Array  # (q,)
    local_errors: Array  # (q, t, windows)  from `average_errors`
    kernel_variance: Array  # (q,)  what the variance would be if the parts' weights were known

    @classmethod
    def empty(cls, n_queries: int, n_targets: int, backend: Backend) -> "Moments":
        """Give arrays to be filled."""
        shape = (n_queries, n_targets, N_WINDOWS)
        mean, variance, own = map(backend.zeros, (shape[:2], shape[:1], shape[:1]))
        return cls(mean, variance, backend.zeros(shape) + 1, own)

    def set_variances(self, which: Array | slice, rest: Array, root: Array, n_kernel: int) -> None:
        """Set variances to `rest` plus θ's share ``|root|²``, which starts with the kernel's."""
        xp, own, parts = backend_of(root).xp, root[:, :n_kernel], root[:, n_kernel:]
        self.kernel_variance[which] = xp.clip(rest, 0, None) + xp.vecdot(own, own)
        self.variance[which] = self.kernel_variance[which] + xp.vecdot(parts, parts)

    def to_numpy(self) -> "Moments":
        """Bring the arrays to main memory."""
        return Moments(*map(backend_of(self.mean).to_numpy, self))


class Posterior(Protocol):
    """The function, given some rows. A posterior is never changed, so threads can share it."""

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets that it has seen."""

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ: (m, t)."""

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own; without `variance`, only the means."""

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""


def left_out(Y: Array, noise: Array, alpha: Array, precisions: Array) -> tuple[Array, Array]:
    """Give the function's mean and variance at each row, without it, from ``C⁻¹y`` and ``C⁻¹``."""
    return Y - alpha / precisions[..., None], backend_of(Y).xp.clip(1 / precisions - noise, 0, None)


def deviance(whitened: Array, deviations: Array) -> Array:
    """Give ``-2 log N(y | 0, L Lᵀ)`` from ``L⁻¹y`` and the diagonal of L."""
    xp = backend_of(whitened).xp
    log_det = xp.sum(xp.log(2 * np.pi * deviations**2))
    return xp.sum(whitened * whitened) + whitened.shape[-1] * log_det
