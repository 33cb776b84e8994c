"""What a report says about the stages: where they lie, and how far the scorer agrees."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.mcrbm.states.counting import tally
from phimap.mcrbm.states.logistic import label_model
from phimap.mcrbm.states.sequences import Succession
from phimap.workflows.recordings.annotations import Annotations
from phimap.workflows.recordings.summary import bouts_of, profiles_of

_MOST_HYPNOGRAMS, _MOST_SPANS = 24, 1500
_FOLDS, _MOST_TO_COUNT = 5, 200_000


class Hypnogram(NamedTuple):
    """One recording's commonest stage in equal spans of time, or -1 where there is none."""

    group: str
    edges: np.ndarray  # (spans + 1,)  times, or the numbers of rows
    found: np.ndarray  # (spans,)
    scored: np.ndarray


@dataclass(frozen=True)
class StageSummary:
    """Counts of rows by the L stages that the labels' model gives them."""

    names: list[str]
    seconds: float | None  # of a row, if the times are dates
    hypnograms: list[Hypnogram]
    by_hour: np.ndarray  # (24, L)  of the day; empty without dates
    lengths: np.ndarray  # (L, 24)  as in `Bouts`
    transitions: np.ndarray  # (L, L)
    profiles: np.ndarray  # (L, features)
    confusion: np.ndarray  # (L, L)  scored stages by found ones, each without its own fold's scores
    by_group: bool  # whether the folds are recordings, and not stretches of time
    n_bouts: np.ndarray  # (3,)  by the scorer, by the likeliest stages, and in drawn paths


def summarise_stages(
    codes: Any, states: np.ndarray, X: np.ndarray, known: Annotations
) -> StageSummary:
    """Find the training rows' stages, and test the model on scores that it has not seen."""
    labels, L = np.asarray(known.labels), len(known.label_names)
    order = Succession.of(len(labels), known.groups, known.time)
    found = label_model(codes, order, states, labels, L).likeliest(codes, order)
    before, after = order.steps()
    seconds, by_hour = None, np.zeros((0, L), int)
    if known.time is not None and known.time.dtype.kind == "M" and len(after):
        seconds = float(
            np.median((known.time[after] - known.time[before]) / np.timedelta64(1, "s"))
        )
        by_hour = tally(pd.DatetimeIndex(known.time).hour.to_numpy(), found, (24, L))
    ends = np.r_[0, np.bincount(known.groups).cumsum()][: _MOST_HYPNOGRAMS + 1]
    hypnograms = [_hypnogram(order.rows[a:b], found, known) for a, b in pairwise(ends)]
    return StageSummary(
        list(known.label_names),
        seconds,
        hypnograms,
        by_hour,
        bouts_of(found[order.rows], order.follows, ends[:2], L).lengths,
        tally(found[before], found[after], (L, L)),
        profiles_of(found, X, L),
        *_cross_validated(codes, order, states, known),
    )


def _hypnogram(rows: np.ndarray, found: np.ndarray, known: Annotations) -> Hypnogram:
    times = np.arange(len(rows)) if known.time is None else known.time[rows]
    if (times[1:] <= times[:-1]).any() or len(rows) < 2:  # a clock that restarts
        times = np.arange(len(rows))
    step = np.median(np.diff(times)) if len(rows) > 1 else 1
    places = np.round((times - times[0]) / step).astype(int)
    width, L = places[-1] // _MOST_SPANS + 1, len(known.label_names)
    n_spans = places[-1] // width + 1

    def commonest(stages: np.ndarray) -> np.ndarray:
        counts = tally(places // width, stages[rows] + 1, (n_spans, L + 1))[:, 1:]
        return np.where(counts.any(axis=1), counts.argmax(axis=1), -1)

    edges, group = times[0] + step * width * np.arange(n_spans + 1), known.groups[rows[0]]
    return Hypnogram(
        known.group_names[group], edges, commonest(found), commonest(np.asarray(known.labels))
    )


def _cross_validated(
    codes: Any, order: Succession, states: np.ndarray, known: Annotations
) -> tuple[np.ndarray, bool, np.ndarray]:
    labels, L = np.asarray(known.labels), len(known.label_names)
    scored = order.rows[labels[order.rows] >= 0]
    folds = np.unique(known.groups[scored], return_inverse=True)[1] % _FOLDS
    if not (by_group := bool(folds.any())):
        folds = np.arange(len(scored)) * _FOLDS // len(scored)
    confusion, n_bouts = np.zeros((L, L), int), np.zeros(3)
    for fold in np.unique(folds) if len(scored) > 1 else ():
        held, others = scored[folds == fold][: _MOST_TO_COUNT // _FOLDS], labels.copy()
        others[scored[folds == fold]] = -1
        model = label_model(codes, order, states, others, L)
        found = model.likeliest(codes, order.only(np.isin(known.groups, known.groups[held])))
        confusion += tally(labels[held], found[held], (L, L))
        line = order.only(np.isin(np.arange(len(labels)), held))
        (before, after), n_runs = line.steps(), np.count_nonzero(~line.follows)
        # The mean number of changes over paths drawn from the posterior is known exactly.
        steps = model.expectations(read(codes, line.rows).astype(float), line.follows).transitions
        changes = [np.count_nonzero(each[before] != each[after]) for each in (labels, found)]
        n_bouts += n_runs + np.array([*changes, steps.sum() - steps.trace()])
    return confusion, by_group, n_bouts
