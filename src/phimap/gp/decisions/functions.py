"""Whole functions from the posterior, by Matheron's rule.

For a draw f from the prior, ``f - predictor(f(X) + ε)`` is a draw of the prediction's error. So a
function costs about a prediction, and needs no matrix of queries.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtri

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap, residual_variance
from phimap.features.nystroem import LandmarkBasis
from phimap.gp.decisions.stored import members
from phimap.gp.posteriors.average import AveragePosterior
from phimap.gp.posteriors.base import Moments, Observed, Posterior
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.linear import LinearPosterior
from phimap.gp.posteriors.local import LocalPosterior
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import Weights, gather_evidence
from phimap.gp.predictive import Predictive, Queries
from phimap.kernels.stationary import ORDERS, Stationary

_FREQUENCIES, _FEWEST_FREQUENCIES = 1024, 256  # a term, in all and for each draw of the settings
_DECADES = 12  # of the spectrum's tail, down to the least noise of a row


class Waves(NamedTuple):
    """Functions from a stationary kernel's prior, as sums of random Fourier features."""

    frequencies: np.ndarray  # (f, d)
    amplitudes: np.ndarray  # (2, f, functions)  of the cosines and the sines

    @classmethod
    def draw(cls, kernel: Stationary, n_each: int, count: int, rng: np.random.Generator) -> "Waves":
        """Draw `count` functions on `n_each` frequencies a term.

        Among dense rows only the spectrum's far tail is still uncertain, and plain draws would miss
        it. So half of the frequencies are spread evenly over the tail's decades, and all weighted.
        """
        (n_terms, d), half, order = kernel.stretch.shape, n_each // 2, ORDERS[kernel.name]
        even = (np.arange(half) + 1 - rng.random((2, n_terms, half))) / half
        tails = np.hstack([even[0], 10 ** (-_DECADES * even[1])])
        shares = 1 / (1 + 1 / (tails * _DECADES * np.log(10)))
        shares *= (kernel.weights / shares.sum(axis=1))[:, None]
        # The spectrum of a Matérn-ν kernel is Student's t with 2ν degrees of freedom.
        if order:
            below = betaincinv(order / 2, d / 2, tails)
            radii = np.sqrt(order * (1 - below) / below)
        else:
            radii = np.sqrt(chdtri(d, tails))
        directions = rng.standard_normal((*tails.shape, d))
        directions *= (radii / np.linalg.norm(directions, axis=2))[..., None]
        amplitudes = np.sqrt(shares).reshape(-1, 1) * rng.standard_normal((2, tails.size, count))
        return cls((directions * kernel.stretch[:, None]).reshape(-1, d), amplitudes)

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the functions at some rows: (n, functions)."""
        out = np.empty((len(z), self.amplitudes.shape[2]))

        def fill(part: slice) -> None:
            phases = z[part] @ self.frequencies.T
            out[part] = np.cos(phases) @ self.amplitudes[0] + np.sin(phases) @ self.amplitudes[1]

        engine.each(fill, engine.slices(len(z), 24 * len(self.frequencies), 256))
        return out


@dataclass(frozen=True)
class _FromRows:
    """Errors of a posterior that keeps its rows."""

    waves: Waves
    weights: np.ndarray  # (p, functions)  of the parts
    predictor: ExactPosterior | LocalPosterior  # given the functions' own noisy values

    @classmethod
    def draw(
        cls,
        posterior: ExactPosterior | LocalPosterior,
        waves: Waves,
        rng: np.random.Generator,
        engine: Engine,
    ) -> "_FromRows":
        """Add the parts and the noise to the waves, and condition on the result."""
        basis, count = posterior.basis, waves.amplitudes.shape[2]
        z, _, noise = (
            posterior.rows if isinstance(posterior, ExactPosterior) else posterior.rows.whole()
        )
        weights = rng.standard_normal((basis.parts.size, count))
        Y = np.sqrt(noise)[:, None] * rng.standard_normal((len(z), count))
        rows = Observed(z, Y + waves(z, engine) + basis.parts(z) @ weights, noise)
        if isinstance(posterior, ExactPosterior):
            return cls(waves, weights, ExactPosterior.fit(basis, rows, engine))
        theta = Weights.of(gather_evidence(basis, rows, engine, corrected=True))
        return cls(waves, weights, replace(posterior, weights=theta, rows=RowStore().plus(rows)))

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        prior = self.waves(z, engine) + self.predictor.basis.parts(z) @ self.weights
        return prior - self.predictor.moments(z, engine, variance=False).mean


@dataclass(frozen=True)
class _FromWeights:
    """Errors of a posterior that keeps none: those of θ, and what φ misses."""

    basis: FeatureMap
    theta: np.ndarray  # (m, functions)
    waves: Waves | None

    @classmethod
    def draw(
        cls, posterior: LinearPosterior, waves: Waves, rng: np.random.Generator, engine: Engine
    ) -> "_FromWeights":
        """What landmarks miss of a function is itself, less its interpolant."""
        basis = posterior.basis
        normal = rng.standard_normal((basis.size, waves.amplitudes.shape[2]))
        theta = NUMPY.solve_lower(posterior.weights.lower, normal, transposed=True)
        if posterior.add_residual and isinstance(own := basis.basis, LandmarkBasis):
            landmarks = np.pad(own.landmarks, ((0, 0), (0, basis.n_carried)))
            theta[: own.size] -= NUMPY.solve_lower(own.lower, waves(landmarks, engine))
        return cls(basis, theta, waves if posterior.add_residual else None)

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        phi = self.basis(z)
        missed = 0 if self.waves is None else self.waves(z, engine)
        if not isinstance(self.basis.basis, LandmarkBasis):
            # Other features' residual gets its own variance, and the kernel's correlation.
            missed *= np.sqrt(residual_variance(self.basis, z, phi))[:, None]
        return phi @ self.theta + missed


@dataclass(frozen=True)
class Functions:
    """Draws of the latent function, each under one of the model's draws of the settings."""

    predictive: Predictive
    posterior: Posterior  # whose errors these are: the model's own, but for cells
    owners: np.ndarray  # (count,)  each draw's place among the posterior's members
    errors: dict[int, _FromRows | _FromWeights]  # by that place

    @classmethod
    def draw(
        cls, predictive: Predictive, count: int, rng: np.random.Generator, engine: Engine
    ) -> "Functions":
        """Draw `count` functions for each target."""
        model, engine = predictive.model, replace(engine, verbose=False)
        if not isinstance(model.phi.kernel, Stationary):
            raise ValueError(
                "A kernel object has no random features to draw whole functions from. Use sample_y "
                "on up to 10,000 queries at once, or a named kernel."
            )
        by_cells = model.correction == "cells" and not model.is_exact
        posterior = model.by_neighbours() if by_cells else model.fitted
        each, errors = members(posterior), {}
        owners = rng.permutation(len(each))[np.arange(count) % len(each)]
        n_each = max(_FREQUENCIES // len(each), _FEWEST_FREQUENCIES)
        for place, n_owned in zip(*np.unique(owners, return_counts=True), strict=True):
            one: Any = each[place]
            waves = Waves.draw(one.basis.kernel, n_each, n_owned * len(model.settings.mean), rng)
            kind: Any = _FromWeights if isinstance(one, LinearPosterior) else _FromRows
            errors[place] = kind.draw(one, waves, rng, engine)
        return cls(predictive, posterior, owners, errors)

    def __call__(self, queries: Queries, rng: np.random.Generator | None = None) -> np.ndarray:
        """Give the expected targets, or with `rng` noisy ones: (q, t, count)."""
        model, likelihood = self.predictive.model, self.predictive.likelihood
        out = np.empty((len(queries.X), len(model.settings.mean), len(self.owners)))
        engine = replace(queries.engine, verbose=False)
        row_bytes = 128 * out[0].size + 32 * model.phi.size
        parts = replace(engine, n_threads=1).slices(len(out), row_bytes, 2**13)
        for part in queries.engine.track(parts, "Sampling", len(parts)):
            z, f = model.settings.inputs(queries.X[part]), out[part]
            own, apart = self._moments(z, engine)
            for place, errors in self.errors.items():
                drawn = errors(z, engine).reshape(*own.mean.shape, -1)
                f[:, :, self.owners == place] = drawn + apart[place, :, :, None]
            moments = own if self.posterior is model.fitted else model.fitted.moments(z, engine)
            latent = self.predictive.latent(z, moments, queries.offset[part])
            mean, variance, noise = (values[:, :, None] for values in latent)
            f *= np.sqrt(variance / np.maximum(own.variance, 1e-300)[:, None, None])
            f += mean
            f[:] = likelihood.expected(f, noise) if rng is None else likelihood.draw(f, noise, rng)
        return out

    def _moments(self, z: np.ndarray, engine: Engine) -> tuple[Moments, np.ndarray]:
        """Give moments that calibration can scale, and how far each member's mean is from them."""
        posterior, predictive = self.posterior, self.predictive
        if not isinstance(posterior, AveragePosterior):
            own = posterior.moments(z, engine)
            return own, np.zeros((1, *own.mean.shape))
        means = np.array([one.moments(z, engine, variance=False).mean for one in posterior.members])
        # A mere factor on the variances was fitted under the best settings, which cost one member.
        is_widened = predictive.added_variance or predictive.horizon is not None
        own = (posterior if is_widened else posterior.best).moments(z, engine)
        return own._replace(mean=means.mean(axis=0)), means - means.mean(axis=0)
