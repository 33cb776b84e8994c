"""A named kernel's blocks from their rows to their terms, in two compiled passes.

`marginal` has the plain version. Here a block's matrices stay in the cache, and threads do not
queue for the GIL between its steps. K is a block's kernel matrix with the noise, L is its factor,
Ψ has the shared features, and C is the covariance with their share.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from phimap.compute import small
from phimap.compute.jit import fused
from phimap.kernels.fused import fill, stretched, term_derivatives
from phimap.kernels.stationary import Stationary


class Factors(NamedTuple):
    """What the first pass leaves of b blocks. The matrices have room beyond their last column."""

    upper: np.ndarray  # (b, n, n + m + t)  Lᵀ, L⁻¹Ψ and L⁻¹y
    pivots: np.ndarray  # (b, n)  the diagonal of L, or NaN if there is none
    sums: np.ndarray  # (m, m + t)  Ψᵀ K⁻¹ Ψ, and Ψᵀ K⁻¹ y


class Directions(NamedTuple):
    """How the p coordinates move the logarithms of the noise, of the terms and of the parts."""

    kernel: np.ndarray  # (1 + terms·(1 + d), p)  the noise, and each term's weight and stretch
    features: np.ndarray  # (m, p)

    @classmethod
    def of(
        cls, moves: Mapping[str, np.ndarray], groups: Mapping[str, np.ndarray], like: np.ndarray
    ) -> "Directions":
        """Arrange the moves for features `like` these. `groups` names each feature's variance."""
        p, start, own = sum(each.shape[1] for each in moves.values()), 0, {}
        for name, along in moves.items():
            own[name] = np.zeros((len(along), p), like.dtype)
            own[name][:, start : (start := start + along.shape[1])] = along
        features = np.zeros((like.shape[2], p), like.dtype)
        if not p:
            return cls(features[:0], features)
        for name, each in groups.items():
            features += each @ own[name]
        weights = own["weights"][:, None]
        terms = np.hstack([weights, own["stretch"].reshape(len(weights), -1, p)])
        return cls(np.vstack([own["noise"], *terms]), features)


def factor(
    kernel: Stationary,
    z: np.ndarray,
    Y: np.ndarray,
    added: np.ndarray,
    psi: np.ndarray,
    shared: int,
) -> Factors:
    """Factorise blocks with `added` on their diagonals, less the first `shared` features' share."""
    (b, n, m), t = psi.shape, Y.shape[2]
    out = Factors(small.matrices(b, n, n + m + t, z), np.empty((b, n)), np.zeros((m, m + t)))
    _factor(*_terms_of(kernel, z), z, *_as(z, Y, added, psi), shared, *out)
    return out


def finish(
    kernel: Stationary,
    z: np.ndarray,
    psi: np.ndarray,
    factors: Factors,
    theta: tuple[np.ndarray, np.ndarray],
    noise: np.ndarray,
    along: Directions | None,
) -> tuple[np.ndarray, ...]:
    """Give the fields of `marginal._Terms` from the second on, as far as `along` asks for them.

    `theta` has the mean of the features' weights and a root of their covariance. `noise` is each
    row's slope by the noise's logarithm.
    """
    (b, n, m), (mean, root) = psi.shape, _as(z, theta[0], theta[1].T)
    t, p = mean.shape[1], 0 if along is None else along.kernel.shape[1]
    shapes = (t,), (b, n, t), (b, n), (p,), (t, p), (t, p, p), (t, m, p)
    out = tuple(np.zeros(shape) for shape in shapes)
    given = *_terms_of(kernel, z), z, *_as(z, psi, noise), factors.upper, mean, root
    _finish(*given, *_as(z, *(along or (mean[:0], mean[:0]))), along is not None, *out)
    return out[:1] if along is None else (*out[:-1], theta[1] @ out[-1])


def _terms_of(kernel: Stationary, z: np.ndarray) -> tuple[np.ndarray, ...]:
    return kernel.orders, kernel.weights, *_as(z, kernel.stretch)


def _as(like: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.ascontiguousarray(each, like.dtype) for each in arrays)


