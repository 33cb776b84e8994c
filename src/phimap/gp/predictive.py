"""What a regressor says of its targets: the posterior, calibrated, through the likelihood."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.calibration.variances import Calibration
from phimap.gp.calibration.widening import added_variance
from phimap.gp.factor import add_to_diagonal
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.rows import Rows

MAX_JOINT_QUERIES = 10_000
_GROUPS_TO_CALIBRATE = 20


class Queries(NamedTuple):
    """Valid rows to predict."""

    X: np.ndarray  # (q, d)
    offset: np.ndarray  # (q, 1)  the logarithm of the exposure
    engine: Engine
    group: np.ndarray | None = None  # (q,)
    error: np.ndarray | None = None  # (q,)

    def take(self, which: np.ndarray | slice) -> "Queries":
        """Give some of the queries."""
        return Queries(*(each[which] if isinstance(each, np.ndarray) else each for each in self))  # type: ignore[arg-type]


class Batch(NamedTuple):
    """What is known of some of the queries."""

    which: slice
    z: np.ndarray
    moments: Moments
    latent: Latent


@contextmanager
def _overflowing(out: np.ndarray) -> Iterator[np.ndarray]:
    """Fill an array from a link that may overflow, with one clear warning in place of NumPy's."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        yield out
    if np.isinf(out).any():
        warnings.warn(
            "Some predictions or their error bars are infinite: far from the rows, a trend in the "
            "logarithm grows without bound. Ask nearer to the rows, or fit without that trend.",
            stacklevel=3,
        )


