"""The predictions that need nothing but θ."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import residual_matrix, residual_variance
from phimap.features.nystroem import LandmarkBasis
from phimap.gp.posteriors.base import Errors, Moments, Observed
from phimap.gp.posteriors.local import USUAL_NEIGHBOURS, LocalPosterior, LocalSurrogate
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import ByWeights, downdated
from phimap.kernels.waves import Waves


@dataclass(frozen=True)
class LinearPosterior(ByWeights):
    """Bayesian linear regression on φ. With `add_residual`, what φ misses widens the variance."""

    add_residual: bool

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own; without `variance`, only the means."""
        backend, queries = engine.backend, engine.backend.asarray(z)
        out = Moments.empty(len(z), self.weights.mean.shape[1], backend)

        def fill(part: slice) -> None:
            phi = self.basis(queries[part])
            out.mean[part] = phi @ backend.constant(self.weights.mean)
            if variance:
                missed = residual_variance(self.basis, queries[part], phi) * self.add_residual
                out.set_variances(part, missed, self.weights.whiten(phi), self.basis.n_kernel)

        engine.each(fill, engine.slices(len(z), 32 * self.basis.size), "Predicting")
        return out.to_numpy()

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors."""
        queries = engine.backend.asarray(z)
        phi = self.basis(queries)
        missed = residual_matrix(self.basis, queries, phi) if self.add_residual else 0
        return engine.backend.to_numpy(engine.backend.gram(self.weights.whiten(phi).T) + missed)

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Take each row out of θ. No rows are stored, so they are trusted to be training rows."""
        plain = replace(self, add_residual=False).moments(rows.z, engine)
        missed = self.moments(rows.z, engine).variance - plain.variance
        return downdated(rows, plain, missed, rows.noise)

    def surrogate(self, engine: Engine) -> LocalSurrogate:
        """Give the form in which to search, where what φ misses is always worth exploring."""
        no_rows = LocalPosterior(self.basis, self.weights, RowStore(), USUAL_NEIGHBOURS)
        return LocalSurrogate(replace(self, add_residual=True), no_rows, engine)

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Draw θ's errors. What landmarks miss of a function is itself, less its interpolant."""
        normal = rng.standard_normal((self.basis.size, waves.n_functions))
        theta = NUMPY.solve_lower(self.weights.lower, normal, transposed=True)
        if self.add_residual and isinstance(own := self.basis.basis, LandmarkBasis):
            landmarks = np.pad(own.landmarks, ((0, 0), (0, self.basis.n_carried)))
            theta[: own.size] -= NUMPY.solve_lower(own.lower, waves(landmarks, engine))
        return partial(self._errors, theta, waves)

    def _errors(self, theta: np.ndarray, waves: Waves, z: np.ndarray, engine: Engine) -> np.ndarray:
        phi, missed = self.basis(z), waves(z, engine) if self.add_residual else 0
        if not isinstance(self.basis.basis, LandmarkBasis):
            # Other features' residual gets its own variance, and the kernel's correlation.
            missed *= np.sqrt(residual_variance(self.basis, z, phi))[:, None]
        return phi @ theta + missed