@fused
def _factor(
    orders: Any,
    weights: Any,
    stretch: Any,
    z: Any,
    Y: Any,
    added: Any,
    psi: Any,
    shared: int,
    upper: Any,
    pivots: Any,
    sums: Any,
) -> None:
    (b, n, m), t = psi.shape, Y.shape[2]
    taken, solved = small.matrix(shared, n, z), small.matrix(n, m + t, sums)
    for block in range(b):
        system = upper[block, :, : n + m + t]
        fill(orders, weights, stretch, z[block], z[block], system, small.UPPER)
        small.copy(psi[block].T, taken)
        small.multiply(-1.0, taken, taken, 1.0, system[:, :n], small.UPPER)
        small.copy(psi[block], system[:, n : n + m])
        small.copy(Y[block], system[:, n + m :])
        for i in range(n):
            system[i, i] += added[block, i]
        is_positive = small.factorise(system)
        for i in range(n):
            pivots[block, i] = system[i, i] if is_positive else np.nan
        small.copy(system[:, n:], solved)
        small.multiply(1.0, solved[:, :m], solved, 1.0, sums[::1], small.UPPER)
    for i in range(m):
        for j in range(i):
            sums[i, j] = sums[j, i]


@fused
def _finish(
    orders: Any,
    weights: Any,
    stretch: Any,
    z: Any,
    psi: Any,
    noise: Any,
    upper: Any,
    mean: Any,
    root: Any,
    by_kernel: Any,
    by_feature: Any,
    predicts: bool,
    fit: Any,
    alphas: Any,
    precisions: Any,
    traces: Any,
    quadratic: Any,
    information: Any,
    explained: Any,
) -> None:
    (b, n, d), (m, t), p = z.shape, mean.shape, len(traces)
    whitened, alpha = small.matrix(n, t, z), small.matrix(t, n, z)
    inverse, W = small.matrix(n, n, z), small.matrix(n, n, z)
    rooted, taken = small.matrix(n, m, z), small.matrix(m, n, z)
    products, own = small.matrices(t, len(by_kernel), n, z), np.empty(len(by_kernel))
    moved, effects, gram = small.matrix(n, p, z), small.matrix(m, p, z), small.matrix(p, p, z)
    for block in range(b):
        U, P = upper[block, :, :n], upper[block, :, n : n + m]
        small.copy(upper[block, :, n + m :], whitened)
        small.multiply(-1.0, P.T, mean[:, :t], 1.0, whitened, small.FULL)
        for i in range(n):
            for target in range(t):
                fit[target] += whitened[i, target] ** 2
        if not predicts:
            continue

        small.invert(U, inverse)
        small.multiply(1.0, whitened, inverse, 0.0, alpha, small.OF_LOWER)
        small.copy(alpha.T, alphas[block])
        small.multiply(1.0, P.T, root[:, :m], 0.0, rooted, small.OF_UPPER)
        small.multiply(1.0, rooted, inverse, 0.0, taken, small.OF_LOWER)
        # C⁻¹ is ``inverseᵀ inverse - takenᵀ taken``. Without derivatives its diagonal is enough.
        shape = small.UPPER if p else small.DIAGONAL
        small.multiply(1.0, inverse, inverse, 0.0, W, shape | small.OF_LOWER)
        small.multiply(-1.0, taken, taken, 1.0, W, shape)
        for i in range(n):
            precisions[block, i] = W[i, i]
        if not p:
            continue

        own[0] = 0
        for i in range(n):
            own[0] += W[i, i] * noise[block, i]
            for target in range(t):
                products[target, 0, i] = alpha[target, i] * noise[block, i]
        for term in range(len(weights)):
            at = slice(1 + term * (d + 1), 1 + (term + 1) * (d + 1))
            columns = stretched(z[block], stretch[term])
            term_derivatives(
                orders[term], weights[term], columns, W, alpha, own[at], products[:, at]
            )
        for entry in range(len(own)):
            for j in range(p):
                traces[j] += own[entry] * by_kernel[entry, j]
        for target in range(t):
            for i in range(m):
                for j in range(p):
                    effects[i, j] = mean[i, target] * by_feature[i, j]
            small.multiply(1.0, products[target, :, :n], by_kernel[:, :p], 0.0, moved, small.FULL)
            small.multiply(1.0, psi[block, :, :m].T, effects, 1.0, moved, small.FULL)
            small.multiply(1.0, alpha[target : target + 1].T, moved, 0.0, gram[:1], small.FULL)
            small.add(gram, quadratic[target : target + 1])
            small.solve(U, moved)
            small.multiply(1.0, moved, moved, 0.0, gram, small.FULL)
            small.add(gram, information[target])
            small.multiply(1.0, P, moved, 0.0, effects, small.FULL)
            small.add(effects, explained[target])
