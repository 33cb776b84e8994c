"""A scorer's stages: which recording a file of them is for, and which epochs they cover."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import edfio
import numpy as np
import pandas as pd

from phimap.data.atomic import replacing
from phimap.tables.names import find_columns, listed, match_column
from phimap.tables.options import ReadOptions
from phimap.tables.parsing.cells import labels, refuse
from phimap.tables.parsing.notation import settle
from phimap.tables.parsing.numbers import numbers
from phimap.tables.readers.files import read_chunks
from phimap.workflows.recordings.edf import UNKNOWN_DATE, Edf, is_edf
from phimap.workflows.recordings.signals import ONSET, TIME

STAGE, DURATION, FILE = "stage", "duration", "file"
_PREFIX = "(?i)^sleep[ _]stage[ _]"  # of EDF+'s standard texts
_SELDOM = 0.15


def with_stages(
    tables: Mapping[str, pd.DataFrame], paths: Sequence[Path], seconds: float, options: ReadOptions
) -> dict[str, pd.DataFrame]:
    """Give the tables of epochs, with a column of stages in those that some scores are for."""
    out, sources = dict(tables), dict[str, Path]()
    for path in paths:
        scores = _from_edf(path) if is_edf(path) else _from_table(path, seconds, options)
        for said, own in scores.groupby(scores.get(FILE, np.full(len(scores), path.name))):
            name = recording_for(str(said), list(tables))
            if sources.setdefault(name, path) != path:
                raise ValueError(f"{sources[name]} and {path} both score {name}. Give one of them.")
            out[name] = tables[name].assign(
                **{STAGE: _at(own, tables[name][ONSET].to_numpy() + seconds / 2)}
            )
            if out[name][STAGE].isna().all():
                raise ValueError(
                    f"{path.name} scores no epoch of {name}. Its onsets must be seconds from the "
                    "recording's start, and its stages filled in."
                )
    return out


def recording_for(name: str, recordings: list[str]) -> str:
    """Find the recording whose name a file's name holds, as mouse1_scored.csv holds mouse1."""

    def stem(name: str) -> str:
        return Path(name.lower().removesuffix(".gz")).stem.removesuffix("-psg")

    def holds(own: str) -> bool:
        # Sleep-EDF's names end in 0 for the signals, and in the scorer's letter for the stages.
        pattern = re.sub("(?<=[a-z])0$", "[a-z0]", re.escape(own))
        return bool(re.search(f"(?<![a-z0-9]){pattern}(?![a-z0-9])", stem(name)))

    found = [name] if name in recordings else [each for each in recordings if holds(stem(each))]
    found = [each for each in found if not any(stem(each) in stem(o) != stem(each) for o in found)]
    if not found and len(recordings) == 1 and not re.search("[0-9]", stem(name)):
        found = recordings
    if len(found) != 1:
        raise ValueError(
            f"It is in doubt which of {listed(found or recordings)} the scores of {name} are for. "
            "Give their file its recording's name, or a column 'file' that has that name."
        )
    return found[0]


def _from_edf(path: Path) -> pd.DataFrame:
    edf = Edf.open(path)
    found = pd.DataFrame(
        edf.records(0, edf.n_records).annotations, columns=[ONSET, DURATION, STAGE]
    )
    found = found[found[DURATION].astype(float) > 0]  # the others are events
    if not len(found):
        raise ValueError(f"{path.name} has no annotations that last. Give a file of stages.")
    if (is_stage := found[STAGE].str.contains(_PREFIX)).any():
        found = found[is_stage]
    return found


def _from_table(path: Path, seconds: float, options: ReadOptions) -> pd.DataFrame:
    cells = pd.concat(read_chunks(path, options))
    onset, stage = find_columns([ONSET, STAGE], cells)
    duration, file = (match_column(name, list(cells)) for name in (DURATION, FILE))
    notation = settle(cells[list(filter(None, [onset, duration]))], options.notation)
    found = pd.DataFrame({STAGE: labels(cells[stage], notation)})
    for name, column in (ONSET, onset), (DURATION, duration):
        if column is not None:
            found[name] = numbers(cells[column], notation)
            refuse(
                cells[column], ~(found[name].to_numpy() >= 0), "but it must be seconds. Correct it."
            )
    if file is not None:
        found[FILE] = labels(cells[file], notation).fillna(path.name)
    found = found.sort_values(ONSET, kind="stable")
    if duration is None:
        each = found.groupby(found.get(FILE, np.zeros(len(found))))
        found[DURATION] = pd.concat(_durations(own, seconds) for _, own in each)
    return found


def _durations(scores: pd.DataFrame, seconds: float) -> pd.Series:
    """Tell a list of changes, where a stage seldom follows itself, from one of single epochs."""
    gaps = -scores[ONSET].diff(-1).round(3)
    if len(scores) > 1 and scores[STAGE].eq(scores[STAGE].shift()).mean() < _SELDOM:
        return gaps.fillna(np.inf)
    is_regular = (gaps == gaps.median()).mean() > 0.5
    return pd.Series(gaps.median() if is_regular else seconds, scores.index)


def _at(scores: pd.DataFrame, times: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Give the stage at some times. A question mark is no stage."""
    onsets, durations = (scores[name].to_numpy(float) for name in (ONSET, DURATION))
    stages = scores[STAGE].astype("string").str.replace(_PREFIX, "", regex=True)
    places = np.searchsorted(onsets, times, "right") - 1
    places[times >= (onsets + durations)[places]] = -1
    return stages.mask(stages == "?").array.take(places, allow_fill=True)


def write_annotations(epochs: pd.DataFrame, seconds: float, path: Path) -> None:
    """Write each bout of one recording's labels, or else of its states, as an EDF+ annotation."""
    text = epochs["label"] if "label" in epochs else "state " + epochs["state"].astype("string")
    text = text.astype("string").fillna("").astype(object)
    bouts = epochs.assign(text=text).groupby((text != text.shift()).cumsum())
    found = bouts.agg(onset=(ONSET, "first"), n=(ONSET, "size"), text=("text", "first"))
    start = pd.Timestamp(epochs[TIME].iloc[0])
    edf = edfio.Edf(
        [],
        recording=edfio.Recording(startdate=None if start.date() == UNKNOWN_DATE else start.date()),
        starttime=start.time(),
        annotations=[
            edfio.EdfAnnotation(t, n * seconds, text) for t, n, text in found.to_numpy() if text
        ],
    )
    with replacing(path) as temporary:
        edf.write(temporary)
