"""The work of ``phimap monitor``: each row's score, and the episodes of alarms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phimap.mcrbm.monitoring.monitor import Monitor, default_estimator, watch
from phimap.mcrbm.states.sequences import Succession
from phimap.tables.encoder import encoding_of
from phimap.tables.given import beside
from phimap.tables.names import counted
from phimap.tables.options import Notation
from phimap.workflows.recordings.annotations import Annotations
from phimap.workflows.recordings.model import RecordingModel, rows_of

Chunks = Callable[[], Iterable[pd.DataFrame]]

_QUIET_ROWS = 5  # Fewer between two alarms do not end an episode.


def monitor_of(model: Any, false_alarm_rate: float) -> Monitor:
    """Fit one on the training rows that a model has kept."""
    if not isinstance(model, RecordingModel):
        raise ValueError("This needs a model of normal running. Make one with phimap fit-rbm.")
    resources = {name: getattr(model.rbm, name) for name in ("device", "n_jobs", "memory")}
    X, runs = model._runs or (model._examples, None)
    lags = 0 if runs is None else "auto"
    return Monitor(default_estimator(**resources), lags, false_alarm_rate).fit(X, groups=runs)


@dataclass(frozen=True)
class Watched:
    """What a monitor says of each row of a table."""

    scores: np.ndarray  # high for an unusual row
    p_values: np.ndarray
    blamed: np.ndarray  # (rows, 3)  places among the names
    limit: float
    names: tuple[str, ...]
    known: Annotations
    lines: np.ndarray  # each row's number in its file

    @classmethod
    def of(
        cls, model: RecordingModel, monitor: Monitor, chunks: Chunks, notation: Notation
    ) -> "Watched":
        """Pass over the table. Its features wait in a temporary file."""
        encoding, lines = encoding_of(model.encoder), []

        def noted() -> Iterator[tuple[str, pd.DataFrame]]:
            for chunk in chunks():
                lines.append(chunk.index.to_numpy())
                yield "", chunk

        with rows_of(model, noted(), notation, on_disk=True, roles=["group", "time"]) as rows:
            known = rows.known
            scores, *others = watch(monitor, rows.X, known.groups, known.time, encoding.owners)
        p_values, blamed = others
        return cls(
            -scores,
            p_values,
            blamed,
            -monitor.offset_,
            encoding.names,
            known,
            np.concatenate(lines),
        )

    def tables(self, chunks: Chunks) -> Iterator[pd.DataFrame]:
        """Pass over it again, and yield its rows beside their results."""
        end = 0
        for chunk in chunks():
            part = slice(end, end := end + len(chunk))
            scores, names = self.scores[part], np.array(self.names)[self.blamed[part]]
            said = pd.DataFrame(names, dtype="string").reindex(columns=range(3)).astype("string")
            said.columns = pd.Index(["blame_1", "blame_2", "blame_3"])
            said.insert(0, "alarm", pd.array(scores > self.limit, "Int8"))
            said.insert(0, "p_value", self.p_values[part])
            said.insert(0, "anomaly_score", scores)
            said.loc[np.isnan(scores)] = None
            yield beside(chunk, said)

    def episodes(self) -> list[np.ndarray]:
        """Give the rows that raised the alarms of each episode, in the order of groups and time."""
        order = Succession.of(len(self.scores), self.known.groups, self.known.time)
        places = np.flatnonzero(self.scores[order.rows] > self.limit)
        is_new = np.diff(np.cumsum(~order.follows)[places]) > 0
        starts = np.flatnonzero(is_new | (np.diff(places) > _QUIET_ROWS)) + 1
        return np.split(order.rows[places], starts) if len(places) else []

    def when(self, row: int) -> str:
        """Say where a row lies: its number in the file, and any time and group."""
        time, group = self.known.time, self.known.group_names[self.known.groups[row]]
        words = f"row {self.lines[row]}"
        if time is not None:
            is_date = time.dtype.kind == "M"
            words += f", at {pd.Timestamp(time[row]) if is_date else format(time[row], '.12g')}"
        return words + f", in {group}" * bool(group)

    def verdict(self) -> str:
        """Say how many alarms there were, in how many episodes, and when the first came."""
        n_rows, episodes = int(np.isfinite(self.scores).sum()), self.episodes()
        if not episodes:
            return f"No alarm in {counted(n_rows, 'row')}."
        starts, time = np.array([each[0] for each in episodes]), self.known.time
        is_dated = time is not None and time.dtype.kind == "M"
        first = starts[np.argmin(np.asarray(time)[starts])] if is_dated else starts[0]
        return (
            f"{counted(sum(map(len, episodes)), 'alarm')} in {counted(n_rows, 'row')}, in "
            f"{counted(len(episodes), 'episode')}. The first came in {self.when(first)}."
        )
