"""A fitted GP in the data's own units: settings, φ and a posterior, and how they take new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.features.base import Basis
from phimap.gp.exact import ExactPosterior
from phimap.gp.factor import NOISE_FLOOR
from phimap.gp.local import LocalPosterior
from phimap.gp.posterior import (
    Evidence,
    LinearPosterior,
    Moments,
    Observed,
    Weights,
    gather_evidence,
)
from phimap.gp.rows import Rows
from phimap.gp.settings import Settings

EXACT_UP_TO = 3000
MAX_EXACT_ROWS = 20_000

Posterior = ExactPosterior | LocalPosterior | LinearPosterior


def is_exact(correction: str, n_rows: int, n_neighbors: int) -> bool:
    """Say whether so many rows are conditioned on at once."""
    if correction == "full" and min(n_rows, n_neighbors) > MAX_EXACT_ROWS:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} on {n_rows:,} rows needs a Cholesky factor past the "
            f"limit of {MAX_EXACT_ROWS:,} rows. A few hundred neighbours are nearly as accurate."
        )
    return correction == "full" and n_rows <= max(EXACT_UP_TO, n_neighbors)


@dataclass(frozen=True)
class Model:
    """Everything that predicts. It is never changed, so threads can share it."""

    settings: Settings
    basis: Basis
    correction: str
    n_neighbors: int
    posterior: Posterior | None = None  # None until it has seen rows
    log_offset: float = 0.0  # from the posterior's log likelihood to that of the user's rows

    def updated(self, rows: Rows, engine: Engine) -> "Model":
        """Give the model that has seen these rows as well."""
        new, old = self.settings.observe(rows), self.posterior
        posterior: Posterior
        if self.correction != "full":
            weights = self._weights(new, old, engine)
            posterior = LinearPosterior(self.basis, weights, self.correction == "variance")
        else:
            seen = old.rows.join(new) if isinstance(old, ExactPosterior | LocalPosterior) else new
            if is_exact(self.correction, len(seen.z), self.n_neighbors):
                posterior = ExactPosterior.fit(self.basis.kernel, seen, engine)
            else:
                weights = self._weights(
                    new if isinstance(old, LocalPosterior) else seen, old, engine
                )
                index = engine.backend.index_rows(seen.z)
                posterior = LocalPosterior(self.basis, weights, seen, index, self.n_neighbors)
        return replace(self, posterior=posterior, log_offset=self.log_offset + self._offset(rows))

    def _weights(self, rows: Observed, old: Posterior | None, engine: Engine) -> Weights:
        evidence: Evidence = gather_evidence(
            self.basis, rows, engine, corrected=self.correction == "full"
        )
        if isinstance(old, LinearPosterior | LocalPosterior):
            evidence += old.weights.evidence
        return Weights.of(evidence)

    def _offset(self, rows: Rows) -> float:
        """Undo the targets' scaling, and count a row of weight w as w equal observations."""
        w, amplitude = rows.weights, self.settings.amplitude
        log_noise = np.log(2 * np.pi * max(self.settings.noise, NOISE_FLOOR))
        repeats = len(amplitude) * ((w - 1) * log_noise + np.log(w)).sum() / 2
        return -repeats - w.sum() * np.log(amplitude).sum()

    @property
    def fitted(self) -> Posterior:
        """The posterior of a model that has seen rows."""
        assert self.posterior is not None
        return self.posterior

    @property
    def log_likelihood(self) -> float:
        """The log density of all the targets seen."""
        return float(self.fitted.log_likelihood + self.log_offset)

    def coefficients(self) -> np.ndarray:
        """Give θ in the targets' units: (m, t)."""
        if isinstance(self.fitted, ExactPosterior):
            return self.fitted.coefficients(self.basis) * self.settings.amplitude
        return self.fitted.weights.mean * self.settings.amplitude

    def batches(self, X: np.ndarray, engine: Engine) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield as many queries at a time, mapped to z, as a share of the budget holds."""
        row_bytes = 256 * (self.settings.inputs.width + 2 * len(self.settings.mean))
        for part in replace(engine, n_threads=1).slices(len(X), row_bytes, len(X)):
            yield part, self.settings.inputs(X[part])

    def mean(self, moments: Moments) -> np.ndarray:
        """Give predicted means in the targets' units."""
        return self.settings.mean + self.settings.amplitude * moments.mean

    def novelty(self, X: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the function's posterior variance over its prior variance."""
        posterior, out = self.fitted, np.empty(len(X))
        if isinstance(posterior, LinearPosterior):
            posterior = replace(posterior, add_residual=True)  # what φ misses is not known
        for part, z in self.batches(X, engine):
            prior = np.maximum(self.basis.kernel.diagonal(z), NOISE_FLOOR)
            out[part] = np.minimum(posterior.moments(z, engine).variance / prior, 1)
        return out
