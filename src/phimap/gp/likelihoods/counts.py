"""Negative binomial counts, whose mean is the exposure times the exponential of the function.

The noise is the dispersion: a count of mean m has the variance ``m + noise · m²``. Zeros only say
that the function is low, so its variance can be huge, and the exponential's mean any number at all.
The link therefore bends at the largest rate seen, and levels off at twice that.
"""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import (
    betainc,
    betaincinv,
    betaln,
    expit,
    logit,
    ndtr,
    ndtri,
    polygamma,
)

from phimap.gp.likelihoods.base import Domain, Latent, Sites
from phimap.gp.likelihoods.normal import partial_moment
from phimap.gp.likelihoods.quadrature import (
    NODES,
    Curved,
    logistic_sites,
    matched_sites,
    probability_above,
)
from phimap.gp.rows import Rows

# Below this a count is Poisson's to any eye, and the formulas would lose their digits.
_LEAST_DISPERSION = 1e-7
_LARGEST_COUNT = 2.0**53
_SECANT_STEPS = 8


@dataclass(frozen=True)
class Counts(Curved):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    knee: float = np.inf  # the function's value where the link leaves the exponential

    name, is_logarithmic, takes_exposure = "counts", True, True
    domain = Domain("a count is whole and from 0 up", 0.0, _LARGEST_COUNT, is_whole=True)

    def bent(self, rows: Rows) -> "Counts":
        return replace(self, knee=-np.inf).covering(rows)

    def covering(self, rows: Rows) -> "Counts":
        exposure = _exposure(rows)
        largest = max((rows.Y / exposure).max(), 1 / exposure.max())
        return replace(self, knee=max(self.knee, float(np.log(largest))))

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
        lowest = mean - variance / 2

        def excess(at: float) -> float:
            far = Latent(*np.array([[at], [variance], [0]]))
            return self.moments(far, False)[0][0] / np.exp(mean[0]) - 1

        if not excess(lowest[0]) < -1e-12:
            return lowest
        return np.array([brentq(excess, lowest[0], self.knee + 1 + 3 * np.sqrt(variance))])

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        """The exponential is log-concave, and is the link wherever the targets put the function."""
        return Counts()._sites(rows.Y, rows.weights[:, None], np.log(_exposure(rows)), cavity)

    def _sites(self, y: np.ndarray, w: Any, offset: Any, cavity: Latent) -> Sites:
        r = _size(cavity.noise)
        offset, constant = offset - np.log(r), -betaln(r, y + 1) - np.log(r + y)
        if self.knee == np.inf:
            sites = logistic_sites(w * y, w * r, cavity._replace(mean=cavity.mean + offset))
            return Sites(
                sites.targets - offset, sites.noise, sites.log_density + (w * constant)[:, 0]
            )

        def log_density(f: np.ndarray) -> np.ndarray:
            odds = self._log_rate(f) + offset
            return w * (
                constant
                + y * np.minimum(odds, 0)
                - r * np.maximum(odds, 0)
                - (y + r) * np.log1p(np.exp(-np.abs(odds)))
            )

        def derivatives(f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            odds = self._log_rate(f) + offset
            slope = 1 / (2 * np.exp(np.clip(f - self.knee, 0, 99)) - 1)
            p, q = expit(odds), expit(-odds)
            return w * slope * (y * q - r * p), w * slope**2 * (y + r) * p * q

        return matched_sites(log_density, derivatives, cavity)

    def _log_rate(self, f: np.ndarray) -> np.ndarray:
        if self.knee == np.inf:
            return f
        return np.minimum(f, self.knee) + np.log(2 - np.exp(-np.maximum(f - self.knee, 0)))

    def describe_noise(self, variance: float) -> str:
        return f"Beyond Poisson's own scatter, a count's rate varies by {variance**0.5:.0%}"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        noise = latent.noise * include_noise
        if self.knee == np.inf:
            mean = np.exp(latent.mean + latent.variance / 2)
            square = np.exp(2 * (latent.mean + latent.variance))
            return mean, np.sqrt(
                square * (noise - np.expm1(-latent.variance)) + include_noise * np.nan_to_num(mean)
            )
        past = Latent(latent.mean - latent.offset - self.knee, latent.variance, np.zeros(1))
        below = [partial_moment(power, -np.inf, 0, past) for power in (1, 2)]
        above = [partial_moment(power, 0, np.inf, past) for power in (0, -1, -2)]
        unit = np.exp(self.knee + latent.offset)
        mean = unit * (below[0] + 2 * above[0] - above[1])
        square = unit**2 * (below[1] + 4 * above[0] - 4 * above[1] + above[2])
        return mean, np.sqrt(
            np.maximum(square - mean**2, 0) + noise * square + include_noise * mean
        )

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        """Give the least count whose cumulative probability reaches the level.

        Its logarithm is nearly a line in the normal score, so secants come before bisection.
        """
        mean, deviation = (each.ravel() for each in self.moments(latent, True))
        level = ndtr(score := np.broadcast_to(score, latent.mean.shape).ravel())
        high = mean + deviation * np.sqrt(level / (1 - level))  # Cantelli's bound
        low, high = np.full_like(mean, -1), np.ceil(np.fmin(high, _LARGEST_COUNT / 2))
        # The first secant is that of a lognormal with these moments, through its median.
        slope, flat = np.sqrt(np.log1p((deviation / mean) ** 2)), latent.map(np.ravel)
        logs, scores, n_steps = np.log1p(mean) - slope**2 / 2, np.zeros_like(mean), 0
        while (at := np.flatnonzero(high - low > 1)).size:
            with np.errstate(all="ignore"):
                guess = np.ceil(np.expm1(logs[at] + slope[at] * (score[at] - scores[at])))
            is_usable = (low[at] <= guess) & (guess <= high[at]) & (n_steps < _SECANT_STEPS)
            middle = np.floor(np.sqrt((low[at] + 2) * (high[at] + 2))) - 2
            count = np.clip(np.where(is_usable, guess, middle), low[at] + 1, high[at] - 1)
            below = 1 - self._above(count, flat.map(itemgetter(at)))
            new_logs, new_scores = np.log1p(count), ndtri(below)
            with np.errstate(all="ignore"):
                slope[at] = (new_logs - logs[at]) / (new_scores - scores[at])
            logs[at], scores[at], n_steps = new_logs, new_scores, n_steps + 1
            reaches = below >= level[at]
            high[at[reaches]], low[at[~reaches]] = count[reaches], count[~reaches]
        return np.where(high < _LARGEST_COUNT / 2, high, np.inf).reshape(latent.mean.shape)

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        y = np.broadcast_to(y, latent.mean.shape)
        above = self._above(np.floor(y.clip(0, _LARGEST_COUNT)).ravel(), latent.map(np.ravel))
        return np.where(y < 0, -np.inf, -ndtri(above.clip(0, 1)).reshape(y.shape))

    def _above(self, count: np.ndarray, latent: Latent) -> np.ndarray:
        """Give the chance of more than a count: of a mean above ``r · BetaPrime(count + 1, r)``."""
        a, r = count[:, None] + 1, _size(latent.noise)[:, None]
        shift = np.reshape(latent.offset, (-1, 1)) - np.log(r)
        variance = (polygamma(1, a) + polygamma(1, r))[:, 0]
        # The inverse is slow, so it is taken only where it is used.
        used, quantiles = latent.variance > variance, np.zeros((len(a), len(NODES)))
        logs = logit(betaincinv(a[used], r[used], ndtr(NODES))) - shift[used]
        past = np.clip(np.exp(np.minimum(logs, 99) - self.knee), 1, 2)
        with np.errstate(divide="ignore"):  # no value of the function gives twice the knee's rate
            quantiles[used] = np.minimum(logs, self.knee) - np.log(2 - past)
        own = latent._replace(mean=latent.mean - latent.offset)
        return probability_above(
            own, lambda f: betainc(a, r, expit(self._log_rate(f) + shift)), quantiles, variance
        )

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        own = latent._replace(mean=latent.mean - latent.offset)
        return self._sites(y, 1, latent.offset, own).log_density[:, None]

    def expected(self, drawn: Latent) -> np.ndarray:
        return np.exp(self._log_rate(drawn.mean - drawn.offset) + drawn.offset)

    def draw(self, drawn: Latent, rng: np.random.Generator) -> np.ndarray:
        r = np.broadcast_to(_size(drawn.noise), drawn.mean.shape)
        rate = self.expected(drawn) * rng.gamma(r, 1 / r)
        return 1.0 * rng.poisson(np.fmin(rate, _LARGEST_COUNT))


def _exposure(rows: Rows) -> np.ndarray:
    return np.ones_like(rows.Y) if rows.exposure is None else rows.exposure[:, None]


def _size(noise: np.ndarray) -> np.ndarray:
    return 1 / (noise + _LEAST_DISPERSION)
