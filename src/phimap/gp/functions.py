"""Whole functions from the posterior. Each costs about a prediction, and no matrix of queries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.posteriors.base import Errors, Moments
from phimap.gp.predictive import Predictive, Queries
from phimap.kernels.markov import Markov
from phimap.kernels.terms import TermKernel
from phimap.kernels.waves import Waves

_FREQUENCIES, _FEWEST_FREQUENCIES = 1024, 256  # a term, in all and for each draw of the settings


@dataclass(frozen=True)
class Functions:
    """Draws of the latent function, each under one of the model's draws of the settings."""

    predictive: Predictive
    owners: np.ndarray  # (count,)  each draw's place among the posterior's members
    errors: dict[int, Errors]  # by that place

    @classmethod
    def draw(
        cls, predictive: Predictive, count: int, rng: np.random.Generator, engine: Engine
    ) -> "Functions":
        """Draw `count` functions for each target."""
        model, engine = predictive.model, replace(engine, verbose=False)
        if not isinstance(model.settings.kernel, TermKernel | Markov):
            raise ValueError(
                "A kernel object has no random features to draw whole functions from. Use sample_y "
                "on up to 10,000 queries at once, or a named kernel."
            )
        each, errors = model.fitted.members, {}
        owners = rng.permutation(len(each))[np.arange(count) % len(each)]
        n_each = max(_FREQUENCIES // len(each), _FEWEST_FREQUENCIES)
        for place, n_owned in zip(*np.unique(owners, return_counts=True), strict=True):
            kernel = cast(TermKernel | Markov, each[place].basis.basis.kernel)
            waves = Waves.draw(kernel, n_each, n_owned * len(model.settings.mean), rng)
            errors[place] = each[place].draw_errors(waves, rng, engine)
        return cls(predictive, owners, errors)

    def __call__(self, queries: Queries, rng: np.random.Generator | None = None) -> np.ndarray:
        """Give the expected targets, or with `rng` noisy ones: (q, t, count)."""
        predictive, model = self.predictive, self.predictive.model
        out = np.empty((len(queries.X), len(model.settings.mean), len(self.owners)))
        engine = replace(queries.engine, verbose=False)
        row_bytes = 128 * out[0].size + 32 * model.phi.size
        parts = replace(engine, n_threads=1).slices(len(out), row_bytes, 2**13)
        for part in queries.engine.track(parts, "Sampling", len(parts)):
            asked, f = queries.take(part)._replace(engine=engine), out[part]
            z = model.settings.inputs(asked.X, asked.group)
            own, moments, apart = self._moments(z, engine)
            for place, errors in self.errors.items():
                drawn = errors(z, engine).reshape(*own.mean.shape, -1)
                f[:, :, self.owners == place] = (
                    predictive.correlated(drawn) + apart[place, ..., None]
                )
            f /= np.sqrt(np.maximum(own.variance, 1e-300))[:, None, None]
            each: Iterable = [(slice(None), predictive.distribution(z, moments, asked))]
            for at, found in each if asked.gaps is None else predictive.distributions(asked):
                f[at] = predictive.realise(found, f[at], bool(rng), rng or np.random.default_rng(0))
        return out

    def _moments(self, z: np.ndarray, engine: Engine) -> tuple[Moments, Moments, np.ndarray]:
        """Give the drawn errors' moments, those to scale them to, and each member's offset."""
        predictive, posterior = self.predictive, self.predictive.model.fitted
        if len(posterior.members) == 1:
            own = posterior.best.moments(z, engine)
            wanted = own if posterior.best is posterior else posterior.moments(z, engine)
            return own, wanted, np.zeros((1, *own.mean.shape))
        means = np.array([one.moments(z, engine, variance=False).mean for one in posterior.members])
        # A calibration that multiplies variances needs only the best settings' moments, which is
        # cheaper. One that adds a variance needs those of the whole average.
        is_widened = predictive.added_variance or predictive.horizon is not None
        own = (posterior if is_widened else posterior.best).moments(z, engine)
        own = own._replace(mean=means.mean(axis=0))
        return own, own, means - own.mean
