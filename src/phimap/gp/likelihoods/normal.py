"""The target is the function plus normal noise. It may be censored, or have a known error."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy.special import erfcx, log_ndtr
from scipy.stats import norm

from phimap.gp.likelihoods.base import Latent, RegressorLikelihood, Sites, Units
from phimap.gp.likelihoods.propagation import LEAST_PRECISION
from phimap.gp.likelihoods.quadrature import matched_sites
from phimap.gp.rows import Rows
from phimap.tables.names import number


@dataclass(frozen=True)
class Normal(RegressorLikelihood):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    name, is_logarithmic, takes_limits = "normal", False, True

    def is_normal(self, rows: Rows) -> bool:
        return rows.is_plain

    def units(self, amplitude: float, noise: float) -> Units:
        return Units(amplitude, amplitude * np.sqrt(noise))

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        if rows.error is not None:
            cavity = self.with_error(cavity, rows.error[:, None])
        noise = cavity.noise / rows.weights[:, None]
        log_density = norm.logpdf(rows.Y, cavity.mean, np.sqrt(cavity.variance + noise))
        sites = Sites(rows.Y.copy(), noise[:, 0], log_density[:, 0])
        if (which := rows.sides != 0).any():
            censored = _censored_sites(rows[which], cavity.map(itemgetter(which)))
            for whole, part in zip(sites[:3], censored[:3], strict=True):
                whole[which] = part
        return sites

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        """A row of weight w counts as w equal observations."""
        rows = rows if rows.censored is None else rows[rows.censored == 0]
        own = 0 if rows.error is None else rows.error[:, None] ** 2
        weights, log_noise = rows.weights, np.log(2 * np.pi * (noise + own)).sum(axis=-1)
        return -(np.sum((weights - 1) * log_noise) + len(noise) * np.log(weights).sum()) / 2

    def describe_noise(self, variance: float) -> str:
        return f"The noise has a standard deviation of {number(variance**0.5)}"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        return latent.mean, np.sqrt(latent.variance + include_noise * latent.noise)

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        deviation = np.sqrt(latent.variance)
        return correlation[:, :, None] * deviation[:, None] * deviation

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        return latent.mean + score * np.sqrt(latent.variance + latent.noise)

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return norm.logpdf(y, latent.mean, np.sqrt(latent.variance + latent.noise))

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return (y - latent.mean) / np.sqrt(latent.variance + latent.noise + 1e-300)

    def with_error(self, latent: Latent, error: np.ndarray) -> Latent:
        return latent._replace(noise=latent.noise + error**2)

    def expected(self, drawn: Latent) -> np.ndarray:
        return drawn.mean


NORMAL = Normal()


def _censored_sites(rows: Rows, cavity: Latent) -> Sites:
    """Give the sites of rows whose targets lie beyond a limit."""
    # In these units each limit is at 0, the target is above it, and its deviation is 1.
    unit = rows.sides[:, None] * np.sqrt(cavity.variance + cavity.noise)
    mean, variance, noise = (cavity.mean - rows.Y) / unit, *(v / unit**2 for v in cavity[1:3])
    slope, curvature = _of_log_ndtr(mean)
    added = np.clip(1 / (curvature + 1e-300) - variance, 1e-12, 1 / LEAST_PRECISION)
    sites = Sites(mean + slope * (variance + added), added[:, 0], log_ndtr(mean[:, 0]))
    if (heavy := rows.weights != 1).any():  # a power of the probability has no closed form
        w, deviation = rows.weights[heavy, None], np.sqrt(noise[heavy])

        def derivatives(f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slope, curvature = _of_log_ndtr(f / deviation)
            return w * slope / deviation, w * curvature / deviation**2

        own = Latent(mean[heavy], variance[heavy], noise[heavy])
        found = matched_sites(lambda f: w * log_ndtr(f / deviation), derivatives, own)
        for whole, part in zip(sites[:3], found[:3], strict=True):
            whole[heavy] = part
    return Sites(rows.Y + unit * sites.targets, unit[:, 0] ** 2 * sites.noise, sites.log_density)


def _of_log_ndtr(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the slope of the normal distribution function's logarithm, and minus its curvature."""
    hazard = np.sqrt(2 / np.pi) / erfcx(-x / np.sqrt(2))
    return hazard, np.where(x < -1e3, 1, hazard * (x + hazard))


def log_between(low: np.ndarray | float, high: np.ndarray | float, latent: Latent) -> np.ndarray:
    """Give the log probability that the function plus its noise lies between two values."""
    deviation = np.sqrt(latent.variance + latent.noise + 1e-300)
    a, b = (low - latent.mean) / deviation, (high - latent.mean) / deviation
    near, far = log_ndtr(np.where(a > 0, -a, b)), log_ndtr(np.where(a > 0, -b, a))  # lower tails
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(far < near, near + np.log(-np.expm1(far - near)), -np.inf)


def partial_moment(
    power: int, low: np.ndarray | float, high: np.ndarray | float, latent: Latent
) -> np.ndarray:
    """Give the mean of ``exp(power · u)`` over low < u < high, where u is function plus noise."""
    total = latent.variance + latent.noise
    tilted = latent._replace(mean=latent.mean + power * total)
    return np.exp(power * latent.mean + power**2 * total / 2 + log_between(low, high, tilted))
