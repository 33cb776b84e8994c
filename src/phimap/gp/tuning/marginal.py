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
from phimap.gp.posteriors.base import Observed, left_out
from phimap.kernels.base import Derivative, Derivatives, Kernel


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
    far_error: float = 1.0  # the mean square, of the far rows among them
    # Of the near rows:
    squared_error: float = np.inf
    low_variance: float = 0.0  # the lower quartile, with noise


FAILED = Score(np.inf, np.ones(1))


class Blocks(NamedTuple):
    """A stack of b blocks of n rows each, on the engine's backend. No row is in two of them.

    The kernel's term is independent between blocks, but the parts have the same weights in all.
    """

    rows: Observed  # with the noise that a noise variance of 1 would give them
    is_near: np.ndarray  # (b, n)  the rows that lie together, with their neighbours about them
    features: Array = None  # (b, n, m)  the parts', if there are any
    groups: Mapping[str, Array] = {}  # for each part, which variance each feature has: (m, g)
    site_noise: Array = None  # (b, n)  stands in for the rows' noise if they are not normal

    def stacks(self, engine: Engine) -> list[slice]:
        """Cut the stack into as many blocks at a time as suit the backend."""
        b, n = self.is_near.shape
        return engine.slices(b, 128 * n * n, most=1)


class _Factored(NamedTuple):
    """Some blocks' kernel matrices K, with their noise, as ``L Lᵀ``."""

    which: slice
    lower: Array  # (b, n, n)
    Y: Array  # (b, n, t)  L⁻¹ y
    psi: Array  # (b, n, m)  L⁻¹ Ψ, where Ψ is the parts' features times their prior deviations
    differentiate: Derivatives | None


class _Shared(NamedTuple):
    """The posterior of the parts' weights, whose precision is ``A = I + Σ Ψᵀ K⁻¹ Ψ``."""

    mean: Array  # (m, t)
    root: Array  # (m, m)  the inverse of A's Cholesky factor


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
    if blocks.features is not None:
        blocks = blocks._replace(features=blocks.features * backend.asarray(deviations))
    if blocks.site_noise is None:
        blocks = blocks._replace(site_noise=noise * blocks.rows.noise)
    total = _total(kernel, noise, blocks, moves, engine)
    terms = _Terms(*backend.all_to_numpy(*(each for each in total if each is not None)))
    if not np.isfinite(terms.log_det):
        return FAILED
    n = blocks.is_near.size
    best = np.maximum(terms.fit / n, 1e-30)
    variances = best if rescale else np.ones_like(best)
    loss = (terms.log_det + n * np.log(variances) + terms.fit / variances).sum() / 2
    if moves is None:
        return Score(loss, best)

    precisions = terms.precisions[blocks.is_near]
    squares = (terms.alpha / terms.precisions[..., None]) ** 2
    Y, own_noise = map(backend.to_numpy, (blocks.rows.Y, blocks.site_noise))
    predicted = {
        "left_out": left_out(Y, own_noise, terms.alpha, terms.precisions),
        "far_error": squares[~blocks.is_near].sum() / max(squares[~blocks.is_near].size, 1) + 1e-30,
        "squared_error": squares[blocks.is_near].mean() + 1e-30,
        "low_variance": 1 / np.partition(precisions, at := 3 * len(precisions) // 4)[at],
    }
    if not moves:
        return Score(loss, best, **predicted)
    quadratic = terms.quadratic / variances[:, None]
    curvature = np.tensordot(1 / variances, terms.information, 1) / 2
    if rescale:  # the multiples follow every step, which flattens the loss
        curvature -= quadratic.T @ quadratic / (2 * n)
    gradient = (terms.traces - quadratic).sum(axis=0) / 2
    return Score(loss, best, gradient, curvature, -quadratic.mean(axis=0) / n, **predicted)


def noisy_factor(K: Array, noise: Array) -> Array:
    """Give the Cholesky factors of K plus the rows' noise, NaN where there is none. K stays."""
    # Staying above the floor of the final fit keeps the loss smooth.
    added = noise + 10 * NOISE_FLOOR * diagonal(K)
    lower = backend_of(K).cholesky(add_to_diagonal(K, added))
    add_to_diagonal(K, -added)
    return lower


def _total(
    kernel: Kernel, noise: float, blocks: Blocks, moves: Mapping[str, Array] | None, engine: Engine
) -> _Terms:
    """Add up the blocks' terms, and the parts' own by Woodbury's identity."""
    backend, xp, stacks = engine.backend, engine.backend.xp, blocks.stacks(engine)

    def factored(which: slice) -> _Factored:
        z, Y, _ = blocks.rows.take(which)
        K, differentiate = kernel.linearise(z) if moves else (kernel(z), None)
        lower = noisy_factor(K, blocks.site_noise[which])
        psi = (
            None if blocks.features is None else backend.solve_lower(lower, blocks.features[which])
        )
        return _Factored(which, lower, backend.solve_lower(lower, Y), psi, differentiate)

    if blocks.features is None:
        each = engine.map(lambda which: _terms(factored(which), None, noise, blocks, moves), stacks)
        return sum(each, next(each))

    factors = list(engine.map(factored, stacks))
    psi, Y = (xp.concat(each) for each in zip(*((f.psi, f.Y) for f in factors), strict=True))
    psi, Y = psi.reshape(-1, psi.shape[-1]), Y.reshape(-1, Y.shape[-1])
    lower = backend.cholesky(add_to_diagonal(backend.gram(psi), 1))
    root = backend.invert_lower(lower)
    shared = _Shared(root.T @ (root @ (psi.T @ Y)), root)
    each = engine.map(lambda own: _terms(own, shared, noise, blocks, moves), factors)
    total = sum(each, next(each))
    total = total._replace(
        log_det=total.log_det + 2 * xp.sum(xp.log(diagonal(lower))),
        fit=total.fit + xp.sum(shared.mean**2, axis=0),
    )
    if not moves:
        return total
    learned = 1 - xp.sum(root * root, axis=0)  # the diagonal of Ψᵀ C⁻¹ Ψ
    traces = [
        learned @ blocks.groups[name] @ along if name in blocks.groups else 0 * along[0]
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
    backend = backend_of(own.lower)
    xp, whitened = backend.xp, own.Y if shared is None else own.Y - own.psi @ shared.mean
    values = 2 * xp.sum(xp.log(diagonal(own.lower))), xp.sum(whitened * whitened, axis=(0, 1))
    if moves is None:
        return _Terms(*values)

    alpha = backend.solve_lower(own.lower, whitened, transposed=True)
    inverse = backend.invert_from_cholesky(own.lower)
    if shared is not None:
        features = blocks.features[own.which]
        taken = backend.multiply_rows(
            shared.root, (inverse @ features).reshape(-1, len(shared.root))
        ).reshape(features.shape)
        inverse = backend.subtract_outer(inverse, taken)
    precisions = diagonal(inverse) * 1  # a view would keep the matrix alive
    if own.differentiate is None:
        return _Terms(*values, alpha, precisions)

    own_noise = noise * blocks.rows.noise[own.which]
    by_noise = xp.vecdot(precisions, own_noise)[:, None], (alpha.mT * own_noise[:, None])[..., None]
    by_name = own.differentiate(inverse, alpha) | {"noise": Derivative(*by_noise)}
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
    return _Terms(*values, alpha, precisions, *(xp.sum(part, axis=0) for part in each))
