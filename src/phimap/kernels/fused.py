"""A sum of terms, and its gradients, as one pass over memory each. `terms` has the plain versions.

Arrays of rows are all float32 or all float64. Four rows are taken at a time, so that their
distances to all the others stay in the cache while each term uses them.
"""

from typing import Any

import numpy as np

from phimap.compute import small
from phimap.compute.jit import exp, fused
from phimap.compute.lanes import (
    absolute,
    is_above,
    larger,
    load_at,
    smaller,
    sqrt,
    store_at,
    total,
    width_of,
    with_sign,
    zero_for,
)

RBF, QUADRATIC = 0, -1
"""The orders of the terms that are no Matérn kernel, whose order is 2ν."""


@fused
def _columns(rows: Any) -> Any:
    out = small.matrix(rows.shape[1], len(rows), rows)
    small.copy(rows.T, out)
    return out


@fused
def _distances(a: Any, b: Any, span: Any, i: int, first: int, out: Any) -> None:
    """Fill the distances from four rows of a to the columns of b, as `terms.Terms` has them."""
    i0, i1, i2, i3 = small.four_from(i, len(a))
    start, middle, stop = np.uint64(span[0]), np.uint64(span[1]), np.uint64(span[2])
    for j in range(first, b.shape[1], width_of(b)):
        # Subtracting first is right at any distance from the origin.
        s0 = s1 = s2 = s3 = zero_for(b)
        for c in range(start, middle):
            x = load_at(b, c, j)
            s0, s1 = s0 + absolute(x - a[i0, c]), s1 + absolute(x - a[i1, c])
            s2, s3 = s2 + absolute(x - a[i2, c]), s3 + absolute(x - a[i3, c])
        s0, s1, s2, s3 = s0 + s0, s1 + s1, s2 + s2, s3 + s3
        for c in range(middle, stop):
            x = load_at(b, c, j)
            g0, g1, g2, g3 = x - a[i0, c], x - a[i1, c], x - a[i2, c], x - a[i3, c]
            s0, s1, s2, s3 = s0 + g0 * g0, s1 + g1 * g1, s2 + g2 * g2, s3 + g3 * g3
        for r, each in enumerate((s0, s1, s2, s3)):
            store_at(out, r, j, each)


@fused
def _profile(order: int, distance: Any, farthest: float) -> tuple[Any, Any]:
    """Give a term's value and slope, as `terms.profile` does. Exponents stop at `farthest`."""
    if order == QUADRATIC:
        inverse = 1 / (1 + distance)
        return inverse * inverse, 4 * inverse * inverse * inverse
    if order == RBF:
        decay = exp(0 - smaller(distance * 0.5, farthest))
        return decay, decay
    r = smaller(sqrt(order * distance), farthest)
    decay = exp(0 - r)
    if order == 1:
        return decay, decay * is_above(r, 1e-7) / larger(r, 1e-7)
    if order == 3:
        return decay * (1 + r), 3 * decay
    return decay * (1 + r * (1 + r * (1 / 3))), 5 / 3 * decay * (1 + r)


@fused
def fill(orders: Any, weights: Any, spans: Any, a: Any, b: Any, out: Any, shape: int) -> None:
    """Set `out` to the sum of the terms between the embedded rows a and b."""
    out, lanes = out[:, : len(b)], width_of(out)  # one type for every layout, so one compilation
    columns, distances = _columns(b), small.matrix(4, len(b), b)
    # exp gives exactly 0 beyond 1,000. A float32 matrix that will be factorised stops at 1e-12
    # instead, to keep its factor clear of subnormal numbers, which some CPUs crawl over.
    farthest = 28.0 if out.itemsize == 4 and shape & small.UPPER else 1000.0
    for i in range(0, len(a), 4):
        first = i - i % lanes if shape & small.UPPER else 0
        for term, order in enumerate(orders):
            _distances(a, columns, spans[term], i, first, distances)
            weight = out.dtype.type(weights[term])
            for r in range(min(4, len(a) - i)):
                for j in range(first, len(b), lanes):
                    value = weight * _profile(order, load_at(distances, r, j), farthest)[0]
                    store_at(out, i + r, j, value + load_at(out, i + r, j) if term else value)


@fused
def fill_stack(orders: Any, weights: Any, spans: Any, a: Any, b: Any, out: Any, shape: int) -> None:
    """Do so for each block of a stack."""
    for i in range(len(out)):
        fill(orders, weights, spans, a[i], b[i], out[i], shape)


@fused
def gradients(orders: Any, weights: Any, spans: Any, a: Any, W: Any) -> tuple[Any, Any]:
    """Give those of `terms.gradients`. The distances are quicker to repeat than to store."""
    (n, width), lanes = a.shape, width_of(a)
    columns, by_row = _columns(a), _columns(np.zeros_like(a))
    distances, pulls, above = small.matrix(4, n, a), small.matrix(4, n, a), small.matrix(4, n, a)
    by_weight, farthest = np.zeros(len(orders)), 28.0 if a.itemsize == 4 else 1000.0
    for i in range(0, n, 4):
        first = i - i % lanes
        # W is symmetric, so each pair counts once, above the diagonal.
        for r in range(4):
            for j in range(first, n, lanes):
                store_at(above, r, j, load_at(W, min(i + r, n - 1), j))
            above[r, first : i + r + 1] = 0
        for term, order in enumerate(orders):
            _distances(a, columns, spans[term], i, first, distances)
            weight, summed = a.dtype.type(weights[term]), zero_for(a)
            for r in range(4):
                for j in range(first, n, lanes):
                    value, slope = _profile(order, load_at(distances, r, j), farthest)
                    w = weight * load_at(above, r, j)
                    summed += w * value
                    store_at(pulls, r, j, w * slope)
            by_weight[term] += total(summed)
            _add_pulls(columns, spans[term], i, first, pulls, by_row)
    for i in range(n):
        for term in range(len(orders)):
            by_weight[term] += weights[term] * W[i, i] / 2
    out = np.empty((n, width))
    small.copy(by_row.T, out)
    return by_weight, out


@fused
def _add_pulls(b: Any, span: Any, i: int, first: int, pulls: Any, out: Any) -> None:
    """Add each pair's gradient to both of its rows, for the pairs of four rows from i on."""
    i0, i1, i2, i3 = small.four_from(i, b.shape[1])
    for c in range(np.uint64(span[0]), np.uint64(span[2])):
        is_rough = c < np.uint64(span[1])
        s0 = s1 = s2 = s3 = zero_for(b)
        x0, x1, x2, x3 = b[c, i0], b[c, i1], b[c, i2], b[c, i3]
        for j in range(first, b.shape[1], width_of(b)):
            x = load_at(b, c, j)
            g0, g1, g2, g3 = x0 - x, x1 - x, x2 - x, x3 - x
            if is_rough:
                g0, g1 = with_sign(1, g0), with_sign(1, g1)
                g2, g3 = with_sign(1, g2), with_sign(1, g3)
            g0, g1 = g0 * load_at(pulls, 0, j), g1 * load_at(pulls, 1, j)
            g2, g3 = g2 * load_at(pulls, 2, j), g3 * load_at(pulls, 3, j)
            s0, s1, s2, s3 = s0 + g0, s1 + g1, s2 + g2, s3 + g3
            store_at(out, c, j, load_at(out, c, j) + (g0 + g1) + (g2 + g3))
        out[c, i0] -= total(s0)
        out[c, i1] -= total(s1)
        out[c, i2] -= total(s2)
        out[c, i3] -= total(s3)
