"""Migrations of the mcRBM, its states and its recordings."""

from collections.abc import Callable
from functools import partial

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


FROM_1: dict[str, Callable[[Record], Record]] = {
    "McRBM": partial(estimator_from_1, attributes=_MCRBM),
    "LatentStates": partial(estimator_from_1, attributes=_STATES),
    "training_state": partial(with_parts, mixture=None),
    "checkpoint": partial(with_parts, digest=None),  # It covered defaults that have changed since.
    "state_summary": partial(with_parts, bouts=None),
    "recording_model": lambda old: with_parts(without_underscores(old), sequence={}),
}

FROM_2: dict[str, Callable[[Record], Record]] = {
    "MarkovStates": partial(with_learned, logits=None, of_labels=None),
    "recording_model": partial(with_parts, scaling=None, signals=None, stages=None),
}

FROM_3: dict[str, Callable[[Record], Record]] = {
    "preprocessing": partial(with_parts, bounds=None),
    "recording_model": partial(with_parts, runs=None),
}
