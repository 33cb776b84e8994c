"""Negative binomial counts, whose mean is the exposure times the exponential of the function.

The noise is the dispersion: a count of mean m has the variance ``m + noise · m²``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import (
    betainc,
    betaincinv,
    betaln,
    expit,
    log_expit,
    logit,
    ndtr,
    ndtri,
    polygamma,
)

from phimap.gp.likelihoods.base import Domain, Latent, RegressorLikelihood, Sites
from phimap.gp.likelihoods.quadrature import (
    NODES,
    covariance_of,
    matched_sites,
    points,
    probability_above,
)
from phimap.gp.rows import Rows

# Below this a count is Poisson's to any eye, and the formulas would lose their digits.
_LEAST_DISPERSION = 1e-7
_LARGEST_COUNT = 2.0**53
_SECANT_STEPS = 8


@dataclass(frozen=True)
class Counts(RegressorLikelihood):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    name, is_logarithmic, takes_exposure = "counts", True, True
    domain = Domain("a count is whole and from 0 up", 0.0, _LARGEST_COUNT, is_whole=True)

    def is_normal(self, rows: Rows) -> bool:
        return False

    def working(self, rows: Rows) -> np.ndarray:
        """Give logarithms of rates, moved so that their mean is that of the overall rate."""
        y, exposure, weights = rows.Y, _exposure(rows), rows.weights
        logs = np.log((y + 0.5) / exposure)
        rate = np.maximum(weights @ y, weights.min() / 2) / (weights @ exposure)
        return logs - np.average(logs, axis=0, weights=weights) + np.log(rate)

    def scale(self, own: np.ndarray) -> np.ndarray:
        return np.ones(1)

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        """Far from all rows the expected count is the overall rate's."""
        return mean - variance / 2

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        y, w, r = rows.Y, rows.weights[:, None], _size(cavity.noise)
        offset = np.log(_exposure(rows) / r)
        constant = -betaln(r, y + 1) - np.log(r + y)

        def log_density(f: np.ndarray) -> np.ndarray:
            return w * (constant + y * (f + offset) + (y + r) * log_expit(-f - offset))

        def derivatives(f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            p = expit(f + offset)
            return w * (y - (y + r) * p), w * (y + r) * p * (1 - p)

        return matched_sites(log_density, derivatives, cavity)

    def describe_noise(self, variance: float) -> str:
        return f"Beyond Poisson's own scatter, a count's rate varies by {variance**0.5:.0%}"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(latent.mean + latent.variance / 2)
        own = 1 / mean + latent.noise * np.exp(latent.variance) if include_noise else 0
        return mean, mean * np.sqrt(np.expm1(latent.variance) + own)

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        return covariance_of(np.exp(points(latent)), correlation)

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        """Give the least count whose cumulative probability reaches the level.

        Its logarithm is nearly a line in the normal score, so secants come before bisection.
        """
        mean, deviation = (each.ravel() for each in self.moments(latent, True))
        level = ndtr(score := np.broadcast_to(score, latent.mean.shape).ravel())
        high = mean + deviation * np.sqrt(level / (1 - level))  # Cantelli's bound
        low, high = np.full_like(mean, -1), np.ceil(np.minimum(high, _LARGEST_COUNT / 2))
        # The first secant is that of a lognormal with these moments, through its median.
        slope = np.sqrt(np.log1p((deviation / mean) ** 2))
        logs, scores, n_steps = np.log1p(mean) - slope**2 / 2, np.zeros_like(mean), 0
        while (at := np.flatnonzero(high - low > 1)).size:
            with np.errstate(all="ignore"):
                guess = np.ceil(np.expm1(logs[at] + slope[at] * (score[at] - scores[at])))
            is_usable = (low[at] <= guess) & (guess <= high[at]) & (n_steps < _SECANT_STEPS)
            middle = np.floor(np.sqrt((low[at] + 2) * (high[at] + 2))) - 2
            count = np.clip(np.where(is_usable, guess, middle), low[at] + 1, high[at] - 1)
            below = 1 - _above(count, Latent(*(each.ravel()[at] for each in latent)))
            new_logs, new_scores = np.log1p(count), ndtri(below)
            with np.errstate(all="ignore"):
                slope[at] = (new_logs - logs[at]) / (new_scores - scores[at])
            logs[at], scores[at], n_steps = new_logs, new_scores, n_steps + 1
            reaches = below >= level[at]
            high[at[reaches]], low[at[~reaches]] = count[reaches], count[~reaches]
        return high.reshape(latent.mean.shape)

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return self.sites(Rows(y[:, :0], y, np.ones(len(y))), latent).log_density[:, None]

    def log_mass(self, y: np.ndarray, step: float, latent: Latent) -> np.ndarray:
        return self.log_density(y, latent)

    def expected(self, f: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.exp(f)

    def draw(self, f: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        r = np.broadcast_to(_size(noise), f.shape)
        return 1.0 * rng.poisson(np.minimum(np.exp(f) * rng.gamma(r, 1 / r), _LARGEST_COUNT))


def _exposure(rows: Rows) -> np.ndarray:
    return np.ones_like(rows.Y) if rows.exposure is None else rows.exposure[:, None]


def _size(noise: np.ndarray) -> np.ndarray:
    return 1 / (noise + _LEAST_DISPERSION)


def _above(count: np.ndarray, latent: Latent) -> np.ndarray:
    """Give the chance of more than a count: that f exceeds ``log r + logit Beta(count + 1, r)``."""
    a, r = count[:, None] + 1, _size(latent.noise)[:, None]
    variance = (polygamma(1, a) + polygamma(1, r))[:, 0]
    # The inverse is slow, so it is taken only where it is used.
    used, quantiles = latent.variance > variance, np.zeros((len(a), len(NODES)))
    quantiles[used] = np.log(r[used]) + logit(betaincinv(a[used], r[used], ndtr(NODES)))
    return probability_above(
        latent, lambda f: betainc(a, r, expit(f - np.log(r))), quantiles, variance
    )
