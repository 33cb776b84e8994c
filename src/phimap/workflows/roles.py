"""The columns that have a part other than input: the target, weights, groups and time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd

from phimap.gp.classifier import MAX_CLASSES
from phimap.tables.encoder import TableEncoder
from phimap.tables.names import counted, find_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.dates import as_dates, days
from phimap.tables.parsing.values import labels, numbers, refuse, tidy
from phimap.tables.sorting import kind_of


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

    def found_in(self, frame: pd.DataFrame) -> "Roles":
        """Give the names as the table spells them."""
        found: dict = {}
        for role in fields(self):
            if isinstance(given := getattr(self, role.name), tuple):
                found[role.name] = tuple(find_column(name, frame) for name in given)
            elif given is not None:
                found[role.name] = find_column(given, frame)
        if self.target is not None:
            others = [found.get(role) for role in ("weight", "group", "time")] + [*found["drop"]]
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


def groups_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of groups, as text."""
    text = labels(cells, notation)
    refuse(cells, text.isna().to_numpy(), "but every row needs a group. Fill it in.")
    return text.to_numpy(object)


def times_of(cells: pd.Series, notation: Notation) -> np.ndarray:
    """Read a column of dates, or of numbers that count time."""
    is_date = kind_of(cells, notation) == "date"
    times = (days if is_date else numbers)(cells, notation)
    refuse(cells, np.isnan(times), "but every row needs a time. Fill it in.")
    return as_dates(times) if is_date else times


@dataclass
class Target:
    """The target column, and what passing over all of its cells has shown."""

    name: str
    notation: Notation
    n_without: int = 0
    n_labelled: int = 0
    seen: set[str] = field(default_factory=set)  # up to one more than a classifier takes

    def labelled(self, chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield the rows that have a target, and count the others."""
        self.n_without = self.n_labelled = 0
        for chunk in chunks:
            gaps = self._gaps(chunk[self.name])
            self.n_without += int(gaps.sum())
            self.n_labelled += int((~gaps).sum())
            if len(self.seen) <= MAX_CLASSES:
                some = chunk[self.name][~gaps].drop_duplicates().head(2 * MAX_CLASSES)
                self.seen |= set(labels(some, self.notation))
            if not gaps.all():
                yield chunk[~gaps] if gaps.any() else chunk
        if not self.n_labelled:
            raise ValueError(f"Column {quoted(self.name)} has no values. Name another target.")

    def _gaps(self, cells: pd.Series) -> np.ndarray:
        if kind_of(cells, self.notation) == "number":
            try:
                return np.isnan(numbers(cells, self.notation))
            except ValueError:  # it may yet be a column of classes, or the table may settle it
                return tidy(cells, self.notation, dashes=True).isna().to_numpy()
        return labels(cells, self.notation).isna().to_numpy()

    def reader(
        self, sample: pd.DataFrame, notation: Notation, task: str
    ) -> tuple[Callable[[pd.DataFrame], np.ndarray], np.ndarray | None]:
        """Settle the task. Give what reads a chunk's targets, and the classes if there are any."""
        kind = kind_of(sample[self.name], notation)
        if task == "regression" or (task == "auto" and kind == "number" and len(self.seen) > 2):
            return lambda chunk: numbers(chunk[self.name], notation), None
        if not 2 <= len(self.seen) <= MAX_CLASSES or (task == "auto" and kind == "date"):
            count = counted(len(self.seen), "value") + " or more" * (len(self.seen) > MAX_CLASSES)
            raise ValueError(
                f"The target {quoted(self.name)} is a {kind} column with {count}. A target is a "
                f"number that varies, or one of 2 to {MAX_CLASSES:,} classes. Name another."
            )
        text = pd.Index(sorted(self.seen))
        classes = _typed(text)

        def read(chunk: pd.DataFrame) -> np.ndarray:
            return classes[text.get_indexer(labels(chunk[self.name], notation))]

        return read, np.sort(classes)


def _typed(text: pd.Index) -> np.ndarray:
    """Give classes as integers or truth values, if that is what they all are."""
    if text.str.fullmatch("0|-?[1-9][0-9]{0,14}").all():
        return text.to_numpy(np.int64)
    return np.asarray(text == "true") if set(text) == {"true", "false"} else text.to_numpy(str)
