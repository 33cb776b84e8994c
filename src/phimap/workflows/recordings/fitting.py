"""From recordings to an mcRBM and its states: what ``phimap fit-rbm`` makes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.mcrbm.estimator import McRBM, training
from phimap.mcrbm.states.latent import LatentStates
from phimap.tables import diagnostics
from phimap.tables.encoder import TableEncoder, encoding_of
from phimap.tables.names import quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import Roles, groups_of, times_of
from phimap.tables.scan import Scan
from phimap.workflows.recordings.summary import MOST_LABELS, Annotations, StateSummary, summarise

Files = Mapping[str, Callable[[], Iterable[pd.DataFrame]]]  # each name with its chunks

_SECONDS_TO_LOSE = 10  # between checkpoints
_N_EXAMPLES = 2000
_VALUES_AT_ONCE = 2**20
_RESOURCES = ("device", "n_jobs", "memory", "verbose")


@dataclass(frozen=True, repr=False)
class RecordingModel:
    """An mcRBM and its states, on a table's own columns, which are matched by name.

    Attributes
    ----------
    encoder : TableEncoder
    rbm : McRBM
    latent_states : LatentStates
    """

    encoder: TableEncoder
    rbm: McRBM
    latent_states: LatentStates
    _sources: list[str]
    _summary: StateSummary
    _examples: np.ndarray  # some encoded training rows, for the report

    def __repr__(self) -> str:
        return f"<McRBM with {self.latent_states.n_states_:,} states>"

    def transform(self, X: Any) -> np.ndarray:
        """Give each unit's probability of being on: the covariance units, then the mean units."""
        return self.rbm.transform(self.encoder.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's state, where 0 is the commonest."""
        return self.latent_states.predict(self.transform(X))

    def score_samples(self, X: Any) -> np.ndarray:
        """Give the log density of each encoded row."""
        return self.rbm.score_samples(self.encoder.transform(X))

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> pd.DataFrame:
        """Draw rows from the model, in the table's columns and units."""
        return encoding_of(self.encoder).decode(
            self.rbm.sample(n_samples, random_state=random_state)
        )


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


class Checkpoint(NamedTuple):
    """A model part-way through its training, and a digest of its rows and arguments."""

    rbm: McRBM
    digest: str


@dataclass(frozen=True)
class Recordings:
    """Files that have been read once and understood."""

    files: Files
    scan: Scan
    roles: Roles
    notation: Notation
    encoder: TableEncoder

    @classmethod
    def of(
        cls,
        files: Files,
        roles: Roles,
        given: Notation,
        as_they_are: bool,
    ) -> "Recordings":
        """Pass over the files. The older codes take every column, `as_they_are`."""
        scan = Scan.of(lambda: (chunk for _, chunk in _chunks(files)))
        roles = roles.found_in(scan.sample)
        notation = settle(scan.sample, given)
        apart = {roles.group, roles.time, roles.labels, *roles.drop}
        inputs = [name for name in scan.sample if name not in apart]
        if as_they_are:
            roles = replace(roles, numeric=tuple(inputs))
        encoder = roles.encoder(inputs, notation).fit(scan.sample[inputs])
        if as_they_are and list(encoder.get_feature_names_out()) != inputs:
            raise ValueError(
                "The older codes' settings take plain numbers with no gaps. Fill or remove the "
                "gaps, or leave out --config and --preprocessing."
            )
        return cls(files, scan, roles, notation, encoder)

    def warnings(self) -> list[str]:
        """Give what the user should know about the columns."""
        encoding = encoding_of(self.encoder)
        values = encoding.values(self.scan.sample, self.notation)
        return diagnostics.missing_codes(diagnostics.numbers_by_name(encoding.columns, values))

    def fit(
        self,
        rbm: McRBM,
        states: LatentStates,
        earlier: Checkpoint | None,
        save: Callable[[Checkpoint], None],
    ) -> RecordingModel:
        """Train, or go on from a checkpoint, and find the states. `save` is given checkpoints."""
        arguments = rbm.get_params()
        resources = {name: arguments.pop(name) for name in _RESOURCES}
        digest, annotator = hashlib.sha256(repr(arguments).encode()), _Annotator(self)

        def blocks() -> Iterator[tuple[np.ndarray]]:
            encoding = encoding_of(self.encoder)
            for name, chunk in _chunks(self.files):
                annotator.add(name, chunk)
                X = encoding.expand(encoding.values(chunk, self.notation))
                digest.update(X.tobytes())
                yield (X,)

        with stacked(blocks(), not self.scan.is_whole) as (X,):
            known = annotator.finished()
            if earlier is not None:
                if earlier.digest != digest.hexdigest():
                    raise ValueError(
                        "The checkpoint is of other rows or other options. Repeat the first "
                        "command with --resume, or leave --resume out to start again."
                    )
                rbm = earlier.rbm.set_params(**resources)
            _train(rbm, X, digest.hexdigest(), save)
            step = max(_VALUES_AT_ONCE // X.shape[1], 1)
            pieces = (read(X, slice(start, start + step)) for start in range(0, len(X), step))
            on = np.concatenate([rbm.transform(piece) >= states.threshold for piece in pieces])
            summary = summarise(states.fit(on).predict(on), X, known)
            chosen = np.random.default_rng(0).choice(
                len(X), min(len(X), _N_EXAMPLES), replace=False
            )
            examples = read(X, np.sort(chosen))
        rbm.set_params(verbose=False, n_jobs=None, memory="auto")
        return RecordingModel(self.encoder, rbm, states, list(self.files), summary, examples)


def _chunks(
    files: Files,
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each file's chunks, with its name. All must have the first one's columns."""
    columns = None
    for name, chunks in files.items():
        for chunk in chunks():
            columns = chunk.columns if columns is None else columns
            if len(odd := columns.symmetric_difference(chunk.columns)):
                raise ValueError(
                    f"{name} and {next(iter(files))} differ in the column {quoted(odd[0])}. Give "
                    "files with the same columns."
                )
            yield name, chunk[columns]


def _train(rbm: McRBM, X: np.ndarray, digest: str, save: Callable[[Checkpoint], None]) -> None:
    saved_at = -np.inf
    with training(rbm, X, resume=True) as run:
        try:
            for _ in run.epochs():
                if monotonic() > saved_at + _SECONDS_TO_LOSE:
                    save(Checkpoint(run.commit(), digest))
                    saved_at = monotonic()
        except KeyboardInterrupt:
            if run.n_done:
                save(Checkpoint(run.commit(), digest))
            raise
        run.commit()


class _Annotator:
    """Collects each row's group, time and label, chunk by chunk."""

    def __init__(self, recordings: Recordings) -> None:
        self.recordings = recordings
        self.names: dict[str, dict[str, int]] = {"groups": {}, "labels": {}}
        self.parts: dict[str, list[np.ndarray]] = {"groups": [], "labels": [], "time": []}

    def add(self, file: str, chunk: pd.DataFrame) -> None:
        roles, notation = self.recordings.roles, self.recordings.notation
        groups = np.full(len(chunk), file, object)
        if roles.group is not None:
            own = groups_of(chunk[roles.group], notation)
            groups = own if len(self.recordings.files) == 1 else groups + ": " + own
        self._number("groups", groups)
        if roles.time is not None:
            self.parts["time"].append(times_of(chunk[roles.time], notation))
        if roles.labels is not None:
            self._number("labels", labels(chunk[roles.labels], notation).fillna("(none)"))
            if len(self.names["labels"]) > MOST_LABELS:
                raise ValueError(
                    f"{quoted(roles.labels)} has over {MOST_LABELS} values, which is the limit for "
                    "--labels. Name a column of stages or classes."
                )

    def _number(self, kind: str, text: Any) -> None:
        codes, distinct = pd.factorize(text)
        known = self.names[kind]
        numbers = [known.setdefault(name, len(known)) for name in distinct]
        self.parts[kind].append(np.array(numbers)[codes])

    def finished(self) -> Annotations:
        joined = {kind: np.concatenate(own) for kind, own in self.parts.items() if own}
        known = Annotations(joined["groups"], list(self.names["groups"]), joined.get("time"))
        if "labels" not in joined:
            return known
        names, places = np.unique(list(self.names["labels"]), return_inverse=True)
        return replace(known, labels=places[joined["labels"]], label_names=tuple(names.tolist()))
