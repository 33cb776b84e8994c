"""The columns that have a part other than input: the target, weights, groups and so on."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd

from phimap.tables.encoder import TableEncoder
from phimap.tables.inference import kind_of
from phimap.tables.names import find_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels, refuse
from phimap.tables.parsing.dates import as_dates, days
from phimap.tables.parsing.numbers import numbers

_YES_OR_NO = {"yes": "1", "y": "1", "no": "0", "n": "0"}


@dataclass(frozen=True)
class Roles:
    """Columns, by name."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    labels: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    exposure: str | None = field(default=None, kw_only=True)
    groups: tuple[str, ...] = field(default=(), kw_only=True)  # together they make one group
    error: str | None = field(default=None, kw_only=True)
    event: str | None = field(default=None, kw_only=True)

    @property
    def singles(self) -> list[str]:
        """The names of the columns that each have a part of their own."""
        given = (getattr(self, role.name) for role in fields(self))
        return [str(name) for name in given if not isinstance(name, tuple | None)] + [*self.groups]

    def found_in(self, frame: pd.DataFrame) -> "Roles":
        """Give the names as the table spells them."""
        found: dict = {}
        for role in fields(self):
            if isinstance(given := getattr(self, role.name), tuple):
                found[role.name] = tuple(find_column(name, frame) for name in given)
            elif given is not None:
                found[role.name] = find_column(str(given), frame)
        if self.target is not None:
            roles = "weight", "group", "time", "exposure", "error", "event"
            others = [*map(found.get, roles), *found["drop"], *found["groups"]]
            if found["target"] in others:
                raise ValueError(
                    f"{quoted(found['target'])} is the target, and cannot be given for another "
                    "option too. Name another column."
                )
        return replace(self, **found)

    def encoder(self, inputs: list[str], notation: Notation) -> TableEncoder:
        """Give an unfitted encoder of these columns."""
        if not inputs:
            raise ValueError("No column is left to learn from. Keep at least one.")
        return TableEncoder(
            [name for name in self.categorical if name in inputs],
            numeric=[name for name in self.numeric if name in inputs],
            missing=list(notation.missing),
            decimal=notation.decimal if notation.decimal != "both" else None,
            day_first=notation.day_first,
        )


def weights_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of weights."""
    weights = numbers(cells, notation)
    refuse(cells, ~(weights >= 0), "but a weight is a number of at least 0. Correct it.")
    return weights


def exposures_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of the times or sizes to which counts are proportional."""
    exposures = numbers(cells, notation)
    refuse(cells, ~(exposures > 0), "but an exposure is a number above 0. Correct it.")
    return exposures


def errors_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of known standard errors."""
    errors = numbers(cells, notation)
    refuse(cells, ~(errors >= 0), "but an error is a number of at least 0. Correct it.")
    return errors


def events_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column that says whether each time has ended."""
    words = labels(cells, notation).str.lower().replace(_YES_OR_NO)
    events = numbers(words if cells.dtype.kind == "O" else cells, notation)
    problem = "but an event is 1 where the time is exact, and 0 where it is still running."
    refuse(cells, ~np.isin(events, (0, 1)), f"{problem} Correct it.")
    return events


def groups_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of groups, as text. NA may be a country, so only an empty cell is a gap."""
    text = labels(cells, notation, gaps=[""])
    refuse(cells, text.isna().to_numpy(), "but every row needs a group. Fill it in.")
    return text.to_numpy(object)


def times_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of dates, or of numbers that count time."""
    is_date = kind_of(cells, notation) == "date"
    times = (days if is_date else numbers)(cells, notation)
    refuse(cells, np.isnan(times), "but every row needs a time. Fill it in.")
    return as_dates(times) if is_date else times
