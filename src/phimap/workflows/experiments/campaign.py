"""The next runs of a campaign: a first design, or the rows that the results' models favour."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from phimap.compute.arguments import generator
from phimap.compute.threads import blas_settings
from phimap.gp.decisions.improvement import Acquisition
from phimap.gp.decisions.suggestions import N_CENTRES, Search
from phimap.gp.regressor import GPRegressor
from phimap.gp.reporting import result_of, with_factors
from phimap.tables.given import beside
from phimap.tables.names import counted, quoted
from phimap.workflows.experiments.factors import Factors
from phimap.workflows.experiments.runs import Runs
from phimap.workflows.supervised.asking import Wanted, answers

_DRAWS = 4000  # of the space for a first design


@dataclass(frozen=True)
class Campaign:
    """A model of each result, and one of success if some runs have failed."""

    factors: Factors
    runs: Runs
    models: dict[str, GPRegressor]
    success: Any  # a regressor of 1 for success and -1 for failure, or None
    rng: np.random.Generator

    @classmethod
    def of(cls, factors: Factors, runs: Runs, gp: GPRegressor) -> "Campaign":
        """Fit copies of `gp`."""
        X, models, success = factors.features(factors.runs), {}, None

        def unfitted() -> GPRegressor:
            if all(factor.spellings is None for factor in factors.each):
                return clone(gp)
            # A setting's categories share a length scale, or one poor run would rule a category
            # out. Only a named kernel can tie its scales so.
            return with_factors(clone(gp).set_params(kernel="matern52"), factors.owners())

        for name, y in runs.results.items() if runs.are_enough else ():
            is_measured = y.notna().to_numpy()
            # A run with an empty setting could lie anywhere along it, so its result may be as far
            # from that of the middle as the results are from each other.
            errors = y.std() * np.isnan(factors.runs[is_measured]).any(axis=1)
            models[str(name)] = unfitted().fit(
                X[is_measured], y.to_numpy()[is_measured], y_error=errors if errors.any() else None
            )
        is_over = ~runs.is_pending
        if 0 < runs.has_failed.sum() < is_over.sum():
            success = unfitted().set_params(likelihood="normal")
            success.fit(X[is_over], 1 - 2.0 * runs.has_failed[is_over])
        return cls(factors, runs, models, success, generator(gp.random_state))

    def suggest(self, n: int, candidates: pd.DataFrame | None) -> pd.DataFrame:
        """Give n rows, with what is expected of each. Its ``attrs`` tell how they came about."""
        factors, runs = self.factors, self.runs
        options, places, is_all = self._options(n, candidates is not None)
        with blas_settings():
            if self.models and not is_all:
                values = self._within(n)
            else:
                chosen = (
                    self._search().among(options, n) if self.models else self._first(options, n)
                )
                values, places = options[chosen], places[chosen]
        if candidates is None:
            rows = pd.DataFrame({f.name: f.spell(values[:, j]) for j, f in enumerate(factors.each)})
        else:
            rows = candidates.iloc[places]
        rows = beside(rows, self._expected(factors.features(values)))
        notes = [runs.describe(), *factors.notes()]
        for name, gp in self.models.items():
            whose = f" of {quoted(name)}" * (len(self.models) > 1)
            notes.append(f"The likelihood{whose} is {gp.likelihood_}.")
        if not self.models:
            notes.append("Too few results for a model: these rows are spread evenly.")
        front = runs.results.index[runs.front()].tolist()
        rows.attrs = {"notes": notes, "columns": factors.describe(), "front": front}
        return rows

    def _options(self, n: int, is_offered: bool) -> tuple[np.ndarray, np.ndarray, bool]:
        """Give new rows, their places among the candidates, and whether no others exist."""
        space = self.factors.space
        listed = self.factors.candidates if is_offered else space.listed()
        rows = space.draw(_DRAWS, self.rng) if listed is None else listed
        # Untried categories tie, and the order of a list must not decide between them.
        places = self.rng.permutation(np.unique(rows + 0.0, axis=0, return_index=True)[1])
        if not len(places := places[space.holds(rows[places])]):
            raise ValueError(
                f"No {'candidate' if is_offered else 'row'} is allowed by the bounds, levels, "
                "whole numbers and sums together. Loosen one of them."
            )
        if len(places := places[~self.factors.is_run(rows[places])]) < n:
            raise ValueError(
                f"There {'is' if len(places) == 1 else 'are'} {counted(len(places), 'new row')} to "
                f"choose from, and -n asks for {n:,}. Ask for fewer, or widen the choice."
            )
        # If most random draws are repeats, the space is small and they have nearly covered it.
        return rows[places], places, listed is not None or 4 * len(places) < _DRAWS

    def _first(self, options: np.ndarray, n: int) -> np.ndarray:
        kept = np.arange(min(len(options), _DRAWS))
        if self.success:
            hope = self.success.predict(self.factors.features(options[kept]))
            kept = kept[np.argsort(-hope, stable=True)[: max(n, len(kept) // 2)]]
        return kept[self.factors.space.spread(options[kept], self._complete(), n)]

    def _within(self, n: int) -> np.ndarray:
        search, known, runs = self._search(), self._complete(), self.runs
        aims = [result for result in search.acquisition.results if result.sign]
        X = self.factors.features(known)
        gains = np.max([each.sign * each(X)[0].mean(axis=0) for each in aims], axis=0)
        best = np.lexsort([-gains, ~runs.is_allowed])[:N_CENTRES]
        centres = known[np.union1d(best, runs.front())]
        return search.within(self.factors.space, centres, known[runs.is_pending], n, self.rng)

    def _complete(self) -> np.ndarray:
        """Give the runs' values, with the middle of the range in their gaps."""
        space, values = self.factors.space, self.factors.runs
        return np.where(np.isnan(values), (space.low + space.high) / 2, values)

    def _search(self) -> Search:
        factors, runs, asked = self.factors, self.runs, self.runs.asked
        X, is_done = factors.features(factors.runs), ~runs.is_pending & ~runs.has_failed
        results = [
            result_of(gp, asked.aims.get(name, 0), asked.limits.get(name, (-np.inf, np.inf)))
            for name, gp in self.models.items()
        ]
        has_result = is_done | runs.results.notna().any(axis=1).to_numpy()
        score = Acquisition.of(tuple(results), X[has_result], runs.is_allowed[has_result])
        if self.success:
            # Treat failed runs as measured, so that their uncertainty attracts no more runs.
            results = [result.given(X[runs.has_failed]) for result in results]
            # Where runs fail, no result can correct an optimistic trend. So require a least chance
            # of success, however much improvement is expected.
            rate = has_result.sum() / (has_result | runs.has_failed).sum()
            success = replace(result_of(self.success, 0, (0, np.inf)), least_chance=rate / 2)
            score = replace(score, results=(*results, success))
        return Search(score, factors.is_run, factors.features).given(factors.runs[runs.is_pending])

    def _expected(self, X: np.ndarray) -> dict[str, np.ndarray]:
        said: dict[str, np.ndarray] = {}
        for name, gp in self.models.items():
            said = said | answers(gp, X, {}, Wanted(), name) | said
        if self.models and (limits := self.runs.asked.limits):
            each = [self._chance(self.models[name], X, *ends) for name, ends in limits.items()]
            said["chance_within_limits"] = np.prod(each, axis=0)
        if self.success:
            said["chance_of_success"] = self._chance(self.success, X, 0, np.inf)
        return said

    def _chance(self, gp: GPRegressor, X: np.ndarray, low: float, high: float) -> np.ndarray:
        return gp.predict_cdf(X, high) - gp.predict_cdf(X, np.nextafter(low, -np.inf))
