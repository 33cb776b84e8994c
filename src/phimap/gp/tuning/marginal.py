"""The exact marginal likelihood of blocks of rows, with its gradient and curvature.

The curvature is the average information ``½ (∂K α)ᵀ K⁻¹ (∂K α)`` of Gilmour, Thompson and Cullis
(1995). It is positive semi-definite and costs no more than the gradient, so tuning takes a few
Newton steps instead of dozens of gradient ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of, diagonal
from phimap.compute.engine import Engine
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal
from phimap.gp.posteriors.base import Observed
from phimap.kernels.base import Derivative, Kernel


@dataclass(frozen=True)
class Score:
    """The negative log likelihood."""

    loss: float
    variances: np.ndarray  # (t,)  each target's best multiple of the covariance
    gradient: np.ndarray = field(default_factory=lambda: np.empty(0))  # (p,)
    curvature: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (p, p)
    # Of the near rows, each predicted from the rest of its block:
    squared_error: float = np.inf
    low_variance: float = 0.0  # the lower quartile, with noise


FAILED = Score(np.inf, np.ones(1))


class Blocks(NamedTuple):
    """A stack of b blocks of n rows each, on the engine's backend."""

    rows: Observed  # with the noise that a noise variance of 1 would give them
    is_near: np.ndarray  # (b, n)  the rows that lie together, with their neighbours about them

    def stacks(self, engine: Engine) -> list[Observed]:
        """Cut the stack into as many blocks at a time as suit the backend."""
        b, n = self.is_near.shape
        return [self.rows.take(part) for part in engine.slices(b, 128 * n * n, most=1)]


class _Terms(NamedTuple):
    """Each block's share of a score. All but the first two come with derivatives only."""

    log_det: Array  # (b,)  log |K|
    fit: Array  # (b, t)  yᵀ α
    traces: Array = None  # (b, p)  tr(K⁻¹ ∂K)
    quadratic: Array = None  # (b, t, p)  αᵀ ∂K α
    information: Array = None  # (b, t, p, p)  (∂K α)ᵀ K⁻¹ (∂K α)
    alpha: Array = None  # (b, n, t)  K⁻¹ y
    precisions: Array = None  # (b, n)  the diagonal of K⁻¹


def score(
    kernel: Kernel,
    noise: float,
    blocks: Blocks,
    engine: Engine,
    *,
    rescale: bool,
    moves: Mapping[str, Array] | None = None,
) -> Score:
    """Score a covariance; with `rescale`, each target first gets its best multiple of it.

    `moves` gives, for each parameter, the directions in its logarithms along which derivatives
    are wanted: (entries, directions). Without it there are none.
    """
    backend = engine.backend
    each = engine.map(lambda rows: _terms(kernel, noise, rows, moves), blocks.stacks(engine))
    found = (parts for parts in zip(*each, strict=True) if parts[0] is not None)
    terms = _Terms(*(backend.to_numpy(backend.xp.concat(parts)) for parts in found))
    n, log_det, fit = blocks.is_near.size, terms.log_det.sum(), terms.fit.sum(axis=0)
    if not np.isfinite(log_det):
        return FAILED
    best = np.maximum(fit / n, 1e-30)
    variances = best if rescale else np.ones_like(best)
    loss = (log_det + n * np.log(variances) + fit / variances).sum() / 2
    if moves is None:
        return Score(loss, best)

    quadratic = terms.quadratic.sum(axis=0) / variances[:, None]
    curvature = np.tensordot(1 / variances, terms.information.sum(axis=0), 1) / 2
    if rescale:  # the multiples follow every step, which flattens the loss
        curvature -= quadratic.T @ quadratic / (2 * n)
    gradient = (terms.traces.sum(axis=0) - quadratic).sum(axis=0) / 2
    precisions = terms.precisions[blocks.is_near]
    squared_error = np.mean((terms.alpha[blocks.is_near] / precisions[:, None]) ** 2) + 1e-30
    return Score(loss, best, gradient, curvature, squared_error, np.quantile(1 / precisions, 0.25))


def noisy_factor(K: Array, noise: Array) -> Array:
    """Give the Cholesky factors of K plus the rows' noise, NaN where there is none. K stays."""
    # Staying above the floor of the final fit keeps the loss smooth.
    added = noise + 10 * NOISE_FLOOR * diagonal(K)
    lower = backend_of(K).cholesky(add_to_diagonal(K, added))
    add_to_diagonal(K, -added)
    return lower


def _terms(
    kernel: Kernel, noise: float, blocks: Observed, moves: Mapping[str, Array] | None
) -> _Terms:
    backend = backend_of(blocks.z)
    xp, own_noise = backend.xp, noise * blocks.noise
    K, differentiate = (kernel(blocks.z), None) if moves is None else kernel.linearise(blocks.z)
    lower = noisy_factor(K, own_noise)
    whitened = backend.solve_lower(lower, blocks.Y)
    values = 2 * xp.sum(xp.log(diagonal(lower)), axis=1), xp.sum(whitened * whitened, axis=1)
    if differentiate is None or moves is None:
        return _Terms(*values)

    alpha = backend.solve_lower(lower, whitened, transposed=True)
    inverse = backend.invert_from_cholesky(lower)
    precisions = diagonal(inverse) * 1  # a view would keep the matrix alive
    by_noise = xp.vecdot(precisions, own_noise)[:, None], (alpha.mT * own_noise[:, None])[..., None]
    by_name = differentiate(inverse, alpha) | {"noise": Derivative(*by_noise)}
    traces = xp.concat([by_name[name].trace @ along for name, along in moves.items()], axis=-1)
    moved = xp.concat([by_name[name].product @ along for name, along in moves.items()], axis=-1)
    quadratic = (alpha.mT[:, :, None] @ moved)[:, :, 0]
    information = moved.mT @ (inverse[:, None] @ moved)
    return _Terms(*values, traces, quadratic, information, alpha, precisions)
