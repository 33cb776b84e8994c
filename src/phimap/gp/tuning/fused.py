"""A named kernel's blocks from their rows to their terms, without parts, in one compiled pass.

`marginal` has the plain version. Here a block's matrices stay in the cache, and threads do not
queue for the GIL between its steps.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from phimap.compute.blas import eliminate, gemm, lauum, mirror, trmm, trtri
from phimap.compute.engine import Engine
from phimap.compute.jit import fused
from phimap.kernels.fused import add_term, term_derivatives
from phimap.kernels.stationary import Stationary

_LOSS, _LEFT_OUT, _DERIVATIVES = range(3)


class BlockTerms(NamedTuple):
    """For each of b blocks, where C is its kernel matrix with the noise, and L its factor."""

    pivots: np.ndarray  # (b, n)  the diagonal of L, or 0 if there is none
    whitened: np.ndarray  # (b, n, t)  L⁻¹ y
    alpha: np.ndarray  # (b, n, t)  C⁻¹ y
    precisions: np.ndarray  # (b, n)  the diagonal of C⁻¹
    traces: np.ndarray  # (b, p)  tr(C⁻¹ ∂C)
    quadratic: np.ndarray  # (b, t, p)  αᵀ ∂C α
    information: np.ndarray  # (b, t, p, p)  (∂C α)ᵀ C⁻¹ (∂C α)


def block_terms(
    kernel: Stationary,
    z: np.ndarray,
    Y: np.ndarray,
    noises: tuple[np.ndarray, np.ndarray],
    moves: Mapping[str, np.ndarray] | None,
    engine: Engine,
) -> BlockTerms:
    """Give the terms that `moves` asks for, as in `marginal.score`; the others are left at 0.

    `noises` has what each row adds to the diagonal, and its slope by the noise's logarithm.
    """
    (b, n, d), t = z.shape, Y.shape[2]
    wanted = _DERIVATIVES if moves else _LOSS if moves is None else _LEFT_OUT
    along = np.empty((0, 0))
    if moves:  # its rows follow the compiled order: the noise, and each term's weight and stretch
        names = np.concatenate([[name] * len(each) for name, each in moves.items()])
        noise, weights, stretch = (
            np.flatnonzero(names == n) for n in ("noise", "weights", "stretch")
        )
        order = np.r_[noise, np.c_[weights, stretch.reshape(-1, d)].ravel()]
        along = block_diag(*moves.values())[order]
    p = along.shape[1]
    shapes = (n,), (n, t), (n, t), (n,), (p,), (t, p), (t, p, p)
    out = BlockTerms(*(np.zeros((b, *shape), z.dtype) for shape in shapes))
    stretch, along, *rows = (
        np.ascontiguousarray(each, z.dtype) for each in (kernel.stretch, along, z, Y, *noises)
    )

    def fill(part: slice) -> None:
        own = (each[part] for each in (*rows, *out))
        _fill(kernel.orders, kernel.weights, stretch, along, wanted, *own)

    size = -(-b // (2 * engine.n_threads))
    engine.each(fill, [slice(start, start + size) for start in range(0, b, size)])
    return out


@fused
def _fill(
    orders: Any,
    weights: Any,
    stretch: Any,
    along: Any,
    wanted: int,
    z: Any,
    Y: Any,
    added: Any,
    noise: Any,
    pivots: Any,
    whitened: Any,
    alpha: Any,
    precisions: Any,
    traces: Any,
    quadratic: Any,
    information: Any,
) -> None:
    (b, n, d), t, n_terms, real = z.shape, Y.shape[2], len(weights), z.dtype
    scaled, columns = np.empty((n_terms, n, d), real), np.empty((d, n), real)
    values, slopes = np.empty((n_terms, n, n), real), np.empty((n_terms, n, n), real)
    system, inverse = np.empty((n, n + t), real), np.empty((1, n, n), real)
    own_traces, products = np.empty((n_terms, d + 1), real), np.empty((n_terms, t, n, d + 1), real)
    moved, solved = np.empty((n, along.shape[1]), real), np.empty((n, along.shape[1]), real)
    W, n_slopes = inverse[0], n if wanted == _DERIVATIVES else 0
    for block in range(b):
        for term in range(n_terms):
            V, S = values[term], slopes[term, :n_slopes]
            for i in range(n):
                for c in range(d):
                    gap = z[block, i, c] - z[block, 0, c]
                    scaled[term, i, c] = columns[c, i] = gap * stretch[term, c]
                for j in range(n):
                    V[i, j] = 0
            add_term(orders[term], weights[term], scaled[term], columns, True, V, S)
            mirror(V)
            mirror(S)
            for i in range(n):
                for j in range(n):
                    system[i, j] = V[i, j] + system[i, j] if term else V[i, j]
            for i in range(n_slopes):
                S[i, i] = 0
        for i in range(n):
            system[i, i] += added[block, i]
            for target in range(t):
                system[i, n + target] = Y[block, i, target]
        if not eliminate(system):
            return
        for i in range(n):
            pivots[block, i] = system[i, i]
            for target in range(t):
                whitened[block, i, target] = alpha[block, i, target] = system[i, n + target]
        if wanted == _LOSS:
            continue

        for i in range(n):
            for j in range(i + 1):
                W[i, j] = system[j, i]
        trtri(W)
        trmm(W, True, False, alpha[block])
        lauum(W)
        mirror(W)
        for i in range(n):
            precisions[block, i] = W[i, i]
        if wanted == _LEFT_OUT:
            continue

        for term in range(n_terms):
            own, a = slice(term, term + 1), alpha[block : block + 1]
            term_derivatives(
                scaled[own], values[own], slopes[own], inverse, a, own_traces[own], products[own]
            )
        by_noise = 0.0
        for i in range(n):
            by_noise += W[i, i] * noise[block, i]
        for p in range(along.shape[1]):
            total = by_noise * along[0, p]
            for entry in range(1, len(along)):
                total += own_traces[(entry - 1) // (d + 1), (entry - 1) % (d + 1)] * along[entry, p]
            traces[block, p] = total
        for target in range(t):
            for i in range(n):
                for p in range(along.shape[1]):
                    moved[i, p] = alpha[block, i, target] * noise[block, i] * along[0, p]
            for term in range(n_terms):
                entries = along[1 + term * (d + 1) : 1 + (term + 1) * (d + 1)]
                gemm(1.0, products[term, target], False, entries, False, 1.0, moved)
            for i in range(n):
                for p in range(along.shape[1]):
                    quadratic[block, target, p] += alpha[block, i, target] * moved[i, p]
            gemm(1.0, W, False, moved, False, 0.0, solved)
            gemm(1.0, moved, True, solved, False, 0.0, information[block, target])
