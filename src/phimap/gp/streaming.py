"""A fit in two passes over a source: tune on a sample, then add up every chunk's evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from phimap.compute.engine import Engine
from phimap.compute.memory import free_memory
from phimap.data.sources import Chunk, Source
from phimap.gp import fitting, sampling
from phimap.gp.arguments import check_some_weight, check_variety
from phimap.gp.cavities import pilot
from phimap.gp.fitting import Fit
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.model import KEEP_ROWS, Model, Summary
from phimap.gp.outliers import find_outliers
from phimap.gp.plan import Plan
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.store import bytes_a_row
from phimap.gp.posteriors.weights import Evidence
from phimap.gp.rows import Rows, merge
from phimap.gp.sampling import Keyed, Reader


@dataclass
class _Total:
    """Summaries added up, with their rows copied once, into arrays that are made beforehand."""

    rows: Observed
    n_rows: int = 0
    evidence: Evidence | None = None
    log_offset: float = 0.0

    @classmethod
    def empty(cls, model: Model, n_rows: int) -> "_Total":
        """Make room for so many rows. Only the pages that get written take up memory."""
        n = n_rows * (model.correction in KEEP_ROWS)
        widths = model.settings.inputs.width, len(model.settings.mean)
        return cls(Observed(np.empty((n, widths[0])), np.empty((n, widths[1])), np.empty(n)))

    def add(self, new: Summary) -> None:
        """Add a summary."""
        self.evidence = new.evidence + self.evidence if self.evidence else new.evidence
        self.log_offset += new.log_offset
        for whole, part in zip(self.rows, new.rows, strict=True):
            whole[self.n_rows :][: len(part)] = part
        self.n_rows += len(new.rows.z)

    def summaries(self) -> list[Summary]:
        """Give the one summary of all that was added, or none if nothing was."""
        rows = self.rows.take(slice(self.n_rows))
        return [Summary(self.evidence, self.log_offset, rows)] if self.evidence else []


def check_room(n_rows: int, width: int, n_targets: int, budget: int | None) -> None:
    """Refuse a full correction whose rows would not fit in the budget, or in this machine."""
    each, free = bytes_a_row(n_rows, width, n_targets), free_memory()
    if n_rows * each > min(budget or free, free):
        limit = f"the memory budget is {budget / 1e9:.3g}" if budget and budget < free else None
        raise ValueError(
            f"correction='full' keeps every row, at {each} bytes each: {n_rows * each / 1e9:.3g} "
            f"GB for {n_rows:,} rows, and {limit or f'the free memory is {free / 1e9:.3g}'} GB. "
            "Use correction='variance', which keeps none, or allow more memory."
        )


def fit(
    source: Source,
    reader: Reader,
    plan_for: Callable[[Rows], Plan],
    budget: int | None,
    rng: np.random.Generator,
    engine: Engine,
) -> Fit:
    """Fit all rows of a source. The outliers come back as its row numbers."""
    sample, is_all = sampling.draw(source, reader, engine)
    check_some_weight(sample.rows.weights)
    rows, places = merge(sample.rows)
    sample, plan = sample.take(np.argsort(places)), plan_for(rows)
    check_variety(rows)
    if is_all:
        result = fitting.fit(rows, plan, rng, engine)
        odd = partial(_numbers_of, reader, sample.keys[result.outliers])
        found = list(source.map(odd, engine, "Outliers")) if result.outliers.any() else []
        return result._replace(outliers=np.concatenate([np.empty(0, int), *found]))

    prepared = fitting.prepare(rows, plan, rng, engine)
    model = prepared.model
    reader = replace(reader, likelihood=model.settings.likelihood)
    if plan.correction in KEEP_ROWS:
        check_room(source.n_rows, model.settings.inputs.width, len(model.settings.mean), budget)
    totals, outliers = [_Total.empty(model, source.n_rows) for _ in range(2)], []
    is_normal = model.settings.likelihood == NORMAL and rows.censored is None and rows.error is None
    guide = None if is_normal else pilot(model, prepared.rows, engine)
    work = _Summariser(model, guide, reader, np.unique(sample.units[prepared.held]), plan.robust)
    for summaries, numbers, largest in source.map(work, engine, "Fitting"):
        outliers.append(numbers)
        if len(largest):
            model = model.with_likelihood(model.settings.likelihood.covering(largest))
        for total, summary in zip(totals, summaries, strict=True):
            if summary is not None:
                total.add(summary)
    sides = totals[0].summaries() + totals[1].summaries()
    result = fitting.finish(prepared._replace(model=model), sides, rng, engine)
    return result._replace(outliers=np.concatenate(outliers))


def _numbers_of(reader: Reader, keys: np.ndarray, chunk: Chunk, engine: Engine) -> np.ndarray:
    keyed = reader(chunk)
    return chunk.start + np.flatnonzero(np.isin(keyed.keys, keys) & (keyed.rows.weights > 0))


@dataclass(frozen=True)
class _Summariser:
    """Summarises a chunk's rows that are not held out and those that are.

    It also finds the outliers, and the rows with the largest targets.
    """

    model: Model
    guide: Model | None  # fitted to the sample; it predicts the cavities of rows that need them
    reader: Reader
    held_units: np.ndarray
    robust: bool

    def __call__(
        self, chunk: Chunk, engine: Engine
    ) -> tuple[list[Summary | None], np.ndarray, Rows]:
        keyed = self.reader(chunk)
        rows, held = keyed.rows, np.isin(keyed.units, self.held_units)
        odd = _outliers(self.model, keyed, engine) if self.robust else np.zeros(len(rows), bool)

        def summary(weights: np.ndarray) -> Summary | None:
            if not weights.any():
                return None
            merged, _ = merge(replace(rows, weights=weights))
            merged = self.guide.with_cavities(merged, engine) if self.guide else merged
            return self.model.summarise(merged, engine)

        summaries = [summary(rows.weights * (side & ~odd)) for side in (~held, held)]
        used = rows[(rows.weights > 0) & ~odd]
        working = self.model.settings.likelihood.working(used) if len(used) else None
        largest = used if working is None else used[working.argmax(axis=0)]
        return summaries, chunk.start + np.flatnonzero(odd), largest


def _outliers(model: Model, keyed: Keyed, engine: Engine) -> np.ndarray:
    if not keyed.rows.weights.any():
        return np.zeros(len(keyed.rows), bool)
    merged, places = merge(keyed.rows)
    seen, odd = model.settings.observe(merged)[0], np.zeros(len(merged), bool)
    for _ in range(2):  # the second round clears the rows that only lay next to an outlier
        odd = find_outliers(model.settings, seen, odd, engine)
    return odd[places] & (places >= 0)
