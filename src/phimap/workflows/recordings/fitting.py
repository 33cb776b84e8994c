"""From recordings to an mcRBM and its states."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.mcrbm.estimator import McRBM, training
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import MarkovStates
from phimap.mcrbm.states.sequences import Succession
from phimap.mcrbm.training import batches, settings
from phimap.tables import diagnostics
from phimap.tables.columns import Column
from phimap.tables.encoder import TableEncoder, encoding_of
from phimap.tables.names import listed, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import Roles, groups_of
from phimap.tables.scan import Scan
from phimap.workflows.recordings import screening
from phimap.workflows.recordings.annotations import Annotations, Annotator
from phimap.workflows.recordings.model import RecordingModel
from phimap.workflows.recordings.summary import summarise

Files = Mapping[str, Callable[[], Iterable[pd.DataFrame]]]  # each name with its chunks

_SECONDS_TO_LOSE = 10  # between checkpoints
_N_EXAMPLES = 2000
_VALUES_AT_ONCE = 2**20
_DEFAULTS = ("recipe", "n_leapfrog_steps")
_RESOURCES = ("device", "n_jobs", "memory", "verbose")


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
    clocks: tuple[str, ...] = ()  # columns that are left out, as they count or time the rows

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

    def _first_rows(self) -> list[tuple[Column, np.ndarray, np.ndarray]]:
        """Give each input with its values in the first chunk, and their steps."""
        chunk = self.scan.sample if self.scan.is_whole else next(_chunks(self.files))[1]
        encoding, group = encoding_of(self.encoder), self.roles.group
        values = encoding.values(chunk, self.notation)
        groups = np.zeros(len(chunk)) if group is None else groups_of(chunk[group], self.notation)
        steps = screening.steps_of(values, groups)
        return list(zip(encoding.columns, values.T, steps.T, strict=True))

    def without_clocks(self) -> "Recordings":
        """Leave out counters and clocks, unless they are named as numeric or are all there is."""
        first, named = self._first_rows(), self.roles.numeric
        clocks = [c.name for c, _, steps in first if screening.ticks(c, steps)]
        clocks = [name for name in clocks if name not in named]
        if not 0 < len(clocks) < len(first):
            return self
        inputs = [name for name in self.encoder.summary_ if name not in clocks]
        encoder = self.roles.encoder(inputs, self.notation).fit(self.scan.sample[inputs])
        return replace(self, encoder=encoder, clocks=tuple(clocks))

    @property
    def summary(self) -> dict[str, str]:
        """What is done with each column, in words."""
        reason = "left out: a counter or a clock"
        return dict.fromkeys(self.clocks, reason) | self.encoder.summary_

    def warnings(self) -> list[str]:
        """Give what the user should know about the columns."""
        encoding, named = encoding_of(self.encoder), self.roles.numeric + self.roles.categorical
        values = encoding.values(self.scan.sample, self.notation)
        found = diagnostics.missing_codes(diagnostics.numbers_by_name(encoding.columns, values))
        if self.clocks and self.roles.time is None:
            found.append(
                f"To have breaks in the recording respected, give --time with one of "
                f"{listed(list(self.clocks))}."
            )
        if self.roles.labels is None:
            unnamed = (each for each in self._first_rows() if each[0].name not in named)
            found += filter(None, (screening.likely_label(*each) for each in unnamed))
        return found

    def fit(
        self,
        rbm: McRBM,
        states: LatentStates | MarkovStates,
        earlier: Checkpoint | None,
        save: Callable[[Checkpoint], None],
    ) -> RecordingModel:
        """Train, or go on from a checkpoint, and find the states. `save` is given checkpoints."""
        arguments = rbm.get_params()
        resources = {name: arguments.pop(name) for name in _RESOURCES}
        if earlier is not None:  # which may be from a release with other defaults
            arguments |= {n: getattr(earlier.rbm, n) for n in _DEFAULTS if arguments[n] == "auto"}
        digest = hashlib.sha256(repr(arguments).encode())
        annotator = Annotator(self.roles, self.notation, len(self.files))

        def blocks() -> Iterator[tuple[np.ndarray]]:
            encoding = encoding_of(self.encoder)
            for name, chunk in _chunks(self.files):
                annotator.add(name, chunk)
                X = encoding.expand(encoding.values(chunk, self.notation))
                digest.update(X.tobytes())
                yield (X,)

        with stacked(blocks(), not self.scan.is_whole) as (X,):
            known = annotator.finished()
            # What would be refused after training is refused now.
            Succession.of(len(X), known.groups, known.time)
            if isinstance(states, MarkovStates) and states.n_states > len(X):
                raise ValueError(f"There are only {len(X)} rows. Ask --markov for fewer states.")
            if earlier is not None:
                if earlier.digest != digest.hexdigest():
                    raise ValueError(
                        "The checkpoint is of other rows or other options. Repeat the first "
                        "command with --resume, or leave --resume out to start again."
                    )
                rbm = earlier.rbm.set_params(**resources)
            elif isinstance(states, LatentStates) and rbm.n_mean_units == "auto":
                # Each unit may double the patterns, and each pattern is a state.
                D = settings.preprocessing_for(rbm, batches.sample_of(X)).forward.shape[1]
                rbm.set_params(n_mean_units=settings.few_mean_units(len(X), D))
            _train(rbm, X, digest.hexdigest(), save)
            summary = summarise(self._found(states, rbm, X, known), X, known)
            chosen = np.random.default_rng(0).choice(
                len(X), min(len(X), _N_EXAMPLES), replace=False
            )
            examples = read(X, np.sort(chosen))
        rbm.set_params(verbose=False, n_jobs=None, memory="auto")
        roles = {"group": self.roles.group, "time": self.roles.time}
        sequence = {role: name for role, name in roles.items() if name is not None}
        sources = list(self.files)
        return RecordingModel(self.encoder, rbm, states, sources, summary, examples, sequence)

    def _found(
        self, states: LatentStates | MarkovStates, rbm: McRBM, X: np.ndarray, known: Annotations
    ) -> np.ndarray:
        """Fit the states, and give those of the rows."""
        step = max(_VALUES_AT_ONCE // X.shape[1], 1)
        pieces = (rbm.transform(read(X, slice(i, i + step))) for i in range(0, len(X), step))
        if isinstance(states, LatentStates):
            on = np.concatenate([piece >= states.threshold for piece in pieces])
            return states.fit(on).predict(on)
        blocks = ((piece.astype(np.float32),) for piece in pieces)
        with stacked(blocks, not self.scan.is_whole) as (codes,):
            states.fit(codes, groups=known.groups, time=known.time)
            return states.predict(codes, known.groups, known.time)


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
