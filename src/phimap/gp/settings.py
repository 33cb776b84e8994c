"""What the user gave, and the settings that tuning makes of it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.features.parts.base import Parts
from phimap.gp.factor import NOISE_FLOOR, row_noise
from phimap.gp.input_map import InputMap
from phimap.gp.kalman.model import Population
from phimap.gp.likelihoods.base import Latent, Likelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.propagation import beyond_sites, scaled_sites
from phimap.gp.places import Coordinates
from phimap.gp.posteriors.average import Draw
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.rows import Rows
from phimap.kernels.base import Kernel, Scaling
from phimap.kernels.grouped import GroupEffects
from phimap.kernels.objects import is_object

_MOST_LINES = 1000  # Each is a feature, and a large fit takes time by the square of their number.


@dataclass(frozen=True)
class Given:
    """The user's values, in the data's own units. None is to be learned."""

    kernel: Any  # "auto", a name, or a scikit-learn kernel without its white term
    length_scale: np.ndarray | None  # (d,)
    signal_variance: float | None
    noise_variance: float | None
    prior_mean: np.ndarray | None  # (t,)
    white: Any = None  # the kernel object's WhiteKernel
    trend: Any = "auto"  # or None, "linear" or a transformer
    likelihood: str = "normal"  # a likelihood's name, or "auto"
    time: int | None = None  # which column it is
    periods: tuple[float, ...] | None = None  # None is to be found
    is_date: bool = False  # whether the time is in days, so that the calendar applies
    zone: str | None = None  # that of the dates
    is_grouped: bool = False  # whether each group has its own effect
    # In an experiment, the factor of each column. All range from 0 to 1, and the columns of one
    # factor's categories share a length scale.
    factors: np.ndarray | None = None
    horizon: int | None = None  # in steps; None is the usual one
    holidays: str | None = None  # a country's code
    crossed: tuple[int, ...] = ()  # the columns that mark a row's labels, beside its group's
    place: Coordinates | None = None

    @property
    def is_auto(self) -> bool:
        """Whether the kind of kernel is left to phimap."""
        return isinstance(self.kernel, str) and self.kernel == "auto"

    @property
    def is_open(self) -> bool:
        """Whether nothing is said of the function's covariance, so that it is the rich kernel."""
        is_given = self.length_scale is not None or self.signal_variance is not None
        return self.is_auto and not is_given and self.factors is None

    def has_lines(self, n_columns: int) -> bool:
        """Say whether φ gets a line in each column that the user has not asked for."""
        is_auto = self.trend is not None and not self.has_trend
        return is_auto and self.is_open and n_columns <= _MOST_LINES

    @property
    def has_priors(self) -> bool:
        """Whether the settings have priors, and on few rows are averaged over."""
        return self.is_open or self.factors is not None

    @property
    def own_amplitudes(self) -> bool:
        """Whether no variance is given, so that each target can have its own."""
        named = not is_object(self.kernel)
        return named and self.signal_variance is None and self.noise_variance is None

    @property
    def has_trend(self) -> bool:
        """Whether the user asked for a trend that goes on for ever."""
        return self.trend is not None and not (isinstance(self.trend, str) and self.trend == "auto")

    @property
    def stays_in_range(self) -> bool:
        """Whether an exponential link may bend: no trend is asked for, and its size is learned."""
        learns_size = self.signal_variance is None and not is_object(self.kernel)
        return learns_size and not self.has_trend

    def equals(self, other: "Given") -> bool:
        """Say whether two calls were given the same."""
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Settings:
    """The latent function is ``mean + amplitude · f(inputs(x))``.

    f is the sum of a kernel's term, of variance 1, the parts, and any group's own effect.
    """

    inputs: InputMap
    kernel: Kernel
    noise: float  # the likelihood's, in the units of f's variance
    mean: np.ndarray  # (t,)
    amplitude: np.ndarray  # (t,)
    parts: Parts = field(default_factory=Parts)
    likelihood: Likelihood = NORMAL
    draws: tuple[Draw, ...] = ()  # to average over
    effects: GroupEffects | None = None
    population: Population | None = None  # if each group is a series with settings of its own
    horizon: float | None = None  # along the time in z, if the rows are one series
    tuned: dict[str, np.ndarray] | None = None  # A warm start resumes here. It is not saved.

    @property
    def targets(self) -> Scaling:
        """The map from the latent function to f."""
        return Scaling(self.mean, self.amplitude)

    @property
    def prior_variance(self) -> float:
        """The variance of f far from all rows, but for parts that go on for ever."""
        if not self.draws:
            return 1 + self.parts.far_variance
        return float(np.mean([draw.prior_variance for draw in self.draws]))

    def covariance(self, z: np.ndarray) -> np.ndarray:
        """Give f's prior covariance among some rows."""
        shared = self.kernel(z) + NUMPY.gram(self.parts(z).T)
        return shared if self.effects is None else shared + self.effects(z, z)

    def observe(self, rows: Rows) -> tuple[Observed, float]:
        """Give rows as a posterior sees them, and what their log density has beyond its own."""
        noise = max(self.noise, NOISE_FLOOR) * self.amplitude**2
        offset = self.likelihood.log_offset(rows, noise)
        if rows.cavities is None:
            Y = self.targets(self.likelihood.working(rows))
            own_noise = row_noise(self.noise, rows.weights)
            offset -= len(rows) * np.log(self.amplitude).sum()
        else:
            sites = scaled_sites(self.likelihood, self.targets, rows, max(self.noise, NOISE_FLOOR))
            Y, own_noise = sites.targets, np.maximum(sites.noise, NOISE_FLOOR)
            # A posterior's own log density counts every target in full.
            offset += beyond_sites(sites._replace(rank=Y.shape[1]), self.targets, rows.cavities)
        return Observed(self.inputs(rows.X, rows.group), Y, own_noise), offset

    def latent(self, moments: Moments, factor: np.ndarray | float = 1.0) -> Latent:
        """Give a posterior's moments in the latent's units, with a factor on the variances."""
        unit = np.broadcast_to(factor * self.amplitude**2, moments.mean.shape)
        mean = self.mean + self.amplitude * moments.mean
        noise = unit * self.noise * moments.noise[:, None]
        return Latent(mean, unit * moments.variance[:, None], noise)

    def relative(self, moments: Moments) -> Moments:
        """Give moments in the units in which the prior variance is 1, as calibrations take them."""
        unit = self.prior_variance
        return moments._replace(mean=moments.mean / unit**0.5, variance=moments.variance / unit)
