"""The exact marginal likelihood of blocks of rows, with its gradient and curvature.

The curvature is the average information ``½ (∂K α)ᵀ K⁻¹ (∂K α)`` of Gilmour, Thompson and Cullis
(1995). It is positive semi-definite and costs no more than the gradient, so tuning takes a few
Newton steps instead of dozens of gradient ones.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from phimap.compute.backend import Array, Backend, backend_of, diagonal
from phimap.compute.engine import Engine
from phimap.gp.factor import add_to_diagonal
from phimap.gp.posteriors.base import left_out
from phimap.gp.tuning import fused
from phimap.gp.tuning.blocks import FLOOR, Blocks, like, noisy_factor
from phimap.kernels.base import Derivative, Derivatives, Kernel
from phimap.kernels.stationary import Stationary

# Rounding's share of the smallest pivot. A higher limit lets float32 serve smoother targets, and
# leaves more noise in the gradient.
_MOST_ROUNDING = 1e-3
_MOST_FUSED = 1024  # rows in a block. A larger one does not fit the cache, and LAPACK is faster.


@dataclass(frozen=True)
class Score:
    """The negative log likelihood."""

    loss: float
    variances: np.ndarray  # (t,)  each target's best multiple of the covariance
    gradient: np.ndarray = field(default_factory=lambda: np.empty(0))  # (p,)
    curvature: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (p, p)
    variances_slope: np.ndarray | float = 0.0  # (p,)  of the mean of their logarithms
    # Of each row, predicted from the others: the function's mean (b, n, t) and variance (b, n).
    left_out: tuple[np.ndarray, ...] = ()


FAILED = Score(np.inf, np.ones(1))


class _Factored(NamedTuple):
    """Some blocks' kernel matrices K, with their noise, as ``L Lᵀ``."""

    which: slice
    log_det: Array  # log |K|, or NaN if it is not known to enough digits
    root: Array  # (b, n, n)  L⁻¹, unless only the loss is wanted
    Y: Array  # (b, n, t)  L⁻¹ y
    psi: Array  # (b, n, m)  L⁻¹ Ψ, where Ψ is the parts' features
    sums: Array  # (m, m + t)  Ψᵀ K⁻¹ Ψ, and Ψᵀ K⁻¹ y
    differentiate: Derivatives | None


class _Shared(NamedTuple):
    """The posterior of the parts' weights."""

    mean: Array  # (m, t)
    root: Array  # (m, m)  lower triangular, with ``rootᵀ root`` as their covariance


class _Terms(NamedTuple):
    """Some blocks' share of a score, where C is the covariance with the parts' share."""

    log_det: Array  # log |K|
    fit: Array  # (t,)  (y - Ψθ)ᵀ α
    alpha: Array = None  # (b, n, t)  C⁻¹ y
    precisions: Array = None  # (b, n)  the diagonal of C⁻¹
    traces: Array = None  # (p,)  tr(C⁻¹ ∂K)
    quadratic: Array = None  # (t, p)  αᵀ ∂C α
    information: Array = None  # (t, p, p)  (∂C α)ᵀ K⁻¹ (∂C α)
    explained: Array = None  # (t, m, p)  the root of what the parts take from that

    def __add__(self, other: "_Terms") -> "_Terms":  # type: ignore[override]
        xp = backend_of(self.fit).xp
        return _Terms(
            *(
                xp.concat([a, b]) if name in ("alpha", "precisions") else a + b
                for name, a, b in zip(self._fields, self, other, strict=True)
                if a is not None
            )
        )


