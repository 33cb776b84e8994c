"""The average of exact GPs under several draws of the settings, for few rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.posteriors.exact import ExactPosterior, ExactSurrogate
from phimap.gp.posteriors.fading import errors_near
from phimap.kernels.base import Kernel
from phimap.kernels.grouped import GroupEffects

# More would steady the average little. On more rows the draws fall together, and cost more.
_MOST_DRAWS, _ROWS_OF_ONE_PAIR = 16, 1000


def count_draws(n_rows: int) -> int:
    """Give how many draws so many rows can afford: they come in pairs, and each costs a fit."""
    return 2 * min(_MOST_DRAWS // 2, _ROWS_OF_ONE_PAIR**2 // n_rows**2)


class Draw(NamedTuple):
    """Settings that the rows allow as well, on the same z and in the same units as the best."""

    kernel: Kernel
    deviations: np.ndarray  # of the parts' weights
    noise: float  # a multiple of the rows' own
    prior_variance: float
    effects: GroupEffects | None = None


@dataclass(frozen=True)
class KernelOnly:
    """A basis of no features, which is all that an exact posterior needs."""

    kernel: Kernel
    size = 0

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give no features."""
        return z[:, :0]


@dataclass(frozen=True)
class AveragePosterior:
    """A mixture of posteriors with equal weights, known by its mean and covariance."""

    best: ExactPosterior
    members: tuple[ExactPosterior, ...]

    @classmethod
    def around(
        cls, best: ExactPosterior, draws: tuple[Draw, ...], engine: Engine
    ) -> "AveragePosterior":
        """Condition each draw on the rows of the posterior under the best settings."""

        def member(draw: Draw) -> ExactPosterior:
            parts = replace(best.basis.parts, deviations=draw.deviations)
            phi = FeatureMap(KernelOnly(draw.kernel), parts, best.basis.n_carried, draw.effects)
            rows = best.rows._replace(noise=best.rows.noise * draw.noise)
            return ExactPosterior.fit(phi, rows, replace(engine, n_threads=1), best.index)

        return cls(best, tuple(engine.map(member, draws)))

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets under the best settings."""
        return self.best.log_likelihood

    def coefficients(self) -> np.ndarray:
        """Give θ under the best settings, but for the parts, whose effects are the average ones."""
        theta, own = self.best.coefficients(), self.best.basis.parts.deviations[:, None]
        each = [one.basis.parts.deviations[:, None] * one.weights.mean for one in self.members]
        theta[self.best.basis.n_kernel :] = np.mean(each, axis=0) / np.where(own > 0, own, 1)
        return theta

    def cross_predict(self, folds: np.ndarray, engine: Engine) -> Moments:
        """Predict each fold from the others under the best settings.

        The draws' spread is left out: it stands for what the settings have taken from each fold
        itself, which these errors cannot show.
        """
        return self.best.cross_predict(folds, engine)

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own. Targets share a variance, so they share its spread."""
        backend, best = engine.backend, self.best
        queries, out = backend.asarray(z), Moments.empty(len(z), best.alpha.shape[1], NUMPY)
        parts = replace(best.basis.parts, deviations=np.ones(best.basis.parts.size))
        errors = backend.asarray(np.mean([one.errors for one in self.members], axis=0))

        def fill(part: slice) -> None:
            asked, each = queries[part], []
            psi, prior = parts(asked), best.basis.kernel.diagonal(asked)
            for one in self.members:
                own = Moments.empty(len(asked), out.mean.shape[1], backend)
                deviations = backend.constant(one.basis.parts.deviations)
                one.fill(own, slice(None), asked, psi * deviations, variance)
                own.kernel_variance[:] *= prior / one.basis.kernel.diagonal(asked)
                each.append(own.to_numpy())
            out.put(part, _mixed(each))
            if variance:
                near = errors_near(best.index, errors, asked, engine)
                out.local_errors[part] = backend.to_numpy(near)

        row_bytes = 32 * (len(errors) + parts.size + 8 * len(self.members) * errors.shape[1])
        engine.each(fill, engine.slices(len(z), row_bytes, 256), "Predicting")
        return out

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some stored rows without itself."""
        return _mixed([member.without_each(rows, places, engine) for member in self.members])

    def surrogate(self, engine: Engine) -> ExactSurrogate:
        """Give the form in which to search for rows to measure."""
        return ExactSurrogate(self.members, engine)

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""
        means = np.array([one.moments(z, engine, variance=False).mean for one in self.members])
        apart = np.hstack(list(means - means.mean(axis=0)))
        total = apart @ apart.T / means.shape[2]
        for member in self.members:
            total += member.covariance(z, engine)
        return total / len(self.members)


def _mixed(each: list[Moments]) -> Moments:
    """Give the moments of a mixture with equal weights."""
    means, variances, errors, own, noise = map(np.array, zip(*each, strict=True))
    variance = variances.mean(axis=0) + means.var(axis=0).mean(axis=1)
    return Moments(means.mean(axis=0), variance, errors.mean(axis=0), own.mean(axis=0), noise[0])
