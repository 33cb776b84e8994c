"""The posterior of one long series: for each window of time, the exact GP on some of the rows.

Among the rows, a window consults its own and those on both sides. Ahead of them it consults the
latest rows, and ever fewer of the older ones. So a fit only stores the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.constants import golden

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap
from phimap.gp.groups import Members
from phimap.gp.posteriors.base import Errors, Moments, Observed, OwnMember, Surrogate
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.kernels.waves import Waves

CONTEXT = 1000  # the rows that a window consults
# Ahead, this share of them are the latest rows. The others thin out with the lag, up to the oldest.
_LATEST, _OLDEST = 0.3, 30_000
_OUTLIER = 3.0  # in deviations of a row's prediction from the others
_KEPT = 4  # solved windows


@dataclass(frozen=True)
class WindowPosterior(OwnMember):
    """The methods are those of `Posterior`. Window 0 lies ahead, and -1 just before it."""

    basis: FeatureMap
    rows: Observed  # in order of time
    order: np.ndarray  # (n,)  their numbers as they are stored
    column: int
    horizon: float  # along that column of z
    size: int = CONTEXT
    _solved: dict[Any, tuple[np.ndarray, ExactPosterior]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls, basis: FeatureMap, rows: Observed, column: int, horizon: float
    ) -> "WindowPosterior":
        """Take rows in any order."""
        order = np.argsort(time := rows.z[:, column], stable=True)
        in_order = rows if (np.diff(time) >= 0).all() else rows.take(order)
        return cls(basis, in_order, order, column, horizon, CONTEXT)

    def before(self, n_rows: int, size: int) -> "WindowPosterior":
        """Give the posterior of the first rows alone, with another size of context."""
        return replace(self, rows=self.rows.take(slice(n_rows)), size=size, _solved={})

    def _windows(self, z: np.ndarray) -> np.ndarray:
        time = self.rows.z[:, self.column]
        return self._window_of(np.searchsorted(time, z[:, self.column]))

    def _window_of(self, ranks: np.ndarray) -> np.ndarray:
        n = len(self.rows.z)
        return (ranks - n) // (self.size // 2) * (n > self.size)

    def _context(self, window: int) -> np.ndarray:
        n, half, latest = len(self.rows.z), self.size // 2, int(_LATEST * self.size)
        if window < 0 or n <= self.size:
            start = np.clip(n + half * window - half // 2, 0, max(n - self.size, 0))
            return np.arange(start, min(start + self.size, n))
        # The golden ratio thins the older rows evenly, and cannot alias with a season.
        older, count = np.arange(max(n - _OLDEST, 0), n - latest), self.size - latest
        keys = (n - older + latest) * (older * golden % 1)
        return np.r_[np.sort(older[np.argpartition(keys, count - 1)[:count]]), n - latest : n]

    def window(self, window: int, engine: Engine) -> tuple[np.ndarray, ExactPosterior]:
        """Give the numbers of a window's rows, and their posterior.

        A row that the others cannot predict gets more noise, as under Student's t.
        """
        if (found := self._solved.get(window)) is None:
            rows = self.rows.take(used := self._context(window))
            exact = ExactPosterior.fit(self.basis, rows, engine)
            excess = np.maximum(exact.errors.mean(axis=1) - _OUTLIER**2, 0) / exact.precisions
            if excess.any():
                rows = rows._replace(noise=rows.noise + excess)
                exact = ExactPosterior.fit(self.basis, rows, engine, index=exact.index)
            if len(self._solved) >= _KEPT:
                self._solved.clear()
            self._solved[window] = found = used, exact
        return found

    def ask(
        self, z: np.ndarray, question: Callable[[ExactPosterior, np.ndarray], Any], engine: Engine
    ) -> list[tuple[np.ndarray, Any]]:
        """Give each window's places among some queries, and its answer about those."""
        asked, quiet = Members(self._windows(z)), replace(engine, verbose=False)

        def answer(i: int) -> tuple[np.ndarray, Any]:
            return asked[i], question(self.window(asked.codes[i], quiet)[1], z[asked[i]])

        return list(engine.map(answer, range(len(asked)), "Predicting"))

    @property
    def log_likelihood(self) -> float:
        """The log density of the targets that a forecast consults."""
        return self.window(0, Engine())[1].log_likelihood

    def coefficients(self) -> np.ndarray:
        """Give θ as a forecast has it."""
        return self.window(0, Engine())[1].coefficients()

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        out = Moments.empty(len(z), self.rows.Y.shape[1], NUMPY)
        quiet = replace(engine, verbose=False)
        for at, own in self.ask(z, lambda one, z: one.moments(z, quiet, variance=variance), engine):
            out.put(at, own)
        return out

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the errors' covariance. Those of different windows count as independent."""
        out = np.zeros((len(z), len(z)))
        for at, own in self.ask(z, lambda one, z: one.covariance(z, engine), engine):
            out[np.ix_(at, at)] = own
        return out

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some stored rows without itself."""
        out = Moments.empty(len(places), rows.Y.shape[1], NUMPY)
        ranks = np.argsort(self.order)[places]
        asked = Members(self._window_of(ranks))
        for i, window in enumerate(asked.codes):
            used, exact = self.window(window, engine)
            out.put(asked[i], exact.without_each(rows, ranks[asked[i]] - used[0], engine))
        return out

    def surrogate(self, engine: Engine) -> Surrogate:
        """Search as a forecast would."""
        return self.window(0, engine)[1].surrogate(engine)

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Condition the same functions from the prior in each window."""
        return partial(self._errors, waves, int(rng.integers(2**63)))

    def _errors(self, waves: Waves, seed: int, z: np.ndarray, engine: Engine) -> np.ndarray:
        def question(exact: ExactPosterior, z: np.ndarray) -> np.ndarray:
            return exact.draw_errors(waves, np.random.default_rng(seed), engine)(z, engine)

        out = np.empty((len(z), waves.n_functions))
        for at, own in self.ask(z, question, engine):
            out[at] = own
        return out
