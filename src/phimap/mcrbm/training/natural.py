"""Natural gradient ascent (Amari, 1998), for models with few enough weights.

To sharpen a mode, λ and the mean units must all grow in step. That is a narrow ridge in the
weights, along which Adam crawls; in the metric of the Fisher information it is no ridge.
"""

import math
from typing import Any

import numpy as np

from phimap.compute.backend import Array, backend_of, diagonal
from phimap.mcrbm.model import energy
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.training.recipes import Adam

# Ridges on the Fisher information. With less, training is faster but noisier, and fits few rows
# too closely.
_RIDGE, _RIDGE_IN_ROWS, _RELATIVE_RIDGE = 1e-3, 3.0, 5e-3
_STIFFNESS = 10  # times the ridge for C and P, whose effect is far from linear
_MEMORY = 0.8  # a weight whose unit has just gone quiet must not take a long step at once
_LONGEST_STEP = 0.1  # in that metric


class Natural(Adam):
    """Its accumulators are the Fisher information and its inverse, or empty until known."""

    default_rate = 0.1
    updates_per_root_row, most_updates = 25, 6000
    survey_interval = 16

    @property
    def n_chains(self) -> int:
        """Twice a batch: its long steps raise modes in the tails, which fewer chains find late."""
        return 2 * self.batch_size

    def start(
        self, P: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Put each mean unit's boundary through a row, and let λ and b_v make up for the units."""
        (F, N), D, M = P.shape, self.layout.n_visible, self.layout.n_mean
        C, W = (rng.standard_normal((D, count)) / math.sqrt(D) for count in (F, M))
        W *= 3
        b_m = -(rows[rng.integers(len(rows), size=M)] * W.T).sum(axis=1)
        h = energy.sigmoid(rows[rng.integers(len(rows), size=1024)] @ W + b_m)
        precision = 1 + (h * (1 - h)).mean(axis=0) @ (W * W).mean(axis=0)
        biases = np.full(N, 2.0), b_m, -W @ h.mean(axis=0)
        w = Weights(C, P, W, *biases, precision, self.layout.normalize)
        return w, self.accumulators_for(w)

    def accumulators_for(self, w: Weights) -> np.ndarray:
        """Give none, so that the first update waits for a `survey`."""
        return np.zeros(0, np.float32)

    def takes(self, accumulators: np.ndarray) -> bool:
        """Say whether they are for this layout, or empty."""
        return accumulators.shape in [(0,), (2, self.layout.size, self.layout.size)]

    def at_rest(self, accumulators: np.ndarray) -> np.ndarray:
        """Drop the matrices, which are far larger than the model."""
        return np.zeros(0, np.float32)

    def rates(self, n_earlier: int, decay: np.ndarray) -> np.ndarray:
        """Take shorter steps for smaller batches, whose gradients are noisier."""
        return self.learning_rate * min(self.batch_size / 128, 1) * decay

    def survey(self, vector: Array, accumulators: Array, rows: Array, n_rows: int) -> Array:
        """Average in the covariance of the rows' own gradients, with λ in logarithms."""
        backend, layout = backend_of(vector), self.layout
        forces = layout.row_forces(layout.unpack(vector), rows)
        forces[:, -1] *= vector[-1]
        forces -= forces.mean(axis=0)
        if self.pooling_start:
            forces[:, layout.parts["P"]] = 0
        fisher = backend.gram(forces / math.sqrt(len(rows)))
        if len(accumulators):
            fisher = _MEMORY * accumulators[0] + (1 - _MEMORY) * fisher
        damped, ridge = fisher * 1, _RIDGE + _RIDGE_IN_ROWS / n_rows
        entries = diagonal(damped)
        entries += ridge + _RELATIVE_RIDGE * entries
        for name in "C", "P":
            entries[layout.parts[name]] += _STIFFNESS * ridge
        return backend.xp.stack([fisher, backend.invert_from_cholesky(backend.cholesky(damped))])

    def ascend(self, vector: Array, accumulators: Array, gradient: Array, rate: Any) -> None:
        """Take a step, which is cut short if it would change the density too much."""
        xp, pooling = backend_of(vector).xp, self.layout.parts["P"]
        self._restrain(vector, gradient)
        gradient[-1] *= vector[-1]
        gradient[pooling] *= (vector[pooling] < 0) | (gradient[pooling] < 0)
        step = accumulators[1] @ gradient
        # In proportion to the first rate, so that a rate far too high shows as such.
        longest = _LONGEST_STEP * self.learning_rate / self.default_rate
        step *= rate / (rate / longest * abs(step @ gradient) ** 0.5).clip(min=1)
        if self.pooling_start:
            step[pooling] = 0
        vector[:-1] += step[:-1]
        vector[-1] *= xp.exp(step[-1])
        self._clip_pooling(vector)
