"""The textbook GP by one Cholesky factorisation, for small data."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.features.base import FeatureMap
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.posteriors.base import (
    Errors,
    Moments,
    Observed,
    OwnMember,
    RowErrors,
    deviance,
    left_out,
)
from phimap.gp.posteriors.fading import errors_near
from phimap.gp.posteriors.weights import Evidence, WeightPosterior
from phimap.kernels.waves import Waves

# Each suggested row joins the posterior under every draw of the settings. Draws are dropped to keep
# draws times rows below this, so that a long batch takes time in step with its length.
_ROWS_OF_ALL_MEMBERS = 1600


@dataclass(frozen=True)
class ExactPosterior(OwnMember):
    """The GP given all rows at once, with ``C = K + noise + ΨΨᵀ`` for the parts' features Ψ."""

    basis: FeatureMap
    rows: Observed
    inverse: np.ndarray  # (n, n)  L⁻¹, where L is the Cholesky factor of K + noise
    whitened: np.ndarray  # (n, p)  L⁻¹ Ψ
    weights: WeightPosterior  # of the parts alone
    alpha: np.ndarray  # (n, t)  C⁻¹ y
    precisions: np.ndarray  # (n,)  the diagonal of C⁻¹
    errors: np.ndarray  # (n, t)  squared standardised leave-one-out errors
    index: Index

    @classmethod
    def fit(
        cls,
        basis: FeatureMap,
        rows: Observed,
        engine: Engine,
        index: Index | None = None,
    ) -> "ExactPosterior":
        """Condition on the rows."""
        backend, xp, to_numpy = engine.backend, engine.backend.xp, engine.backend.to_numpy
        z, Y, noise = map(backend.constant, rows)
        lower = factorise(add_to_diagonal(basis.kernel(z), noise), engine.n_threads)
        Y, psi = backend.solve_lower(lower, Y), backend.solve_lower(lower, basis.parts(z))
        sums = to_numpy(backend.gram(psi)), to_numpy(psi.T @ Y)
        weights = WeightPosterior.of(Evidence(*sums, float(deviance(Y, lower.diagonal()))))
        alpha = backend.solve_lower(
            lower, Y - psi @ backend.constant(weights.mean), transposed=True
        )
        inverse = backend.invert_lower(lower, engine.n_threads)
        root = weights.whiten(backend.multiply_lower(inverse, 1 * psi, transposed=True))
        precisions = xp.einsum("ij,ij->j", inverse, inverse) - xp.vecdot(root, root)
        inverse, psi, alpha, precisions = map(to_numpy, (inverse, psi, alpha, precisions))
        errors, index = alpha**2 / precisions[:, None], index or Index(rows.z)
        return cls(basis, rows, inverse, psi, weights, alpha, precisions, errors, index)

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets."""
        return self.weights.log_likelihood

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ, ``Φᵀ C⁻¹ y``."""
        return self.basis(self.rows.z).T @ self.alpha

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the function's mean and variance at each row, given the others."""
        return left_out(self.rows.Y, self.rows.noise, self.alpha, self.precisions)

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        backend, n = engine.backend, len(self.alpha)
        queries, out = backend.asarray(z), Moments.empty(len(z), self.alpha.shape[1], backend)

        def fill(part: slice) -> None:
            self.fill(out, part, queries[part], self.basis.parts(queries[part]), variance)
            if variance:
                own, asked = backend.constant(self.errors), queries[part]
                out.local_errors[part] = errors_near(self.index, own, asked, engine)

        row_bytes = 32 * (n + self.basis.parts.size)
        engine.each(fill, engine.slices(len(z), row_bytes, 256), "Predicting")
        return out.to_numpy()

    def fill(self, out: Moments, part: slice, z: Array, psi: Array, variance: bool) -> None:
        """Set the means of some queries, whose parts' features are given; and their variances."""
        backend, kernel = backend_of(z), self.basis.kernel
        across = kernel(z, backend.constant(self.rows.z))
        alpha, theta = backend.constant(self.alpha), backend.constant(self.weights.mean)
        out.mean[part] = across @ alpha + psi @ theta
        if variance:
            explained, root = self._roots(across, psi)
            left = kernel.diagonal(z) - backend.xp.vecdot(explained, explained)
            out.set_variances(part, left, root, 0)

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""
        backend, kernel = engine.backend, self.basis.kernel
        queries = backend.asarray(z)
        across = kernel(queries, backend.constant(self.rows.z))
        explained, root = self._roots(across, self.basis.parts(queries))
        prior = kernel(queries)
        prior += root @ root.T
        return backend.to_numpy(backend.subtract_outer(prior, explained))

    def _roots(self, across: Array, psi: Array) -> tuple[Array, Array]:
        """Give roots of the covariance that the rows explain, and of what the parts add."""
        backend = backend_of(across)
        explained = backend.multiply_rows(backend.constant(self.inverse), across)
        return explained, self.weights.whiten(psi - explained @ backend.constant(self.whitened))

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some stored rows without itself."""
        return self.cross_predict(np.arange(len(self.alpha)), engine).take(places)

    def surrogate(self, engine: Engine) -> "ExactSurrogate":
        """Give the form in which to search for rows to measure."""
        return ExactSurrogate((self,), engine)

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Turn functions from the kernel's prior into draws of the predictions' errors."""
        condition = partial(ExactPosterior.fit, self.basis, engine=engine)
        return RowErrors(self.basis, self.rows, waves, condition, rng, engine)

    def cross_predict(self, folds: np.ndarray, engine: Engine) -> Moments:
        """Predict each fold from the others, in closed form from ``P = C⁻¹``.

        Without a fold F, its errors are ``P_FF⁻¹ α_F`` with covariance ``P_FF⁻¹``, and the other
        rows' P is the Schur complement. The kernel's own variance is left at 0.
        """
        root = NUMPY.multiply_lower(self.inverse, self.whitened.copy(), transposed=True)
        P = NUMPY.gram_of_lower(self.inverse, engine.n_threads)
        P = NUMPY.subtract_outer(P, self.weights.whiten(root))
        out = Moments.empty(len(folds), self.alpha.shape[1], NUMPY)

        def fill(fold: int) -> None:
            held, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            covariance = NUMPY.invert_from_cholesky(factorise(P[np.ix_(held, held)]))
            errors = covariance @ self.alpha[held]
            out.mean[held] = self.rows.Y[held] - errors
            out.variance[held] = np.maximum(covariance.diagonal() - self.rows.noise[held], 0)

            across = P[held][:, rest].T
            alpha = self.alpha[rest] - across @ errors
            precision = P.diagonal()[rest] - np.vecdot(across @ covariance, across)
            index, errors = Index(self.rows.z[rest]), alpha**2 / np.abs(precision)[:, None]
            asked = self.rows.z[held]
            out.local_errors[held] = errors_near(index, errors, asked, Engine())

        engine.each(fill, np.unique(folds).tolist())
        return out


