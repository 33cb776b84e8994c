"""What every posterior takes and gives.

From here on the targets are centred and divided by the signal's deviation, so that far from all
rows the function's variance is 1.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, cast

import numpy as np

from phimap.compute.backend import Array, Backend, backend_of
from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap
from phimap.gp.posteriors.fading import N_WINDOWS
from phimap.kernels.waves import Waves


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
    noise: Array  # (q,)  as a multiple of the settings' own: 1, unless each series has its own

    @classmethod
    def empty(cls, n_queries: int, n_targets: int, backend: Backend) -> "Moments":
        """Give arrays to be filled."""
        shape = (n_queries, n_targets, N_WINDOWS)
        mean, variance, own = map(backend.zeros, (shape[:2], shape[:1], shape[:1]))
        return cls(mean, variance, backend.zeros(shape) + 1, own, own + 1)

    def set_variances(self, which: Array | slice, rest: Array, root: Array, n_kernel: int) -> None:
        """Set variances to `rest` plus θ's share ``|root|²``, which starts with the kernel's."""
        xp, own, parts = backend_of(root).xp, root[:, :n_kernel], root[:, n_kernel:]
        self.kernel_variance[which] = xp.clip(rest, 0, None) + xp.vecdot(own, own)
        self.variance[which] = self.kernel_variance[which] + xp.vecdot(parts, parts)

    def put(self, which: np.ndarray | slice, values: "Moments") -> None:
        """Overwrite the moments of some queries."""
        for whole, part in zip(self, values, strict=True):
            whole[which] = part

    def take(self, which: np.ndarray) -> "Moments":
        """Give the moments of some queries."""
        return Moments(*(each[which] for each in self))

    def to_numpy(self) -> "Moments":
        """Bring the arrays to main memory."""
        return Moments(*map(backend_of(self.mean).to_numpy, self))


Errors: TypeAlias = Callable[[np.ndarray, Engine], np.ndarray]
"""From q queries to draws of their predictions' errors: (q, draws)."""


class Surrogate(Protocol):
    """A posterior of one target, made quick for a search that asks again and again."""

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the means and the variances: (2, members, q)."""

    def given(self, rows: list[Observed]) -> "Surrogate":
        """Condition each member on its own new rows."""


class Posterior(Protocol):
    """The function, given some rows. A posterior is never changed, so threads can share it."""

    @property
    def members(self) -> tuple["Member", ...]:
        """The posteriors of which this is the average: one for each draw of the settings."""

    @property
    def best(self) -> "Member":
        """The posterior under the best settings."""

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets that it has seen."""

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ: (m, t)."""

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own; without `variance`, only the means."""

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some training rows without itself. `places` number the stored ones."""

    def surrogate(self, engine: Engine) -> Surrogate:
        """Give the form of this posterior in which to search for rows to measure."""


class Member(Posterior, Protocol):
    """A posterior under one set of settings, whose errors are jointly normal."""

    @property
    def basis(self) -> FeatureMap:
        """φ, with its kernel."""

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Turn functions from the kernel's prior into draws of the predictions' errors."""


class OwnMember:
    """For a posterior that is no average."""

    @property
    def best(self) -> Member:
        """Itself."""
        return cast(Member, self)

    @property
    def members(self) -> tuple[Member, ...]:
        """Only itself."""
        return (self.best,)


class RowErrors:
    """Matheron's rule: for f from the prior, ``f - predictor(f(X) + ε)`` is a draw of the error."""

    def __init__(
        self,
        basis: FeatureMap,
        rows: Observed,
        waves: Waves,
        condition: Callable[[Observed], Member],
        rng: np.random.Generator,
        engine: Engine,
    ) -> None:
        self._waves, self._parts, self._effects = waves, basis.parts, basis.effects
        if basis.effects is not None:
            shape = len(basis.effects.deviations), waves.n_functions
            self._salts = rng.integers(2**64, size=shape, dtype=np.uint64)
        self._theta = rng.standard_normal((basis.parts.size, waves.n_functions))
        noise = np.sqrt(rows.noise)[:, None] * rng.standard_normal((len(rows.z), waves.n_functions))
        self._predictor = condition(rows._replace(Y=self._prior(rows.z, engine) + noise))

    def _prior(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        shared = self._waves(z, engine) + self._parts(z) @ self._theta
        return shared if self._effects is None else shared + self._effects.drawn(z, self._salts)

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the errors at some queries."""
        return self._prior(z, engine) - self._predictor.moments(z, engine, variance=False).mean


def left_out(Y: Array, noise: Array, alpha: Array, precisions: Array) -> tuple[Array, Array]:
    """Give the function's mean and variance at each row, without it, from ``C⁻¹y`` and ``C⁻¹``."""
    return Y - alpha / precisions[..., None], backend_of(Y).xp.clip(1 / precisions - noise, 0, None)


def deviance(whitened: Array, deviations: Array) -> Array:
    """Give ``-2 log N(y | 0, L Lᵀ)`` from ``L⁻¹y`` and the diagonal of L."""
    xp = backend_of(whitened).xp
    log_det = xp.sum(xp.log(2 * np.pi * deviations**2))
    return xp.sum(whitened * whitened) + whitened.shape[-1] * log_det
