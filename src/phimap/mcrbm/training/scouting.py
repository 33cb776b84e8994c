"""A search for modes that lie beyond every chain.

Contrastive divergence lowers the density only where chains go. When λ is small, as heavy tails
make it, mean units that switch on together can raise a mode far outside the data that comes to
hold nearly all the mass, unseen. A chain that is placed there wears it down.
"""

import math

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, free_energy, mean_inputs, sigmoid

INTERVAL = 25  # updates between searches
_N_SCOUTS = 32
_N_CLIMBS = 8


def visit_far_mode(w: Weights, chains: Array, rng: np.random.Generator) -> None:
    """Move one chain, in place, to a mode further out than any chain and likelier than some."""
    backend, shape = backend_of(chains), (_N_SCOUTS, chains.shape[1])
    # So far out the covariance units are off, and this iteration climbs the rest of the density.
    reach = float((chains * chains).sum(axis=1).max())
    peaks = backend.normal(rng, shape, chains.dtype) * (10 * math.sqrt(reach))
    for _ in range(_N_CLIMBS):
        peaks = (sigmoid(mean_inputs(w, peaks)) @ w.W.T + w.b_v) / w.precision
    peaks = peaks[(peaks * peaks).sum(axis=1) > reach]
    if not len(peaks):
        return
    scouts = peaks + backend.normal(rng, peaks.shape, peaks.dtype) / w.precision**0.5
    energies = free_energy(w, scouts)
    if energies.min() < free_energy(w, chains).max():
        chains[rng.integers(len(chains))] = scouts[energies.argmin()]
