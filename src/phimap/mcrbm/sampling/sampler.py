"""How training moves its chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.sampling import gibbs, hmc
from phimap.mcrbm.sampling.dynamics import PlainDynamics


@dataclass(frozen=True)
class Sampler:
    """One move of the chains: `noise` draws in main memory, and `move` is a pure function."""

    method: str
    persistent: bool
    n_steps: int
    target_rejection: float
    jitter: float

    def noise(self, rng: np.random.Generator, n_chains: int, dynamics: PlainDynamics) -> tuple:
        """Draw arrays with one row for each chain."""
        layout = dynamics.layout
        if self.method == "gibbs":
            return gibbs.noise(rng, n_chains, layout.n_visible, layout.n_units)
        return hmc.noise(rng, n_chains, layout.n_visible, np.float32)

    def move(
        self, dynamics: PlainDynamics, v: Array, noise: tuple, step_size: Any
    ) -> tuple[Array, Any]:
        """Give the chains after the move, and how many of them accepted it."""
        if self.method == "gibbs":
            return gibbs.sweep(dynamics.weights(), v, gibbs.Noise(*noise)), len(v)
        draws = hmc.Noise(*noise).with_step(step_size, self.jitter)
        v, accepted, _ = dynamics.move(dynamics.target, v, draws, self.n_steps)
        return v, accepted.sum(dtype=backend_of(v).xp.float64)
