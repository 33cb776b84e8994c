"""Block Gibbs sampling: all hidden units given v, then v from its Gaussian."""

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, probabilities, visible_gaussian


def sweep(w: Weights, v: Array, rng: np.random.Generator) -> Array:
    """Move each chain once. It factorises in float64, as λ may be tiny beside the factors."""
    backend = backend_of(v)
    xp, noise = backend.xp, backend.normal(rng, (*v.shape, 1))
    chance = backend.uniform(rng, (len(v), len(w.b_c) + len(w.b_m)))
    units = xp.astype(chance < probabilities(w, v), xp.float64)
    w = w.converted(lambda array: xp.astype(array, xp.float64))
    precision, shift = visible_gaussian(w, units[:, : len(w.b_c)], units[:, len(w.b_c) :])
    # With Σ⁻¹ = L Lᵀ, Σ (shift + L z) has mean Σ shift and covariance Σ.
    shaken = shift[..., None] + xp.linalg.cholesky(precision) @ noise
    return xp.astype(xp.linalg.solve(precision, shaken)[..., 0], v.dtype)
