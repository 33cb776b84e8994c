"""The posterior of the weights θ, and the predictions that need nothing else.

From here on the targets are centred and divided by the signal's deviation, so ``k(z, z) = 1``.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.features.base import Basis, residual_matrix, residual_variance
from phimap.gp.factor import add_to_diagonal, factorise

WITNESSES = 48
"""How many of a query's nearest rows lend it their standardised leave-one-out errors."""

_WINDOWS = np.exp(-np.arange(WITNESSES)[:, None] / [1.0, 3.0, 10.0, 40.0])
N_WINDOWS = _WINDOWS.shape[1]


class Observed(NamedTuple):
    """Training rows, as a posterior sees them."""

    z: np.ndarray  # (n, d)
    Y: np.ndarray  # (n, t)
    noise: np.ndarray  # (n,)

    def take(self, which: np.ndarray | slice) -> "Observed":
        """Give some of the rows."""
        return Observed(*(part[which] for part in self))

    def join(self, *others: "Observed") -> "Observed":
        """Give these rows followed by others."""
        return Observed(*map(np.concatenate, zip(self, *others, strict=True)))


class Moments(NamedTuple):
    """What a posterior says of the function at q queries."""

    mean: np.ndarray  # (q, t)
    variance: np.ndarray  # (q,)
    surprise: np.ndarray  # (q, t, windows)  the nearest rows' squared errors, from `summarise`

    @classmethod
    def empty(cls, n_queries: int, n_targets: int) -> "Moments":
        """Give arrays to be filled."""
        shape = (n_queries, n_targets, N_WINDOWS)
        return cls(np.empty(shape[:2]), np.zeros(n_queries), np.ones(shape))


def summarise(errors: np.ndarray) -> np.ndarray:
    """Average squared errors (q, nearest first, t) over windows of growing width: (q, t, w)."""
    windows = _WINDOWS[: errors.shape[1]]
    return errors.transpose(0, 2, 1) @ (windows / windows.sum(axis=0))


@dataclass(frozen=True)
class Evidence:
    """Sums over rows that settle θ. Those of separate blocks add up."""

    precision: np.ndarray  # (m, m)  Φᵀ R⁻¹ Φ
    shift: np.ndarray  # (m, t)  Φᵀ R⁻¹ y
    deviance: float  # -2 log N(y | 0, R), over all targets

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.precision + other.precision,
            self.shift + other.shift,
            self.deviance + other.deviance,
        )


def deviance(whitened: Array, deviations: Array) -> float:
    """Give ``-2 log N(y | 0, L Lᵀ)`` from ``L⁻¹y`` and the diagonal of L."""
    xp = backend_of(whitened).xp
    log_det = xp.sum(xp.log(2 * np.pi * deviations**2))
    return float(xp.sum(whitened * whitened) + whitened.shape[1] * log_det)


def block_evidence(basis: Basis, z: Array, Y: Array, noise: Array, *, corrected: bool) -> Evidence:
    """Sum one block, with ``R = r(z, z) + noise`` if `corrected` and the noise alone if not."""
    backend = backend_of(z)
    phi = basis(z)
    if corrected:
        lower = factorise(add_to_diagonal(residual_matrix(basis.kernel, z, phi), noise))
        phi, Y = backend.solve_lower(lower, phi), backend.solve_lower(lower, Y)
        deviations = lower.diagonal()
    else:
        deviations = backend.xp.sqrt(noise)
        phi, Y = phi / deviations[:, None], Y / deviations[:, None]
    precision, shift = backend.to_numpy(backend.gram(phi)), backend.to_numpy(phi.T @ Y)
    return Evidence(precision, shift, deviance(Y, deviations))


def gather_evidence(basis: Basis, rows: Observed, engine: Engine, *, corrected: bool) -> Evidence:
    """Sum over all rows. The correction works within blocks of near rows."""

    def one(block: np.ndarray) -> Evidence:
        parts = map(engine.backend.asarray, rows.take(block))
        return block_evidence(basis, *parts, corrected=corrected)

    if corrected:
        blocks = split_rows(rows.z, min(max(basis.size, 512), 1024))
    else:
        blocks = [np.r_[part] for part in engine.slices(len(rows.z), 32 * basis.size, 2048)]
    sums = engine.map(one, blocks, "Fitting")
    return sum(sums, next(sums))


@dataclass(frozen=True)
class Weights:
    """``θ ~ N(mean, A⁻¹)`` with ``A = I + Φᵀ R⁻¹ Φ``."""

    mean: np.ndarray  # (m, t)
    lower: np.ndarray  # (m, m)  Cholesky factor of A
    evidence: Evidence

    @classmethod
    def of(cls, evidence: Evidence) -> "Weights":
        """Combine the evidence with the prior ``θ ~ N(0, I)``."""
        backend = backend_of(evidence.precision)
        lower = factorise(evidence.precision + np.eye(len(evidence.precision)))
        half = backend.solve_lower(lower, evidence.shift)
        return cls(backend.solve_lower(lower, half, transposed=True), lower, evidence)

    def whiten(self, psi: Array) -> Array:
        """Give rows whose inner products are ``ψᵀ A⁻¹ ψ'``; `psi` may be overwritten."""
        backend = backend_of(psi)
        return backend.solve_rows(backend.asarray(self.lower), psi)

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets with θ integrated out, by Woodbury's identity."""
        log_det = 2 * self.mean.shape[1] * np.log(self.lower.diagonal()).sum()
        return -(self.evidence.deviance - np.vdot(self.evidence.shift, self.mean) + log_det) / 2


@dataclass(frozen=True)
class LinearPosterior:
    """Bayesian linear regression on φ. With `add_residual`, what φ misses widens the variance."""

    basis: Basis
    weights: Weights
    add_residual: bool

    @property
    def log_likelihood(self) -> float:
        """The log density of the training targets."""
        return self.weights.log_likelihood

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own; without `variance`, only the means."""
        backend = engine.backend
        out = Moments.empty(len(z), self.weights.mean.shape[1])

        def fill(part: slice) -> None:
            queries = backend.asarray(z[part])
            phi = self.basis(queries)
            out.mean[part] = backend.to_numpy(phi @ backend.asarray(self.weights.mean))
            if variance:
                missed = residual_variance(self.basis.kernel, queries, phi) * self.add_residual
                root = self.weights.whiten(phi)
                out.variance[part] = backend.to_numpy(backend.xp.vecdot(root, root) + missed)

        engine.each(fill, engine.slices(len(z), 32 * self.basis.size), "Predicting")
        return out

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""
        queries = engine.backend.asarray(z)
        phi = self.basis(queries)
        missed = residual_matrix(self.basis.kernel, queries, phi) if self.add_residual else 0
        return engine.backend.to_numpy(engine.backend.gram(self.weights.whiten(phi).T) + missed)
