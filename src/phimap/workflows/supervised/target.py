"""The target column: which rows have one, and whether it holds numbers, limits or classes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from phimap.gp.classifier import MAX_CLASSES
from phimap.gp.likelihoods.names import named
from phimap.tables.inference import kind_of
from phimap.tables.names import counted, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import TEXT, labels, refuse, tidy
from phimap.tables.parsing.numbers import numbers
from phimap.tables.roles import events_of

_LIMIT = r"^ *(?:[<>]=?|[≤≥]) *([-+−$€£.,0-9])"
_NOT_DETECTED = r"(?i)(?:n\.? ?d\.?|b[dq]l|bloq|(?:not|non)[- ]?detect.*|(?:[<>≤≥]|below) ?[a-z].*)"


@dataclass
class Target:
    """The target column, and what passing over all of its cells has shown."""

    name: str
    notation: Notation
    likelihood: str
    is_duration: bool
    n_without: int = 0
    n_labelled: int = 0
    n_limits: int = 0  # cells such as <0.5
    seen: set[str] = field(default_factory=set)  # up to one more than a classifier takes

    def labelled(self, chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield the rows that have a target, and count the others."""
        self.n_without = self.n_labelled = self.n_limits = 0
        for chunk in chunks:
            gaps, sides = self.gaps(chunk), without_limits(chunk[self.name])[1]
            self.n_limits += int(np.count_nonzero(sides))
            self.n_without += int(gaps.sum())
            self.n_labelled += int((~gaps).sum())
            if len(self.seen) <= MAX_CLASSES:
                some = chunk[self.name][~gaps].drop_duplicates().head(2 * MAX_CLASSES)
                self.seen |= set(labels(some, self.notation))
            if not gaps.all():
                yield chunk[~gaps] if gaps.any() else chunk
        if not self.n_labelled:
            raise ValueError(f"Column {quoted(self.name)} has no values. Name another target.")

    def gaps(self, chunk: pd.DataFrame) -> np.ndarray:
        """Mark the rows that have no target."""
        cells, sides = without_limits(chunk[self.name])
        if kind_of(cells[sides == 0], self.notation) == "number":
            try:
                return np.isnan(numbers(cells, self.notation))
            except ValueError:  # it may yet be a column of classes, or the table may settle it
                return tidy(cells, self.notation, dashes=True).isna().to_numpy()
        return labels(cells, self.notation).isna().to_numpy()

    def reader(
        self, sample: pd.DataFrame, notation: Notation, task: str
    ) -> tuple[Callable[[pd.DataFrame], np.ndarray], np.ndarray | None]:
        """Settle the task. Give what reads a chunk's targets, and any classes that those number."""
        cells, sides = without_limits(sample[self.name])
        # If every cell is a limit, on both sides, as in <=50K and >50K, they are class names.
        kind = "text" if sides.all() and np.ptp(sides) else kind_of(cells[sides == 0], notation)
        if self.likelihood != "auto" and task == "classification":
            raise ValueError("--likelihood and --exposure are not for classes. Leave them out.")
        is_number = task == "auto" and kind == "number" and (len(self.seen) > 2 or sides.all())
        if task == "regression" or is_number or self.likelihood != "auto":
            return lambda chunk: self.numbers(chunk[self.name], notation), None
        if not 2 <= len(self.seen) <= MAX_CLASSES or (task == "auto" and kind == "date"):
            count = counted(len(self.seen), "value") + " or more" * (len(self.seen) > MAX_CLASSES)
            raise ValueError(
                f"The target {quoted(self.name)} is a {kind} column with {count}. A target is a "
                f"number that varies, or one of 2 to {MAX_CLASSES:,} classes. Name another."
            )
        text = pd.Index(sorted(self.seen))
        classes, places = np.unique(typed(text), return_inverse=True)

        def read(chunk: pd.DataFrame) -> np.ndarray:
            return places[text.get_indexer(labels(chunk[self.name], notation))]

        return read, classes

    def numbers(self, cells: pd.Series, notation: Notation) -> np.ndarray:
        """Read a regression's targets, or their limits."""
        if cells.dtype.kind == "O":
            refuse(
                cells,
                tidy(cells, notation).str.fullmatch(_NOT_DETECTED).to_numpy(bool),
                "which marks a censored value. Write the limit in its place, as in <0.5.",
            )
        y, domain = numbers(without_limits(cells)[0], notation), named(self.likelihood).domain
        problem = f"but {domain.rule}. Correct it, or give another --likelihood."
        refuse(cells, domain.excludes(y) & ~np.isnan(y), problem)
        refuse(
            cells, self.is_duration & (y < 0), "but a time to an event is from 0 up. Correct it."
        )
        return y


def without_limits(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Take the sign off cells such as <0.5. Also give -1 for each "less", and 1 for each "more"."""
    sides = np.zeros(len(cells), np.int8)
    if cells.dtype.kind != "O":
        return cells, sides
    text = cells if cells.dtype == TEXT else tidy(cells, Notation())
    if not (has_limit := text.str.match(_LIMIT).to_numpy(bool)).any():
        return cells, sides
    sides[has_limit] = np.where(text[has_limit].str.contains("[<≤]"), -1, 1)
    return text.str.replace(_LIMIT, r"\1", regex=True), sides


def sides_of(cells: pd.Series, events: pd.Series | None, notation: Notation) -> np.ndarray:
    """Give the side on which each target is censored, by its sign or as still running."""
    sides = without_limits(cells)[1]
    return np.where(sides, sides, 0 if events is None else 1 - events_of(events, notation))


def typed(text: pd.Index) -> np.ndarray:
    """Give labels as integers or truth values, if that is what they all are."""
    if text.str.fullmatch("0|-?[1-9][0-9]{0,14}").all():
        return text.to_numpy(np.int64)
    return np.asarray(text == "true") if set(text) == {"true", "false"} else text.to_numpy(object)
