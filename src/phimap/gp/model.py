"""A fitted GP in the data's own units: settings, φ and a posterior, and how they take new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.features.base import Basis
from phimap.gp.exact import ExactPosterior
from phimap.gp.factor import NOISE_FLOOR
from phimap.gp.kept import Kept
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


class Snapshot(NamedTuple):
    """A point in a model's updates, far smaller than the model itself."""

    n_rows: int  # that were kept
    evidence: Evidence | None  # None on the exact path
    log_offset: float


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
        new, model = self.settings.observe(rows), self
        offset = self.log_offset + self.offset(rows)
        if isinstance(self.posterior, ExactPosterior):
            new, model = self.posterior.rows.join(new), replace(self, posterior=None)
        n_kept = len(model.posterior.rows) if isinstance(model.posterior, LocalPosterior) else 0
        if is_exact(self.correction, n_kept + len(new.z), self.n_neighbors) and not n_kept:
            model = replace(self, posterior=ExactPosterior.fit(self.basis.kernel, new, engine))
        else:
            model = model.with_evidence(self.evidence(new, engine), new)
        return replace(model, log_offset=offset)

    def evidence(self, rows: Observed, engine: Engine) -> Evidence:
        """Give what some rows say about θ."""
        return gather_evidence(self.basis, rows, engine, corrected=self.correction == "full")

    def with_evidence(self, evidence: Evidence, rows: Observed) -> "Model":
        """Add the evidence of rows, and for the full correction the rows themselves."""
        old = self.posterior
        assert not isinstance(old, ExactPosterior)
        weights = Weights.of(evidence if old is None else evidence + old.weights.evidence)
        posterior: Posterior
        if self.correction == "full":
            kept = (old.rows if isinstance(old, LocalPosterior) else Kept()).plus(rows)
            posterior = LocalPosterior(self.basis, weights, kept, min(self.n_neighbors, len(kept)))
        else:
            posterior = LinearPosterior(self.basis, weights, self.correction == "variance")
        return replace(self, posterior=posterior)

    def snapshot(self) -> Snapshot:
        """Give what `restored` needs to undo later updates."""
        now = self.fitted
        if isinstance(now, ExactPosterior):
            return Snapshot(len(now.rows.z), None, self.log_offset)
        n_rows = len(now.rows) if isinstance(now, LocalPosterior) else 0
        return Snapshot(n_rows, now.weights.evidence, self.log_offset)

    def restored(self, mark: Snapshot, engine: Engine) -> "Model":
        """Give the model as it stood at a mark."""
        now = self.fitted
        if mark.evidence is None:
            assert not isinstance(now, LinearPosterior)
            now = ExactPosterior.fit(self.basis.kernel, now.rows.take(np.r_[: mark.n_rows]), engine)
        else:
            assert not isinstance(now, ExactPosterior)
            now = replace(now, weights=Weights.of(mark.evidence))
            if isinstance(now, LocalPosterior):
                now = replace(now, rows=now.rows.first(mark.n_rows))
        return replace(self, posterior=now, log_offset=mark.log_offset)

    def offset(self, rows: Rows) -> float:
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

    def novelty(self, z: np.ndarray, moments: Moments, engine: Engine) -> np.ndarray:
        """Give the function's posterior variance over its prior variance."""
        if isinstance(self.fitted, LinearPosterior) and not self.fitted.add_residual:
            # What φ misses is not known, even to a model that ignores it.
            moments = replace(self.fitted, add_residual=True).moments(z, engine)
        prior = np.maximum(self.basis.kernel.diagonal(z), NOISE_FLOOR)
        return np.minimum(moments.variance / prior, 1)
