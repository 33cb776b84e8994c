"""One small GP on the residual for each query, given its neighbours: plain, and fused."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phimap.compute import small
from phimap.compute.backend import NUMPY, Array, Backend, backend_of, diagonal
from phimap.compute.jit import fused
from phimap.features.base import FeatureMap, residual_matrix
from phimap.gp.factor import (
    JITTERS,
    Factorise,
    add_to_diagonal,
    not_positive_definite,
    report_jitter,
)
from phimap.kernels.fused import fill
from phimap.kernels.terms import TermKernel


class Region(NamedTuple):
    """The neighbours of a group of queries, followed by the queries themselves."""

    z: Array  # (u, d)
    phi: Array  # (u, m)
    residuals: Array  # (u, t)  y - Φθ; for a query, -φᵀθ
    noise: Array  # (u,)  0 for a query


class Neighbourhoods(NamedTuple):
    """What is asked of a region."""

    members: Array  # (q, k + 1)  places in it: k neighbours from the farthest in, then the query
    blur: Array  # (q, k)  noise to add to each neighbour, as a multiple of its own variance
    n_errors: int


class Solves(NamedTuple):
    """For each query x with neighbours N."""

    gains: Array  # (q, k)  a = (R_NN + added noise)⁻¹ r(N, x)
    variance: Array  # (q,)  of g(x) - aᵀ(g(N) + ε), where g has the kernel r
    psi: Array  # (q, m)  φ(x) - Φ_Nᵀ a
    errors: Array  # (q, j, t)  squared standardised leave-one-out errors of the last j neighbours


class Solver(NamedTuple):
    """A way to solve for some queries."""

    solve: Callable[[Any, Region, Neighbourhoods, Factorise], Solves]  # of a basis first
    bytes_a_query: Callable[[int, int], int]  # with k neighbours and m features


def solver_for(basis: FeatureMap, backend: Backend) -> Solver:
    """Give the fastest solver that suits a kernel and a backend."""
    if isinstance(basis.kernel, TermKernel) and backend is NUMPY:
        width = basis.kernel.terms.spans.max()
        return Solver(solve_fused, lambda k, m: 160 * m + 16 * k * width)
    return Solver(solve_plain, lambda k, m: 64 * k * (m + 2 * k))


def solve_fused(basis: Any, region: Region, asked: Neighbourhoods, _: Factorise) -> Solves:
    """Solve for a sum of terms in main memory, one query at a time."""
    kernel, (q, k) = basis.kernel, asked.blur.shape
    members, blur = map(np.ascontiguousarray, asked[:2])
    errors = np.empty((q, asked.n_errors, region.residuals.shape[1]))
    out = Solves(np.empty((q, k)), np.empty(q), np.empty((q, region.phi.shape[1])), errors)
    terms = *kernel.terms, basis.n_kernel, kernel.embed(region.z[members])
    jitter = _solve_fused(*terms, *region[1:], members, blur, np.array(JITTERS), *out)
    if np.isnan(jitter):
        raise not_positive_definite()
    report_jitter(jitter)
    return out


def solve_plain(
    basis: FeatureMap, region: Region, asked: Neighbourhoods, factorise: Factorise
) -> Solves:
    """Do the same for any kernel and backend, on a stack of all the queries' matrices."""
    backend = backend_of(region.z)
    members = asked.members
    first = asked.blur.shape[1] - asked.n_errors
    xp, near, z, phi = backend.xp, members[:, :-1], region.z[members], region.phi[members]
    r = residual_matrix(basis, z, phi)
    among = add_to_diagonal(r[:, :-1, :-1], region.noise[near])
    added = asked.blur * xp.abs(diagonal(among))
    lower = factorise(add_to_diagonal(among, added))
    half = backend.solve_lower(lower, xp.concat([r[:, :-1, -1:], region.residuals[near]], axis=2))
    solved = backend.solve_lower(lower, half, transposed=True)
    gains, alpha = solved[:, :, 0], solved[:, first:, 1:]
    # The last rows' part of R⁻¹ needs only the last corner of the factor.
    corner = backend.invert_lower(lower[:, first:, first:])
    return Solves(
        gains,
        r[:, -1, -1] - xp.sum(half[:, :, 0] ** 2 + added * gains**2, axis=1),
        phi[:, -1] - (gains[:, None] @ phi[:, :-1])[:, 0],
        alpha**2 / xp.sum(corner**2, axis=1)[:, :, None],
    )


@fused
def _solve_fused(
    orders: Any,
    weights: Any,
    spans: Any,
    n_kernel: int,
    embedded: Any,
    phi: Any,
    residuals: Any,
    noise: Any,
    members: Any,
    blur: Any,
    jitters: Any,
    gains: Any,
    variance: Any,
    psi: Any,
    errors: Any,
) -> float:
    """Fill the last four arrays. Give the largest jitter that was needed, or NaN if none did."""
    k, m, (_, n_errors, t) = gains.shape[1], phi.shape[1], errors.shape
    first = k - n_errors
    features = small.matrix(n_kernel, k + 1, phi)
    r = small.matrix(k + 1, k + 1 + t, phi)  # the query's column and the residuals are solved too
    corner, worst, added = small.matrix(n_errors, n_errors, phi), 0.0, np.empty(k)
    for q in range(len(members)):
        rows, a = members[q], gains[q]
        for i in range(k + 1):
            row = rows[i]
            for f in range(n_kernel):
                features[f, i] = phi[row, f]
        for jitter in jitters:
            fill(orders, weights, spans, embedded[q], embedded[q], r, small.UPPER)
            small.multiply(-1.0, features, features, 1.0, r[:, : k + 1], small.UPPER)
            for i in range(k):
                added[i] = blur[q, i] * abs(r[i, i] + noise[rows[i]])
                r[i, i] += noise[rows[i]] + added[i] + jitter
                for target in range(t):
                    r[i, k + 1 + target] = residuals[rows[i], target]
            if small.factorise(r[:k]):
                worst = max(worst, jitter)
                break
        else:
            return np.nan

        variance[q] = r[k, k]
        for f in range(m):
            psi[q, f] = phi[rows[k], f]
        for i in range(k - 1, -1, -1):
            total, row = r[i, k], rows[i]
            for j in range(np.uint64(i + 1), np.uint64(k)):
                total -= r[np.uint64(i), j] * a[j]
            a[i] = gain = total / r[i, i]
            variance[q] -= r[i, k] ** 2 + added[i] * gain * gain
            for f in range(m):
                psi[q, f] -= gain * phi[row, f]

        small.invert(r[first:k, first:k], corner)
        for target in range(t):
            for j in range(n_errors):
                value, precision = 0.0, 0.0
                for i in range(j, n_errors):
                    value += corner[i, j] * r[first + i, k + 1 + target]
                    precision += corner[i, j] ** 2
                errors[q, j, target] = value * value / precision
    return worst
