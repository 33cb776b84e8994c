"""A model made ready for sampling and training: by the plain formulas, or by fused kernels."""

from typing import Any, NamedTuple

import numpy as np

from phimap.compute import lanes
from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model import energy
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.sampling import fused, hmc


class Contrast(NamedTuple):
    """What some data rows and some chains say about the weights. Separate rows' add up."""

    gradient: Array  # of the log likelihood, laid out like the weights
    data_energy: Any  # summed free energy
    chain_energy: Any


class PlainDynamics:
    """The plain formulas, for the float32 vector of weights of a layout."""

    def __init__(self, layout: Layout, vector: Array) -> None:
        self.layout = layout
        self.vector = vector
        self.refresh()

    def refresh(self) -> None:
        """Take note of a change to the vector."""
        self.target = hmc.Target(1.0, self.vector[-1], self.vector[self.layout.parts["b_v"]])

    def weights(self) -> Weights:
        """Give the weights as they are now."""
        return self.layout.unpack(self.vector)

    def unit_energy(self, v: Array) -> Array:
        """Give the hidden units' share of the free energy."""
        return energy.unit_energy(self.weights(), v)

    def free_energy(self, v: Array) -> Array:
        """Give ``F(v)``."""
        return self.unit_energy(v) + energy.gaussian_energy(*self.target[1:], v)

    def move(self, target: hmc.Target, v: Array, draws: hmc.Draws, n_steps: int) -> hmc.Moved:
        """Make one HMC move."""
        return hmc.move(self.weights(), target, v, draws, n_steps)

    def contrast(self, data: Array, chains: Array, scales: tuple[float, float]) -> Contrast:
        """Scale each data row's pull on the weights by one number, and each chain's by another."""
        w = self.weights()
        up, down = (self.layout.pack(energy.weight_force(w, v)) for v in (data, chains))
        energies = energy.free_energy(w, backend_of(data).xp.concat([data, chains]))
        sums = energies[: len(data)].sum(), energies[len(data) :].sum()
        return Contrast(scales[0] * up + scales[1] * down, *sums)


class FusedDynamics(PlainDynamics):
    """The same by fused kernels, for C-ordered float32 NumPy rows."""

    def __init__(self, layout: Layout, vector: Array) -> None:
        wiring = fused.wiring_of(layout)
        starts, columns, slots = wiring.panels
        entries = np.empty(slots.shape, np.float32)
        self._slots, self._entries, self._pairs = slots.ravel(), entries.ravel(), wiring.pairs
        # Numba finds the type of a plain tuple far sooner than that of a named one.
        self._wiring = tuple(wiring.offsets), (starts, columns, entries)
        super().__init__(layout, vector)

    def refresh(self) -> None:
        """Take note of a change to the vector."""
        self.target = hmc.Target(1.0, float(self.vector[-1]), self.vector[self.layout.parts["b_v"]])
        lanes.fill(self._slots, self.vector, self._entries)

    def unit_energy(self, v: Array) -> Array:
        """Give the hidden units' share of the free energy."""
        return fused.unit_energies(*self._wiring, self.target.b_v, v)

    def move(self, target: hmc.Target, v: Array, draws: hmc.Draws, n_steps: int) -> hmc.Moved:
        """Make one HMC move."""
        out = np.empty_like(v), np.empty(len(v), bool), np.empty(len(v), np.float32)
        fused.trajectories(*self._wiring, tuple(target), v, tuple(draws), int(n_steps), out)
        return hmc.Moved(*out)

    def contrast(self, data: Array, chains: Array, scales: tuple[float, float]) -> Contrast:
        """Scale each data row's pull on the weights by one number, and each chain's by another."""
        out, target = np.empty_like(self.vector), tuple(self.target)
        energies = fused.contrast(*self._wiring, self._pairs, target, (data, chains), scales, out)
        return Contrast(out, *energies)
