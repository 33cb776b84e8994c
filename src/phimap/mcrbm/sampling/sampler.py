"""How chains are moved under the model itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import softplus
from phimap.mcrbm.sampling import gibbs, hmc
from phimap.mcrbm.sampling.dynamics import PlainDynamics

# In so many directions a row's length tells its scale, and HMC's steps are in proportion to it.
_LEAST_FOR_SCALE = 16
_SPREAD = 0.2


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
        drawn = hmc.noise(rng, n_chains, layout.n_visible, np.float32)
        return (*drawn, rng.random(n_chains)) if self._scales(layout.n_visible) else drawn

    def _scales(self, n_visible: int) -> bool:
        return bool(self.jitter) and n_visible >= _LEAST_FOR_SCALE

    def move(
        self, dynamics: PlainDynamics, v: Array, noise: tuple, step_size: Any
    ) -> tuple[Array, Any]:
        """Give the chains after the move, and how many of them accepted it."""
        if self.method == "gibbs":
            return gibbs.sweep(dynamics.weights(), v, gibbs.Noise(*noise)), len(v)
        if self._scales(v.shape[1]):
            v, accepted = _scaled_move(dynamics, v, noise, step_size, self.n_steps)
        else:
            draws = hmc.Noise(*noise).with_step(step_size, self.jitter)
            v, accepted, _ = dynamics.move(dynamics.target, v, draws, self.n_steps)
        return v, accepted.sum(dtype=backend_of(v).xp.float64)


def _scaled_move(
    dynamics: PlainDynamics, v: Array, noise: tuple, step_size: Any, n_steps: int
) -> tuple[Array, Array]:
    """Move with steps that are log-logistic around `step_size` times each row's size.

    One step for all would suit the faintest rows, and leave the strong ones frozen. A second test,
    of how likely the same step is from the end, keeps the move reversible.
    """
    xp, (momentum, spread, chance, second_chance) = backend_of(v).xp, noise

    def log_size(rows: Array) -> Array:
        return 0.5 * xp.log((rows * rows).mean(axis=1) + 1e-6)

    def log_density(logit: Array) -> Array:
        return logit - 2 * softplus(logit)

    before, logit = log_size(v), xp.log((spread + 1e-9) / (1 - spread))
    steps = xp.astype(step_size * xp.exp(before + _SPREAD * logit), v.dtype)
    draws = hmc.Draws(momentum, steps, chance)
    end, accepted, _ = dynamics.move(dynamics.target, v, draws, n_steps)
    back = logit + (before - log_size(end)) / _SPREAD
    stays = second_chance >= xp.exp(log_density(back) - log_density(logit))
    return xp.where(stays[:, None], v, end), accepted
