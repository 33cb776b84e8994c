"""The rows that continue a model's series."""

from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_count
from phimap.tables.encoder import encoding_of
from phimap.tables.names import listed
from phimap.workflows.supervised.series import MAX_AHEAD
from phimap.workflows.supervised.summary import Fitted, summary_of
from phimap.workflows.supervised.target import typed

_MAX_FOR_ALL = 10_000_000  # rows ahead, over all series


def next_rows(model: Any, n: int) -> pd.DataFrame:
    """Give the rows that continue a series, or each of many."""
    check_count("ahead", n)
    summary = summary_of(model) if isinstance(model, Fitted) else None
    calendars = summary.calendars if summary else None
    if n > (most := MAX_AHEAD if calendars is None else _MAX_FOR_ALL // len(calendars.labels)):
        raise ValueError(f"--ahead {n:,} is past the limit of {most:,}. Ask for fewer.")
    if summary is None or (series := summary.series) is None:
        raise ValueError(
            "--ahead needs a regression that follows a column of times. Make one with phimap fit, "
            "and name that column with --time."
        )
    encoding = encoding_of(model.encoder)
    if others := [n for n in (*encoding.names, model.exposure) if n not in (series.column, None)]:
        raise ValueError(
            f"This model also needs {listed(others)}, which --ahead cannot know. Give a table of "
            "the coming times with those columns, or fit again with --drop for each."
        )
    column: Any = encoding.column(series.column)
    if calendars is None:
        return pd.DataFrame({column.name: series.next_cells(column, n)})
    keys = zip(model.groups, calendars.labels.T, strict=True)
    times = calendars.next_times(series, column, n, np.arange(len(calendars.labels)))
    return pd.DataFrame(
        {k: typed(pd.Index(own)).repeat(n) for k, own in keys} | {column.name: times}
    )
