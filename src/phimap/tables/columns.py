"""What becomes of one column of a table.

Cells are first parsed to one float each: a number, a day, an hour or a category's place, with NaN
for a gap. These *values* are then expanded to the finite *features* that a model sees.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from phimap.tables.names import counted, listed, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import TEXT, as_known, labels, tidy
from phimap.tables.parsing.dates import as_dates, days, hours
from phimap.tables.parsing.numbers import numbers

FOLDS = 5
_PARSERS = {"number": numbers, "date": days, "time of day": hours}
_PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425, "clock": 24.0}
_ALL_INDICATED, _SOME_INDICATED = 32, 16
_ROWS_FOR_A_CODE, _MOST_CODED, _CHECK_BITS = 5, 255, 4
UNSEEN = -1


@dataclass(frozen=True)
class Quantity:
    """A number, a date or a time of day: itself, its cycles, and a mark for gaps."""

    name: str
    kind: str
    median: float
    n_gaps: int
    cycles: tuple[str, ...]
    words: tuple[str, ...] = ()  # that stand among its numbers, as T for a trace. They are gaps.

    @classmethod
    def of(cls, name: str, kind: str, values: np.ndarray) -> "Quantity":
        """Learn from values, of which at least one is no gap."""
        known = values[~np.isnan(values)]
        cycles = ["clock"] * (kind == "time of day")
        if kind == "date":
            # A cycle must come round, and be seen at more than one point.
            for cycle, least_span in [("day", 1), ("week", 14), ("year", 300)]:
                spacing = np.median(np.diff(np.unique(known))) if np.ptp(known) else np.inf
                phases = np.unique(np.round(known % _PERIODS[cycle], 4))
                if np.ptp(known) >= least_span and len(phases) > 1:
                    cycles += [cycle] * bool(spacing < 0.9 * _PERIODS[cycle])
        return cls(name, kind, float(np.median(known)), len(values) - len(known), tuple(cycles))

    def cycle_below(self, days: float) -> float:
        """Give the longest of a date's cycles that is shorter than so many days, or 0.

        A year counts as 52 weeks, so that a step of one keeps the weekday and the hour too.
        """
        lengths = (_PERIODS[c] // 7 * 7 or 1 for c in self.cycles if c != "clock")
        return max((length for length in lengths if length < days), default=0)

    def parse(self, cells: pd.Series, notation: Notation) -> np.ndarray:
        """Give the values of new cells."""
        if self.words and cells.dtype.kind == "O":
            cells = cells.mask(tidy(cells, notation).isin(self.words))
        return _PARSERS[self.kind](cells, notation)

    def value_of(self, cell: object) -> float:
        """Give the value of a cell that needs no parsing, and otherwise NaN."""
        return float(cell) if self.kind == "number" and isinstance(cell, int | float) else np.nan

    def expand(self, values: np.ndarray, folds: np.ndarray | None) -> list[np.ndarray]:
        """Give the features."""
        gaps = np.isnan(values)
        filled = np.where(gaps, self.median, values) if gaps.any() else values
        angles = [2 * np.pi * (filled / _PERIODS[cycle] % 1) for cycle in self.cycles]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return [filled, *waves, *[gaps] * bool(self.n_gaps)]

    @property
    def features(self) -> list[str]:
        """The features' names."""
        waves = [f"{self.name}_{cycle}_{wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [self.name, *waves, *[f"{self.name}_missing"] * bool(self.n_gaps)]

    def collapse(self, features: np.ndarray) -> np.ndarray:
        """Give the values nearest to made-up features."""
        return np.where(bool(self.n_gaps) & (features[:, -1] > 0.5), np.nan, features[:, 0])

    def spell(self, values: np.ndarray) -> np.ndarray:
        """Give values as a user would see them. A time of day stays a number of hours."""
        return as_dates(values) if self.kind == "date" else values

    def show(self, value: float) -> str:
        """Write a value for a message."""
        if np.isnan(value):
            return ""
        if self.kind != "date":
            return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
        return str(pd.Timestamp(as_dates(np.array(value))[()])).removesuffix(" 00:00:00")

    def __str__(self) -> str:
        text = self.kind
        if self.cycles:
            text += f", with its {' and '.join(self.cycles)} cycle{'s' * (len(self.cycles) > 1)}"
        if self.n_gaps:
            words = f" (with {listed(self.words)})" * bool(self.words)
            text += f"; {counted(self.n_gaps, 'gap')}{words}"
        return text


@dataclass(frozen=True)
class Category:
    """Labels. The common ones get an indicator each; ordered ones are their place in the order.

    Of many, the others that recur get a binary code, by which a kernel can still tell each from
    the rest. All of those are also told by their frequencies and their targets.
    """

    name: str
    levels: list[str]  # the commonest first, unless they are ordered
    counts: np.ndarray  # (levels,)
    n_gaps: int
    # Each level's mean target: without the rows of each fold in turn, and then with all of them.
    means: np.ndarray | None = None  # (FOLDS + 1, levels + 2, targets); gaps and unseen come last
    # The frequency of a value that training never saw: a typical one, since no row has 0.
    unseen_count: float = 0.0
    n_coded: int = 0  # levels, after those with indicators
    is_ordered: bool = False

    @classmethod
    def of(cls, name: str, text: pd.Series, order: pd.Series | None = None) -> "Category":
        """Learn from labels, and from all possible ones in their order if they have one."""
        counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if order is not None:
            counts = counts.reindex(order.dropna().unique(), fill_value=0)
        elif set(counts.index) == {"true", "false"}:  # Its feature is then that of typed booleans.
            counts = counts[["true", "false"]]
        typical = float(np.expm1(counts @ np.log1p(counts) / max(counts.sum(), 1)))
        own = cls(name, list(counts.index), counts.to_numpy(int), int(text.isna().sum()))
        own = replace(own, unseen_count=typical, is_ordered=order is not None)
        recurring = int(np.sum(own.counts[_SOME_INDICATED:] >= _ROWS_FOR_A_CODE))
        return replace(own, n_coded=min(recurring, _MOST_CODED) * own.is_many)

    @property
    def is_many(self) -> bool:
        """Whether the levels are too many for an indicator each."""
        return len(self.levels) > _ALL_INDICATED and not self.is_ordered

    @property
    def n_marks(self) -> int:
        """The number of its first features, which are 0 or 1 and say which level a row has."""
        return 0 if self.is_ordered else self._n_indicated + self._bits.shape[1]

    @cached_property
    def _bits(self) -> np.ndarray:
        """Each place's code: its number in binary, and parities that set near numbers apart."""
        numbers, width = np.zeros(len(self.levels) + 2, np.int64), self.n_coded.bit_length()
        numbers[_SOME_INDICATED:][: self.n_coded] = np.arange(self.n_coded) + 1
        checks = [0b01011011, 0b01101101, 0b10001110, 0b11110111][: _CHECK_BITS * bool(width)]
        masks = np.r_[1 << np.arange(width), checks].astype(np.int64)
        return np.bitwise_count(numbers[:, None] & masks) % 2

    @cached_property
    def _places_by_level(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def _places_of(self, text: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(text)
        places = [self._places_by_level.get(each, UNSEEN) for each in distinct.tolist()]
        return np.array([*places, UNSEEN], float)[codes]

    @property
    def _is_pair(self) -> bool:
        return len(self.levels) == 2 and not self.n_gaps

    @property
    def _n_indicated(self) -> int:
        return _SOME_INDICATED if self.is_many else len(self.levels) - self._is_pair

    def parse(self, cells: pd.Series, notation: Notation) -> np.ndarray:
        """Give the values of new cells."""
        if cells.dtype == TEXT and not any(code in self.levels for code in notation.missing):
            found = self._places_of(cells)  # most tables spell every cell as its level is spelt
            if (found != UNSEEN).all():
                return found
        text = as_known(labels(cells, notation), self.levels)
        places, gaps = self._places_of(text), text.isna().to_numpy()
        if (unseen := (places == UNSEEN) & ~(gaps & bool(self.n_gaps))).any():
            warnings.warn(
                f"Column {quoted(self.name)} has values that training never saw, as in row "
                f"{cells.index[unseen.argmax()]}: {quoted(text.fillna('').iloc[unseen.argmax()])}.",
                stacklevel=2,
            )
        return np.where(gaps & ~unseen, np.nan, places)

    def value_of(self, cell: object) -> float:
        """Give the value of a cell that needs no parsing, and otherwise NaN."""
        return self._places_by_level.get(cell, np.nan) * 1.0 if isinstance(cell, str) else np.nan

    def _places(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values, nan=len(self.levels)).astype(int)

    def with_means(self, values: np.ndarray, Y: np.ndarray, folds: np.ndarray) -> "Category":
        """Learn each level's mean target, shrunk to the overall mean as far as its rows are few."""
        places, size = self._places(values), len(self.levels) + 2
        sums, counts = np.zeros((FOLDS + 1, size, Y.shape[1])), np.zeros((FOLDS + 1, size, 1))
        np.add.at(sums, (folds, places), Y - Y.mean(axis=0))
        np.add.at(counts, (folds, places), 1)
        sums, counts = sums.sum(axis=0) - sums, counts.sum(axis=0) - counts
        return replace(self, means=sums / (counts + 3))

    def expand(self, values: np.ndarray, folds: np.ndarray | None) -> list[np.ndarray]:
        """Give the features. A training row's `folds` keep its own target out of them."""
        if self.is_ordered:
            middle = np.average(range(len(self.levels)), weights=self.counts)
            return [np.where(values >= 0, values, middle), *[np.isnan(values)] * bool(self.n_gaps)]
        if self._is_pair:
            return [np.where(values == UNSEEN, 0.5, values == 0)]
        out = [values == place for place in range(self._n_indicated)]
        out += list(self._bits[self._places(values)].T) if self.n_coded else []
        out += [np.isnan(values)] * bool(self.n_gaps)
        if self.is_many:
            out.append(
                np.log1p(np.r_[self.counts, self.n_gaps, self.unseen_count])[self._places(values)]
            )
        if self.means is not None:
            out += list(self.means[FOLDS if folds is None else folds, self._places(values)].T)
        return out

    @property
    def features(self) -> list[str]:
        """The features' names."""
        names = [f"{self.name}={level}" for level in self.levels[: self._n_indicated]]
        names += [f"{self.name}_code_{j + 1}" for j in range(self._bits.shape[1])]
        names = [self.name] if self.is_ordered else names
        names += [f"{self.name}_missing"] * bool(self.n_gaps)
        names += [f"{self.name}_frequency"] * self.is_many
        n_means = 0 if self.means is None else self.means.shape[2]
        return names + [f"{self.name}_mean_{j + 1}" for j in range(n_means)]

    def collapse(self, features: np.ndarray) -> np.ndarray:
        """Give the values nearest to made-up features."""
        places = np.r_[np.arange(len(self.levels)), [np.nan] * bool(self.n_gaps)]
        known = np.column_stack(self.expand(places, None)).astype(float)
        return places[np.argmin((known**2).sum(axis=1) - 2 * features @ known.T, axis=1)]

    def spell(self, values: np.ndarray) -> np.ndarray:
        """Give values as a user would see them."""
        return np.array([*self.levels, None, None], object)[self._places(values)]

    def show(self, value: float) -> str:
        """Write a value for a message."""
        return self.spell(np.array([value]))[0] or ""

    def __str__(self) -> str:
        text = f"category of {counted(len(self.levels), 'value')}"
        text = "ordered " * self.is_ordered + text
        if self.is_many:
            told = "frequency" if self.means is None else "frequency and mean target"
            text += f": the {_SOME_INDICATED} commonest by name, "
            text += (
                f"{self.n_coded} more by a code, " * bool(self.n_coded) + f"and each by its {told}"
            )
        return text + f"; {counted(self.n_gaps, 'gap')}, marked" * bool(self.n_gaps)


Column: TypeAlias = Quantity | Category
