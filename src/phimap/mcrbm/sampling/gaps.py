"""The model given a row's known values, by importance sampling along what they leave free.

Candidates come from a mixture that covers the model, so each mode gets its weight. Where they fit
it badly, HMC moves them on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtri, softmax
from scipy.stats import qmc
from sklearn.utils import gen_batches

from phimap.compute.engine import Engine
from phimap.mcrbm.model.energy import Weights, free_energy
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.sampling import hmc
from phimap.mcrbm.sampling.flats import Flats, Restricted, flats_of
from phimap.mcrbm.sampling.jumps import Mixture, log_density

_N_FOR_MEANS, _N_FOR_DRAWS, _N_CHAINS = 256, 32, 16
_N_MOVES, _N_LEAPFROG, _FIRST_STEP = 24, 6, 0.2
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Gaps:
    """Answers for rows with NaN. All rows share one set of random numbers, except in `draw`."""

    w: Weights
    steps: Preprocessing
    mixture: Mixture
    engine: Engine

    def free_energy(self, X: np.ndarray) -> np.ndarray:
        """Give ``-log ∫ exp(-F)`` over each row's flat."""

        def of_flats(flats: Flats, _: slice) -> np.ndarray:
            return np.log(_N_FOR_MEANS) - logsumexp(self._even_candidates(flats)[1], axis=0)

        return self._each(X, _N_FOR_MEANS, of_flats)

    def mean(self, X: np.ndarray, formula: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Give the mean of a function of the visible values."""

        def of_flats(flats: Flats, _: slice) -> np.ndarray:
            v, logs = self._even_candidates(flats)
            weights, D = softmax(logs, axis=0), v.shape[2]
            values = formula(v.reshape(-1, D)).reshape(*logs.shape, -1)
            out = np.einsum("cn,cnk->nk", weights, values)
            if (poor := (weights**2).sum(axis=0) * _N_CHAINS > 1).any():
                evenly = (np.arange(_N_CHAINS)[:, None] + 0.5) / _N_CHAINS
                starts = _resampled(v[:, poor], weights[:, poor], evenly)
                some, rng = Flats(*(each[poor] for each in flats)), np.random.default_rng(0)
                later = list(self._moves(some, starts, _N_MOVES, rng, 1))[_N_MOVES // 2 :]
                values = formula(np.concatenate(later))
                out[poor] = values.reshape(-1, poor.sum(), out.shape[1]).mean(axis=0)
            return out

        return self._each(X, _N_FOR_MEANS, of_flats)

    def draw(self, X: np.ndarray, seed: int, n_moves: int = _N_MOVES) -> np.ndarray:
        """Give one draw of each row's visible values."""

        def of_flats(flats: Flats, block: slice) -> np.ndarray:
            n, _, g = flats.bases.shape
            rng = np.random.default_rng([seed, block.start, g])
            noise = rng.random((_N_FOR_DRAWS, n)), rng.standard_normal((_N_FOR_DRAWS, n, g))
            v, logs = self._candidates(flats, *noise)
            start = _resampled(v, softmax(logs, axis=0), rng.random((1, n)))
            return [start[0], *self._moves(flats, start, n_moves, rng, n)][-1]

        return self._each(X, _N_FOR_DRAWS, of_flats)

    def _each(self, X: np.ndarray, count: int, work: Callable[..., np.ndarray]) -> np.ndarray:
        order = np.argsort(np.isnan(X).sum(axis=1), stable=True)  # Like rows are solved together.

        def of_block(block: slice) -> np.ndarray:
            each = list(flats_of(X[order[block]], self.steps))
            with np.errstate(over="ignore", invalid="ignore"):
                found = np.concatenate([work(flats, block) for flats in each])
            return found[np.argsort(np.concatenate([flats.rows for flats in each]))]

        # The blocks fix the draws, so their size must not depend on n_jobs or memory.
        d = X.shape[1]
        width = count * (d + len(self.w.P) + len(self.w.b_m)) + len(self.mixture.shares) * d * d
        blocks = list(gen_batches(len(X), max(_VALUES_AT_ONCE // width, 1)))
        return np.concatenate(list(self.engine.map(of_block, blocks)))[np.argsort(order)]

    def _even_candidates(self, flats: Flats) -> tuple[np.ndarray, np.ndarray]:
        """Take quasi-random numbers in mirrored pairs, whose errors cancel for a Gaussian."""
        points = qmc.Sobol(1 + flats.bases.shape[2], seed=0).random(_N_FOR_MEANS // 2)[:, None]
        normal = ndtri(points[..., 1:].clip(1e-9))
        return self._candidates(flats, np.tile(points[..., 0], (2, 1)), np.r_[normal, -normal])

    def _candidates(self, flats: Flats, *noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give draws from the mixture, (count, n, D), and the logarithms of their weights."""
        proposal = Restricted.of(self.mixture, flats)
        v = proposal.draw(*noise)
        flat, D = v.reshape(-1, v.shape[2]), v.shape[2]
        logs = D * np.log(2 * np.pi) / 2 - free_energy(self.w, flat)
        logs -= log_density(flat, *self.mixture.exact_terms)
        return v, logs.reshape(v.shape[:2]) + proposal.log_mass()

    def _moves(
        self, flats: Flats, v: np.ndarray, n_moves: int, rng: np.random.Generator, n_draws: int
    ) -> Iterator[np.ndarray]:
        """Yield chains (count, n, D) as rows after each move. The first half tune their steps."""
        (count, n, D), target = v.shape, hmc.Target(1.0, self.w.precision, self.w.b_v)
        v, steps = v.reshape(-1, D), np.full(count * n, _FIRST_STEP)
        for i in range(n_moves):
            drawn = hmc.noise(rng, count * n_draws, D, float)
            noise = hmc.Noise(*(each.repeat(n // n_draws, axis=0) for each in drawn))
            draws = noise.with_step(steps, hmc.JITTER)
            v, accepted, _ = hmc.move(self.w, target, v, draws, _N_LEAPFROG, flats.project)
            if i < n_moves // 2:
                steps = hmc.retune(steps, 1.0 * ~accepted, wanted=0.2, gain=1.0)
            yield v


def _resampled(v: np.ndarray, weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    picked = (uniform[:, None] > weights.cumsum(axis=0)[:-1]).sum(axis=1)
    return v[picked, np.arange(v.shape[1])]
