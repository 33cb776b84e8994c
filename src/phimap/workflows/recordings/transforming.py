"""The command ``phimap transform``: from a model and some files to the frames that it writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.engine import Engine
from phimap.data.sources import read
from phimap.mcrbm.states.latent import LatentStates
from phimap.tables.given import beside
from phimap.tables.names import find_column, match_column
from phimap.tables.options import ReadOptions
from phimap.tables.readers.files import read_chunks
from phimap.workflows.applying import code_names, expecting, transformer
from phimap.workflows.recordings.applying import states_of, worth_scoring
from phimap.workflows.recordings.edf import is_edf
from phimap.workflows.recordings.files import by_name, epochs_of
from phimap.workflows.recordings.model import (
    RecordingModel,
    codes_of,
    rows_of,
    sequence_columns,
    signals_of,
)
from phimap.workflows.recordings.scores import DURATION, FILE, STAGE
from phimap.workflows.recordings.signals import ONSET, TIME


@dataclass(frozen=True)
class Request:
    """What is to be written."""

    reading: ReadOptions
    keep: tuple[str, ...]
    states: bool
    to_score: int | None
    legacy: bool
    is_older: bool  # whether the model is an older code's, which scales by all of a file's rows


def transformed(model: Any, paths: Sequence[Path], request: Request) -> Iterator[pd.DataFrame]:
    """Yield the frames. With several files, a first column says which one each row is from."""
    named, signals = by_name(paths), signals_of(model)
    if is_edf(paths[0]):
        if signals is None:
            raise ValueError("This model was fitted on a table, and not on signals. Give a table.")
        chunks: Any = epochs_of(named, signals, Engine.of(model.rbm))[1].items()
        own = [ONSET, TIME]
    else:
        sequence = list(sequence_columns(model).values())
        options = expecting(model, request.reading)
        also = [*request.keep, *sequence]
        chunks = (
            (n, rows) for n, path in named.items() for rows in read_chunks(path, options, also)
        )
        own = sequence if request.to_score else []

    def kept(file: str, rows: pd.DataFrame) -> pd.DataFrame:
        names = [match_column(n, list(rows)) for n in own] + [
            find_column(n, rows) for n in request.keep
        ]
        frame = rows[list(dict.fromkeys(filter(None, names)))].copy()
        if len(paths) > 1 or (request.to_score and is_edf(paths[0])):
            frame = beside(pd.DataFrame({FILE: file}, frame.index), frame)
        return frame

    if isinstance(model, RecordingModel):
        return _of_recordings(model, chunks, kept, request, is_edf(paths[0]))
    if request.to_score:
        raise ValueError("--to-score needs a model from phimap fit-rbm. Make one.")
    return _of_any_model(model, chunks, kept, request)


def _of_recordings(
    model: RecordingModel, chunks: Any, kept: Any, request: Request, are_signals: bool
) -> Iterator[pd.DataFrame]:
    frames: list[pd.DataFrame] = []

    def noted() -> Iterator[tuple[str, pd.DataFrame]]:
        for file, rows in chunks:
            frames.append(kept(file, rows))
            yield file, rows

    with rows_of(model, noted(), request.reading.notation, on_disk=True) as rows:
        sizes = list(map(len, frames))
        rows.warn_of_unusable()
        if request.to_score:
            chosen = pd.concat(frames).iloc[worth_scoring(model, rows, request.to_score)]
            signals = signals_of(model)
            where = (
                {DURATION: signals.seconds} if signals and are_signals else {"row": chosen.index}
            )
            yield beside(chosen, pd.DataFrame(where | {STAGE: ""}, chosen.index))
        elif request.states:
            for frame, found in zip(frames, states_of(model, rows, sizes), strict=True):
                yield beside(frame, found)
        else:
            for frame, part in zip(frames, pairwise(np.cumsum([0, *sizes])), strict=True):
                codes = codes_of(model, read(rows.X, slice(*part)))
                yield beside(frame, pd.DataFrame(codes, columns=code_names(model.rbm)))


def _of_any_model(model: Any, chunks: Any, kept: Any, request: Request) -> Iterator[pd.DataFrame]:
    encode = transformer(model, request.reading.notation, request.legacy)
    if request.is_older or request.states:  # a row's result depends on the file's other rows
        files: dict[str, list[pd.DataFrame]] = {}
        for file, rows in chunks:
            files.setdefault(file, []).append(rows)
        chunks = ((file, pd.concat(own)) for file, own in files.items())
    for file, rows in chunks:
        copied = [find_column(name, rows) for name in request.keep]
        by_position = getattr(model, "n_features_in_", None) == rows.shape[1] - len(copied)
        codes = encode(rows.drop(columns=copied) if by_position else rows)
        if request.states:
            on = codes.to_numpy()
            codes = {"state": LatentStates(min_count=1).fit(on).predict(on)}
        yield beside(kept(file, rows), codes)
