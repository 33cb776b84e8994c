"""What a table's model keeps of its own fit, for the scores that it prints and for its report."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phimap.gp import reporting
from phimap.tables.encoding import Encoding
from phimap.workflows.supervised.groups import Calendars
from phimap.workflows.supervised.scores import Scores
from phimap.workflows.supervised.series import Series
from phimap.workflows.supervised.support import Support


class Earlier(NamedTuple):
    """The model that was scored, where that of all the rows is tuned afresh."""

    encoding: Encoding
    rbm: Any
    gp: Any
    in_time: bool  # whether it was scored on the latest rows


@dataclass(frozen=True)
class HeldOut:
    """Rows that the GP had not yet seen when it was scored, kept for the report."""

    values: np.ndarray  # (n, columns)  as the encoder parses them
    y: np.ndarray  # (n,)
    weights: np.ndarray  # (n,)
    snapshot: reporting.Snapshot | Earlier  # the GP before it saw them
    scores: Scores
    group: str | None  # the columns whose groups were held out whole
    about: dict[str, np.ndarray]  # what else is known of them, by a GP's keywords
    rows: list[str] | None  # their numbers in the table


class Example(NamedTuple):
    """One of many series, to be drawn."""

    group: int  # its place in the `Calendars`
    record: np.ndarray  # as in `Series`
    forecast: np.ndarray


class BySeries(NamedTuple):
    """How each of many series fared in a forecast of its latest rows."""

    ratios: np.ndarray  # of its mean absolute error to that of its own baseline
    largest: list[Example]
    worst: list[Example]
    shared: np.ndarray | None  # of a series' errors: with all series, and with those of each label

    def verdict(self) -> str:
        """Say how many series beat their baseline."""
        n, wins = len(self.ratios), np.count_nonzero(self.ratios < 1)
        return f"{wins:,} of the {n:,} series that were scored beat their own baseline."


@dataclass(frozen=True)
class FitSummary:
    """What was found while a model was fitted."""

    source: str
    n_rows: int
    held_out: HeldOut | None
    latest: Scores | None  # of the latest rows, by another model of the earlier ones
    warnings: list[str]
    support: Support | None
    series: Series | None
    known: Scores | None = None  # of later rows of groups that the model had seen
    calendars: Calendars | None = None
    by_series: BySeries | None = None

    @property
    def is_forecast(self) -> bool:
        """Whether the held-out rows are the latest ones."""
        earlier = self.held_out and self.held_out.snapshot
        return self.by_series is not None or (isinstance(earlier, Earlier) and earlier.in_time)
