"""What a report says about the states of the training rows, in a size that does not grow."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.utils import gen_batches

from phimap.data.sources import read
from phimap.mcrbm.states.counting import information, tally
from phimap.mcrbm.states.sequences import Succession
from phimap.workflows.recordings.annotations import Annotations

_MOST_STATES = 20
_MOST_GROUPS = 40
_MOST_TIMELINES = 6
_MOST_SPANS = 720
_CLOSE_UP = 500
_N_LENGTHS = 24


@dataclass(frozen=True)
class Timeline:
    """Rows of one group in the order of time, counted in spans of equally many rows."""

    group: str
    starts: np.ndarray  # (spans,)  the time of each span's first row, or its number in the group
    states: np.ndarray  # (spans, S)
    labels: np.ndarray  # (spans, labels)


@dataclass(frozen=True)
class Bouts:
    """Unbroken runs of one state, and the steps within and between them."""

    lengths: np.ndarray  # (S, 24)  how many have 1 row, 2 or 3, 4 to 7, and so on
    by_group: np.ndarray  # (groups, S)
    transitions: np.ndarray  # (groups, S, S)


@dataclass(frozen=True)
class StateSummary:
    """Counts of rows by state. S is the commonest states, then one for the rest if any remain."""

    counts: np.ndarray  # (S,)
    has_rest: bool
    profiles: np.ndarray  # (S, features)  means, in deviations from the mean of all rows
    transitions: np.ndarray  # (S, S)
    n_stays: int  # steps that keep their state, counted before the rest are merged
    n_groups: int
    group_names: list[str]  # the first groups only
    by_group: np.ndarray  # (groups, S)
    timed: bool
    timelines: list[Timeline]
    close_up: Timeline  # one row in each span
    label_names: list[str]
    by_label: np.ndarray  # (S, labels)
    information: float  # between state and label, over the labels' entropy; NaN without labels
    agreement: float  # the share of rows with the commonest label of their state's other rows
    bouts: Bouts


def summarise(states: np.ndarray, X: np.ndarray, known: Annotations) -> StateSummary:
    """Count the rows by state. X holds their features, and is read in blocks."""
    states = states.astype(np.int32)
    shown = np.minimum(states, _MOST_STATES).astype(np.int8)
    S, L = int(shown.max()) + 1, len(known.label_names)
    names = known.group_names[:_MOST_GROUPS]
    named = known.groups < len(names)
    order = Succession.of(len(states), known.groups, known.time)
    ends = np.r_[0, np.bincount(known.groups).cumsum()]
    members = [order.rows[a:b] for a, b in pairwise(ends[: _MOST_TIMELINES + 1])]
    lined, joined = states[order.rows], order.follows[1:]
    n_stays, lined = int((lined[1:] == lined[:-1])[joined].sum()), shown[order.rows]

    def timeline(group: int, part: slice, n_spans: int) -> Timeline:
        rows = members[group][part]
        n_spans = min(n_spans, len(rows))
        spans = np.arange(len(rows)) * n_spans // len(rows)
        labels = np.zeros((n_spans, 0), int)
        if known.labels is not None:
            labels = tally(spans, known.labels[rows] + 1, (n_spans, L + 1))[:, 1:]
        firsts = np.searchsorted(spans, np.arange(n_spans))
        starts = firsts + (part.start or 0) + 1 if known.time is None else known.time[rows[firsts]]
        return Timeline(names[group], starts, tally(spans, shown[rows], (n_spans, S)), labels)

    by_label, explained, agreement = np.zeros((S, 0), int), np.nan, np.nan
    if known.labels is not None:
        by_label = tally(shown, known.labels + 1, (S, L + 1))[:, 1:]  # without the unscored
        table = tally(states, known.labels + 1, (states.max() + 1, L + 1))[:, 1:]
        explained, agreement = information(table)[1], _agreement(table)
    first = max(0, (len(members[0]) - _CLOSE_UP) // 2)
    return StateSummary(
        counts=np.bincount(shown),
        has_rest=S > _MOST_STATES,
        profiles=profiles_of(shown, X, S),
        transitions=tally(lined[:-1][joined], lined[1:][joined], (S, S)),
        n_stays=n_stays,
        n_groups=len(known.group_names),
        group_names=names,
        by_group=tally(known.groups[named], shown[named], (len(names), S)),
        timed=known.time is not None,
        timelines=[timeline(group, slice(None), _MOST_SPANS) for group in range(len(members))],
        close_up=timeline(0, slice(first, first + _CLOSE_UP), _CLOSE_UP),
        label_names=list(known.label_names),
        by_label=by_label,
        information=explained,
        agreement=agreement,
        bouts=bouts_of(lined, order.follows, ends[: len(names) + 1], S),
    )


def bouts_of(states: np.ndarray, follows: np.ndarray, ends: np.ndarray, S: int) -> Bouts:
    """Count in rows that are lined up, where the groups to be told apart have these ends."""
    begins = ~follows | (states != np.roll(states, 1))
    starts = np.flatnonzero(begins)
    octaves = np.log2(np.diff(starts, append=len(states))).astype(int).clip(max=_N_LENGTHS - 1)
    groups = [(states[a:b], begins[a:b], follows[a + 1 : b]) for a, b in pairwise(ends)]
    return Bouts(
        tally(states[starts], octaves, (S, _N_LENGTHS)),
        np.array([np.bincount(own[first], minlength=S) for own, first, _ in groups]),
        np.array([tally(own[:-1][on], own[1:][on], (S, S)) for own, _, on in groups]),
    )


def profiles_of(states: np.ndarray, X: np.ndarray, S: int) -> np.ndarray:
    """Give each state's means, in deviations from the mean of all rows."""
    counts = np.bincount(states, minlength=S)[:, None]
    blocks = list(gen_batches(len(X), max(1, 2**17 // X.shape[1])))
    n_known = np.maximum(sum(np.isfinite(read(X, block)).sum(axis=0) for block in blocks), 1)
    mean = sum(np.nansum(read(X, block), axis=0, dtype=float) for block in blocks) / n_known
    sums, squares = np.zeros((len(counts), X.shape[1])), np.zeros(X.shape[1])
    for block in blocks:
        centred = np.nan_to_num(read(X, block) - mean)
        np.add.at(sums, states[block], centred)
        squares += (centred**2).sum(axis=0)
    deviation = np.sqrt(squares / n_known)
    return sums / np.maximum(counts, 1) / np.where(deviation > 1e-12 * abs(mean), deviation, np.inf)


def _agreement(table: np.ndarray) -> float:
    """Give the share of rows whose label (column) is the commonest in their state (row)."""
    totals = table.sum(axis=0)
    # A row never votes for itself, or a state of one row would always be right. Ties, and such
    # states, go to the commoner label.
    votes = table + totals / (totals.sum() + 1)
    right = sum(
        table[(votes - own).argmax(axis=1) == label, label].sum()
        for label, own in enumerate(np.eye(len(totals)))
    )
    return float(right / totals.sum())
