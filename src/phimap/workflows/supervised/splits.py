"""The ways to part a table into rows to learn from and rows to score."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.compute.arguments import generator
from phimap.gp.rows import HELD_OUT, choose_held
from phimap.workflows.supervised.table import ParsedRows, TrainingTable

_ENOUGH_TO_HOLD_OUT, _FEWEST_OF_A_GROUP = 20, 3
_LATEST = 0.1  # of the rows
_MOST_SERIES_SCORED = 2000


class Split(NamedTuple):
    """What a model learns from, and what it is scored on."""

    train: ParsedRows  # those of the sample
    test: ParsedRows
    chunks: Iterable[ParsedRows]  # every row for the GP
    held_units: np.ndarray  # whose rows among those wait until it has been scored
    on_disk: bool
    held_groups: np.ndarray = np.empty(0)  # so do all rows of these
    known: ParsedRows | None = None  # more test rows, of groups that are in training too


def random_split(
    table: TrainingTable, seed: Any, on_cluster: bool, chunks: Iterable[ParsedRows], holds_out: bool
) -> Split:
    """Hold out rows at random; or some groups whole, and the last rows of some others."""
    rows, rng = table.sample, generator(seed)
    group, used = table.named(rows.about).get("groups"), rows.weights > 0
    holds_out &= len(rows.y) >= _ENOUGH_TO_HOLD_OUT
    held = choose_held(rows.units if group is None else group, rng) & holds_out
    test = _some(rows.take(held & used), rng)
    on_disk = on_cluster or not table.scan.is_whole
    if group is None or not holds_out:
        return Split(rows.take(~held), test, chunks, rows.units[held], on_disk)
    times, last = table.times(), np.zeros(len(held), bool)
    is_timed = times is not None and not np.isnan(times).any()
    order = (
        times if is_timed else pd.util.hash_array(rows.units ^ rng.integers(2**63, dtype=np.uint64))
    )
    last[used] = _last_of_each(group[used], np.asarray(order)[used]) & ~held[used]
    known = _some(rows.take(last), rng)
    train = rows.take(~held & ~np.isin(rows.units, known.units))
    return Split(train, test, chunks, np.r_[known.units, test.units], on_disk, group[held], known)


def horizons(group: np.ndarray, times: np.ndarray, steps: int, count: int) -> np.ndarray:
    """Number each series' latest horizons from 1, the last. The rows before them all get 0.

    Half of a series' times stay before them. Of very many series, only a sample is held out.
    """
    ranks = pd.Series(times).groupby(group).rank("dense", ascending=False)
    sizes = ranks.groupby(group).transform("max")
    is_held = (ranks <= np.minimum(steps * count, sizes // 2)) & (sizes >= _FEWEST_OF_A_GROUP)
    is_held &= group <= np.unique(group)[:_MOST_SERIES_SCORED][-1]
    return np.where(is_held, np.ceil(ranks / steps), 0).astype(int)


def _some(rows: ParsedRows, rng: np.random.Generator) -> ParsedRows:
    return rows.take(np.sort(rng.permutation(len(rows.y))[:HELD_OUT]))


def split_in_time(table: TrainingTable) -> Split | None:
    """Part the sample's latest rows from the earlier, if they have an order."""
    rows, times = table.sample, table.times()
    if times is None or np.isnan(times).all():
        return None
    late = times >= np.nanquantile(times, 1 - _LATEST, method="higher")
    train, test = (rows.take(side & (rows.weights > 0)) for side in (~late, late))
    if len(train.y) < _ENOUGH_TO_HOLD_OUT or not len(test.y):
        return None
    return Split(train, _some(test, generator(0)), [train], rows.units[:0], on_disk=False)


def _last_of_each(group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Mark the last tenth of each group in some order. Rows that tie stay together."""
    ranks = pd.Series(order).groupby(group).rank("dense", ascending=False)
    sizes = ranks.groupby(group).transform("max")
    return np.asarray((ranks <= np.ceil(_LATEST * sizes)) & (sizes >= _FEWEST_OF_A_GROUP))
