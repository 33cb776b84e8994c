"""A search for modes that lie beyond every chain.

Contrastive divergence lowers the density only where chains go. When λ is small, as heavy tails
make it, mean units that switch on together can raise a mode far outside the data that comes to
hold nearly all the mass, unseen. A chain that is placed there wears it down.
"""

import math
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, free_energy, mean_inputs, sigmoid

INTERVAL = 25  # updates between searches
_N_STARTS = 32
_N_CLIMBS = 8


class Noise(NamedTuple):
    """All the chance in one search."""

    directions: Array  # (starts, D)
    offsets: Array  # (starts, D)
    chain: Array  # (1,)  the number of the chain that may be moved


def noise(rng: np.random.Generator, n_chains: int, n_visible: int) -> Noise:
    """Draw for one search."""
    directions, offsets = rng.standard_normal((2, _N_STARTS, n_visible), np.float32)
    return Noise(directions, offsets, rng.integers(n_chains, size=1))


def visit(w: Weights, chains: Array, noise: Noise) -> None:
    """Move one chain, in place, to a mode further out than any chain and likelier than some."""
    xp = backend_of(chains).xp
    # So far out the covariance units are off, and this iteration climbs the rest of the density.
    reach = (chains * chains).sum(axis=1).max()
    peaks = noise.directions * (10 * reach**0.5)
    for _ in range(_N_CLIMBS):
        peaks = (sigmoid(mean_inputs(w, peaks)) @ w.W.T + w.b_v) / w.precision
    candidates = peaks + noise.offsets / w.precision**0.5
    is_far = (peaks * peaks).sum(axis=1) > reach
    energies = xp.where(is_far, free_energy(w, candidates), math.inf)
    found = energies.min() < free_energy(w, chains).max()
    chains[noise.chain] = xp.where(found, candidates[energies.argmin()[None]], chains[noise.chain])