def score(
    kernel: Kernel,
    noise: float,
    blocks: Blocks,
    engine: Engine,
    *,
    rescale: bool,
    moves: Mapping[str, Array] | None = None,
    deviations: np.ndarray | None = None,
) -> Score:
    """Score a covariance; with `rescale`, each target first gets its best multiple of it.

    `moves` gives, for each parameter, the directions in its logarithms along which derivatives
    are wanted: (entries, directions). With none, the rows are still predicted from each other;
    with None, there is only the loss. `deviations` are those of the parts' weights.
    """
    backend = engine.backend
    blocks = blocks._replace(site_noise=blocks.noises(noise))
    is_named = (type(kernel), type(backend)) == (Stationary, Backend) and blocks.effects is None
    passes = _FusedPasses if is_named and blocks.rows.noise.shape[1] <= _MOST_FUSED else _Passes
    total = _total(passes(kernel, noise, blocks, moves), deviations, engine)
    terms = _Terms(*backend.all_to_numpy(*(each for each in total if each is not None)))
    if not np.isfinite(terms.log_det):
        return FAILED
    n = math.prod(blocks.rows.noise.shape)
    best = np.maximum(terms.fit / n, 1e-30)
    variances = best if rescale else np.ones_like(best)
    share = 1.0 if blocks.rank is None else blocks.rank / len(best)
    loss = (share * terms.log_det + n * np.log(variances) + terms.fit / variances).sum() / 2
    if moves is None:
        return Score(loss, best)

    Y, own_noise = map(backend.to_numpy, (blocks.rows.Y, blocks.site_noise))
    predicted = left_out(Y, own_noise, terms.alpha, terms.precisions)
    if not moves:
        return Score(loss, best, left_out=predicted)
    quadratic = terms.quadratic / variances[:, None]
    curvature = np.tensordot(1 / variances, terms.information, 1) / 2
    if rescale:  # the multiples follow every step, which flattens the loss
        curvature -= quadratic.T @ quadratic / (2 * n)
    gradient = (share * terms.traces - quadratic).sum(axis=0) / 2
    return Score(loss, best, gradient, curvature, -quadratic.mean(axis=0) / n, predicted)


@dataclass(frozen=True)
class _Passes:
    """The two passes over some blocks, between which the parts' weights are settled."""

    kernel: Kernel
    noise: float
    blocks: Blocks
    moves: Mapping[str, Array] | None

    def factored(self, which: slice) -> Any:
        blocks, (z, Y, _) = self.blocks, self.blocks.rows.take(which)
        backend = backend_of(z)
        K, differentiate = self.kernel.linearise(z) if self.moves else (self.kernel(z), None)
        K = blocks.with_effects(K, which)
        sizes = 1 * diagonal(K)
        if blocks.n_landmarks:
            K = backend.subtract_outer(K, blocks.features[which, :, : blocks.n_landmarks])
        lower = noisy_factor(K, like(blocks.site_noise[which], K), sizes)
        root, psi, sums = None if self.moves is None else backend.invert_lower(lower), None, None
        Y = backend.solve_lower(lower, like(Y, K))
        if blocks.features is not None:
            psi = blocks.features[which]
            if root is None:
                psi = backend.solve_lower(lower, psi)
            else:
                psi = backend.multiply_lower(root, 1 * psi)
            # The features are nearly collinear, so their sums need float64.
            wide, targets = (like(each, blocks.site_noise) for each in (psi, Y))
            sums = _summed(backend.xp.concat([backend.gram(wide), wide.mT @ targets], axis=2))
        log_det = _log_det(diagonal(lower), sizes, z)
        return _Factored(which, log_det, root, Y, psi, sums, differentiate)

    def terms(self, own: Any, shared: _Shared | None) -> _Terms:
        return _terms(own, shared, self.noise, self.blocks, self.moves)


class _FusedPasses(_Passes):
    """The same for a named kernel in main memory."""

    @cached_property
    def _psi(self) -> np.ndarray:
        return self.blocks.rows.z[..., :0] if self.blocks.features is None else self.blocks.features

    @cached_property
    def _along(self) -> fused.Directions | None:
        if self.moves is None:
            return None
        return fused.Directions.of(self.moves, self.blocks.groups, self._psi)

    def factored(self, which: slice) -> Any:
        kernel, blocks = cast(Stationary, self.kernel), self.blocks
        z, Y, size = blocks.rows.z[which], blocks.rows.Y[which], kernel.weights.sum()
        added = blocks.site_noise[which] + FLOOR * size
        own = fused.factor(kernel, z, Y, added, self._psi[which], blocks.n_landmarks)
        return _Factored(which, _log_det(own.pivots, size, z), own, None, None, own.sums, None)

    def terms(self, own: Any, shared: _Shared | None) -> _Terms:
        z, Y, unit_noise = self.blocks.rows.take(own.which)
        theta = shared or _Shared(np.empty((0, Y.shape[2])), np.empty((0, 0)))
        given = z, self._psi[own.which], own.root, theta, self.noise * unit_noise, self._along
        return _Terms(own.log_det, *fused.finish(cast(Stationary, self.kernel), *given))


