"""Ways to train: where the weights start, and how a gradient changes them."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.layout import Layout, units_of
from phimap.mcrbm.sampling import hmc


@dataclass(frozen=True)
class Recipe:
    """What the recipes share. Its accumulators are what it carries from update to update."""

    layout: Layout
    learning_rate: float
    batch_size: int
    l1_penalty: float
    l1_start: int  # epochs until the penalty applies
    pooling_start: int  # epochs until P is learned

    default_rate: ClassVar[float]
    default_leapfrog_steps: ClassVar[int]
    updates_per_root_row: ClassVar[int] = 50  # the default length of training
    most_updates: ClassVar[int] = 30_000
    default_pooling: ClassVar[str]
    first_step: ClassVar[float]
    jitter: ClassVar[float]
    jumps: ClassVar[bool]
    survey_interval: ClassVar[int] = 0  # updates between calls of `survey`, if any

    @classmethod
    def rate_for(cls, n_factors: int) -> float:
        """Give the learning rate that "auto" stands for."""
        return cls.default_rate

    @property
    def n_chains(self) -> int:
        """The number of chains with which training starts."""
        return self.batch_size

    def in_epoch(self, epoch: int) -> "Recipe":
        """Give the recipe as it stands after some epochs, with a 1 for each start yet to come."""
        l1_waits, pooling_waits = epoch < self.l1_start, epoch < self.pooling_start
        return replace(self, l1_start=int(l1_waits), pooling_start=int(pooling_waits))

    def rates(self, n_earlier: int, decay: np.ndarray) -> np.ndarray:
        """Give the rates of the updates that follow so many, with their shares of the first."""
        raise NotImplementedError

    def start(
        self, P: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Give the first weights and the first accumulators."""
        raise NotImplementedError

    def accumulators_for(self, w: Weights) -> np.ndarray:
        """Give the accumulators with which to go on from weights that were trained elsewhere."""
        raise NotImplementedError

    def takes(self, accumulators: np.ndarray) -> bool:
        """Say whether training can go on with these accumulators."""
        w = self.layout.unpack(np.ones(self.layout.size))
        return accumulators.shape == self.accumulators_for(w).shape

    def at_rest(self, accumulators: np.ndarray) -> np.ndarray:
        """Give what a finished model keeps of the accumulators."""
        return accumulators

    def survey(self, vector: Array, accumulators: Array, rows: Array, n_rows: int) -> Array:
        """Give new accumulators from some typical rows, for training on `n_rows`.

        A recipe that does so leaves them alone in `ascend`.
        """
        raise NotImplementedError

    def ascend(self, vector: Array, accumulators: Array, gradient: Array, rate: Any) -> None:
        """Change the weights and the accumulators in place; the gradient may be overwritten."""
        raise NotImplementedError

    def retune(self, step: Any, rejection: Any, average: Any, wanted: float) -> Any:
        """Give the next HMC step size, from the last rejection rate and its running average."""
        raise NotImplementedError

    def _restrain(self, vector: Array, gradient: Array) -> None:
        """Add the L1 penalty, which counts once a batch, and hold P while it is frozen."""
        if self.l1_penalty and not self.l1_start:
            matrices = slice(self.layout.parts["P"].stop)
            entries, pull = vector[matrices], self.l1_penalty / self.batch_size
            gradient[matrices] -= pull * (entries > 0) - pull * (entries < 0)
        if self.pooling_start:
            gradient[self.layout.parts["P"]] = 0

    def _clip_pooling(self, vector: Array) -> Array:
        entries = vector[self.layout.parts["P"]]
        entries *= entries < 0
        return entries


