"""Hamiltonian Monte Carlo on the free energy: the plain version, for any backend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, gaussian_energy, unit_energy, unit_force

JITTER = 0.5


class Target(NamedTuple):
    """The energy ``strength·unit_energy(v) + ½ precision·|v|² - b_vᵀv``.

    A strength of 1 with the model's own λ and b_v is its free energy. Annealing passes the others.
    """

    strength: float
    precision: Any
    b_v: Array


class Draws(NamedTuple):
    """All the chance in one move, so that the move itself is a pure function."""

    momentum: Array  # (chains, D)
    step: Array  # (chains,)  leapfrog step size
    chance: Array  # (chains,)  uniform; the move is accepted if this is below exp(-ΔH)


class Moved(NamedTuple):
    """Where the chains are after a move."""

    v: Array  # (chains, D)
    accepted: Array  # (chains,)
    unit_energy: Array  # (chains,)  at v


class Noise(NamedTuple):
    """The draws of a move before its step size is known, so that they can be made ahead."""

    momentum: Array  # (chains, D)
    spread: Array  # (chains,)  uniform
    chance: Array  # (chains,)  uniform

    def with_step(self, step: Any, jitter: float) -> Draws:
        """Spread the chains' step sizes evenly over ``step·(1 ± jitter)``.

        The jitter keeps a trajectory from returning to its start each time, and lets a chain in a
        narrow region move at all.
        """
        steps = self.spread * (2 * jitter * step) + (1 - jitter) * step
        steps = backend_of(steps).xp.astype(steps, self.momentum.dtype)
        return Draws(self.momentum, steps, self.chance)


def noise(rng: np.random.Generator, n_chains: int, n_visible: int, dtype: Any) -> Noise:
    """Draw in main memory, so that a seed means the same on every device."""
    return Noise(rng.standard_normal((n_chains, n_visible), dtype), *rng.random((2, n_chains)))


def draw(rng: np.random.Generator, v: Array, step: Any) -> Draws:
    """Draw for the chains v, on their backend."""
    backend = backend_of(v)
    drawn = noise(rng, len(v), v.shape[1], np.float32 if v.dtype == backend.xp.float32 else float)
    return Noise(*map(backend.asarray, drawn)).with_step(step, JITTER)


def retune(step: Any, rejection: Any, wanted: float, gain: float) -> Any:
    """Give a step size nearer the one that has the wanted rejection rate."""
    return step * (1 + gain) ** (wanted - rejection)


def move(
    w: Weights,
    target: Target,
    v: Array,
    draws: Draws,
    n_steps: int,
    confine: Callable[[Array], Array] = lambda direction: direction,
) -> Moved:
    """Follow one leapfrog trajectory from each row, and accept or reject its end.

    `confine` projects directions orthogonally onto those in which each chain may move. A
    trajectory that overflows is rejected.
    """
    xp = backend_of(v).xp

    def force(v: Array) -> Array:
        return confine(target.strength * unit_force(w, v) + target.b_v - target.precision * v)

    def hamiltonian(units: Array, v: Array, momentum: Array) -> Array:
        potential = target.strength * units + gaussian_energy(target.precision, target.b_v, v)
        return potential + 0.5 * (momentum * momentum).sum(axis=1)

    with np.errstate(over="ignore", invalid="ignore"):
        step, momentum, units = draws.step[:, None], confine(draws.momentum), unit_energy(w, v)
        before = hamiltonian(units, v, momentum)
        end, momentum = v, momentum + 0.5 * step * force(v)
        for left in reversed(range(n_steps)):
            end = end + step * momentum
            momentum = momentum + (step if left else 0.5 * step) * force(end)
        end_units = unit_energy(w, end)
        after = hamiltonian(end_units, end, momentum)
        accepted = xp.isfinite(after) & (draws.chance < xp.exp(before - after))
    return Moved(
        xp.where(accepted[:, None], end, v), accepted, xp.where(accepted, end_units, units)
    )
