"""Block Gibbs sampling: all hidden units given v, then v from its Gaussian."""

from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.energy import Weights, probabilities, visible_gaussian


class Draws(NamedTuple):
    """All the chance in one sweep."""

    chance: Array  # (chains, N + M)  uniform
    noise: Array  # (chains, D)      standard normal

    def of(self, chains: slice) -> "Draws":
        """Give some chains' draws."""
        return Draws(self.chance[chains], self.noise[chains])


def draw(rng: np.random.Generator, v: Array, n_units: int) -> Draws:
    """Draw for the chains v."""
    backend = backend_of(v)
    return Draws(backend.uniform(rng, (len(v), n_units)), backend.normal(rng, v.shape))


def sweep(w: Weights, v: Array, draws: Draws) -> Array:
    """Move each chain once. It factorises in float64, as λ may be tiny beside the factors."""
    xp = backend_of(v).xp
    w = w._replace(C=xp.asarray(w.C, dtype=xp.float64))
    units = xp.asarray(draws.chance < probabilities(w, v), dtype=xp.float64)
    precision, shift = visible_gaussian(w, units[:, : len(w.b_c)], units[:, len(w.b_c) :])
    # With Σ⁻¹ = L Lᵀ, Σ (shift + L z) has mean Σ shift and covariance Σ.
    shaken = shift[..., None] + xp.linalg.cholesky(precision) @ draws.noise[..., None]
    return xp.asarray(xp.linalg.solve(precision, shaken)[..., 0], dtype=v.dtype)
