"""What a regressor says of its targets: the posterior, calibrated, through the likelihood."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.compute.threads import blas_settings
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.calibration.variances import Calibration
from phimap.gp.calibration.widening import added_variance
from phimap.gp.distribution import Distribution
from phimap.gp.gaps import N_FILLINGS, Gaps
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.rows import Rows

MAX_JOINT_QUERIES = 10_000
_GROUPS_TO_CALIBRATE, _ROWS_TO_FILL = 20, 512
# A few fillings stand for all that a gap may hide. So each is widened by this share of their
# spread, as in a kernel density estimate.
_BANDWIDTH = 0.3


class Queries(NamedTuple):
    """Valid rows to predict."""

    X: np.ndarray  # (q, d)
    offset: np.ndarray  # (q, 1)  the logarithm of the exposure
    engine: Engine
    group: np.ndarray | None = None  # (q,)
    error: np.ndarray | None = None  # (q,)
    gaps: Gaps | None = None

    def take(self, which: np.ndarray | slice) -> "Queries":
        """Give some of the queries."""
        own = (each[which] if isinstance(each, np.ndarray | Gaps) else each for each in self)
        return Queries(*own)  # type: ignore[arg-type]

    def likeliest(self) -> np.ndarray:
        """Give the features with one filling in the gaps, from the middle of the likely ones."""
        if self.gaps is None:
            return self.X.astype(float, copy=False)
        gaps = replace(self.gaps, mask=self.gaps.mask & np.isnan(self.gaps.values))
        return gaps.examples.columns.features(gaps.filled(1)[0]).astype(float)

    def filled(self) -> Iterator[tuple[Any, "Queries", int]]:
        """Yield some queries' places, their fillings one after another, and how many each has.

        A complete row is its own one filling.
        """
        if self.gaps is None:
            yield range(len(self.X)), self, 1
            return
        has_gaps = self.gaps.mask.any(axis=1)
        if len(whole := np.flatnonzero(~has_gaps)):
            yield whole, self.take(whole), 1
        rows = np.flatnonzero(has_gaps)
        for start in range(0, len(rows), _ROWS_TO_FILL):
            some = rows[start : start + _ROWS_TO_FILL]
            X = cast(Gaps, self.gaps)[some].fillings()
            yield some, self.take(np.tile(some, N_FILLINGS))._replace(X=X), N_FILLINGS


def finite(values: np.ndarray) -> np.ndarray:
    """Pass on what came from a link that may overflow, with a warning if it did."""
    if np.isinf(values).any():
        warnings.warn(
            "Some predictions or their error bars are infinite: far from the rows, a trend in the "
            "logarithm grows without bound. Ask nearer to the rows, or fit without that trend.",
            stacklevel=3,
        )
    return values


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
    gap_variances: np.ndarray | None = None  # (d,)  what each feature that marks a gap adds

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

    def widened_for_gaps(
        self, held: Rows, moments: Moments, marks: list[int], engine: Engine
    ) -> "Predictive":
        """Learn how much more the held-out rows with each kind of gap err than was expected.

        A gap that means "none" hides nothing, and one that is only unknown hides a value.
        """
        settings, added = self.model.settings, np.zeros(held.X.shape[1])
        if not marks or len(settings.mean) > 1:
            return self
        offset = np.zeros((len(held), 1))  # The likelihood reads the exposure from the rows.
        z, queries = settings.inputs(held.X), Queries(held.X, offset, engine)
        latent = self.latent(z, moments, queries)
        unit = settings.likelihood.units(settings.amplitude[0], settings.noise).step
        for j in marks:
            if (has := held.X[:, j] > 0).any():
                wider = latent._replace(variance=latent.variance + held.X @ added[:, None])
                own = wider.map(itemgetter(has))
                added[j] = added_variance(settings.likelihood, held[has], own, unit)
        return replace(self, gap_variances=added)

    @property
    def likelihood(self) -> RegressorLikelihood:
        """How the targets depend on the latent function."""
        return cast(RegressorLikelihood, self.model.settings.likelihood)

    def latent(self, z: np.ndarray, moments: Moments, queries: Queries) -> Latent:
        """Give the latent function's calibrated distribution."""
        settings, calibration = self.model.settings, self.calibration
        factor = 1.0 if calibration is None else calibration.factor(settings.relative(moments))
        factor = self._by_group(z, factor, self.known_factor)
        mean, variance, noise, _ = settings.latent(moments, factor)
        if self.horizon is not None:
            ahead = self.horizon.added(z[:, settings.inputs.time, None])
            variance = variance + ahead * settings.amplitude**2
        variance = variance + self.added_variance
        if self.gap_variances is not None:
            variance = variance + np.vecdot(queries.X, self.gap_variances)[:, None]
        latent = self.likelihood.placed(
            Latent(mean + queries.offset, variance, noise, queries.offset)
        )
        if queries.error is None or not queries.error.any():
            return latent
        return self.likelihood.with_error(latent, queries.error[:, None])

    def _by_group(self, z: np.ndarray, held: Any, known: float) -> Any:
        """Give what held-out groups have shown to new groups only, and only where it widens.

        The rows of a group err together, so they show far less than their number suggests.
        """
        if self.model.settings.effects is None:
            return held
        return np.where(self.model.knows(z)[:, None], known, np.maximum(held, 1))

    def distribution(self, z: np.ndarray, moments: Moments, queries: Queries) -> Distribution:
        """Give the distribution of some complete rows, from the posterior's moments."""
        settings, slopes = self.model.settings, None
        if self.calibration is not None and settings.effects is None:
            slopes = self.calibration.slopes(settings.relative(moments), self.likelihood != NORMAL)
        latent = self.latent(z, moments, queries)
        return Distribution(self.likelihood, latent, slopes, self.smearing)

    def distributions(self, queries: Queries) -> Iterator[tuple[np.ndarray, Distribution]]:
        """Yield the places of as many queries as the budget holds, and their distribution."""
        for at, own, k in queries.filled():
            if k == 1:
                for part, z in self.model.batches(own.X, own.engine, own.group):
                    moments = self.model.fitted.moments(z, own.engine)
                    yield np.asarray(at[part]), self.distribution(z, moments, own.take(part))
                continue
            z = self.model.settings.inputs(own.X, own.group)
            each = self.distribution(z, self.model.fitted.moments(z, own.engine), own)
            spread = np.tile(each.latent.mean.reshape(k, len(at), -1).var(axis=0), (k, 1))
            latent = each.latent._replace(variance=each.latent.variance + _BANDWIDTH**2 * spread)
            yield at, replace(each, latent=latent, k=k)

    @blas_settings()
    def ask(self, queries: Queries, question: Callable[[Any, Distribution], Any]) -> np.ndarray:
        """Gather the answers, (..., q, t), to a question about some places and their rows."""
        out = None
        for at, distribution in self.distributions(queries):
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                found = np.asarray(question(at, distribution))
            if out is None:
                out = np.empty((*found.shape[:-2], len(queries.X), found.shape[-1]))
            out[..., at, :] = found
        return np.asarray(out)

    def mean(self, queries: Queries) -> np.ndarray:
        """Give the targets' means. Only normal ones can do without the variances."""
        if self.likelihood != NORMAL:
            return finite(self.ask(queries, lambda _, own: own.moments(True)[0]))
        model, engine = self.model, queries.engine
        out = np.empty((len(queries.X), len(model.settings.mean)))
        for at, own, k in queries.filled():
            batches = model.batches(own.X, engine, own.group)
            means = [
                model.mean(model.fitted.moments(z, engine, variance=False)) for _, z in batches
            ]
            out[at] = np.concatenate(means).reshape(k, len(at), -1).mean(axis=0)
        return out

    def moments(self, queries: Queries, include_noise: bool) -> np.ndarray:
        """Give the targets' means and deviations: (2, q, t)."""
        return finite(self.ask(queries, lambda _, own: own.moments(include_noise)))

    def correlated(self, draws: np.ndarray) -> np.ndarray:
        """Give the targets' correlation to draws that have none: (q, t, count)."""
        return draws if self.correlation is None else np.linalg.cholesky(self.correlation) @ draws

    def realise(
        self, own: Distribution, draws: np.ndarray, include_noise: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Give the targets, or their expectations, at standardised draws of the latent function."""
        noise = self.correlated(rng.standard_normal(draws.shape)) if include_noise else None
        return own.draw(draws, noise, rng)

    def covariance(self, queries: Queries, include_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the targets' means (q, t), and their joint covariance (q, q, t)."""
        correlation, parts = self._correlation(queries), list(self.distributions(queries))
        order = np.argsort(np.concatenate([at for at, _ in parts]))

        def gathered(each: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(each))[order]

        moments = zip(*(own.moments(include_noise) for _, own in parts), strict=True)
        (mean, deviation), firsts = map(gathered, moments), [own.typical() for _, own in parts]
        *latent, factor = map(gathered, zip(*firsts, strict=True))
        covariance = self.likelihood.covariance(Latent(*latent), correlation)
        covariance *= factor
        covariance *= factor[:, None]
        covariance[np.diag_indices(len(mean))] = deviation**2
        return mean, covariance

    def samples(
        self, queries: Queries, count: int, include_noise: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw targets, or without noise their expectations, at all queries jointly."""
        correlation, parts = self._correlation(queries), list(self.distributions(queries))
        # Rounding has the size of the prior's variance, however small a query's own is.
        prior = self.model.settings.prior_variance * self.model.settings.amplitude**2
        for at, own in parts:
            least = np.maximum(own.latent.variance[: len(at)], 1e-10 * prior)
            correlation[at, at] += 1e-13 * (prior / least).max(axis=1)
        root = NUMPY.cholesky(correlation)
        if np.isnan(root[0, 0]):  # singular, and rounding has left some eigenvalues below zero
            values, vectors = np.linalg.eigh(correlation)
            root = vectors * np.sqrt(np.maximum(values, 0))
        shape = len(root), len(prior), count
        draws = self.correlated(np.tensordot(root, rng.standard_normal(shape), 1))
        for at, own in parts:
            draws[at] = self.realise(own, draws[at], include_noise, rng)
        return draws

    def _correlation(self, queries: Queries) -> np.ndarray:
        """Give that of the latent function. A gap counts as its column's median here."""
        X, engine = queries.X, queries.engine
        if len(X) > MAX_JOINT_QUERIES:
            raise ValueError(
                f"{len(X):,} queries are past the limit of {MAX_JOINT_QUERIES:,} for a joint "
                "covariance. Ask for fewer at once, or use return_std or sample_functions."
            )
        z = self.model.settings.inputs(X, queries.group)
        correlation = self.model.fitted.covariance(z, engine)
        # Where the function is known to rounding, so is its covariance with everything.
        deviation = np.sqrt(np.maximum(correlation.diagonal(), 1e-300))
        correlation /= deviation
        correlation /= deviation[:, None]
        np.fill_diagonal(correlation, 1)
        return np.clip(correlation, -1, 1, out=correlation)
