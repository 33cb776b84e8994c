"""The model's formulas, on batches of rows and on any backend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of

NORM_FLOOR = 0.5  # added to a row's mean square before it divides the row


class Weights(NamedTuple):
    """A model's numbers, unchecked. Also the shape of a gradient with respect to them."""

    C: Array  # (D, F)
    P: Array  # (F, N)
    W: Array  # (D, M)
    b_c: Array  # (N,)
    b_m: Array  # (M,)
    b_v: Array  # (D,)
    precision: Any
    normalize: bool

    def converted(self, convert: Callable[[Array], Array]) -> "Weights":
        """Give the same weights with each array converted, as to another type or backend."""
        C, P, W, b_c, b_m, b_v = map(convert, self[:-2])
        return Weights(C, P, W, b_c, b_m, b_v, self.precision, self.normalize)


def softplus(x: Array) -> Array:
    """Give ``log(1 + eˣ)`` without overflow."""
    xp = backend_of(x).xp
    return xp.clip(x, 0, None) + xp.log1p(xp.exp(-abs(x)))


def sigmoid(x: Array) -> Array:
    """Give ``1 / (1 + e⁻ˣ)``. Where the exponential overflows, 0 is the right answer."""
    with np.errstate(over="ignore"):
        return 1 / (1 + backend_of(x).xp.exp(-x))


def _length(v: Array) -> Array:
    return ((v * v).mean(axis=1, keepdims=True) + NORM_FLOOR) ** 0.5


def seen_by_factors(w: Weights, v: Array) -> Array:
    """Give the rows as the covariance units see them."""
    return v / _length(v) if w.normalize else v


def covariance_inputs(w: Weights, v: Array) -> Array:
    """Give ``½ Pᵀ(Cᵀv)² + b_c``, the log odds of the covariance units."""
    return _pool(w, seen_by_factors(w, v) @ w.C)


def _pool(w: Weights, responses: Array) -> Array:
    return (0.5 * responses * responses) @ w.P + w.b_c


def mean_inputs(w: Weights, v: Array) -> Array:
    """Give ``Wᵀv + b_m``, the log odds of the mean units."""
    return v @ w.W + w.b_m


def probabilities(w: Weights, v: Array) -> Array:
    """Give ``p(h = 1 | v)`` for the covariance units, then the mean units."""
    inputs = [covariance_inputs(w, v), mean_inputs(w, v)]
    return sigmoid(backend_of(v).xp.concat(inputs, axis=1))


def gaussian_energy(precision: Any, b_v: Array, v: Array) -> Array:
    """Give ``½ λ|v|² - b_vᵀv``."""
    return backend_of(v).xp.vecdot(0.5 * precision * v - b_v, v)


def covariance_energy(w: Weights, v: Array, h_c: Array) -> Array:
    """Give ``-½ (P h_c)ᵀ (Cᵀv)² - b_cᵀh_c``."""
    return -(h_c * covariance_inputs(w, v)).sum(axis=1)


def mean_energy(w: Weights, v: Array, h_m: Array) -> Array:
    """Give ``-vᵀW h_m - b_mᵀh_m``."""
    return -(h_m * mean_inputs(w, v)).sum(axis=1)


def joint_energy(w: Weights, v: Array, h_c: Array, h_m: Array) -> Array:
    """Give ``E(v, h_c, h_m)``."""
    units = covariance_energy(w, v, h_c) + mean_energy(w, v, h_m)
    return units + gaussian_energy(w.precision, w.b_v, v)


def unit_energy(w: Weights, v: Array) -> Array:
    """Give the hidden units' share of the free energy."""
    return -softplus(covariance_inputs(w, v)).sum(axis=1) - softplus(mean_inputs(w, v)).sum(axis=1)


def free_energy(w: Weights, v: Array) -> Array:
    """Give ``F(v) = -log Σ_h exp(-E(v, h))``."""
    return unit_energy(w, v) + gaussian_energy(w.precision, w.b_v, v)


def unit_force(w: Weights, v: Array) -> Array:
    """Give minus the gradient of `unit_energy` with respect to v."""
    u = seen_by_factors(w, v)
    responses = u @ w.C
    force = (sigmoid(_pool(w, responses)) @ w.P.T * responses) @ w.C.T
    if w.normalize:
        force = (force - u * (force * u).mean(axis=1, keepdims=True)) / _length(v)
    return force + sigmoid(mean_inputs(w, v)) @ w.W.T


def free_energy_gradient(w: Weights, v: Array) -> Array:
    """Give ``∂F/∂v``."""
    return w.precision * v - w.b_v - unit_force(w, v)


def unit_signals(w: Weights, v: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Give u as the factors see v, ``½ (Cᵀu)²``, ``P h_c · Cᵀu``, and h_c and h_m given v."""
    u = seen_by_factors(w, v)
    responses = u @ w.C
    h_c, h_m = sigmoid(_pool(w, responses)), sigmoid(mean_inputs(w, v))
    return u, 0.5 * responses * responses, h_c @ w.P.T * responses, h_c, h_m


def weight_force(w: Weights, v: Array) -> Weights:
    """Give minus the gradient of the rows' summed free energy with respect to the weights."""
    u, squares, pooled, h_c, h_m = unit_signals(w, v)
    return Weights(
        C=u.T @ pooled,
        P=squares.T @ h_c,
        W=v.T @ h_m,
        b_c=h_c.sum(axis=0),
        b_m=h_m.sum(axis=0),
        b_v=v.sum(axis=0),
        precision=-0.5 * (v * v).sum(),
        normalize=w.normalize,
    )


def visible_gaussian(w: Weights, h_c: Array, h_m: Array) -> tuple[Array, Array]:
    """Give ``Σ⁻¹`` and ``Σ⁻¹ μ`` of ``p(v | h)`` for each row of units, without normalisation."""
    xp = backend_of(h_c).xp
    identity = xp.eye(len(w.C), dtype=w.C.dtype, device=w.C.device)
    pooled = (h_c @ w.P.T)[:, None, :]
    return w.precision * identity - (w.C * pooled) @ w.C.T, h_m @ w.W.T + w.b_v