def _total(passes: _Passes, deviations: np.ndarray | None, engine: Engine) -> _Terms:
    """Add up the blocks' terms, and the parts' own by Woodbury's identity."""
    backend, xp, blocks, moves = engine.backend, engine.backend.xp, passes.blocks, passes.moves
    stacks = blocks.stacks(engine)
    if blocks.features is None:
        each = engine.map(lambda which: passes.terms(passes.factored(which), None), stacks)
        return sum(each, next(each))

    factors = list(engine.map(passes.factored, stacks))
    sums: Array = sum(each.sums for each in factors)
    prior = backend.asarray(deviations)[:, None]
    precision = add_to_diagonal(prior * sums[:, : len(prior)] * prior.T, 1)
    lower, z = backend.cholesky(precision), blocks.rows.z
    root = backend.invert_lower(lower)
    mean = root.T @ (root @ (prior * sums[:, len(prior) :]))  # in prior deviations
    shared = _Shared(like(prior * mean, z), like(root * prior.T, z))
    each = engine.map(lambda own: passes.terms(own, shared), factors)
    total = sum(each, next(each))
    total = total._replace(
        log_det=total.log_det + 2 * xp.sum(xp.log(diagonal(lower))),
        fit=total.fit + xp.sum(mean**2, axis=0),
    )
    if not moves:
        return total
    learned = 1 - xp.sum(root * root, axis=0)  # the diagonal of Ψᵀ C⁻¹ Ψ
    traces = [
        learned @ like(blocks.groups[name], along) @ along
        if name in blocks.groups
        else 0 * along[0]
        for name, along in moves.items()
    ]
    information = total.information - total.explained.mT @ total.explained
    return total._replace(traces=total.traces + xp.concat(traces), information=information)


def _terms(
    own: _Factored,
    shared: _Shared | None,
    noise: float,
    blocks: Blocks,
    moves: Mapping[str, Array] | None,
) -> _Terms:
    backend = backend_of(own.Y)
    xp, whitened = backend.xp, own.Y if shared is None else own.Y - own.psi @ shared.mean
    values: tuple[Array, ...] = own.log_det, _summed(xp.sum(whitened * whitened, axis=1))
    if moves is None:
        return _Terms(*values)

    alpha = own.root.mT @ whitened
    if shared is not None:
        features = blocks.features[own.which]
        taken = backend.multiply_rows(shared.root, own.psi)
        taken = backend.multiply_lower(own.root, taken, transposed=True)
    inverse = backend.gram_of_lower(own.root)
    if shared is not None:
        inverse = backend.subtract_outer(inverse, taken)
    precisions = diagonal(inverse)
    values += xp.astype(alpha, xp.float64), xp.astype(precisions, xp.float64)
    if own.differentiate is None:
        return _Terms(*values)

    own_noise = like(noise * blocks.rows.noise[own.which], alpha)
    moves = {name: like(along, alpha) for name, along in moves.items()}
    by_noise = xp.vecdot(precisions, own_noise)[:, None], (alpha.mT * own_noise[:, None])[..., None]
    by_name = own.differentiate(inverse, alpha) | {"noise": Derivative(*by_noise)}
    if blocks.effects is not None:
        same, psi = blocks.within_groups(own.which, alpha)
        products = psi[:, None] * (same[:, None] @ (alpha.mT[..., None] * psi[:, None]))
        by_name["effects"] = Derivative(xp.sum(psi * ((inverse * same) @ psi), axis=1), products)
    for name, groups in blocks.groups.items() if shared else ():
        effects = features[:, None] @ (shared.mean.T[:, :, None] * groups)  # type: ignore[union-attr]
        by_name[name] = Derivative(0 * effects[:, 0, 0], effects)
    traces = xp.concat([by_name[name].trace @ along for name, along in moves.items()], axis=-1)
    moved = xp.concat([by_name[name].product @ along for name, along in moves.items()], axis=-1)
    quadratic = (alpha.mT[:, :, None] @ moved)[:, :, 0]
    each = [traces, quadratic, moved.mT @ (inverse[:, None] @ moved)]
    if shared is not None:
        explained = taken.mT[:, None] @ moved
        each = [traces, quadratic, each[-1] + explained.mT @ explained, explained]
    return _Terms(*values, *map(_summed, each))


def _log_det(roots: Array, sizes: Array, z: Array) -> Array:
    """Give log |L Lᵀ| from the two diagonals; if z is float32, NaN where rounding would matter."""
    xp = backend_of(roots).xp
    pivots = xp.astype(roots, xp.float64) ** 2
    if z.dtype == xp.float32:
        pivots = xp.where(xp.finfo(z.dtype).eps * sizes < _MOST_ROUNDING * pivots, pivots, xp.nan)
    return xp.sum(xp.log(pivots))


def _summed(stack: Array) -> Array:
    """Add up blocks, in float64."""
    xp = backend_of(stack).xp
    return xp.sum(stack, axis=0, dtype=xp.float64)
