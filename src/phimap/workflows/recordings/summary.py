"""What a report says about the states of the training rows, in a size that does not grow."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from phimap.mcrbm.states.counting import information, tally
from phimap.mcrbm.states.sequences import Succession

MOST_LABELS = 50
_MOST_STATES = 20
_MOST_GROUPS = 40
_MOST_TIMELINES = 6
_MOST_SPANS = 240
_CLOSE_UP = 500


@dataclass(frozen=True)
class Annotations:
    """What is known of each row besides its values. Groups and labels are numbered."""

    groups: np.ndarray
    group_names: list[str]
    time: np.ndarray | None = None
    labels: np.ndarray | None = None
    label_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timeline:
    """Rows of one group in the order of time, counted in spans of equally many rows."""

    group: str
    starts: np.ndarray  # (spans,)  the time of each span's first row, or its number in the group
    states: np.ndarray  # (spans, S)
    labels: np.ndarray  # (spans, labels)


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


def summarise(states: np.ndarray, X: np.ndarray, known: Annotations) -> StateSummary:
    """Count the rows by state. X holds their features, and is read in blocks."""
    shown = np.minimum(states, _MOST_STATES)
    S, L = int(shown.max()) + 1, len(known.label_names)
    before, after = Succession.of(len(states), known.groups, known.time).steps()
    names = known.group_names[:_MOST_GROUPS]
    named = known.groups < len(names)
    members = [_in_time(group, known) for group in range(min(len(names), _MOST_TIMELINES))]

    def timeline(group: int, part: slice, n_spans: int) -> Timeline:
        rows, numbers = members[group][part], np.arange(len(members[group]))[part] + 1
        n_spans = min(n_spans, len(rows))
        spans = np.arange(len(rows)) * n_spans // len(rows)
        times = numbers if known.time is None else known.time[rows]
        labels = np.zeros((n_spans, 0), int)
        if known.labels is not None:
            labels = tally(spans, known.labels[rows], (n_spans, L))
        starts = times[np.searchsorted(spans, np.arange(n_spans))]
        return Timeline(names[group], starts, tally(spans, shown[rows], (n_spans, S)), labels)

    by_label, explained, agreement = np.zeros((S, 0), int), np.nan, np.nan
    if known.labels is not None:
        by_label = tally(shown, known.labels, (S, L))
        table = tally(states, known.labels, (states.max() + 1, L))
        explained, agreement = information(table)[1], _agreement(table)
    first = max(0, (len(members[0]) - _CLOSE_UP) // 2)
    return StateSummary(
        counts=np.bincount(shown),
        has_rest=S > _MOST_STATES,
        profiles=_profiles(shown, X),
        transitions=tally(shown[before], shown[after], (S, S)),
        n_stays=int((states[before] == states[after]).sum()),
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
    )


def _in_time(group: int, known: Annotations) -> np.ndarray:
    """Give a group's rows in order. Where the clock restarts, only the rows' own order tells."""
    rows = np.flatnonzero(known.groups == group)
    if known.time is None:
        return rows
    _, order = np.unique(known.time[rows], return_index=True)
    return rows[order] if len(order) == len(rows) else rows


def _profiles(states: np.ndarray, X: np.ndarray) -> np.ndarray:
    counts = np.bincount(states)[:, None]
    blocks = list(gen_batches(len(X), max(1, 2**17 // X.shape[1])))
    mean = sum(X[block].sum(axis=0, dtype=float) for block in blocks) / len(X)
    sums, squares = np.zeros((len(counts), X.shape[1])), np.zeros(X.shape[1])
    for block in blocks:
        centred = X[block] - mean
        np.add.at(sums, states[block], centred)
        squares += (centred**2).sum(axis=0)
    deviation = np.sqrt(squares / len(X))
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
