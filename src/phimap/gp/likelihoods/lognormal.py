"""The logarithm of the target, plus a shift, is normal. A zero stands for all below a floor."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr
from scipy.stats import norm

from phimap.gp.likelihoods.base import Domain, Latent, RegressorLikelihood, Sites
from phimap.gp.likelihoods.normal import NORMAL, log_between
from phimap.gp.likelihoods.quadrature import WEIGHTS, covariance_of, matched_sites, points
from phimap.gp.rows import Rows


@dataclass(frozen=True)
class Lognormal(RegressorLikelihood):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    shift: float = 0.0  # 0 unless the first rows had zeros
    floor: float = 0.0  # log(shift), or without a shift below all those rows

    name, is_logarithmic = "lognormal", True
    domain = Domain("a lognormal amount is from 0 up", lowest=0.0)

    def suited(self, rows: Rows) -> "Lognormal":
        """Choose the shift under which the targets alone are likeliest, with zeros censored."""
        Y = rows.Y
        if not Y.any():
            raise ValueError("likelihood='lognormal' needs some targets above 0. Check y.")
        if Y.all():
            return Lognormal(0.0, float(np.log(Y.min() / 2)))
        typical = np.median(Y[Y > 0])

        def loss(x: np.ndarray) -> float:
            trial = Lognormal(np.exp(x[0]), x[0])
            mean = np.log(1 + trial.shift) + x[1] / (1 + trial.shift)
            variance = (np.exp(x[2]) / (1 + trial.shift)) ** 2
            each = trial.log_density(Y / typical, Latent(mean, variance, 0 * variance))
            return -np.average(each[:, 0], weights=rows.weights)

        best = minimize(loss, np.zeros(3), bounds=[(-7, 3), (None, None), (-7, 7)])
        return Lognormal(float(typical * np.exp(best.x[0])), float(np.log(typical) + best.x[0]))

    def is_normal(self, rows: Rows) -> bool:
        return bool(rows.Y.all())

    def working(self, rows: Rows) -> np.ndarray:
        return self._logs(rows.Y)

    def _logs(self, Y: np.ndarray) -> np.ndarray:
        return np.log(Y + self.shift, out=np.full(Y.shape, self.floor), where=Y > 0)

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        sites, zero = NORMAL.sites(replace(rows, Y=self._logs(rows.Y)), cavity), rows.Y[:, 0] == 0
        below, w = Latent(*(each[zero] for each in cavity)), rows.weights[zero, None]
        deviation = np.sqrt(below.noise)

        def derivatives(f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gap = np.maximum((self.floor - f) / deviation, -1e3)
            hazard = np.exp(-(gap**2) / 2 - log_ndtr(gap)) / np.sqrt(2 * np.pi)
            return -w * hazard / deviation, w * hazard * (gap + hazard) / below.noise

        censored = matched_sites(
            lambda f: w * log_ndtr((self.floor - f) / deviation), derivatives, below
        )
        for whole, part in zip(sites, censored, strict=True):
            whole[zero] = part
        return sites

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        rows = rows[rows.Y[:, 0] > 0]
        return NORMAL.log_offset(rows, noise) - rows.weights @ self._logs(rows.Y).sum(axis=1)

    def describe_noise(self, variance: float) -> str:
        return f"The noise is about {np.sqrt(np.expm1(variance)):.0%} of the target"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        total = latent.variance + latent.noise
        mean = self.expected(latent.mean, total)
        if include_noise:
            one, two = (self._above_shift(latent.mean, total, power) for power in (1, 2))
            square = two - self.shift * (one + mean)
            return mean, np.sqrt(np.maximum(square - mean**2, 0))
        apart = self.expected(points(latent), latent.noise[..., None]) - mean[..., None]
        return mean, np.sqrt(apart**2 @ WEIGHTS)

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        return covariance_of(self.expected(points(latent), latent.noise[..., None]), correlation)

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        return np.maximum(np.exp(NORMAL.quantile(latent, score)) - self.shift, 0)

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        logs, deviation = self._logs(y), np.sqrt(latent.variance + latent.noise)
        above = norm.logpdf(logs, latent.mean, deviation) - logs
        return np.where(y > 0, above, log_ndtr((self.floor - latent.mean) / deviation))

    def log_mass(self, y: np.ndarray, step: float, latent: Latent) -> np.ndarray:
        low = np.where(y > step / 2, self._logs(y - step / 2), -np.inf)
        return log_between(low, self._logs(y + step / 2), latent)

    def expected(self, f: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self._above_shift(f, noise, 1) - self.shift * self._above_shift(f, noise, 0)

    def _above_shift(self, mean: np.ndarray, variance: np.ndarray, power: int) -> np.ndarray:
        """Give the mean of a lognormal's power, counting only its values above the shift."""
        whole = np.exp(power * mean + power**2 * variance / 2)
        if not self.shift:
            return whole
        return whole * ndtr((mean + power * variance - self.floor) / np.sqrt(variance + 1e-300))

    def draw(self, f: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.maximum(np.exp(NORMAL.draw(f, noise, rng)) - self.shift, 0)
