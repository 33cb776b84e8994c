"""The target is the function plus normal noise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr
from scipy.stats import norm

from phimap.gp.likelihoods.base import Latent, RegressorLikelihood, Sites
from phimap.gp.rows import Rows
from phimap.tables.names import number


@dataclass(frozen=True)
class Normal(RegressorLikelihood):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    name, is_logarithmic = "normal", False

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        noise = cavity.noise / rows.weights[:, None]
        log_density = norm.logpdf(rows.Y, cavity.mean, np.sqrt(cavity.variance + noise))
        return Sites(rows.Y, noise[:, 0], log_density[:, 0])

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        """A row of weight w counts as w equal observations."""
        weights, log_noise = rows.weights, np.log(2 * np.pi * noise).sum()
        return -((weights - 1).sum() * log_noise + len(noise) * np.log(weights).sum()) / 2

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

    def log_mass(self, y: np.ndarray, step: np.ndarray, latent: Latent) -> np.ndarray:
        return log_between(y - step / 2, y + step / 2, latent)

    def expected(self, drawn: Latent) -> np.ndarray:
        return drawn.mean

    def draw(self, drawn: Latent, rng: np.random.Generator) -> np.ndarray:
        return drawn.mean + np.sqrt(drawn.noise) * rng.standard_normal(drawn.mean.shape)


NORMAL = Normal()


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
