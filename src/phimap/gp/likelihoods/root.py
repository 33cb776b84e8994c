"""The square root of the target is normal, and what falls below 0 is 0.

It lies midway between seasons that add to the level and seasons that multiply it. In forecasts that
does as well as averaging the two, and better than choosing one.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtr

from phimap.gp.likelihoods.base import Domain, Latent, Sites
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.quadrature import Curved
from phimap.gp.rows import Rows
from phimap.tables.names import number

_NEWTON_STEPS = 5


@dataclass(frozen=True)
class SquareRoot(Curved):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    name, is_logarithmic = "sqrt", False
    domain = Domain("an amount is from 0 up", lowest=0.0)

    def working(self, rows: Rows) -> np.ndarray:
        return np.sqrt(rows.Y)

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        return NORMAL.sites(replace(rows, Y=self.working(rows)), cavity)

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        slopes = np.log(2 * np.sqrt(rows.Y), out=np.zeros(rows.Y.shape), where=rows.Y > 0)
        return NORMAL.log_offset(rows, noise) - rows.weights @ slopes.sum(axis=1)

    def placed(self, latent: Latent) -> Latent:
        """Lower the mean until the function's variance adds nothing to the expected target.

        A square grows with the variance, so an amount would rise only because it is far ahead.
        """
        latent = _before_the_cut(latent)
        wanted = self.expected(latent._replace(variance=0 * latent.variance))
        deviation, mean = np.sqrt(latent.variance + latent.noise + 1e-300), latent.mean
        for _ in range(_NEWTON_STEPS):  # on the root of the expectation, which is nearly a line
            z, now = np.clip(mean / deviation, -8, 38), self.expected(latent._replace(mean=mean))
            slope = mean * ndtr(z) + deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            step = (now - np.sqrt(now * wanted)) / np.maximum(slope, 1e-300)
            mean = np.where(z > -8, mean - np.minimum(step, deviation), mean)
        # Lower it by one deviation at most, so that an amount that is 0 now can still rise again.
        return latent._replace(mean=np.maximum(mean, latent.mean - np.sqrt(latent.variance)))

    def describe_noise(self, variance: float) -> str:
        return f"The noise of the target's square root has a deviation of {number(variance**0.5)}"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        over = latent.with_noise_inside() if include_noise else latent
        return self.expected(latent), self.deviation_of_expected(over)

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        return np.maximum(NORMAL.quantile(latent, score), 0) ** 2

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return np.where(y < 0, -np.inf, NORMAL.score(np.sqrt(np.abs(y)), latent))

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        above = NORMAL.log_density(np.sqrt(y), latent) - np.log(4 * np.where(y > 0, y, 1)) / 2
        return np.where(
            y > 0, above, log_ndtr(-latent.mean / np.sqrt(latent.variance + latent.noise))
        )

    def expected(self, drawn: Latent) -> np.ndarray:
        mean, deviation = drawn.mean, np.sqrt(drawn.variance + drawn.noise + 1e-300)
        z = np.clip(mean / deviation, -38, 38)
        edge = mean * deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return np.maximum((mean**2 + deviation**2) * ndtr(z) + edge, 0)


def _before_the_cut(latent: Latent) -> Latent:
    """Give the normal which, once cut at 0, has the mean and the noise that the roots have shown.

    Far above 0 nothing changes. Intermittent demand gets its many zeros and its few large sales.
    """
    scores = np.linspace(-2.5, 6, 400)
    chance, density = ndtr(scores), np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
    means = scores * chance + density
    deviations = np.sqrt(scores * means + chance - means**2)
    noise = np.sqrt(latent.noise + 1e-300)
    ratio = np.minimum(latent.mean / noise, 1e6)
    score, kept = (np.interp(ratio, means / deviations, each) for each in (scores, deviations))
    mean = np.where(ratio < 5, score * noise / kept, latent.mean)
    return Latent(mean, latent.variance / kept**2, latent.noise / kept**2, latent.offset)
