"""The textbook GP by one Cholesky factorisation, for small data."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.features.base import Basis
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.posteriors.base import N_LOCAL_ERRORS, Moments, Observed, average_errors, deviance


@dataclass(frozen=True)
class ExactPosterior:
    """The GP given all rows at once, with ``C = K + noise``."""

    basis: Basis
    rows: Observed
    lower: np.ndarray  # (n, n)  Cholesky factor of C
    alpha: np.ndarray  # (n, t)  C⁻¹ y
    log_likelihood: float
    index: Index
    errors: np.ndarray  # (n, t)  squared standardised leave-one-out errors

    @classmethod
    def fit(cls, basis: Basis, rows: Observed, engine: Engine) -> "ExactPosterior":
        """Condition on the rows."""
        backend = engine.backend
        z, Y, noise = map(backend.constant, rows)
        lower = factorise(add_to_diagonal(basis.kernel(z), noise))
        whitened = backend.solve_lower(lower, Y)
        alpha = backend.solve_lower(lower, whitened, transposed=True)
        inverse = backend.invert_lower(lower)
        errors = alpha**2 / backend.xp.einsum("ij,ij->j", inverse, inverse)[:, None]
        fit = -float(deviance(whitened, lower.diagonal())) / 2
        lower, alpha, errors = map(backend.to_numpy, (lower, alpha, errors))
        return cls(basis, rows, lower, alpha, fit, Index.of(rows.z), errors)

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ, ``Φᵀ C⁻¹ y``."""
        return self.basis(self.rows.z).T @ self.alpha

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        backend, kernel, n = engine.backend, self.basis.kernel, len(self.alpha)
        queries, out = backend.asarray(z), Moments.empty(len(z), self.alpha.shape[1], backend)

        def fill(part: slice) -> None:
            across = kernel(queries[part], backend.constant(self.rows.z))
            out.mean[part] = across @ backend.constant(self.alpha)
            if variance:
                root = self._whiten(across)
                left = kernel.diagonal(queries[part]) - backend.xp.vecdot(root, root)
                out.variance[part] = backend.xp.clip(left, 0, None)
                near = backend.nearest([self.index], queries[part], min(N_LOCAL_ERRORS, n))
                out.local_errors[part] = average_errors(backend.constant(self.errors)[near])

        engine.each(fill, engine.slices(len(z), 32 * n, 256), "Predicting")
        return out.to_numpy()

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""
        backend, kernel = engine.backend, self.basis.kernel
        queries = backend.asarray(z)
        root = self._whiten(kernel(queries, backend.constant(self.rows.z)))
        return backend.to_numpy(backend.subtract_outer(kernel(queries), root))

    def _whiten(self, across: Array) -> Array:
        backend = backend_of(across)
        return backend.solve_rows(backend.constant(self.lower), across)

    def cross_predict(self, folds: np.ndarray) -> Moments:
        """Predict each fold from the others, in closed form from ``P = C⁻¹``.

        Without a fold F, its errors are ``P_FF⁻¹ α_F`` with covariance ``P_FF⁻¹``, and the other
        rows' P is the Schur complement.
        """
        P = NUMPY.invert_from_cholesky(self.lower)
        out = Moments.empty(len(folds), self.alpha.shape[1], NUMPY)
        for fold in np.unique(folds):
            held, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            covariance = NUMPY.invert_from_cholesky(factorise(P[np.ix_(held, held)]))
            errors = covariance @ self.alpha[held]
            out.mean[held] = self.rows.Y[held] - errors
            out.variance[held] = np.maximum(covariance.diagonal() - self.rows.noise[held], 0)

            across = P[held][:, rest].T
            alpha = self.alpha[rest] - across @ errors
            precision = P.diagonal()[rest] - np.vecdot(across @ covariance, across)
            index = Index.of(self.rows.z[rest])
            near = index.nearest(self.rows.z[held], min(N_LOCAL_ERRORS, len(rest)))
            out.local_errors[held] = average_errors((alpha**2 / np.abs(precision)[:, None])[near])
        return out
