"""The stationary kernels as one pass over memory. `stationary.profile` is the plain version.

A term's order is 2ν for a Matérn kernel and 0 for the RBF. Arrays are all float32 or all float64.
"""

from typing import Any

import numpy as np

from phimap.compute import small
from phimap.compute.jit import exp, fused
from phimap.compute.lanes import (
    is_above,
    larger,
    load_at,
    smaller,
    sqrt,
    store_at,
    width_of,
    zero_for,
)


@fused
def stretched(z: Any, stretch: Any) -> Any:
    """Give rows times a stretch, with a row for each of their columns."""
    out = small.matrix(z.shape[1], len(z), z)
    for c in range(len(out)):
        for i in range(len(z)):
            out[c, i] = z[i, c] * stretch[c]
    return out


@fused
def add_term(
    order: int, weight: float, a: Any, b: Any, beta: float, out: Any, slopes: Any, shape: int
) -> None:
    """Set ``out = weight·k(a, b) + beta·out`` for `stretched` rows, and `slopes` unless empty."""
    lanes, n, linear, quadratic = width_of(out), len(out), 1.0 * (order > 1), (order == 5) / 3
    # exp gives exactly 0 from here on; stopping keeps the polynomial beside it finite.
    farthest = 1e6
    if out.itemsize == 4 and (shape & small.UPPER or len(slopes)):
        # A floor of 1e-12 keeps a factor clear of subnormal numbers, which some CPUs crawl over.
        farthest = 28**2 / order if order else 2 * 28
    distances = small.matrix(3, out.shape[1], out)
    for i in range(0, n, 3):
        i0, i1, i2, _ = small.four_from(i, n)
        first = i - i % lanes if shape & small.UPPER else 0
        for j in range(first, out.shape[1], lanes):
            # Subtracting first is right at any distance from the origin.
            s0 = s1 = s2 = zero_for(out)
            for c in range(np.uint64(len(a))):
                x = load_at(b, c, j)
                g0, g1, g2 = x - a[c, i0], x - a[c, i1], x - a[c, i2]
                s0, s1, s2 = s0 + g0 * g0, s1 + g1 * g1, s2 + g2 * g2
            for r, squared in enumerate((s0, s1, s2)):
                squared = smaller(squared, farthest)
                store_at(distances, r, j, sqrt(order * squared) if order else 0.5 * squared)
        # One exponential is a long chain of steps. In a loop of their own, several overlap.
        for r in range(min(3, n - i)):
            for j in range(first, out.shape[1], lanes):
                distance = load_at(distances, r, j)
                decay = weight * exp(0 - distance)
                value = decay * (1 + distance * (linear + quadratic * distance))
                store_at(out, i + r, j, value + load_at(out, i + r, j) if beta else value)
                if len(slopes):
                    store_at(slopes, i + r, j, _slope(order, distance, decay))


@fused
def _slope(order: int, distance: Any, decay: Any) -> Any:
    """Give 0 between equal rows, where a slope multiplies a gap of 0 and adds only rounding."""
    decay = decay * is_above(distance, 1e-7 if order else 0.0)
    if order == 1:
        return decay / larger(distance, 1e-7)
    return 5 / 3 * decay * (1 + distance) if order == 5 else max(order, 1) * decay


@fused
def fill(orders: Any, weights: Any, stretch: Any, a: Any, b: Any, out: Any, shape: int) -> None:
    """Set `out` to the sum of the terms between the rows of a and b."""
    out = out[:, : len(b)]  # one type for every layout, and so one compilation
    for term in range(len(weights)):
        rows = stretched(a, stretch[term])
        columns = rows if shape & small.UPPER else stretched(b, stretch[term])
        add_term(orders[term], weights[term], rows, columns, 1.0 * (term > 0), out, out[:0], shape)


@fused
def fill_stack(
    orders: Any, weights: Any, stretch: Any, a: Any, b: Any, out: Any, shape: int
) -> None:
    """Do so for each block of a stack."""
    for i in range(len(out)):
        fill(orders, weights, stretch, a[i], b[i], out[i], shape)


@fused
def values_and_slopes(order: int, weight: float, z: Any, values: Any, slopes: Any) -> None:
    """Fill one term's values and slopes among rows that are stretched already."""
    n, columns = len(z), small.matrix(z.shape[1], len(z), z)
    small.copy(z.T, columns)
    add_term(order, weight, columns, columns, 0.0, values[:, :n], slopes[:, :n], small.FULL)


@fused
def term_derivatives(
    order: int, weight: float, z: Any, W: Any, alpha: Any, traces: Any, products: Any
) -> None:
    """Fill ``tr(W ∂K)`` and each target's ``∂K α``, by a term's log weight and each log stretch.

    ``∂K/∂log stretchⱼ = -slopes ∘ (zⱼ - zⱼ')²``, and the square is expanded into products. The rows
    z are `stretched`, `alpha` is (t, n), and `products` (t, 1 + d, n). Only W's upper part is read.
    """
    (d, n), lanes = z.shape, width_of(z)
    values, slopes = small.matrix(n, n, z), small.matrix(n, n, z)
    add_term(order, weight, z, z, 0.0, values, slopes, small.FULL)
    for target in range(len(alpha)):
        _products(
            z, alpha[target : target + 1], values, slopes, products[target, :, :n], small.FULL
        )

    places, ones, sums = small.matrix(1, n, z), small.matrix(1, n, z), small.matrix(1 + d, n, z)
    for i in range(n):
        places[0, i], ones[0, i] = i, 1
    for i in range(n):
        for j in range(i - i % lanes, n, lanes):
            # W is symmetric, so a pair counts twice above the diagonal and not at all below.
            place = load_at(places, 0, j)
            w = load_at(W, i, j) * (is_above(place, i) + is_above(place, i - 1))
            store_at(values, i, j, w * load_at(values, i, j))
            store_at(slopes, i, j, w * load_at(slopes, i, j))
    _products(z, ones, values, slopes, sums, small.OF_UPPER)
    for c in range(1 + d):
        total = 0.0
        for i in range(n):
            total += sums[c, i]
        traces[c] = total


@fused
def _products(z: Any, vector: Any, values: Any, slopes: Any, out: Any, shape: int) -> None:
    """Multiply a vector, which is (1, n), by the values and by each derivative of them."""
    (d, n), lanes = z.shape, width_of(z)
    powers, moments = small.matrix(2 * d + 1, n, z), small.matrix(2 * d + 1, n, z)
    for j in range(0, n, lanes):
        own = load_at(vector, 0, j)
        store_at(powers, 2 * d, j, own)
        for c in range(d):
            x = load_at(z, c, j)
            store_at(powers, c, j, own * x)
            store_at(powers, d + c, j, own * x * x)
    small.multiply(1.0, vector.T, values, 0.0, out[:1], shape)
    small.multiply(1.0, powers.T, slopes, 0.0, moments, shape)
    for c in range(d):
        for j in range(0, n, lanes):
            x = load_at(z, c, j)
            first = 2 * load_at(moments, c, j) - x * load_at(moments, 2 * d, j)
            store_at(out, 1 + c, j, x * first - load_at(moments, d + c, j))
