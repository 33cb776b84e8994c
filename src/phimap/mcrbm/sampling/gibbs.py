"""Block Gibbs sampling: all hidden units given v, then v from its Gaussian."""

from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, probabilities, visible_gaussian


class Noise(NamedTuple):
    """All the chance in one sweep."""

    normal: Array  # (chains, D, 1)
    chance: Array  # (chains, units)  uniform


def noise(rng: np.random.Generator, n_chains: int, n_visible: int, n_units: int) -> Noise:
    """Draw in main memory."""
    return Noise(rng.standard_normal((n_chains, n_visible, 1)), rng.random((n_chains, n_units)))


def sweep(w: Weights, v: Array, noise: Noise) -> Array:
    """Move each chain once. It factorises in float64, as λ may be tiny beside the factors."""
    xp = backend_of(v).xp
    units = xp.astype(noise.chance < probabilities(w, v), xp.float64)
    w = w.converted(lambda array: xp.astype(array, xp.float64))
    precision, shift = visible_gaussian(w, units[:, : len(w.b_c)], units[:, len(w.b_c) :])
    # With Σ⁻¹ = L Lᵀ, Σ (shift + L z) has mean Σ shift and covariance Σ.
    shaken = shift[..., None] + xp.linalg.cholesky(precision) @ noise.normal
    return xp.astype(xp.linalg.solve(precision, shaken)[..., 0], v.dtype)
