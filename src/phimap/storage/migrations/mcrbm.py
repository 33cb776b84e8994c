"""Migrations of the mcRBM, its states and its recordings."""

from collections.abc import Callable
from functools import partial

from phimap.storage.migrations.common import estimator_from_1, without_underscores
from phimap.storage.tree import Record

_MCRBM = """parameters_ _preprocessing _state _seed _log_partition _whitened _schedule history_
    n_components_ n_iter_"""
_STATES = """codes_ counts_ n_states_ classes_ table_ state_labels_ mutual_information_
    normalized_mutual_information_"""


def _with(old: Record, **parts: object) -> Record:
    return Record(old.kind, old.parts | parts)


FROM_1: dict[str, Callable[[Record], Record]] = {
    "McRBM": partial(estimator_from_1, attributes=_MCRBM),
    "LatentStates": partial(estimator_from_1, attributes=_STATES),
    "training_state": partial(_with, mixture=None),
    "state_summary": partial(_with, bouts=None),
    "recording_model": lambda old: _with(without_underscores(old), sequence={}),
}
