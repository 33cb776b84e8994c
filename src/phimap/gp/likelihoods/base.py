"""What the fit and the predictions need of a likelihood. Everything is in the latent's own units.

Y holds a row's targets, or a count and its exposure if it has one.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from phimap.gp.rows import Rows


class Latent(NamedTuple):
    """A normal belief about the latent function at q rows, and the noise beside it. All (q, t)."""

    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray


class Sites(NamedTuple):
    """Normal rows that say of the latent function what the real ones do, near a belief about it."""

    targets: np.ndarray  # (n, 1)
    noise: np.ndarray  # (n,)
    log_density: np.ndarray  # (n,)  of the real rows, under that belief


class Likelihood(Protocol):
    """What a fit needs."""

    @property
    def name(self) -> str:
        """The ``likelihood`` argument that asks for it."""

    def check(self, Y: np.ndarray, first: int = 0) -> None:
        """Refuse targets that it cannot explain, naming the row. They start at row `first`."""

    def suited(self, rows: Rows) -> Self:
        """Give this likelihood with whatever it takes from the first rows before tuning."""

    def is_normal(self, Y: np.ndarray) -> bool:
        """Say whether `working` is all there is to these rows, so that they need no `sites`."""

    def working(self, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Give targets on the latent's scale: exact ones, or else a first guess."""

    def scale(self, own: np.ndarray) -> np.ndarray:
        """Give a typical size of the latent function, from that of the `working` targets."""

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        """Give the prior mean of a latent of some variance, from that of the `working` targets."""

    def sites(self, Y: np.ndarray, weights: np.ndarray, others: Latent) -> Sites:
        """Give the rows' sites, where `others` is what the other rows say of each."""

    def log_offset(self, Y: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> float:
        """Give what the rows' log density has beyond that of their working targets or sites."""


class Quantity(Likelihood, Protocol):
    """What a regressor's predictions need as well. An exposure is already in the latent mean."""

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the deviation of the target, or without noise of its expectation."""

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        """Give the expected targets' covariance, (q, q, t), from the latent's correlation."""

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        """Give the target's quantile at the level where a standard normal's is `score`."""

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        """Give each target's log density, or its log probability if it has one."""

    def log_mass(self, y: np.ndarray, step: float, latent: Latent) -> np.ndarray:
        """Give the log probability of each target, if targets are rounded to a step."""

    def expected(self, f: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Give the target's mean where the latent function is f."""

    def draw(self, f: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw targets where the latent function is f."""


def refuse(is_bad: np.ndarray, values: np.ndarray, first: int, message: str) -> None:
    """Raise a message about the first bad row, which it calls ``{row}`` and its ``{value}``."""
    if is_bad.any():
        place = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise ValueError(message.format(row=first + place[0], value=f"{values[place]:g}"))
