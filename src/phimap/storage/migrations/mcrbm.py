"""Migrations of the mcRBM, its states and its recordings."""

from collections.abc import Callable
from functools import partial

import numpy as np

from phimap.storage.migrations.common import (
    estimator_from_1,
    with_learned,
    with_parts,
    without_underscores,
)
from phimap.storage.tree import Record

_MCRBM = """parameters_ _preprocessing _state _seed _log_partition _whitened _schedule history_
    n_components_ n_iter_"""
_STATES = """codes_ counts_ n_states_ classes_ table_ state_labels_ mutual_information_
    normalized_mutual_information_"""
_NO_BOUTS = Record("bouts", dict.fromkeys(["lengths", "by_group", "transitions"], np.empty(0)))


def _markov_from_3(old: Record) -> Record:
    learned = old.parts["learned"]
    lacks_model = "classes" in learned and learned["of_labels"] is None
    return Record("earlier_markov", {"states": old}) if lacks_model else old


FROM_1: dict[str, Callable[[Record], Record]] = {
    "McRBM": partial(estimator_from_1, attributes=_MCRBM),
    "LatentStates": partial(estimator_from_1, attributes=_STATES),
    "training_state": partial(with_parts, mixture=None),
    "checkpoint": partial(with_parts, digest=None),  # It covered defaults that have changed since.
    "state_summary": partial(with_parts, bouts=_NO_BOUTS),
    "recording_model": lambda old: with_parts(without_underscores(old), sequence={}),
}

FROM_2: dict[str, Callable[[Record], Record]] = {
    "MarkovStates": partial(with_learned, logits=None, of_labels=None),
    "recording_model": partial(with_parts, scaling=None, signals=None, stages=None),
}

FROM_3: dict[str, Callable[[Record], Record]] = {
    "MarkovStates": _markov_from_3,
    "signals": partial(with_parts, volts={}),
    "preprocessing": partial(with_parts, bounds=None),
    "recording_model": partial(with_parts, runs=None),
}