class Adam(Recipe):
    """Adam on every weight, with λ learned in logarithms."""

    default_rate = 0.02
    most_updates = 12_000
    default_leapfrog_steps = 6
    default_pooling = "local"
    first_step = 0.1
    jitter = hmc.JITTER
    jumps = True

    @classmethod
    def rate_for(cls, n_factors: int) -> float:
        """Take shorter steps for many factors, since the noise of all their steps adds up."""
        return cls.default_rate * math.sqrt(128 / max(n_factors, 128))

    def start(
        self, P: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Start half as wide as whitened data: λ = 1 fits it, and leaves the units no work."""
        (F, N), D, M = P.shape, self.layout.n_visible, self.layout.n_mean
        C, W = (rng.standard_normal((D, count)) / math.sqrt(D) for count in (F, M))
        biases = np.full(N, 2.0), np.full(M, -2.0), np.zeros(D)
        w = Weights(C, P, 0.1 * W, *biases, 4.0, self.layout.normalize)
        return w, self.accumulators_for(w)

    def accumulators_for(self, w: Weights) -> np.ndarray:
        """Give empty running sums of the gradient and of its square."""
        return np.zeros((2, self.layout.size), np.float32)

    def rates(self, n_earlier: int, decay: np.ndarray) -> np.ndarray:
        """Include the bias correction. The sums lack factors of 0.1 and 0.01, which cancel."""
        count = n_earlier + 1 + np.arange(len(decay))
        return self.learning_rate * decay * np.sqrt(1 - 0.99**count) / (1 - 0.9**count)

    def ascend(self, vector: Array, accumulators: Array, gradient: Array, rate: Any) -> None:
        """Take a step of Adam (Kingma and Ba, 2015)."""
        xp = backend_of(vector).xp
        self._restrain(vector, gradient)
        gradient[-1] *= vector[-1]
        mean, square = accumulators[0], accumulators[1]
        mean *= 0.9
        mean += gradient
        gradient *= gradient
        square *= 0.99
        square += gradient
        step = xp.sqrt(square)
        step += 1e-7
        step = mean / step
        step *= rate
        # W and b_v shift v by their size over λ. Heavy tails make λ small, and steps that ignored
        # it would raise modes far beyond the rows and the chains.
        for name in "W", "b_v":
            step[self.layout.parts[name]] *= (vector[-1] / self.layout.n_visible) ** 0.5
        vector[:-1] += step[:-1]
        vector[-1] *= xp.exp(step[-1])
        self._clip_pooling(vector)

    def retune(self, step: Any, rejection: Any, average: Any, wanted: float) -> Any:
        """Follow each move's rejections, since Adam changes the model quickly."""
        return hmc.retune(step, rejection, wanted, gain=0.2)


class Recipe2010(Recipe):
    """Ranzato and Hinton (2010): plain gradient steps, λ = 1, and constraints on C and P."""

    default_rate = 0.01
    default_leapfrog_steps = 20
    default_pooling = "full"
    first_step = 0.01
    jitter = 0.0
    jumps = False
    _RATES: ClassVar = {"C": 2.0, "P": 0.02, "W": 0.2, "b_c": 0.02, "b_m": 0.1, "b_v": 0.02}

    def start(
        self, P: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Start as the paper's code does. It accumulates the running norm of C's columns."""
        (F, N), D, M = P.shape, self.layout.n_visible, self.layout.n_mean
        C, W = 0.02 * rng.standard_normal((D, F)), 0.05 * rng.standard_normal((D, M))
        biases = np.full(N, 2.0), np.full(M, -2.0), np.zeros(D)
        return Weights(C, P, W, *biases, 1.0, self.layout.normalize), np.ones(1, np.float32)

    def accumulators_for(self, w: Weights) -> np.ndarray:
        """Give the mean norm of C's columns."""
        return np.array([np.linalg.norm(w.C, axis=0).sum() / max(len(w.P), 1)], np.float32)

    def rates(self, n_earlier: int, decay: np.ndarray) -> np.ndarray:
        """Keep the rate as it is."""
        return np.full(len(decay), self.learning_rate)

    def ascend(self, vector: Array, accumulators: Array, gradient: Array, rate: Any) -> None:
        """Take a step, then give C's columns one norm and P's columns a sum of -1."""
        xp, layout = backend_of(vector).xp, self.layout
        self._restrain(vector, gradient)
        for name, factor in self._RATES.items():
            vector[layout.parts[name]] += factor * rate * gradient[layout.parts[name]]
        if not len(layout.mask):
            return
        C = vector[layout.parts["C"]].reshape(layout.n_visible, -1)
        norms = xp.sqrt((C * C).sum(axis=0))
        accumulators[0] = 0.95 * accumulators[0] + 0.05 * norms.sum() / len(norms)
        C *= accumulators[0] / (norms + (norms == 0))
        if not self.pooling_start:
            entries = self._clip_pooling(vector)
            entries /= self._column_sums(entries)

    def _column_sums(self, entries: Array) -> Array:
        """Give, for each entry of P, minus its column's sum; or 1 where the column is empty."""
        xp = backend_of(entries).xp
        sums = xp.astype(-self.layout.pooling(entries).sum(axis=0, dtype=xp.float64), entries.dtype)
        return (sums + (sums == 0))[self.layout.table(units_of, entries)]

    def retune(self, step: Any, rejection: Any, average: Any, wanted: float) -> Any:
        """Change the step by 1%, within fixed bounds."""
        # Without a branch, as the numbers may be on a device.
        longer, shorter = (1.01 * step).clip(max=0.25), (0.99 * step).clip(min=0.001)
        return longer * (average < wanted) + shorter * (average >= wanted)
