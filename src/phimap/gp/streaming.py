"""A fit in two passes over a source: tune on a sample, then add up every chunk's evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil

from phimap.compute.engine import Engine
from phimap.data.sources import Chunk, Source
from phimap.gp import fitting, sampling
from phimap.gp.arguments import check_some_weight, number_groups
from phimap.gp.fitting import Fit, Plan
from phimap.gp.kept import bytes_a_row
from phimap.gp.model import Model
from phimap.gp.outliers import find_outliers
from phimap.gp.posterior import Evidence, Observed
from phimap.gp.rows import Rows, merge
from phimap.gp.sampling import Keyed, Reader


class _Share(NamedTuple):
    """What a model takes from some rows."""

    evidence: Evidence
    log_offset: float
    kept: Observed  # empty unless the correction is full


@dataclass
class _Total:
    """Shares added up, with their kept rows copied once, into arrays that are made beforehand."""

    kept: Observed
    n_kept: int = 0
    evidence: Evidence | None = None
    log_offset: float = 0.0

    @classmethod
    def empty(cls, model: Model, n_rows: int) -> "_Total":
        """Make room for so many rows. Only the pages that get written take up memory."""
        n = n_rows * (model.correction == "full")
        widths = model.settings.inputs.width, len(model.settings.mean)
        return cls(Observed(np.empty((n, widths[0])), np.empty((n, widths[1])), np.empty(n)))

    def add(self, share: _Share) -> None:
        """Add a share."""
        self.evidence = share.evidence + self.evidence if self.evidence else share.evidence
        self.log_offset += share.log_offset
        for whole, part in zip(self.kept, share.kept, strict=True):
            whole[self.n_kept :][: len(part)] = part
        self.n_kept += len(share.kept.z)

    def added_to(self, model: Model) -> Model:
        """Give the model that has seen these rows as well."""
        if self.evidence is None:
            return model
        model = model.with_evidence(self.evidence, self.kept.take(slice(self.n_kept)))
        return replace(model, log_offset=model.log_offset + self.log_offset)


def check_room(n_rows: int, width: int, n_targets: int, budget: int | None) -> None:
    """Refuse a full correction whose rows would not fit in the budget, or in this machine."""
    each, free = bytes_a_row(n_rows, width, n_targets), psutil.virtual_memory().available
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
    rows, places = merge(sample.rows.X, sample.rows.Y, sample.rows.weights)
    sample, plan = sample.take(np.argsort(places)), plan_for(rows)
    groups = None if source.arrays[-1] is None else number_groups(sample.units)
    if is_all:
        result = fitting.fit(rows, groups, plan, rng, engine)
        odd = partial(_numbers_of, reader, sample.keys[result.outliers])
        found = list(source.map(odd, engine, "Outliers")) if result.outliers.any() else []
        return result._replace(outliers=np.concatenate([np.empty(0, int), *found]))

    model, features, _, held, odd_ones = fitting.prepare(rows, groups, plan, rng, engine)
    if plan.correction == "full":
        check_room(source.n_rows, model.settings.inputs.width, rows.Y.shape[1], budget)
    totals, outliers = [_Total.empty(model, source.n_rows) for _ in range(2)], []
    work = partial(_shares, model, reader, np.unique(sample.units[held]), plan.robust)
    for shares, numbers in source.map(work, engine, "Fitting"):
        outliers.append(numbers)
        for total, share in zip(totals, shares, strict=True):
            if share is not None:
                total.add(share)
    model = fitting.with_neighbours(totals[0].added_to(model), plan, engine)
    held_out = fitting.predict_held(model, rows, held & ~odd_ones, rng, engine)
    return Fit(totals[1].added_to(model), features, np.concatenate(outliers), held_out)


def _numbers_of(reader: Reader, keys: np.ndarray, chunk: Chunk, engine: Engine) -> np.ndarray:
    keyed = reader(chunk)
    return chunk.start + np.flatnonzero(np.isin(keyed.keys, keys) & (keyed.rows.weights > 0))


def _shares(
    model: Model, reader: Reader, held_units: np.ndarray, robust: bool, chunk: Chunk, engine: Engine
) -> tuple[list[_Share | None], np.ndarray]:
    """Give the shares of the rows that are not held out and of those that are, and the outliers."""
    keyed = reader(chunk)
    rows, held = keyed.rows, np.isin(keyed.units, held_units)
    odd = _outliers(model, keyed, engine) if robust else np.zeros(len(rows), bool)

    def share(weights: np.ndarray) -> _Share | None:
        if not weights.any():
            return None
        merged, _ = merge(rows.X, rows.Y, weights)
        seen = model.settings.observe(merged)
        kept = seen if model.correction == "full" else seen.take(np.empty(0, int))
        return _Share(model.evidence(seen, engine), model.offset(merged), kept)

    shares = [share(rows.weights * (side & ~odd)) for side in (~held, held)]
    return shares, chunk.start + np.flatnonzero(odd)


def _outliers(model: Model, keyed: Keyed, engine: Engine) -> np.ndarray:
    if not keyed.rows.weights.any():
        return np.zeros(len(keyed.rows), bool)
    merged, places = merge(keyed.rows.X, keyed.rows.Y, keyed.rows.weights)
    seen, odd = model.settings.observe(merged), np.zeros(len(merged), bool)
    for _ in range(2):  # the second round clears the rows that only lay next to an outlier
        odd = find_outliers(model.settings.kernel, seen, odd, engine)
    return odd[places] & (places >= 0)
