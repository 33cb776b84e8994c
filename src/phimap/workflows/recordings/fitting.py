"""From recordings to an mcRBM and its states."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.mcrbm.estimator import McRBM, training
from phimap.mcrbm.monitoring.monitor import MOST_ROWS
from phimap.mcrbm.states.base import Labels
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import MarkovStates
from phimap.mcrbm.states.sequences import Succession
from phimap.mcrbm.training import batches, settings
from phimap.tables import diagnostics
from phimap.tables.columns import Column, Quantity
from phimap.tables.encoder import TableEncoder, encoding_of, with_encoding
from phimap.tables.inference import kind_of
from phimap.tables.names import find_column, listed, match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import Roles, groups_of
from phimap.tables.scan import Scan
from phimap.workflows.recordings import screening
from phimap.workflows.recordings.annotations import Annotations, Annotator
from phimap.workflows.recordings.encoded import Encoded, encoded
from phimap.workflows.recordings.model import RecordingModel
from phimap.workflows.recordings.scaling import GroupScaling
from phimap.workflows.recordings.signals import Signals
from phimap.workflows.recordings.stages import StageSummary, summarise_stages
from phimap.workflows.recordings.summary import StateSummary, summarise

Files = Mapping[str, Callable[[], Iterable[pd.DataFrame]]]  # each name with its chunks

_SECONDS_TO_LOSE = 10  # between checkpoints
_N_EXAMPLES = 2000
_VALUES_AT_ONCE, _VALUES_TO_MONITOR = 2**20, 2**17
_RESOURCES = ("device", "n_jobs", "memory", "verbose")


class Checkpoint(NamedTuple):
    """A model part-way through its training, and a digest of its rows and arguments."""

    rbm: McRBM
    digest: str | None  # None if it cannot be checked


@dataclass(frozen=True)
class Recordings:
    """Files that have been read once and understood."""

    files: Files
    scan: Scan
    roles: Roles
    notation: Notation
    encoder: TableEncoder
    left_out: dict[str, str] = field(default_factory=dict)  # each column with the reason
    notes: tuple[str, ...] = ()
    signals: Signals | None = None  # if the files are tables of their epochs

    @classmethod
    def of(
        cls,
        files: Files,
        roles: Roles,
        given: Notation,
        as_they_are: bool,
    ) -> "Recordings":
        """Pass over the files. The older codes take every column, `as_they_are`."""
        scan = Scan.of(lambda: (chunk for _, chunk in _chunks(files, roles.labels)))
        roles = roles.found_in(scan.sample)
        notation = settle(scan.sample, given)
        apart = {roles.group, roles.time, roles.labels, *roles.drop}
        inputs = [name for name in scan.sample if name not in apart]
        if as_they_are:
            roles = replace(roles, numeric=tuple(inputs))
        encoder = roles.encoder(inputs, notation).fit(_with_values(scan.sample[inputs], inputs))
        if as_they_are and list(encoder.get_feature_names_out()) != inputs:
            raise ValueError(
                "The older codes' settings take plain numbers with no gaps. Fill or remove the "
                "gaps, or leave out --config and --preprocessing."
            )
        return cls(files, scan, roles, notation, encoder)

    def _first_rows(self) -> list[tuple[Column, np.ndarray, np.ndarray]]:
        """Give each input with its values in the first chunk, and their steps."""
        chunk = (
            self.scan.sample
            if self.scan.is_whole
            else next(_chunks(self.files, self.roles.labels))[1]
        )
        encoding, group = encoding_of(self.encoder), self.roles.group
        values = encoding.values(chunk := _with_values(chunk, encoding.names), self.notation)
        groups = np.zeros(len(chunk)) if group is None else groups_of(chunk[group], self.notation)
        steps = screening.steps_of(values, groups)
        return list(zip(encoding.columns, values.T, steps.T, strict=True))

    def _encoded_as(self, inputs: list[str], roles: Roles, notation: Notation) -> "Recordings":
        encoder = roles.encoder(inputs, notation).fit(
            _with_values(self.scan.sample[inputs], inputs)
        )
        # The mcRBM takes gaps as they are, so a number needs no feature that marks them.
        encoding = encoding_of(encoder)
        columns = [replace(c, n_gaps=0) if isinstance(c, Quantity) else c for c in encoding.columns]
        encoder = with_encoding(encoder, replace(encoding, columns=columns))
        return replace(self, encoder=encoder, notation=notation)

    def _codes_for_gaps(self) -> dict[int, list[str]]:
        encoding = encoding_of(self.encoder)
        values = encoding.values(_with_values(self.scan.sample, encoding.names), self.notation)
        return diagnostics.codes_for_gaps(diagnostics.numbers_by_name(encoding.columns, values))

    def screened(self, keeps_constants: bool) -> "Recordings":
        """Leave out what is no measurement, and take a code that several columns share for a gap.

        A column that is named as numeric or categorical stays as it is. A constant one may be kept,
        so that a change in it shows.
        """
        first, named = self._first_rows(), self.roles.numeric + self.roles.categorical
        reasons = {c.name: screening.reason_to_leave_out(c, *others) for c, *others in first}
        left_out = {name: why for name, why in reasons.items() if why and name not in named}
        left_out = left_out if len(left_out) < len(first) else {}
        summary, cells = self.encoder.summary_, self.scan.sample
        constants = [
            n for n, how in summary.items() if how == "left out: constant" and keeps_constants
        ]
        numeric = [name for name in constants if kind_of(cells[name], self.notation) == "number"]
        roles = replace(self.roles, numeric=(*self.roles.numeric, *numeric))
        found = self._codes_for_gaps().items()
        codes = {code: own for code, own in found if len(own) > 1 and not set(own) & set(named)}
        notation = self.notation.otherwise(Notation(tuple(map(str, codes))))
        notes = tuple(
            f"{code} is taken for a gap, as it stands far from the other values of {listed(own)}. "
            "If it is a real value, name one of them with --numeric."
            for code, own in codes.items()
        )
        own = self._encoded_as([name for name in summary if name not in left_out], roles, notation)
        return replace(own, left_out=left_out, notes=notes)

    @property
    def summary(self) -> dict[str, str]:
        """What is done with each column, in words."""
        left_out = {name: f"left out: {why}" for name, why in self.left_out.items()}
        return left_out | self.encoder.summary_

    def warnings(self) -> list[str]:
        """Give what the user should know about the columns."""
        found = [*self.notes, *diagnostics.warnings_of_codes(self._codes_for_gaps())]
        clocks = [name for name, why in self.left_out.items() if why == screening.CLOCK]
        if clocks and self.roles.time is None:
            found.append(
                f"To have breaks in the recording respected, give --time with one of "
                f"{listed(clocks)}."
            )
        if self.roles.labels is None:
            named = self.roles.numeric + self.roles.categorical
            unnamed = (each for each in self._first_rows() if each[0].name not in named)
            found += filter(None, (screening.likely_label(*each) for each in unnamed))
        return found

    def fit(
        self,
        rbm: McRBM,
        states: LatentStates | MarkovStates,
        earlier: Checkpoint | None,
        save: Callable[[Checkpoint], None],
        *,
        log: bool = False,
        rescale: bool = False,
    ) -> RecordingModel:
        """Train, or go on from a checkpoint, and find the states. `save` is given checkpoints."""
        arguments = rbm.get_params()
        resources = {name: arguments.pop(name) for name in _RESOURCES}
        digest = hashlib.sha256(repr(arguments).encode())
        annotator = Annotator(self.roles, self.notation)

        encoding, on_disk, scaling = encoding_of(self.encoder), not self.scan.is_whole, None
        parse = partial(encoding.values, notation=self.notation)
        if log or rescale:
            scaling = GroupScaling.of(
                encoding, parse(_with_values(self.scan.sample, encoding.names)), log, rescale
            )
        is_named = len(self.files) > 1 or self.roles.group is None
        chunks = ((name * is_named, rows) for name, rows in _chunks(self.files, self.roles.labels))
        with (
            encoded(chunks, parse, encoding, annotator, scaling, on_disk) as rows,
            _usable(rows, on_disk) as (X,),
        ):
            known = rows.known.only(rows.usable)
            for piece in rows.pieces():
                digest.update(piece.tobytes())
            # What would be refused after training is refused now.
            order = Succession.of(len(X), known.groups, known.time)
            order = order.stretches(
                min(MOST_ROWS, _VALUES_TO_MONITOR // X.shape[1]), np.random.default_rng(0)
            )
            runs = read(X, order.rows), np.cumsum(~order.follows, dtype=np.int32)
            if isinstance(states, MarkovStates) and states.n_states > len(X):
                raise ValueError(f"There are only {len(X)} rows. Ask --markov for fewer states.")
            if earlier is not None:
                if earlier.digest not in (digest.hexdigest(), None):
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
            summary, stages = self._found(states, rbm, X, known)
            chosen = np.random.default_rng(0).choice(
                len(X), min(len(X), _N_EXAMPLES), replace=False
            )
            examples = read(X, np.sort(chosen))
        rbm.set_params(verbose=False, n_jobs=None, memory="auto")
        roles = {"group": self.roles.group, "time": self.roles.time}
        sequence = {role: name for role, name in roles.items() if name is not None}
        sources = list(self.files)
        return RecordingModel(
            self.encoder,
            rbm,
            states,
            sources,
            summary,
            examples,
            sequence,
            rows.scaling,
            self.signals,
            stages,
            None if self.signals else runs,
        )

    def _found(
        self, states: LatentStates | MarkovStates, rbm: McRBM, X: np.ndarray, known: Annotations
    ) -> tuple[StateSummary, StageSummary | None]:
        """Fit the states and any model of the labels, and sum up what they make of the rows."""
        step = max(_VALUES_AT_ONCE // X.shape[1], 1)
        pieces = (rbm.transform(read(X, slice(i, i + step))) for i in range(0, len(X), step))
        y: Any = None if known.labels is None else Labels(np.array(known.label_names), known.labels)
        if isinstance(states, LatentStates):
            on = np.concatenate([piece >= states.threshold for piece in pieces])
            return summarise(states.fit(on, y).predict(on), X, known), None
        blocks = ((piece.astype(np.float32),) for piece in pieces)
        with stacked(blocks, not self.scan.is_whole) as (codes,):
            states.fit(codes, y, known.groups, known.time)
            found = states.predict(codes, known.groups, known.time)
            return summarise(found, X, known), y and summarise_stages(codes, found, X, known)


def _with_values(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Leave out the rows that are all gaps, since they will not be trained on."""
    return some if len(some := cells.dropna(how="all", subset=names)) else cells


def _usable(rows: Encoded, on_disk: bool) -> Any:
    """Give a context that holds the features of the rows to train on."""
    if not rows.usable.any():
        raise ValueError("Every row is flat, clipped or missing. Check the columns or channels.")
    rows.warn_of_unusable()
    return nullcontext([rows.X]) if rows.usable.all() else stacked(zip(rows.pieces()), on_disk)


def _chunks(files: Files, labels: str | None) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each file's chunks, with its name. All have the same columns, but for the labels'."""
    columns, has_labels = None, labels is None
    for name, chunks in files.items():
        for chunk in chunks():
            if labels is not None:
                found = match_column(labels, list(chunk))
                has_labels |= found is not None
                chunk = (
                    chunk.rename(columns={found: labels})
                    if found
                    else chunk.assign(**{labels: None})
                )
            columns = chunk.columns if columns is None else columns
            if len(odd := columns.symmetric_difference(chunk.columns)):
                raise ValueError(
                    f"{name} and {next(iter(files))} differ in the column {quoted(odd[0])}. Give "
                    "files with the same columns."
                )
            yield name, chunk[columns]
    if not has_labels:
        find_column(str(labels), chunk.drop(columns=labels))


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
