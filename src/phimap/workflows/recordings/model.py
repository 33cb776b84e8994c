"""What ``phimap fit-rbm`` makes: an mcRBM and its states, on a table's own columns."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_count, generator
from phimap.data.frames import to_pandas
from phimap.data.sources import read
from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import MarkovStates
from phimap.tables.encoder import TableEncoder, encoding_of, named_as
from phimap.tables.names import match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.roles import Roles
from phimap.workflows.recordings.annotations import Annotator
from phimap.workflows.recordings.encoded import Encoded, encoded
from phimap.workflows.recordings.ordinary import LEAST_DRAWS, conformed
from phimap.workflows.recordings.scaling import GroupScaling, warn_if_far
from phimap.workflows.recordings.signals import Signals
from phimap.workflows.recordings.stages import StageSummary
from phimap.workflows.recordings.summary import StateSummary

_MOST_CHECKED = 100  # groups, for how far they lie from the training rows


@dataclass(frozen=True, repr=False)
class RecordingModel:
    """An mcRBM and its states, on a table's own columns, which are matched by name.

    Attributes
    ----------
    encoder : TableEncoder
    rbm : McRBM
    latent_states : LatentStates or MarkovStates
    """

    encoder: TableEncoder
    rbm: McRBM
    latent_states: LatentStates | MarkovStates
    _sources: list[str]
    _summary: StateSummary
    _examples: np.ndarray  # some encoded training rows, for the report and for samples
    _sequence: dict[str, str]  # the columns given for "group" and "time"
    _scaling: GroupScaling | None = None
    _signals: Signals | None = None
    _stages: StageSummary | None = None
    _runs: tuple[np.ndarray, np.ndarray] | None = None  # training rows in order, and their runs

    def __repr__(self) -> str:
        return f"<McRBM with {self.latent_states.n_states_:,} states>"

    def transform(self, X: Any) -> np.ndarray:
        """Give each unit's probability of being on: the covariance units, then the mean units.

        A row that is all gaps gets NaN.
        """
        return codes_of(self, self._features(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's state, where 0 is the commonest; -1 for a row that is all gaps.

        Markov states use the columns of groups and times that training had.
        """
        with rows_of(self, [("", X)], Notation(), on_disk=False) as rows:
            rows.warn_of_unusable()
            states, known = np.full(len(rows.X), -1), rows.known.only(rows.usable)
            if rows.usable.any():
                codes = self.rbm.transform(rows.X[rows.usable])
                states[rows.usable] = self.latent_states._states(codes, known.groups, known.time)
        return states

    def score_samples(self, X: Any) -> np.ndarray:
        """Give the log density of each encoded row's known values, or NaN if it has none."""
        return self.rbm.score_samples(self._features(X))

    def _features(self, X: Any) -> np.ndarray:
        with rows_of(
            self, [("", X)], Notation(), on_disk=False, roles=["group"] * rescales(self)
        ) as rows:
            return rows.X

    def _decode(self, X: np.ndarray) -> pd.DataFrame:
        return encoding_of(self.encoder).decode(self._scaling.undone(X) if self._scaling else X)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> pd.DataFrame:
        """Draw rows from the model, in the table's columns and units.

        A column of whole numbers, or with nothing below zero, is drawn as such.
        """
        check_count("n_samples", n_samples)
        rng = generator(self.rbm.random_state if random_state is None else random_state)
        decode = self._decode
        drawn = decode(self.rbm.sample(max(n_samples, LEAST_DRAWS), random_state=rng))
        return conformed(drawn, decode(self._examples), rng).iloc[:n_samples]


def codes_of(model: RecordingModel, X: np.ndarray) -> np.ndarray:
    """Give those of encoded rows."""
    return np.where(np.isnan(X).all(axis=1, keepdims=True), np.nan, model.rbm.transform(X))


class Findings(NamedTuple):
    """What a model remembers of its training rows."""

    sources: list[str]
    summary: StateSummary
    examples: pd.DataFrame
    stages: StageSummary | None
    signals: Signals | None


def findings_of(model: RecordingModel) -> Findings:
    """Give what the report needs."""
    examples = model._decode(model._examples)
    return Findings(model._sources, model._summary, examples, model._stages, model._signals)


def signals_of(model: Any) -> Signals | None:
    """Give how a model turns signals into rows, if it was fitted on any."""
    return getattr(model, "_signals", None)


def sequence_columns(model: Any) -> dict[str, str]:
    """Give the columns of groups and times, by their role, as far as a model has a use for them."""
    if not isinstance(model, RecordingModel):
        return {}
    if isinstance(model.latent_states, MarkovStates):
        return model._sequence
    return {k: name for k, name in model._sequence.items() if k == "group" and rescales(model)}


def rescales(model: RecordingModel) -> bool:
    """Say whether each group is scaled by its own range."""
    return model._scaling is not None and model._scaling.rescales


@contextmanager
def rows_of(
    model: RecordingModel,
    chunks: Iterable[tuple[str, Any]],
    notation: Notation,
    *,
    on_disk: bool,
    roles: Iterable[str] | None = None,
) -> Iterator[Encoded]:
    """Encode new rows as in training.

    `roles` says which of "group" and "time" to read. By default the rows are to get states, so it
    reads what those need, and warns of recordings that lie far from training.
    """
    frames = ((file, pd.DataFrame(to_pandas(rows))) for file, rows in chunks)
    first, encoding = next(frames), encoding_of(model.encoder)
    annotator = _annotator(
        model, first[1].columns, notation, sequence_columns(model) if roles is None else roles
    )

    def read_values(frame: pd.DataFrame) -> np.ndarray:
        return encoding.parse(named_as(model.encoder, frame, list(encoding.summary)), notation)

    with encoded(
        chain([first], frames), read_values, encoding, annotator, model._scaling, on_disk
    ) as rows:
        names, known = list(model.encoder.get_feature_names_out()), rows.known
        for group, name in enumerate(known.group_names[: _MOST_CHECKED * (roles is None)]):
            if len(own := np.flatnonzero(rows.usable & (known.groups == group))):
                some = read(rows.X, own[:: -(-len(own) // len(model._examples))])
                warn_if_far(some, model._examples, names, name)
        yield rows


def _annotator(
    model: RecordingModel, columns: Iterable[Any], notation: Notation, wanted: Iterable[str]
) -> Annotator:
    """Find the columns of groups and times that the model was trained with, or warn."""
    names, found = [str(name) for name in columns], {}
    absent = {"group": "one recording", "time": "in order and unbroken"}
    for role in filter(model._sequence.get, wanted):
        found[role] = match_column(name := model._sequence[role], names)
        if found[role] is None:
            warnings.warn(
                f"The table has no column {quoted(name)}, so its rows are taken as {absent[role]}.",
                stacklevel=3,
            )
    roles = Roles(group=found.get("group"), time=found.get("time"))
    return Annotator(roles, notation.otherwise(encoding_of(model.encoder).notation))
