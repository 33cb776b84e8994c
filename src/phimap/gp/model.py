"""A fitted GP in the data's own units: settings, φ and a posterior, and how they take new rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.features.base import Basis, FeatureMap
from phimap.gp.groups import Members
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.propagation import as_cavities
from phimap.gp.posteriors.average import AveragePosterior, count_draws
from phimap.gp.posteriors.base import Moments, Observed, Posterior
from phimap.gp.posteriors.cells import REACH, CellPosterior, Cells
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.fading import FADE
from phimap.gp.posteriors.linear import LinearPosterior
from phimap.gp.posteriors.local import LocalPosterior
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import Evidence, WeightPosterior, gather_evidence
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.rows import Rows
from phimap.gp.series.many import Catalogue, ManySeries
from phimap.gp.settings import Settings

EXACT_UP_TO = 3000
MAX_EXACT_ROWS = 20_000
KEEP_ROWS = ("full", "cells")
"""The corrections that predict what φ misses from the rows."""


def is_exact(correction: str, n_rows: int, n_neighbors: int) -> bool:
    """Say whether so many rows are conditioned on at once."""
    consulted = n_neighbors * (REACH if correction == "cells" else 1)
    if correction in KEEP_ROWS and min(n_rows, consulted) > MAX_EXACT_ROWS:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} on {n_rows:,} rows needs a Cholesky factor past the "
            f"limit of {MAX_EXACT_ROWS:,} rows. A few hundred neighbours are nearly as accurate."
        )
    return correction in KEEP_ROWS and n_rows <= max(EXACT_UP_TO, n_neighbors)


class Summary(NamedTuple):
    """All that a model takes from some rows, past the exact path."""

    evidence: Evidence
    log_offset: float
    rows: Observed  # empty unless the correction is full


@dataclass(frozen=True)
class Model:
    """Everything that predicts. It is never changed, so threads can share it."""

    settings: Settings
    basis: Basis
    correction: str
    n_neighbors: int
    rows: RowStore = field(default_factory=RowStore)
    evidence: Evidence | None = None  # None on the exact path
    log_offset: float = 0.0  # from the posterior's log likelihood to that of the user's rows
    posterior: Posterior | None = None  # what `conditioned` makes of the above

    @property
    def is_exact(self) -> bool:
        """Whether the rows are conditioned on at once."""
        return self.evidence is None

    @property
    def n_draws(self) -> int:
        """The number of draws of the settings over which it averages."""
        return min(len(self.settings.draws), count_draws(len(self.rows))) if self.is_exact else 0

    @cached_property
    def phi(self) -> FeatureMap:
        """The kernel's features and the parts'."""
        settings = self.settings
        return FeatureMap(self.basis, settings.parts, settings.inputs.n_carried, settings.effects)

    @cached_property
    def _groups(self) -> Members:
        return Members.of(self.rows.parts, self.settings.inputs.group_column)

    def knows(self, z: np.ndarray) -> np.ndarray:
        """Mark the queries of whose groups a model with groups has seen rows."""
        return self._groups.find(z[:, self.settings.inputs.group_column]) >= 0

    @property
    def catalogue(self) -> Catalogue | None:
        """The draws of each of many series."""
        return self.posterior.catalogue if isinstance(self.posterior, ManySeries) else None

    def could_be_exact(self, n_rows: int) -> bool:
        """Say whether it would condition on so many rows at once."""
        return is_exact(self.correction, n_rows, self.n_neighbors)

    def conditioned(
        self, engine: Engine, cells: Cells | None = None, catalogue: Catalogue | None = None
    ) -> "Model":
        """Give the model with the posterior that its rows and evidence call for."""
        posterior: Posterior
        horizon = self.settings.horizon
        if self.settings.population is not None:
            posterior = ManySeries.fit(self, catalogue or self.catalogue, engine)
        elif self.evidence is None and horizon is not None and not self.n_draws:
            time = self.settings.inputs.time or 0
            posterior = WindowPosterior.of(self.phi, self.rows.whole(), time, horizon)
        elif self.evidence is None:
            posterior = best = ExactPosterior.fit(self.phi, self.rows.whole(), engine)
            if draws := self.settings.draws[: self.n_draws]:
                posterior = AveragePosterior.around(best, draws, engine)
        elif self.correction == "full" or (self.correction == "cells" and self.settings.effects):
            # Group effects need each query's own group among its neighbours, which a cell lacks.
            posterior = self._by_neighbours()
        elif self.correction == "cells":
            size = min(REACH * self.n_neighbors, len(self.rows))
            posterior = CellPosterior(self._by_neighbours(), size, [] if cells is None else [cells])
        else:
            weights = WeightPosterior.of(self.evidence)
            posterior = LinearPosterior(self.phi, weights, self.correction == "variance")
        return replace(self, posterior=posterior)

    def _by_neighbours(self) -> LocalPosterior:
        """Give the posterior that solves for each query, of a model past the exact path."""
        assert self.evidence is not None
        # The farthest neighbours count for half on average, so a few more make up for that.
        k = min(int(self.n_neighbors * (1 + FADE / 2)), len(self.rows))
        return LocalPosterior(self.phi, WeightPosterior.of(self.evidence), self.rows, k)

    def cells(self, engine: Engine) -> Cells | None:
        """Give the cells' solutions if it predicts by them, solving them now if need be."""
        return self.posterior.cells(engine) if isinstance(self.posterior, CellPosterior) else None

    def with_likelihood(self, likelihood: Likelihood) -> "Model":
        """Give the model with another link. The posterior of the latent function stays."""
        return replace(self, settings=replace(self.settings, likelihood=likelihood))

    def updated(self, rows: Rows, engine: Engine) -> "Model":
        """Give the model that has seen these rows as well."""
        new, offset = self.settings.observe(self.with_cavities(rows, engine))
        if self.settings.population is not None or self.settings.horizon is not None:
            stored, offset = self.rows.plus(new), self.log_offset + offset
            return replace(self, rows=stored, log_offset=offset).conditioned(engine)
        if not self.is_exact:
            return self.plus(self._summary(new, offset, engine), engine)
        new = self.rows.whole().join(new) if len(self.rows) else new
        if self.could_be_exact(len(new.z)):
            stored, offset = RowStore().plus(new), self.log_offset + offset
            return replace(self, rows=stored, log_offset=offset).conditioned(engine)
        return replace(self, rows=RowStore()).plus(self._summary(new, offset, engine), engine)

    def summarise(self, rows: Rows, engine: Engine) -> Summary:
        """Give what `plus` needs of some rows. Threads and machines can each do their own."""
        return self._summary(*self.settings.observe(rows), engine)

    def with_cavities(self, rows: Rows, engine: Engine) -> Rows:
        """Give new rows that are not normal this model's predictions as their cavities."""
        if rows.cavities is not None or self.settings.likelihood.is_normal(rows):
            return rows
        if self.settings.population is not None:
            raise ValueError(
                "A model of many series cannot add censored rows, known errors or a lognormal's "
                "zeros. Start again with fit, on all the rows."
            )
        z = self.settings.inputs(rows.X, rows.group)
        moments = self.fitted.moments(z, replace(engine, verbose=False))
        return replace(rows, cavities=as_cavities(self.settings.targets, *moments[:2]))

    def plus(self, summary: Summary, engine: Engine) -> "Model":
        """Give the model that has seen the summarised rows as well."""
        evidence, offset, rows = summary
        return replace(
            self,
            rows=self.rows.plus(rows) if len(rows.z) else self.rows,
            evidence=evidence if self.evidence is None else evidence + self.evidence,
            log_offset=self.log_offset + offset,
        ).conditioned(engine)

    def _summary(self, rows: Observed, offset: float, engine: Engine) -> Summary:
        is_full = self.correction in KEEP_ROWS
        evidence = gather_evidence(self.phi, rows, engine, corrected=is_full)
        return Summary(evidence, offset, rows if is_full else rows.take(np.empty(0, int)))

    @property
    def fitted(self) -> Posterior:
        """The posterior of a model that has seen rows."""
        assert self.posterior is not None
        return self.posterior

    @property
    def log_likelihood(self) -> float:
        """The log density of all the targets seen."""
        return float(self.fitted.log_likelihood + self.log_offset)

    def batches(
        self, X: np.ndarray, engine: Engine, group: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield as many queries at a time, mapped to z, as a share of the budget holds."""
        settings = self.settings
        row_bytes = 128 * (settings.inputs.width + 2 * len(settings.mean) + len(settings.draws))
        row_bytes += 32 * settings.parts.size + 2048 * (settings.likelihood != NORMAL)
        if isinstance(self.posterior, CellPosterior):  # each batch factorises its cells again
            row_bytes //= 3
        for part in replace(engine, n_threads=1).slices(len(X), row_bytes, len(X)):
            yield part, self.settings.inputs(X[part], None if group is None else group[part])

    def mean(self, moments: Moments) -> np.ndarray:
        """Give the latent function's means in its own units."""
        return self.settings.mean + self.settings.amplitude * moments.mean

    @property
    def rough_means(self) -> Callable[[np.ndarray, Engine], np.ndarray] | None:
        """A quick stand-in for the posterior's means, without groups. A series has none."""
        if isinstance(self.posterior, ManySeries | WindowPosterior):
            return None

        def means(X: np.ndarray, engine: Engine) -> np.ndarray:
            engine, inputs = replace(engine, verbose=False), self.settings.inputs
            if self.is_exact:
                return self.fitted.best.moments(inputs(X), engine, variance=False).mean
            theta = self.fitted.coefficients()
            parts = engine.slices(len(X), 32 * self.phi.size, 512)
            return np.vstack(list(engine.map(lambda at: self.phi(inputs(X[at])) @ theta, parts)))

        return means
