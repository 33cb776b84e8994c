"""A scorer's stages: which recording a file of them is for, and which epochs they cover."""

import re
import zlib
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from pathlib import Path

import edfio
import numpy as np
import pandas as pd

from phimap.data.atomic import replacing
from phimap.tables.names import listed, match_column
from phimap.tables.options import ReadOptions
from phimap.tables.parsing.cells import labels, refuse
from phimap.tables.parsing.notation import settle
from phimap.tables.parsing.numbers import numbers
from phimap.tables.readers.files import read_chunks
from phimap.workflows.recordings.edf import UNKNOWN_DATE, Edf, is_edf
from phimap.workflows.recordings.signals import ONSET, TIME

STAGE, DURATION, FILE = "stage", "duration", "file"
_PREFIX = "(?i)^sleep[ _]stage[ _]"  # of EDF+'s standard texts
_USUAL_STAGES = (
    r"(?i)[?]?|a?wake|w|[ns]?[0-5]|n?r(em)?|sws|ps|(stage|nrem)[ _]?[1-4]|mt|movement time"
)
_DAY = 86_400
_SELDOM = 0.15
_IDENTIFICATION = slice(88, 168)  # the bytes of a header that say what made the recording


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
            middles = tables[name][ONSET].to_numpy() + seconds / 2
            if is_edf(path):
                middles = middles - _delay(Edf.open(path).start, _start_of(tables[name]))
            out[name] = tables[name].assign(**{STAGE: _at(_without_events(own), middles)})
            if out[name][STAGE].isna().all():
                raise ValueError(
                    f"{path.name} scores no epoch of {name}. Its onsets must be seconds from the "
                    "recording's start, or from its own header's, and its stages filled in."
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


def _start_of(epochs: pd.DataFrame) -> pd.Timestamp:
    return pd.Timestamp(epochs[TIME].iloc[0]) - pd.to_timedelta(epochs[ONSET].iloc[0], "s")


def _delay(scores: datetime, recording: datetime) -> float:
    """Give the seconds from a recording's start to that of a file of its scores."""
    if datetime.combine(UNKNOWN_DATE, time()) in (scores, recording):  # One has no start.
        return 0.0
    delay = (scores - recording).total_seconds()
    if UNKNOWN_DATE in (scores.date(), recording.date()):  # Only the time of day can tell.
        delay = (delay + _DAY / 2) % _DAY - _DAY / 2
    return delay


def _from_edf(path: Path) -> pd.DataFrame:
    found = pd.DataFrame(Edf.open(path).annotations(), columns=[ONSET, DURATION, STAGE])
    found = found[found[DURATION].astype(float) > 0]  # the others are events
    if not len(found):
        raise ValueError(f"{path.name} has no annotations that last. Give a file of stages.")
    if (is_stage := found[STAGE].str.contains(_PREFIX)).any():
        found = found[is_stage]
    return found


def _from_table(path: Path, seconds: float, options: ReadOptions) -> pd.DataFrame:
    cells = pd.concat(read_chunks(path, options))
    names = ONSET, STAGE, DURATION, FILE
    onset, stage, duration, file = (match_column(name, list(cells)) for name in names)
    if onset is None or stage is None:
        raise ValueError(
            f"{path} has no column {STAGE if onset else ONSET!r}. Scores need {ONSET!r}, in "
            f"seconds from the recording's start, and {STAGE!r}. It has {listed(cells)}."
        )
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


def _without_events(scores: pd.DataFrame) -> pd.DataFrame:
    """Sort the scores, and leave out arousals and the like, which happen during a stage.

    A text that mostly begins within another annotation is an event, unless it is a usual name of a
    stage, or the rest is a single background on which all other stages are written.
    """
    scores = scores.sort_values([ONSET, DURATION], ascending=[True, False], kind="stable")
    texts = scores[STAGE].astype("string").fillna("").str.replace(_PREFIX, "", regex=True)
    is_within = scores[ONSET] < (scores[ONSET] + scores[DURATION]).cummax().shift() - 0.5
    is_event = is_within.groupby(texts).transform("mean") > 0.5
    is_event &= ~texts.str.fullmatch(_USUAL_STAGES)
    scores = scores.assign(**{STAGE: texts.mask(texts.isin(["", "?"]))})
    return scores[~is_event] if texts[~is_event].nunique() > 1 else scores


def _at(scores: pd.DataFrame, times: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Give the stage at some times: the one that began last, of those that have not ended."""
    onsets, durations = (scores[name].to_numpy(float) for name in (ONSET, DURATION))
    order, places = np.argsort(times, stable=True), np.full(len(times), -1)
    firsts, ends = (times[order].searchsorted(each) for each in (onsets, onsets + durations))
    for k, (first, end) in enumerate(zip(firsts, ends, strict=True)):
        places[order[first:end]] = k
    return scores[STAGE].array.take(places, allow_fill=True)


def write_annotations(epochs: pd.DataFrame, seconds: float, path: Path) -> None:
    """Write each bout of one recording's labels, or else of its states, as an EDF+ annotation."""
    text = epochs["label"] if "label" in epochs else "state " + epochs["state"].astype("string")
    text = text.astype("string").fillna("").astype(object)
    begins = (text != text.shift()) | ~np.isclose(epochs[ONSET].diff(), seconds)
    bouts = epochs.assign(text=text).groupby(begins.cumsum())
    found = bouts.agg(onset=(ONSET, "first"), n=(ONSET, "size"), text=("text", "first"))
    start = _start_of(epochs)
    date = None if start.date() == UNKNOWN_DATE else start.date()
    edf = edfio.Edf(
        [],
        starttime=start.time(),
        annotations=[
            edfio.EdfAnnotation(t, n * seconds, text) for t, n, text in found.to_numpy() if text
        ],
    )
    mark = _mark(edf.to_bytes()[edf.bytes_in_header_record :])
    edf.recording = edfio.Recording(startdate=date, equipment_code=mark)
    with replacing(path) as temporary:
        # edfio's own `write` loses the error of its last buffer, as on a full disk.
        temporary.write_bytes(edf.to_bytes())


def is_as_written(edf: Edf) -> bool:
    """Say whether a file came from `write_annotations`, and nobody has changed its stages since."""
    if edf.has_signals:
        return False
    return _mark(edf.path.read_bytes()[len(edf.header) :]).encode() in edf.header[_IDENTIFICATION]


def _mark(records: bytes) -> str:
    return f"phimap-{zlib.crc32(records):08x}"
