"""The distribution of some targets. All that a regressor says of a row is read from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri

from phimap.gp.calibration import tails
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood
from phimap.gp.likelihoods.normal import NORMAL

_BISECTIONS = 36


@dataclass(frozen=True)
class Distribution:
    """For each of q queries, an even mixture of k normals in the latent function, and the link.

    A complete row has one component, and a row with gaps has one for each filling. The components
    lie one after another, so the latent's arrays have the shape (k·q, t).
    """

    likelihood: RegressorLikelihood
    latent: Latent
    slopes: np.ndarray | None = None  # (k·q, t, pieces)  the errors' shape, if it is not normal
    smearing: Smearing | None = None
    k: int = 1

    def moments(self, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the means, and the deviations of a measurement or of its expectation."""
        means, deviations = map(self._by_component, self.each(include_noise))
        if self.k == 1:
            return means[0], deviations[0]
        return means.mean(axis=0), np.sqrt(np.mean(deviations**2, axis=0) + means.var(axis=0))

    def each(self, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give each component's own."""
        mean, deviation = self._measured
        if not include_noise:
            deviation = self.likelihood.moments(self.latent, False)[1] * self.factor
        return mean, deviation

    @cached_property
    def _measured(self) -> tuple[np.ndarray, np.ndarray]:
        if self.slopes is None:
            mean, deviation = self.likelihood.moments(self.latent, True)
        else:
            values = self.likelihood.quantile(self.latent, tails.at_nodes(self.slopes))
            is_even = self.likelihood == NORMAL
            mean = self.latent.mean if is_even else np.tensordot(tails.WEIGHTS, values, 1)
            deviation = np.sqrt(np.tensordot(tails.WEIGHTS, (values - mean) ** 2, 1))
        if self.smearing is None:
            return mean, deviation
        factor = self.smearing(mean / np.exp(self.latent.offset))
        return factor * mean, factor * deviation

    @cached_property
    def factor(self) -> np.ndarray:
        """What the errors' shape and the smearing multiply each component's mean by."""
        if self.likelihood == NORMAL or (self.slopes is None and self.smearing is None):
            return np.ones_like(self.latent.mean)
        plain, own = self.likelihood.moments(self.latent, True)[0], self._measured[0]
        is_amount = (plain > 0) & np.isfinite(own) & (self.likelihood.nearest(-plain) == 0)
        return np.divide(own, plain, out=np.ones_like(own), where=is_amount)

    def quantile(self, level: float) -> np.ndarray:
        """Give the least targets whose cumulative chance reaches a level."""
        score = np.asarray(ndtri(level))
        score = score if self.slopes is None else tails.shaped(score, self.slopes)
        each = self._by_component(self.likelihood.quantile(self.latent, score))
        low, high = each.min(axis=0), each.max(axis=0)
        if self.k == 1:
            return high
        high = np.where(self.cdf(low) >= level, low, high)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            middle = np.floor(middle) if self.likelihood.domain.is_whole else middle
            if (middle == low).all():
                break
            reaches = self.cdf(middle) >= level
            low, high = np.where(reaches, low, middle), np.where(reaches, middle, high)
        return high

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Give the chance of a target of at most y."""
        return self._by_component(ndtr(self._scores(np.tile(y, (self.k, 1))))).mean(axis=0)

    def _scores(self, y: np.ndarray) -> np.ndarray:
        scores = self.likelihood.score(y, self.latent)
        return scores if self.slopes is None else tails.unshaped(scores, self.slopes)[0]

    def log_density(self, y: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Give each target's log density; or the log chance of a count, a zero or a limit."""
        y, side = np.tile(y, (self.k, 1)), np.tile(sides, self.k)[:, None]
        each = self.likelihood.log_density(y, self.latent)
        if self.slopes is not None:
            errors = self.likelihood.score(y, self.latent)
            scores, slope = tails.unshaped(errors, self.slopes)
            each = each + (errors**2 - scores**2) / 2 - np.log(slope)
            each = np.where(self.likelihood.nearest(y - np.inf) == y, log_ndtr(scores), each)
        if side.any():
            each = np.where(side, log_ndtr(np.where(side > 0, -1, 1) * self._scores(y)), each)
        return logsumexp(self._by_component(each), axis=0) - np.log(self.k)

    def draw(
        self, of_function: np.ndarray, of_noise: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Turn standard normal draws, (q, t, count), into targets; without noise, expected ones.

        Each draw takes one component at random. The draws keep their ranks within it, and so their
        correlation.
        """
        q, t, count = of_function.shape
        rows = np.arange(q)[:, None, None]
        if self.k > 1:
            rows = rows + q * rng.integers(self.k, size=(q, 1, count))
        at = rows, np.arange(t)[:, None]
        latent = self.latent.map(lambda each: each[at])
        error = np.sqrt(latent.variance) * of_function
        drawn = latent._replace(mean=latent.mean + error, variance=np.zeros(1))
        if of_noise is None:
            return self.factor[at] * self.likelihood.expected(drawn)
        if self.likelihood.domain.is_whole:
            return self.likelihood.draw(drawn, rng)
        scores = error + np.sqrt(latent.noise) * of_noise
        scores /= np.sqrt(latent.variance + latent.noise + 1e-300)
        scores = scores if self.slopes is None else tails.shaped(scores, self.slopes[at])
        return self.likelihood.quantile(latent, scores)

    def typical(self) -> tuple[np.ndarray | float, ...]:
        """Give one latent's arrays for each query, and a factor on its covariance with others."""
        first = self.latent.map(lambda each: self._by_component(each)[0])
        factor = self._by_component(self.factor)[0]
        if self.k > 1:
            own = self._by_component(self.each(False)[1])
            factor = factor * own.mean(axis=0) / np.maximum(own[0], 1e-300)
        return *first, factor

    def _by_component(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.k, -1, values.shape[-1])
