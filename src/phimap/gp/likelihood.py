"""The exact log likelihood of blocks of rows, with its gradient and curvature.

The curvature is the average information ``½ (∂K α)ᵀ K⁻¹ (∂K α)`` of Gilmour, Thompson and Cullis
(1995). It is positive semi-definite and costs no more than the gradient, so tuning takes a few
Newton steps instead of dozens of gradient ones.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal


class Block(NamedTuple):
    """Some rows, as the kernel sees them."""

    z: Array  # (n, d)
    Y: Array  # (n, t)
    weights: Array  # (n,)
    n_near: int  # the first rows lie together, with their neighbours about them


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


def score(
    kernel: Any,
    noise: float,
    blocks: list[Block],
    engine: Engine,
    *,
    rescale: bool,
    moves: np.ndarray | None = None,
) -> Score:
    """Score a covariance; with `rescale`, each target first gets its best multiple of it.

    Derivatives are along each row of `moves`, a direction in the log noise and the kernel's own
    parameters. Without it there are none.
    """
    along = None if moves is None else engine.backend.asarray(moves.T)
    results = list(engine.map(lambda block: _sums(kernel, noise, block, along), blocks))
    if any(result is None for result in results):
        return FAILED
    log_dets, fits, *rest = zip(*results, strict=True)
    log_det, fit = sum(log_dets), np.sum(fits, axis=0)
    n = sum(len(block.z) for block in blocks)
    best = np.maximum(fit / n, 1e-30)
    variances = best if rescale else np.ones_like(best)
    loss = (log_det + n * np.log(variances) + fit / variances).sum() / 2
    if moves is None:
        return Score(loss, best)

    traces, pulls, information = map(sum, rest[:3])
    errors, precisions = map(np.concatenate, rest[3:])
    pulls = pulls / variances[:, None]
    curvature = np.tensordot(1 / variances, information, 1) / 2
    if rescale:  # the multiples follow every step, which flattens the loss
        curvature -= pulls.T @ pulls / (2 * n)
    gradient = (traces - pulls).sum(axis=0) / 2
    low_variance = np.quantile(1 / precisions, 0.25)
    return Score(loss, best, gradient, curvature, np.mean(errors**2) + 1e-30, low_variance)


def noisy_factor(K: Array, noise: Array) -> Array | None:
    """Give the Cholesky factor of K plus the rows' noise, if there is one; K is left as it was."""
    # Staying above the floor of the final fit keeps the loss smooth.
    added = noise + 10 * NOISE_FLOOR * K.diagonal()
    lower = backend_of(K).cholesky(add_to_diagonal(K, added))
    add_to_diagonal(K, -added)
    return lower


def _sums(kernel: Any, noise: float, block: Block, along: Array | None) -> Any:
    """Give log|K| and yᵀα; then tr(K⁻¹∂K), αᵀ∂Kα, (∂Kα)ᵀK⁻¹(∂Kα) and the leave-one-out results."""
    backend = backend_of(block.z)
    xp = backend.xp
    K, differentiate = (kernel(block.z), None) if along is None else kernel.linearise(block.z)
    own_noise = noise / block.weights
    lower = noisy_factor(K, own_noise)
    if lower is None:
        return None
    whitened = backend.solve_lower(lower, block.Y)
    sums = [2 * xp.sum(xp.log(lower.diagonal())), xp.sum(whitened * whitened, axis=0)]
    if differentiate is not None:
        alpha = backend.solve_lower(lower, whitened, transposed=True)
        inverse = backend.invert_from_cholesky(lower)
        traces, moved = differentiate(inverse, alpha)
        traces = xp.concat([(inverse.diagonal() @ own_noise)[None], traces]) @ along
        moved = xp.concat([(alpha.T * own_noise)[:, :, None], moved], axis=2) @ along
        sums += [traces, (alpha.T[:, None] @ moved)[:, 0], moved.mT @ (inverse @ moved)]
        precisions = inverse.diagonal()[: block.n_near] * 1  # a view would keep the matrix alive
        sums += [alpha[: block.n_near] / precisions[:, None], precisions]
    return [backend.to_numpy(part) for part in sums]
