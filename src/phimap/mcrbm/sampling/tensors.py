"""An HMC trajectory and the gradient of the weights, in as few PyTorch kernels as will do.

At these sizes a GPU's time goes by the count of kernels, so C and W act as one matrix, and sums
are folded into the products. `PlainDynamics` is the plain twin, and serves normalised models.
"""

import torch
from torch.nn.functional import softplus

from phimap.compute.backend import Array
from phimap.mcrbm.model.energy import gaussian_energy
from phimap.mcrbm.sampling import hmc
from phimap.mcrbm.sampling.dynamics import Contrast, PlainDynamics


class TensorDynamics(PlainDynamics):
    """The formulas of a model that does not normalise, for a tensor of weights."""

    def refresh(self) -> None:
        """Take note of a change to the vector."""
        super().refresh()
        w = self._w = self.weights()
        self._half_P = 0.5 * w.P
        self._filters = torch.cat([w.C, w.W], dim=1)
        self._offsets = torch.cat([w.b_m.new_zeros(len(w.P)), w.b_m])

    def _inputs(self, v: Array) -> tuple[Array, Array, Array]:
        """Give ``[Cᵀv, Wᵀv + b_m]``, ``(Cᵀv)²`` and the covariance units' log odds."""
        linear = torch.addmm(self._offsets, v, self._filters)
        squares = linear[:, : len(self._w.P)].square()
        return linear, squares, torch.addmm(self._w.b_c, squares, self._half_P)

    def _units(self, linear: Array, pooled: Array) -> Array:
        return -softplus(torch.cat([pooled, linear[:, len(self._w.P) :]], dim=1)).sum(dim=1)

    def _activate(self, linear: Array, pooled: Array) -> None:
        """Turn `linear` into ``[P h_c · Cᵀv, h_m]``, and `pooled` into h_c."""
        n_factors = len(self._w.P)
        linear[:, :n_factors].mul_(pooled.sigmoid_() @ self._w.P.T)
        linear[:, n_factors:].sigmoid_()

    def unit_energy(self, v: Array) -> Array:
        """Give the hidden units' share of the free energy."""
        linear, _, pooled = self._inputs(v)
        return self._units(linear, pooled)

    def move(self, target: hmc.Target, v: Array, draws: hmc.Draws, n_steps: int) -> hmc.Moved:
        """Make one HMC move."""
        down, step = target.strength * self._filters.T, draws.step[:, None]
        half_step, pull = 0.5 * step, -target.precision * step
        end, momentum = v.clone(), draws.momentum.clone()
        units: list[Array] = []

        def hamiltonian() -> Array:
            gaussian = gaussian_energy(target.precision, target.b_v, end)
            return target.strength * units[-1] + gaussian + 0.5 * momentum.square().sum(dim=1)

        for done in range(n_steps + 1):
            linear, _, pooled = self._inputs(end)
            if at_an_end := done in (0, n_steps):
                units.append(self._units(linear, pooled))
            if done == 0:
                before = hamiltonian()
            self._activate(linear, pooled)
            force = torch.addmm(target.b_v, linear, down)
            momentum.addcmul_(half_step if at_an_end else step, force)
            momentum.addcmul_(pull, end, value=0.5 if at_an_end else 1.0)
            if done < n_steps:
                end.addcmul_(step, momentum)
        after = hamiltonian()
        accepted = after.isfinite() & (draws.chance < (before - after).exp())
        moved = torch.where(accepted[:, None], end, v)
        return hmc.Moved(moved, accepted, torch.where(accepted, units[1], units[0]))

    def contrast(self, data: Array, chains: Array, scales: tuple[float, float]) -> Contrast:
        """Scale each data row's pull on the weights by one number, and each chain's by another."""
        w, v, n_factors = self._w, torch.cat([data, chains]), len(self._w.P)
        scale = v.new_full((len(v), 1), scales[0])
        scale[len(data) :].fill_(scales[1])
        linear, squares, h_c = self._inputs(v)
        energies = self._units(linear, h_c) + gaussian_energy(w.precision, w.b_v, v)
        self._activate(linear, h_c)
        linear, h_c, scaled = linear * scale, h_c * scale, v * scale
        filters = v.T @ linear
        gradient = w._replace(
            C=filters[:, :n_factors],
            P=0.5 * (squares.T @ h_c),
            W=filters[:, n_factors:],
            b_c=h_c.sum(dim=0),
            b_m=linear[:, n_factors:].sum(dim=0),
            b_v=scaled.sum(dim=0),
            precision=-0.5 * (scaled * v).sum(),
        )
        sums = energies[: len(data)].sum(), energies[len(data) :].sum()
        return Contrast(self.layout.pack(gradient), *sums)