@dataclass(frozen=True)
class Predictive:
    """A model, with what held-out rows have shown of it."""

    model: Model
    calibration: Calibration | None = None  # for normal rows
    added_variance: float = 0.0  # for others
    horizon: Horizon | None = None  # for a series
    smearing: Smearing | None = None  # for a logarithmic link
    correlation: np.ndarray | None = None  # (t, t)  among several targets' errors
    known_factor: float = 1.0  # on the variances of groups that the model knows

    @classmethod
    def calibrated(cls, model: Model, held: Rows, moments: Moments) -> "Predictive":
        """Calibrate on rows that were predicted without themselves."""
        settings = model.settings
        if settings.effects and len(np.unique(np.asarray(held.group))) < _GROUPS_TO_CALIBRATE:
            return cls(model)
        if held.cavities is not None:
            unit = settings.likelihood.units(settings.amplitude[0], settings.noise).step
            added = added_variance(settings.likelihood, held, settings.latent(moments), unit)
            return cls(model, None, added)
        (_, Y, noise), unit = settings.observe(held)[0], settings.prior_variance
        scaled = settings.relative(moments), Y / unit**0.5, noise / unit, settings.noise / unit
        if isinstance(model.posterior, WindowPosterior):
            return cls(model, Calibration.of_forecasts(*scaled[:3]))
        return cls(model, Calibration.fit(*scaled))

    @property
    def likelihood(self) -> RegressorLikelihood:
        """How the targets depend on the latent function."""
        return cast(RegressorLikelihood, self.model.settings.likelihood)

    def latent(self, z: np.ndarray, moments: Moments, queries: Queries) -> Latent:
        """Give the latent function's calibrated distribution."""
        settings, calibration = self.model.settings, self.calibration
        factor = 1.0 if calibration is None else calibration.factor(settings.relative(moments))
        factor = self._by_group(z, factor, 1.0, self.known_factor)
        mean, variance, noise, _ = settings.latent(moments, factor)
        if self.horizon is not None:
            ahead = self.horizon.added(z[:, settings.inputs.time, None])
            variance = variance + ahead * settings.amplitude**2
        variance = variance + self.added_variance
        latent = self.likelihood.placed(
            Latent(mean + queries.offset, variance, noise, queries.offset)
        )
        if queries.error is None or not queries.error.any():
            return latent
        return self.likelihood.with_error(latent, queries.error[:, None])

    def _by_group(self, z: np.ndarray, held: Any, plain: float, known: float) -> Any:
        """Give what held-out groups have shown to new groups only, and only where it widens.

        The rows of a group err together, so they show far less than their number suggests.
        """
        if self.model.settings.effects is None:
            return held
        return np.where(self.model.knows(z)[:, None], known, np.maximum(held, plain))

    def correlated(self, draws: np.ndarray) -> np.ndarray:
        """Give the targets' correlation to draws that have none: (q, t, count)."""
        return draws if self.correlation is None else np.linalg.cholesky(self.correlation) @ draws

    def summarise(self, latent: Latent, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the targets' means and deviations."""
        mean, deviation = self.likelihood.moments(latent, include_noise)
        factor = self._smeared(latent)
        return factor * mean, factor * deviation

    def realise(self, latent: Latent, f: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Give the expected targets at draws of the latent, or with `rng` noisy ones."""
        if rng is not None and self.correlation is not None:
            f = f + np.sqrt(latent.noise)[..., None] * self.correlated(rng.standard_normal(f.shape))
            latent = latent._replace(noise=0 * latent.noise)
        if rng is not None:
            return self.likelihood.draw(latent.at(f), rng)
        return self._smeared(latent)[..., None] * self.likelihood.expected(latent.at(f))

    def _smeared(self, latent: Latent) -> np.ndarray:
        if self.smearing is None:
            return np.ones((1, 1))
        return self.smearing(self.likelihood.moments(latent, True)[0] / np.exp(latent.offset))

    def batches(self, queries: Queries) -> Iterator[Batch]:
        """Predict as many queries at a time as a share of the budget holds."""
        for which, z in self.model.batches(queries.X, queries.engine, queries.group):
            moments = self.model.fitted.moments(z, queries.engine)
            yield Batch(which, z, moments, self.latent(z, moments, queries.take(which)))

    def mean(self, queries: Queries) -> np.ndarray:
        """Give the targets' means. Only normal ones can do without the variances."""
        if self.likelihood != NORMAL:
            return self.moments(queries, include_noise=True)[0]
        model, engine = self.model, queries.engine
        mean = np.empty((len(queries.X), len(model.settings.mean)))
        for which, z in model.batches(queries.X, engine, queries.group):
            mean[which] = model.mean(model.fitted.moments(z, engine, variance=False))
        return mean

    def moments(self, queries: Queries, include_noise: bool) -> np.ndarray:
        """Give the targets' means and deviations: (2, q, t)."""
        out = np.empty((2, len(queries.X), len(self.model.settings.mean)))
        for batch in self.batches(queries):
            with _overflowing(out[:, batch.which]) as own:
                own[:] = self.summarise(batch.latent, include_noise)
        return out

    def answers(self, queries: Queries, level: float) -> dict[str, np.ndarray]:
        """Give the targets' means, deviations and intervals, and the novelty, by name."""
        out = np.empty((4, len(queries.X), len(self.model.settings.mean)))
        novelty, likelihood = np.empty(len(queries.X)), self.likelihood
        for which, z, moments, latent in self.batches(queries):
            score = ndtri((1 + level) / 2)
            if self.calibration is not None:
                held = self.calibration.half_width(self.model.settings.relative(moments), level)
                score = self._by_group(z, held, score, score)
            ends = (likelihood.quantile(latent, sign * score) for sign in (-1, 1))
            with _overflowing(out[:, which]) as own:
                own[:] = *self.summarise(latent, True), *ends
            novelty[which] = self.model.novelty(z, moments, queries.engine)
        return dict(zip(("predicted", "std", "low", "high"), out, strict=True), novelty=novelty)

    def log_density(self, queries: Queries, rows: Rows) -> np.ndarray:
        """Give each target's log density."""
        out, sides = np.empty(rows.Y.shape), rows.sides
        for which, _, _, latent in self.batches(queries):
            out[which] = self.likelihood.log_score(rows.Y[which], sides[which], latent)
        return out

    def covariance(self, queries: Queries, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the targets' means (q, t), and their joint covariance (q, q, t)."""
        latent, correlation = self._joint(queries)
        (mean, deviation), factor = self.summarise(latent, include_noise), self._smeared(latent)
        covariance, each = self.likelihood.covariance(latent, correlation), np.arange(len(mean))
        covariance *= factor
        covariance *= factor[:, None]
        covariance[each, each] = deviation**2
        return mean, covariance

    def samples(
        self, queries: Queries, count: int, include_noise: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw targets, or without noise their expectations, at all queries jointly."""
        latent, correlation = self._joint(queries)
        # Rounding has the size of the prior's variance, however small a query's own is.
        prior = self.model.settings.prior_variance * self.model.settings.amplitude**2
        rounding = 1e-13 * (prior / np.maximum(latent.variance, 1e-10 * prior)).max(axis=1)
        root = NUMPY.cholesky(add_to_diagonal(correlation, rounding))
        if np.isnan(root[0, 0]):  # singular, and rounding has left some eigenvalues below zero
            values, vectors = np.linalg.eigh(correlation)
            root = vectors * np.sqrt(np.maximum(values, 0))
        draws = np.tensordot(root, rng.standard_normal((*latent.mean.shape, count)), 1)
        f = latent.mean[..., None] + np.sqrt(latent.variance)[..., None] * self.correlated(draws)
        return self.realise(latent, f, rng if include_noise else None)

    def _joint(self, queries: Queries) -> tuple[Latent, np.ndarray]:
        """Give the latent function's distribution at each query, and its correlation."""
        X, engine = queries.X, queries.engine
        if len(X) > MAX_JOINT_QUERIES:
            raise ValueError(
                f"{len(X):,} queries are past the limit of {MAX_JOINT_QUERIES:,} for a joint "
                "covariance. Ask for fewer at once, or use return_std or sample_functions."
            )
        z, posterior = self.model.settings.inputs(X, queries.group), self.model.fitted
        correlation, moments = posterior.covariance(z, engine), posterior.moments(z, engine)
        # Where the function is known to rounding, so is its covariance with everything.
        deviation = np.sqrt(np.maximum(moments.variance, 1e-300))
        correlation /= deviation
        correlation /= deviation[:, None]
        np.fill_diagonal(correlation, 1)
        return self.latent(z, moments, queries), np.clip(correlation, -1, 1, out=correlation)
