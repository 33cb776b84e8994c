"""The logarithm of the target, plus a shift, is normal. A zero stands for all below a floor.

A wide variance would give the exponential any mean at all, so beyond the largest target seen the
link goes on in a straight line.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from phimap.gp.likelihoods.base import Domain, Latent, Sites
from phimap.gp.likelihoods.normal import NORMAL, log_between, partial_moment
from phimap.gp.likelihoods.quadrature import Curved
from phimap.gp.rows import Rows

# A target below this share of the large ones may be the rounding error of a sum that is 0.
_REMNANT = 1e-12
_PAST_A_LIMIT = 2.0  # in logarithms: how far above its limit a censored target counts as seen


@dataclass(frozen=True)
class Lognormal(Curved):
    """Each method is described in `phimap.gp.likelihoods.base`."""

    shift: float = 0.0  # 0 unless the first rows had zeros
    floor: float = 0.0  # log(shift), or without a shift below all those rows
    least: float = 0.0  # targets up to this count as zeros
    knee: tuple[float, ...] = (np.inf,)  # for each target, the logarithm where the link straightens

    name, is_logarithmic, takes_limits = "lognormal", True, True
    domain = Domain("a lognormal amount is from 0 up", lowest=0.0)

    def suited(self, rows: Rows) -> "Lognormal":
        """Choose the shift under which the targets alone are likeliest, with zeros censored."""
        Y = rows.Y
        if not Y.any():
            raise ValueError("likelihood='lognormal' needs some targets above 0. Check y.")
        least = _REMNANT * np.quantile(Y[Y > 0], 0.9, method="lower")
        # Real amounts that span so many decades have values in between, and remnants do not.
        if (
            Y.shape[1] > 1
            or not ((Y > 0) & (least >= Y)).any()
            or ((least < Y) & (1e4 * least > Y)).any()
        ):
            least = 0.0
        if (Y := np.where(least < Y, Y, 0)).all():
            return Lognormal(0.0, float(np.log(Y.min() / 2)))
        typical = np.median(Y[Y > 0])

        def loss(x: np.ndarray) -> float:
            trial = Lognormal(np.exp(x[0]), x[0])
            mean = np.log(1 + trial.shift) + x[1] / (1 + trial.shift)
            variance = (np.exp(x[2]) / (1 + trial.shift)) ** 2
            each = trial.log_density(Y / typical, Latent(mean, variance, 0 * variance))
            return -np.average(each[:, 0], weights=rows.weights)

        best = minimize(loss, np.zeros(3), bounds=[(-7, 3), (None, None), (-7, 7)])
        floor = float(np.log(typical) + best.x[0])
        return Lognormal(float(np.exp(floor)), floor, float(least))

    def bent(self, rows: Rows) -> "Lognormal":
        return replace(self, knee=(-np.inf,)).covering(rows)

    def covering(self, rows: Rows) -> "Lognormal":
        logs = self.working(rows) + _PAST_A_LIMIT * (rows.sides[:, None] > 0)
        return replace(self, knee=tuple(np.maximum(self.knee, logs.max(axis=0)).tolist()))

    def is_normal(self, rows: Rows) -> bool:
        return rows.is_plain and bool((self.least < rows.Y).all())

    def working(self, rows: Rows) -> np.ndarray:
        return self._logs(rows.Y)

    def _logs(self, Y: np.ndarray) -> np.ndarray:
        return np.log(Y + self.shift, out=np.full(Y.shape, self.floor), where=self.least < Y)

    def _latents(self, Y: np.ndarray) -> np.ndarray:
        """Undo the link."""
        logs = self._logs(Y)
        return np.minimum(logs, self.knee) + np.expm1(np.maximum(logs - self.knee, 0))

    def _amounts(self, u: np.ndarray) -> np.ndarray:
        """Apply the link."""
        knee = _by_target(self.knee, u)
        whole = np.exp(np.minimum(u, knee)) * (1 + np.maximum(u - knee, 0))
        return np.maximum(whole - self.shift, 0)

    def _in_logs(self, rows: Rows) -> Rows:
        """Give the normal rows that these are, with their zeros censored at the floor."""
        logs, is_zero = self._logs(rows.Y), (rows.Y[:, 0] <= self.least) & (rows.sides == 0)
        rows = replace(rows, Y=logs, censored=rows.sides - is_zero)
        if rows.error is None:
            return rows
        variance = _of_logarithm(rows.error[:, None], logs)
        return replace(rows, Y=logs + variance / 2, error=np.sqrt(variance[:, 0]))

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        return NORMAL.sites(self._in_logs(rows), cavity)

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        rows = self._in_logs(rows)
        return NORMAL.log_offset(rows, noise) - rows.weights * (rows.sides == 0) @ rows.Y.sum(
            axis=1
        )

    def describe_noise(self, variance: float) -> str:
        return f"The noise is about {np.sqrt(np.expm1(variance)):.0%} of the target"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        chance, one, two = (self._moment(power, latent) for power in range(3))
        mean = np.maximum(one - self.shift * chance, 0)
        if include_noise:
            variance = two - self.shift * (one + mean) - mean**2
            deviation = np.sqrt(np.maximum(variance, 0))
        else:
            deviation = self.deviation_of_expected(latent)
        return mean, np.where(np.isinf(two), np.inf, deviation)

    def _moment(self, power: int, latent: Latent) -> np.ndarray:
        """Give the mean of a power of the target plus the shift, counting only targets above 0."""
        knee, floor = _by_target(self.knee, latent.mean), self.floor if self.shift else -np.inf
        curved = partial_moment(power, floor, knee, latent)
        if np.isinf(knee).all():
            return curved
        past, deviation = latent.mean - knee, np.sqrt(latent.variance + latent.noise + 1e-300)
        z, line = np.clip(past / deviation, -40, 40), 1 + past
        chance, edge = ndtr(z), deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        straight = (
            chance,
            line * chance + edge,
            (line**2 + deviation**2) * chance + (line + 1) * edge,
        )
        return curved + np.exp(power * knee) * straight[power]

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        return self._amounts(NORMAL.quantile(latent, score))

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        above = NORMAL.log_density(self._latents(y), latent) - np.minimum(self._logs(y), self.knee)
        return np.where(y > self.least, above, log_between(-np.inf, self.floor, latent))

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return np.where(y < 0, -np.inf, NORMAL.score(self._latents(y), latent))

    def with_error(self, latent: Latent, error: np.ndarray) -> Latent:
        variance = _of_logarithm(error, latent.mean)
        return latent._replace(mean=latent.mean - variance / 2, noise=latent.noise + variance)

    def expected(self, drawn: Latent) -> np.ndarray:
        above = self._moment(1, drawn) - (self.shift and self.shift * self._moment(0, drawn))
        return np.maximum(above, 0)


def _of_logarithm(error: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Give the variance of the logarithm of a lognormal amount, which has this standard error."""
    return np.logaddexp(0, 2 * (np.log(error + 1e-300) - logs))


def _by_target(values: tuple[float, ...], like: np.ndarray) -> np.ndarray:
    """Line up a value for each target with an array whose second axis is the targets'."""
    return np.reshape(values, (-1,) + (1,) * (np.ndim(like) - 2))
