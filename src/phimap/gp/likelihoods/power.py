"""A power of the target, between its logarithm and itself, is normal (Box and Cox, 1964).

Tuning learns the power. Beyond the first rows' range the link goes on in straight lines, so a mean
cannot run away, and a later target may be any number.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox, inv_boxcox, log_ndtr

from phimap.gp.likelihoods.base import Latent, Sites, Units
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.quadrature import WEIGHTS, Curved, points
from phimap.gp.rows import Rows
from phimap.tables.names import number

# Targets are shifted until the least is this share of a typical one. Censored amounts may need the
# logarithm itself, which a shift would spoil.
_SHIFT, _SHIFT_IF_CENSORED = 0.1, 0.01


@dataclass(frozen=True)
class Power(Curved):
    """Each method is described in `phimap.gp.likelihoods.base`.

    The link has a slope of 1 at a typical target, so the latent function is in about the target's
    units. With a power of 1 it is the target.
    """

    power: float = 0.8
    shift: float = 0.0
    typical: float = 1.0  # the geometric mean of the shifted targets
    bends: tuple[float, float] = (0.5, 2.0)  # Between these multiples of that, the link is curved.
    lowest: float = 0.0  # What falls below it counts as this.

    name, is_logarithmic, takes_limits = "power", False, True

    def suited(self, rows: Rows) -> "Power":
        y, share = rows.Y[:, 0], _SHIFT_IF_CENSORED if rows.sides.any() else _SHIFT
        shift = max(share * np.median(np.abs(y[y != 0]) if y.any() else 1.0) - y.min(), 0.0)
        typical = float(np.exp(np.log(y + shift).mean()))
        bends = float((y.min() + shift) / typical / 2), float((y.max() + shift) / typical)
        return Power(self.power, float(shift), typical, bends).covering(rows)

    def check(self, rows: Rows, first: int = 0) -> None:
        if rows.Y.shape[1] > 1:
            raise ValueError(
                f"y has {rows.Y.shape[1]} targets, and each would need its own power. Fit one at a "
                "time, or use another likelihood than 'power'."
            )

    def covering(self, rows: Rows) -> "Power":
        """A target below 0 shows that it is no amount."""
        return replace(self, lowest=-np.inf) if rows.Y.min() < 0 else self

    def nearest(self, y: np.ndarray) -> np.ndarray:
        return np.maximum(y, self.lowest)

    def is_normal(self, rows: Rows) -> bool:
        return rows.is_plain

    def units(self, amplitude: float, noise: float) -> Units:
        return NORMAL.units(amplitude, noise)

    def working(self, rows: Rows) -> np.ndarray:
        return self._latents(rows.Y)

    def _latents(self, y: np.ndarray) -> np.ndarray:
        inside = np.clip(ratio := (y + self.shift) / self.typical, *self.bends)
        curved = boxcox(inside, self.power) + (ratio - inside) * inside ** (self.power - 1)
        return self.typical * (1 + curved) - self.shift

    def _targets(self, u: np.ndarray) -> np.ndarray:
        """Apply the link."""
        curved = (u + self.shift) / self.typical - 1
        ratio = inv_boxcox(inside := np.clip(curved, *boxcox(self.bends, self.power)), self.power)
        ratio *= 1 + (curved - inside) / (1 + self.power * inside)
        return self.nearest(self.typical * ratio - self.shift)

    def log_slopes(self, y: np.ndarray) -> np.ndarray:
        """Give the logarithms of the latent function's slope by each target: (n,)."""
        return (self.power - 1) * np.log(
            np.clip((y[:, 0] + self.shift) / self.typical, *self.bends)
        )

    def _as_normal(self, rows: Rows) -> Rows:
        error = None if rows.error is None else rows.error * np.exp(self.log_slopes(rows.Y))
        return replace(rows, Y=self.working(rows), error=error)

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        return NORMAL.sites(self._as_normal(rows), cavity)

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        link = (rows.weights * (rows.sides == 0)) @ self.log_slopes(rows.Y)
        return NORMAL.log_offset(self._as_normal(rows), noise) + link

    def describe_noise(self, variance: float) -> str:
        usual, at = number(variance**0.5), number(self.typical - self.shift)
        return f"The noise has a standard deviation of {usual} where the target is near {at}"

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        mean = (values := self._targets(points(latent.with_noise_inside()))) @ WEIGHTS
        if not include_noise:
            return mean, self.deviation_of_expected(latent)
        return mean, np.sqrt((values - mean[..., None]) ** 2 @ WEIGHTS)

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        return self._targets(NORMAL.quantile(latent, score))

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        u = self._latents(y)
        above = NORMAL.log_density(u, latent) + self.log_slopes(y)[:, None]
        return np.where(y == self.lowest, log_ndtr(NORMAL.score(u, latent)), above)

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        return np.where(y < self.lowest, -np.inf, NORMAL.score(self._latents(y), latent))

    def with_error(self, latent: Latent, error: np.ndarray) -> Latent:
        slopes = np.exp(self.log_slopes(self._targets(latent.mean)))
        return NORMAL.with_error(latent, error * slopes[:, None])

    def expected(self, drawn: Latent) -> np.ndarray:
        return self._targets(points(drawn.with_noise_inside())) @ WEIGHTS
