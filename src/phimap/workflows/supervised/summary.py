"""What a table's model keeps of its own fit, for the scores that it prints and for its report."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from phimap.tables.encoder import TableEncoder
from phimap.workflows.supervised.groups import Calendars
from phimap.workflows.supervised.scores import Scores
from phimap.workflows.supervised.series import Series
from phimap.workflows.supervised.support import Support


@dataclass(frozen=True)
class HeldOut:
    """Rows that the GP had not seen when it predicted them, kept for the report."""

    values: np.ndarray  # (n, columns)  as the encoder parses them
    y: np.ndarray  # (n,)  for classes, their numbers
    weights: np.ndarray  # (n,)
    said: dict[str, np.ndarray]  # by the names of `reporting.answers`
    scores: Scores
    group: str | None  # the columns whose groups were held out whole
    about: dict[str, np.ndarray]  # what else is known of them, by a GP's keywords
    rows: list[str] | None  # their numbers in the table
    is_forecast: bool = False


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
    labels: dict[str, list[str]] | None = None  # all those of each column that names the groups


@dataclass(eq=False, repr=False)
class Fitted:
    """A GP of a table, with the names of the columns that are no inputs."""

    target: str
    encoder: TableEncoder
    gp: Any
    _summary: FitSummary | None
    exposure: str | None = None
    groups: tuple[str, ...] = ()
    error: str | None = None
    event: str | None = None
    weight: str | None = None


def summary_of(model: Fitted) -> FitSummary:
    """Give what was found while a model was fitted."""
    if model._summary is None:
        raise NotFittedError("This copy of a table's model is not fitted. Call its fit first.")
    return model._summary
