"""What the fit and the predictions need of a likelihood. All is in the latent's own units."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from phimap.gp.rows import Rows


class Latent(NamedTuple):
    """The latent function's normal distribution at q rows, and the noise beside it. All (q, t)."""

    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    offset: np.ndarray | float = 0.0  # the exposure's logarithm, which is already in the mean

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Latent":
        """Index or reshape all four alike."""
        return Latent(*map(function, np.broadcast_arrays(*self)))

    def with_noise_inside(self) -> "Latent":
        """Give the distribution of the function plus its noise, as a latent without noise."""
        return self._replace(variance=self.variance + self.noise, noise=0 * self.noise)

    def at(self, f: np.ndarray) -> "Latent":
        """Give the latent that is known to be f, which has one more axis."""
        return self.map(lambda each: each[..., None])._replace(mean=f, variance=np.zeros(1))


class Sites(NamedTuple):
    """Normal rows that say of the latent function what the real ones do, near their cavities."""

    targets: np.ndarray  # (n, t)
    noise: np.ndarray  # (n,)
    log_density: np.ndarray  # (n,)  of the real rows, each under its cavity
    rank: float = 1.0  # in how many of the t directions a typical real row says something


class Units(NamedTuple):
    """Sizes on the latent's scale, for expectation propagation. A logarithm has natural ones."""

    step: float = 1.0  # a large move
    precision: float = 1.0  # what one row can tell


class Domain(NamedTuple):
    """The targets that a likelihood can explain."""

    rule: str = "a target is any number"
    lowest: float = -np.inf
    highest: float = np.inf
    is_whole: bool = False

    def nearest(self, y: np.ndarray) -> np.ndarray:
        """Give the nearest possible targets."""
        return np.clip(np.round(y) if self.is_whole else y, self.lowest, self.highest)

    def excludes(self, y: np.ndarray) -> np.ndarray:
        """Mark the targets that are impossible."""
        return self.nearest(y) != y


class Likelihood(Protocol):
    """What a fit needs. The defaults are those of normal rows."""

    name: ClassVar[str]  # the ``likelihood`` argument that asks for it
    domain: ClassVar[Domain] = Domain()
    takes_exposure: ClassVar[bool] = False
    takes_limits: ClassVar[bool] = False  # whether rows may be censored, or have known errors
    joins_targets: ClassVar[bool] = False  # whether a row's targets are one observation
    # Where tuning starts its own parameter, as a share of the latent's variance. At 0 it has none.
    first_noise: ClassVar[float] = 0.08

    def check(self, rows: Rows, first: int = 0) -> None:
        """Refuse targets that it cannot explain, naming the row. They start at row `first`."""
        if (is_bad := self.domain.excludes(rows.Y)).any():
            row, target = np.argwhere(is_bad)[0]
            value = rows.Y[row, target]
            raise ValueError(
                f"y is {'negative: ' * bool(value < 0)}{value:g} in row {first + row}, but "
                f"{self.domain.rule}. Correct it, or use another likelihood than {self.name!r}."
            )
        self.check_limits(rows.is_plain)
        if rows.Y.shape[1] > 1 and not (self.is_normal(rows) or self.joins_targets):
            raise ValueError(
                f"y has {rows.Y.shape[1]} targets. Counts, a lognormal's zeros, censoring and "
                "known errors give each target's rows their own noise, so fit one at a time under "
                f"{self.name!r}."
            )

    def check_limits(self, is_plain: bool) -> None:
        """Refuse censored targets and known errors, unless it takes them."""
        if not (is_plain or self.takes_limits):
            raise ValueError(
                "Censored targets and known errors need the likelihood 'normal', 'power' or "
                f"'lognormal', and this is {self.name!r}. Fit with one of those."
            )

    def suited(self, rows: Rows) -> Self:
        """Give this likelihood with whatever it takes from the first rows before tuning."""
        return self

    def bent(self, rows: Rows) -> Self:
        """Give this likelihood with an exponential link bent at the largest target."""
        return self

    def covering(self, rows: Rows) -> Self:
        """Give this likelihood with its link's bend, if it has one, above these targets too."""
        return self

    def is_normal(self, rows: Rows) -> bool:
        """Say whether `working` is all there is to these rows, so that they need no `sites`."""
        return True

    def working(self, rows: Rows) -> np.ndarray:
        """Give targets on the latent's scale: exact ones, or else a first guess."""
        return rows.Y

    def scale(self, own: np.ndarray) -> np.ndarray:
        """Give a typical size of the latent function, from that of the `working` targets."""
        return own

    def units(self, amplitude: float, noise: float) -> Units:
        """Give the sizes of a latent function of some amplitude, with this share of noise."""
        return Units()

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        """Give the prior mean of a latent of some variance, from that of the `working` targets."""
        return mean

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        """Give the rows' sites. A row's cavity is what all the other rows predict there."""

    def log_offset(self, rows: Rows, noise: np.ndarray) -> float:
        """Give what the rows' log density has beyond that of their working targets or sites."""
        return 0.0


class RegressorLikelihood(Likelihood, Protocol):
    """What a regressor's predictions need as well. An exposure is already in the latent mean."""

    is_logarithmic: ClassVar[bool]  # whether the latent function is the target's logarithm

    def placed(self, latent: Latent) -> Latent:
        """Give the distribution to predict with, from the posterior's."""
        return latent

    def nearest(self, y: np.ndarray) -> np.ndarray:
        """Give the nearest targets that it could predict."""
        return self.domain.nearest(y)

    def describe_noise(self, variance: float) -> str:
        """Say in a sentence, without its full stop, what the noise amounts to."""

    def moments(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the deviation of the target, or without noise of its expectation."""

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        """Give the expected targets' covariance, (q, q, t), from the latent's correlation."""

    def quantile(self, latent: Latent, score: np.ndarray) -> np.ndarray:
        """Give the target's quantile at the level where a standard normal's is `score`."""

    def score(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        """Undo `quantile`: give a standard normal's value with the chance of at most y."""

    def log_density(self, y: np.ndarray, latent: Latent) -> np.ndarray:
        """Give each target's log density, or its log probability if it has one."""

    def with_error(self, latent: Latent, error: np.ndarray) -> Latent:
        """Add known standard errors, in the target's units, to the noise."""
        raise TypeError(f"{self.name} takes no known errors")

    def expected(self, drawn: Latent) -> np.ndarray:
        """Give the target's mean where the latent function is ``drawn.mean``: (q, t, count)."""

    def draw(self, drawn: Latent, rng: np.random.Generator) -> np.ndarray:
        """Draw whole numbers there. Other targets are drawn through their `quantile`."""
        raise TypeError(f"{self.name} has no whole numbers")
