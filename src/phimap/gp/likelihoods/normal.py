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

    def log_mass(self, y: np.ndarray, step: float, latent: Latent) -> np.ndarray:
        return log_between(y - step / 2, y + step / 2, latent)

    def expected(self, f: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return f

    def draw(self, f: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return f + np.sqrt(noise) * rng.standard_normal(f.shape)


NORMAL = Normal()


def log_between(low: np.ndarray, high: np.ndarray, latent: Latent) -> np.ndarray:
    """Give the log probability that the function plus its noise lies between two values."""
    low, high = (np.array([low, high]) - latent.mean) / np.sqrt(latent.variance + latent.noise)
    near, far = log_ndtr(np.where(low > 0, [-low, -high], [high, low]))  # in the lower tail
    return near + np.log(-np.expm1(far - near))