@dataclass(frozen=True)
class ExactSurrogate:
    """Exact posteriors on the same rows, stacked, since on few rows each call's overhead counts."""

    posteriors: tuple[ExactPosterior, ...]
    engine: Engine

    @cached_property
    def _stacks(self) -> list[np.ndarray]:
        each = (
            (
                *(one.inverse, NUMPY.invert_lower(one.weights.lower)),
                *(one.whitened, one.alpha, one.weights.mean, one.basis.parts.deviations[None]),
            )
            for one in self.posteriors
        )
        return [np.stack(arrays) for arrays in zip(*each, strict=True)]

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the means and the variances: (2, members, q)."""
        inverse, of_weights, whitened, alpha, theta, deviations = self._stacks
        first, kernels = self.posteriors[0], [one.basis.kernel for one in self.posteriors]
        parts = replace(first.basis.parts, deviations=np.ones(first.basis.parts.size))
        out = np.empty((2, len(kernels), len(z)))

        def fill(part: slice) -> None:
            across = np.stack([kernel(z[part], first.rows.z) for kernel in kernels])
            psi, explained = parts(z[part]) * deviations, across @ inverse.mT
            root = (psi - explained @ whitened) @ of_weights.mT
            left = [kernel.diagonal(z[part]) for kernel in kernels] - np.vecdot(
                explained, explained
            )
            out[0, :, part] = (across @ alpha + psi @ theta)[:, :, 0]
            out[1, :, part] = np.maximum(left, 0) + np.vecdot(root, root)

        row_bytes = 32 * len(kernels) * (len(first.alpha) + parts.size)
        self.engine.each(fill, self.engine.slices(len(z), row_bytes, 512))
        return out

    def given(self, rows: list[Observed]) -> "ExactSurrogate":
        """Condition each member on its own new rows. With many rows, keep fewer members."""
        count = max(_ROWS_OF_ALL_MEMBERS // len(self.posteriors[0].alpha), 1)
        pairs = zip(self.posteriors[:count], rows, strict=False)
        fits = (ExactPosterior.fit(p.basis, p.rows.join(new), self.engine) for p, new in pairs)
        return replace(self, posteriors=tuple(fits))
