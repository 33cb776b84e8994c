"""The posterior of the weights θ, from sums over blocks of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phimap.compute.backend import NUMPY, Array, backend_of, diagonal
from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap, residual_matrix
from phimap.gp.factor import Factorise, add_to_diagonal, factorise, without_waiting
from phimap.gp.groups import together
from phimap.gp.posteriors.base import Moments, Observed, OwnMember, deviance

_ROUNDING = 1e-13  # of a sum over many rows, as a share of its size
# The most rows of a block. On many rows, small blocks settle θ as well as large ones, and sooner.
# But a group's effect is all in the residual, so with groups a block must hold a group's rows.
BLOCK, _LARGE_BLOCK, _MANY_ROWS = 128, 512, 8192


@dataclass(frozen=True)
class Evidence:
    """Sums over rows that settle θ. Those of separate blocks add up."""

    precision: Array  # (m, m)  Φᵀ R⁻¹ Φ
    shift: Array  # (m, t)  Φᵀ R⁻¹ y
    deviance: float  # -2 log N(y | 0, R), over all targets

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.precision + other.precision,
            self.shift + other.shift,
            self.deviance + other.deviance,
        )


def block_evidence(
    basis: FeatureMap, blocks: Observed, factorise: Factorise, *, corrected: bool
) -> Evidence:
    """Sum a stack of blocks. R is ``r(z, z) + noise`` if `corrected`, and else the noise alone."""
    (z, Y, noise), backend = blocks, backend_of(blocks.z)
    phi = basis(z.reshape(-1, z.shape[-1])).reshape(*noise.shape, -1)
    if corrected:
        lower = factorise(add_to_diagonal(residual_matrix(basis, z, phi), noise))
        phi, Y = backend.solve_lower(lower, phi), backend.solve_lower(lower, Y)
        deviations = diagonal(lower)
    else:
        deviations = backend.xp.sqrt(noise)
        phi, Y = phi / deviations[..., None], Y / deviations[..., None]
    phi, Y = phi.reshape(-1, phi.shape[-1]), Y.reshape(-1, Y.shape[-1])
    return Evidence(backend.gram(phi), phi.T @ Y, deviance(Y, deviations))


def gather_evidence(
    basis: FeatureMap, rows: Observed, engine: Engine, *, corrected: bool
) -> Evidence:
    """Sum over all rows. The correction works within blocks of near rows."""
    backend = engine.backend
    moved = Observed(*map(backend.asarray, rows))

    def add_up(how: Factorise) -> Evidence:
        def one(stack: Array) -> Evidence:
            return block_evidence(basis, moved.take(stack), how, corrected=corrected)

        sums = engine.map(one, stacks, "Fitting")
        return sum(sums, next(sums))

    if corrected:
        size = BLOCK if len(rows.z) > _MANY_ROWS and basis.effects is None else _LARGE_BLOCK
        stacks = engine.stacks(near_blocks(basis, moved.z, size), 64 * size * (size + basis.size))
    else:
        parts = engine.slices(len(rows.z), 32 * basis.size, 2048)
        stacks = [backend.asarray(np.r_[part][None]) for part in parts]
    total = without_waiting(add_up)
    precision, shift = map(backend.to_numpy, (total.precision, total.shift))
    return Evidence(precision, shift, float(total.deviance))


def near_blocks(basis: FeatureMap, z: Array, most: int) -> list[np.ndarray]:
    """Split row numbers into blocks of near rows, among which a group's rows stay together."""
    backend = backend_of(z)
    if basis.effects is not None:
        z = backend.to_numpy(z)
        z = backend.asarray(together(z, z[:, basis.effects.column], most // 4))
    return backend.split_rows(z, most)


@dataclass(frozen=True)
class WeightPosterior:
    """``θ ~ N(mean, A⁻¹)`` with ``A = I + Φᵀ R⁻¹ Φ``."""

    mean: np.ndarray  # (m, t)
    lower: np.ndarray  # (m, m)  Cholesky factor of A
    evidence: Evidence

    @classmethod
    def of(cls, evidence: Evidence) -> "WeightPosterior":
        """Combine the evidence with the prior ``θ ~ N(0, I)``."""
        precision = evidence.precision + np.eye(len(evidence.precision))
        if not np.isfinite(lower := NUMPY.cholesky(precision)).all():
            # Without noise the prior is lost in the sums' rounding, so add jitter of that size.
            lower = factorise(add_to_diagonal(precision, _ROUNDING * precision.diagonal()))
        half = NUMPY.solve_lower(lower, evidence.shift)
        return cls(NUMPY.solve_lower(lower, half, transposed=True), lower, evidence)

    def whiten(self, psi: Array) -> Array:
        """Give rows whose inner products are ``ψᵀ A⁻¹ ψ'``; `psi` may be overwritten."""
        backend = backend_of(psi)
        return backend.solve_rows(backend.constant(self.lower), psi)

    @cached_property
    def log_likelihood(self) -> float:
        """The log density of the targets with θ integrated out, by Woodbury's identity."""
        log_det = 2 * self.mean.shape[1] * np.log(self.lower.diagonal()).sum()
        return -(self.evidence.deviance - np.vdot(self.evidence.shift, self.mean) + log_det) / 2


@dataclass(frozen=True)
class ByWeights(OwnMember):
    """What the posteriors that rest on θ share."""

    basis: FeatureMap
    weights: WeightPosterior

    @property
    def log_likelihood(self) -> float:
        """The log density of the training targets, with the blocks' residuals independent."""
        return self.weights.log_likelihood

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ."""
        return self.weights.mean


def downdated(rows: Observed, found: Moments, rest: np.ndarray, noise: np.ndarray) -> Moments:
    """Take each row out of θ, to which it was an observation with this noise variance.

    `found` has θ's share of the variances, and `rest` is added to them.
    """
    kept = np.maximum(1 - found.variance / noise, 1e-12)  # 1 less the row's leverage
    mean = rows.Y - (rows.Y - found.mean) / kept[:, None]
    return found._replace(mean=mean, variance=rest + found.variance / kept)
