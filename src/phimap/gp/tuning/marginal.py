"""A block's marginal likelihood, and its gradient by the covariance: plain, and fused."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from phimap.compute import small
from phimap.compute.backend import Array, backend_of, diagonal
from phimap.compute.blas import mirror
from phimap.compute.jit import fused
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal

# This share of each row's variance is added to its noise. Being above the floor of the final fit,
# it keeps the loss smooth.
_FLOOR = 10 * NOISE_FLOOR
# Rounding may be this share of the smallest pivot. A higher limit lets float32 serve smoother
# targets, and leaves more noise in the gradient.
_MOST_ROUNDING = 1e-3


class Solved(NamedTuple):
    """Of ``C = K + Ψ Ψᵀ + noise``, and of t targets."""

    log_det: float
    inverse: Array  # (n, n)  C⁻¹, on the backend
    precisions: np.ndarray  # (n,)  its diagonal
    alpha: np.ndarray  # (n, t)  C⁻¹ y
    root: Array  # (n, n)  the inverse of C's Cholesky factor, on the backend


def solve(K: Array, features: np.ndarray, noise: np.ndarray, Y: np.ndarray) -> Solved | None:
    """Invert in the precision of K. Give None if that is too low, or if C is singular.

    K may be overwritten.
    """
    backend = backend_of(K)
    sizes = backend.to_numpy(diagonal(K)) + np.vecdot(features, features)
    dtype = np.dtype(f"f{K.itemsize}")
    given = (each.astype(dtype, order="C") for each in (features, noise + _FLOOR * sizes, Y))
    roots, inverse, alpha, root = _inverted(K, *map(backend.asarray, given))
    each = (backend.to_numpy(one).astype(float) for one in (roots, diagonal(inverse), alpha))
    roots, precisions, alpha = each
    if not (np.finfo(dtype).eps * sizes < _MOST_ROUNDING * roots**2).all():
        return None
    return Solved(2 * np.log(roots).sum(), inverse, precisions, alpha, root)


def student(solved: Solved, Y: np.ndarray, degrees: float) -> tuple[float, Array, np.ndarray]:
    """Take the errors ``e = L⁻¹ y`` of each row given the earlier ones for Student's t.

    Gives their loss but for the determinant; twice the whole loss's gradient by C, for one of the t
    targets; and its gradient by y. The second is Cholesky's derivative (Murray, 2016), in which the
    sums over earlier rows are running sums.
    """
    backend, (n, t) = backend_of(solved.root), Y.shape
    xp, root = backend.xp, backend.xp.tril(solved.root[:n, :n])
    errors = root @ xp.astype(backend.asarray(Y), root.dtype)
    slopes, pulls = (degrees + 1) * errors / (degrees + errors**2), 0
    for target in range(t):
        each = errors[:, target, None] * root
        pulls = pulls + slopes[:, target, None] * (xp.cumsum(each, 0) - each / 2)
    half = root.T @ pulls / t
    loss = (degrees + 1) / 2 * float(xp.sum(xp.log1p(errors**2 / degrees)))
    return loss, solved.inverse - half - half.T, backend.to_numpy(root.T @ slopes).astype(float)


def _plain_inverted(K: Array, psi: Array, noise: Array, Y: Array) -> tuple[Array, ...]:
    """Give the diagonal of C's Cholesky factor, or NaN if it has none; C⁻¹; C⁻¹ y; and L⁻¹."""
    backend = backend_of(K)
    lower = backend.cholesky(add_to_diagonal(K + psi @ psi.T, noise))
    root = backend.invert_lower(lower)
    return diagonal(lower), backend.gram_of_lower(root), root.T @ (root @ Y), root


_inverted = singledispatch(_plain_inverted)


@_inverted.register(np.ndarray)
def _inverted_in_memory(K: np.ndarray, *others: np.ndarray) -> tuple[Array, ...]:
    return (_fused_inverted if len(K) <= small.MOST_ROWS else _plain_inverted)(K, *others)


@fused
def _fused_inverted(K: Any, psi: Any, noise: Any, Y: Any) -> tuple[Any, ...]:
    (n, t), roots = Y.shape, np.empty_like(noise)
    system, columns = small.matrix(n, n + t, K), small.matrix(psi.shape[1], n, K)
    small.copy(psi.T, columns)
    small.multiply(1.0, columns, columns, 0.0, system[:, :n], small.UPPER)
    for i in range(n):
        row, own = system[i, i:n], K[i, i:]
        for j in range(n - i):
            row[j] += own[j]
        row[0] += noise[i]
    small.copy(Y, system[:, n:])
    is_positive = small.factorise(system)
    for i in range(n):
        roots[i] = system[i, i] if is_positive else np.nan
    # The inverse overwrites K, which is no longer needed and is still in the cache.
    root, inverse, alpha = small.matrix(n, n, K), K, small.matrix(t, n, K)
    small.invert(system[:, :n], root)
    small.multiply(1.0, system[:, n:], root, 0.0, alpha, small.OF_LOWER)
    small.multiply(1.0, root, root, 0.0, inverse[::1], small.UPPER | small.OF_LOWER)
    mirror(inverse.T)
    return roots, inverse, alpha.T, root
