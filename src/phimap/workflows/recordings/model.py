"""What ``phimap fit-rbm`` makes: an mcRBM and its states, on a table's own columns."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_count, generator
from phimap.data.frames import to_pandas
from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import MarkovStates, posteriors_of
from phimap.tables.encoder import TableEncoder, encoding_of
from phimap.tables.names import match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.roles import Roles
from phimap.workflows.recordings.annotations import Annotator
from phimap.workflows.recordings.ordinary import LEAST_DRAWS, conformed
from phimap.workflows.recordings.summary import StateSummary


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

    def __repr__(self) -> str:
        return f"<McRBM with {self.latent_states.n_states_:,} states>"

    def transform(self, X: Any) -> np.ndarray:
        """Give each unit's probability of being on: the covariance units, then the mean units."""
        return self.rbm.transform(self.encoder.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's state, where 0 is the commonest.

        Markov states use the columns of groups and times that training had.
        """
        codes = self.transform(X)
        if isinstance(self.latent_states, LatentStates):
            return self.latent_states.predict(codes)
        frame = pd.DataFrame(to_pandas(X)).rename(columns=str)
        annotator = _annotator(self, frame.columns, Notation())
        annotator.add("", frame)
        known = annotator.finished()
        return self.latent_states.predict(codes, known.groups, known.time)

    def score_samples(self, X: Any) -> np.ndarray:
        """Give the log density of each encoded row."""
        return self.rbm.score_samples(self.encoder.transform(X))

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> pd.DataFrame:
        """Draw rows from the model, in the table's columns and units.

        A column of whole numbers, or with nothing below zero, is drawn as such.
        """
        check_count("n_samples", n_samples)
        rng = generator(self.rbm.random_state if random_state is None else random_state)
        decode = encoding_of(self.encoder).decode
        drawn = decode(self.rbm.sample(max(n_samples, LEAST_DRAWS), random_state=rng))
        return conformed(drawn, decode(self._examples), rng).iloc[:n_samples]


class Findings(NamedTuple):
    """What a model remembers of its training rows."""

    sources: list[str]
    summary: StateSummary
    examples: pd.DataFrame


def findings_of(model: RecordingModel) -> Findings:
    """Give what the report needs."""
    return Findings(
        model._sources, model._summary, encoding_of(model.encoder).decode(model._examples)
    )


def sequence_columns(model: Any) -> list[str]:
    """Give the names of the columns of groups and times, if a model has Markov states."""
    is_markov = isinstance(getattr(model, "latent_states", None), MarkovStates)
    return list(model._sequence.values()) if is_markov else []


def _annotator(model: RecordingModel, columns: Iterable[Any], notation: Notation) -> Annotator:
    """Find the columns of groups and times that the model was trained with, or warn."""
    names, found = [str(name) for name in columns], {}
    absent = {"group": "one recording", "time": "in order and unbroken"}
    for role, name in model._sequence.items():
        found[role] = match_column(name, names)
        if found[role] is None:
            warnings.warn(
                f"The table has no column {quoted(name)}, so its rows are taken as {absent[role]}.",
                stacklevel=3,
            )
    roles = Roles(group=found.get("group"), time=found.get("time"))
    return Annotator(roles, notation.otherwise(encoding_of(model.encoder).notation))


def markov_states(
    model: RecordingModel,
    chunks: Iterator[pd.DataFrame],
    codes_of: Callable[[pd.DataFrame], pd.DataFrame],
    notation: Notation,
    keep: Callable[[pd.DataFrame], pd.DataFrame],
) -> Iterator[tuple[pd.DataFrame, dict[str, np.ndarray]]]:
    """Yield what is kept of each chunk, with its rows' states and probabilities.

    They depend on the later rows too, so the codes and the probabilities wait in temporary files.
    """
    first, kept, states = next(chunks), [], model.latent_states
    assert isinstance(states, MarkovStates)
    annotator = _annotator(model, first.columns, notation)

    def blocks() -> Iterator[tuple[np.ndarray]]:
        for chunk in chain([first], chunks):
            annotator.add("", chunk)
            kept.append(keep(chunk).copy())
            yield (codes_of(chunk).to_numpy(np.float32),)

    with stacked(blocks(), on_disk=True) as (codes,), TemporaryFile() as file:
        known, start = annotator.finished(), 0
        found = np.memmap(file, np.float32, "w+", shape=(len(codes), states.n_states_))
        for rows, probabilities in posteriors_of(states, codes, known.groups, known.time):
            found[rows] = probabilities
            read(found, slice(0))  # lets go of the written pages
        for frame in kept:
            own = read(found, slice(start, start := start + len(frame)))
            columns = {f"probability_{state}": column for state, column in enumerate(own.T)}
            yield frame, {"state": own.argmax(axis=1)} | columns
