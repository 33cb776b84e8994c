"""A kernel in time whose process is Markov, so that a Kalman filter can weigh its settings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.kernels.stationary import Stationary


@dataclass(frozen=True)
class Markov:
    """A sum of exponentials in the distance τ along a column of z, some of them times a cosine.

    ``k(τ) = Σⱼ variancesⱼ exp(-ratesⱼ τ) + exp(-drift_rate τ) Σₕ driftsₕ cos(frequenciesₕ τ)``. A
    damped slope is the difference of two exponentials, so a variance may be negative.
    """

    variances: np.ndarray  # (j,)
    rates: np.ndarray  # (j,)  the slowest first
    drifts: np.ndarray  # (h,)  the variances of the harmonics' drift
    frequencies: np.ndarray  # (h,)  in radians
    drift_rate: float
    column: int = 0

    # Like that kernel, it has no slope at a point.
    argument, names, n_terms = "matern12", ("matern12",), 1

    @property
    def variance(self) -> float:
        """``k(0)``."""
        return float(self.variances.sum() + self.drifts.sum())

    def scaled(self, factor: float) -> "Markov":
        """Give a multiple of this kernel."""
        return replace(self, variances=factor * self.variances, drifts=factor * self.drifts)

    def only(self, exponentials: np.ndarray | bool, drifts: np.ndarray | bool) -> "Markov":
        """Give the kernel of the terms that are marked."""
        return replace(self, variances=self.variances * exponentials, drifts=self.drifts * drifts)

    @cached_property
    def _exponentials(self) -> tuple[Stationary, Stationary]:
        level = Stationary(self.names * len(self.rates), self.variances, self.rates[:, None])
        return level, Stationary(self.names, np.ones(1), np.full((1, 1), self.drift_rate))

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""
        times = a[..., self.column, None], None if b is None else b[..., self.column, None]
        level, decay = self._exponentials
        values = level(*times)
        if len(self.drifts):
            waves = self._waves(a)
            values += decay(*times) * (waves @ (waves if b is None else self._waves(b)).mT)
        return values

    def _waves(self, z: Array) -> Array:
        backend = backend_of(z)
        xp, phases = backend.xp, z[..., self.column, None] * backend.constant(self.frequencies)
        sizes = xp.sqrt(backend.constant(self.drifts))
        return xp.concat([sizes * xp.cos(phases), sizes * xp.sin(phases)], axis=-1)

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""
        return backend_of(a).xp.full_like(a[..., 0], self.variance)

    def spectrum(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give random frequencies, spread evenly over the decades, with the variance at each."""

        def lines(variances: np.ndarray, rates: np.ndarray, n: int) -> tuple[np.ndarray, ...]:
            low, high = np.log([rates[0] / 100, 100 * self.rates.max()])
            at = np.exp(low + (high - low) * (np.arange(n) + rng.random(n)) / n)
            density = 2 / np.pi * (rates / (rates**2 + at[:, None] ** 2)) @ variances
            return at, np.maximum(density, 0) * at * (high - low) / n

        frequencies, variances = lines(self.variances, self.rates, count)
        apart, shares = lines(np.ones(1), np.full(1, self.drift_rate), count // 8)
        sides = self.frequencies[:, None] + np.r_[apart, -apart]
        shares = self.drifts[:, None] * np.r_[shares, shares] / 2
        return np.r_[frequencies, sides.ravel()], np.r_[variances, shares.ravel()]
