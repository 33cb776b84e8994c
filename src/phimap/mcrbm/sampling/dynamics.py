"""A model made ready for sampling and training: fused on the CPU, plain on other backends."""

from typing import NamedTuple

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
    data_energy: float  # summed free energy
    chain_energy: float


class PlainDynamics:
    """The plain formulas, for the float32 vector of weights of a layout."""

    def __init__(self, layout: Layout, vector: Array) -> None:
        self.layout = layout
        self.vector = vector
        self.refresh()

    def refresh(self) -> None:
        """Take note of a change to the vector."""
        self.target = hmc.Target(1.0, float(self.vector[-1]), self.vector[self.layout.parts["b_v"]])

    def move(self, target: hmc.Target, v: Array, draws: hmc.Draws, n_steps: int) -> hmc.Moved:
        """Make one HMC move."""
        backend, w = backend_of(v), self.layout.unpack(self.vector)
        # As arrays, the target's numbers can change from one replay to the next.
        numbers = backend.asarray(np.array(target[:2], np.float32))
        arrays = numbers, target.b_v, v, *draws, *w[:-1]
        return hmc.Moved(*backend.replay(_trajectory, (w.normalize, n_steps), *arrays))

    def contrast(self, data: Array, chains: Array, shares: tuple[float, float]) -> Contrast:
        """Weigh each data row's pull on the weights by one share, and each chain's by the other."""
        w = self.layout.unpack(self.vector)
        arguments = _contrast, (w.normalize, shares), data, chains, *w[:-1]
        *forces, energies = backend_of(data).replay(*arguments)
        return Contrast(self.layout.pack(Weights._make([*forces, w.normalize])), *energies.tolist())


def _trajectory(
    normalize: bool, n_steps: int, numbers: Array, b_v: Array, v: Array, *rest: Array
) -> hmc.Moved:
    w, target = Weights._make([*rest[3:], normalize]), hmc.Target(numbers[0], numbers[1], b_v)
    return hmc.move(w, target, v, hmc.Draws(*rest[:3]), n_steps)


def _contrast(
    normalize: bool, shares: tuple[float, float], data: Array, chains: Array, *weights: Array
) -> tuple[Array, ...]:
    w = Weights._make([*weights, normalize])
    up, down = (energy.weight_force(w, v)[:-1] for v in (data, chains))
    energies = backend_of(data).xp.stack([energy.free_energy(w, v).sum() for v in (data, chains)])
    return *(shares[0] * a + shares[1] * b for a, b in zip(up, down, strict=True)), energies


class FusedDynamics(PlainDynamics):
    """The same by fused kernels, for C-ordered float32 NumPy rows."""

    def __init__(self, layout: Layout, vector: Array, circuit: fused.Circuit) -> None:
        starts, columns, slots = circuit.panels
        entries = np.empty(slots.shape, np.float32)
        self._slots, self._entries, self._pairs = slots.ravel(), entries.ravel(), circuit.pairs
        # Numba finds the type of a plain tuple far sooner than that of a named one.
        self._wiring = tuple(circuit.rows), (starts, columns, entries)
        super().__init__(layout, vector)

    def refresh(self) -> None:
        """Take note of a change to the vector."""
        super().refresh()
        lanes.fill(self._slots, self.vector, self._entries)

    def move(self, target: hmc.Target, v: Array, draws: hmc.Draws, n_steps: int) -> hmc.Moved:
        """Make one HMC move."""
        out = np.empty_like(v), np.empty(len(v), bool), np.empty(len(v), np.float32)
        fused.trajectories(*self._wiring, tuple(target), v, tuple(draws), int(n_steps), out)
        return hmc.Moved(*out)

    def contrast(self, data: Array, chains: Array, shares: tuple[float, float]) -> Contrast:
        """Weigh each data row's pull on the weights by one share, and each chain's by the other."""
        out, target = np.empty_like(self.vector), tuple(self.target)
        energies = fused.contrast(*self._wiring, self._pairs, target, (data, chains), shares, out)
        return Contrast(out, *energies)


def dynamics_of(layout: Layout, vector: Array) -> PlainDynamics:
    """Give the fastest dynamics for the backend that holds the vector."""
    if backend_of(vector).has_fused_kernels:
        return FusedDynamics(layout, vector, fused.circuit_of(layout))
    return PlainDynamics(layout, vector)
