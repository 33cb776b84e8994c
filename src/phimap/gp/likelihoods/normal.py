"""The target is the function plus normal noise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr
from scipy.stats import norm

from phimap.gp.likelihoods.base import Latent, Sites
from phimap.gp.rows import Rows


@dataclass(frozen=True)
class Normal:
    """Each method is described in `phimap.gp.likelihoods.base`."""

    name = "normal"

    def check(self, Y: np.ndarray, first: int = 0) -> None:
        pass

    def suited(self, rows: Rows) -> "Normal":
        return self

    def is_normal(self, Y: np.ndarray) -> bool:
        return True

    def working(self, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return Y

    def scale(self, own: np.ndarray) -> np.ndarray:
        return own

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        return mean

    def sites(self, Y: np.ndarray, weights: np.ndarray, others: Latent) -> Sites:
        noise = others.noise / weights[:, None]
        log_density = norm.logpdf(Y, others.mean, np.sqrt(others.variance + noise))
        return Sites(Y, noise[:, 0], log_density[:, 0])

    def log_offset(self, Y: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> float:
        """A row of weight w counts as w equal observations."""
        log_noise = np.log(2 * np.pi * noise).sum()
        return -((weights - 1).sum() * log_noise + len(noise) * np.log(weights).sum()) / 2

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
