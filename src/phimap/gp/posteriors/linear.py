"""The predictions that need nothing but θ."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.engine import Engine
from phimap.features.base import residual_matrix, residual_variance
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.weights import ByWeights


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
