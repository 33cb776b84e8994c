"""The factors of an experiment: which columns are set, and the values that each may take."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from phimap.gp.decisions.space import Space, Sum
from phimap.tables.diagnostics import spelled_alike
from phimap.tables.inference import kind_of
from phimap.tables.names import find_column, listed, match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels, refuse
from phimap.tables.parsing.numbers import numbers
from phimap.workflows.experiments.request import Request
from phimap.workflows.experiments.sums import sums_in

FEWEST_RUNS = 3
# If this many rows each have a word of their own in a column, it holds their names.
_MANY = 20
_NAMES_A_RUN = (
    r"(?i)(run|trial|exp(eriment)?|sample|row|index|column_1)?[ _.]*(id|no|nr|number|name|#)?\.?"
)
_IS_A_RECORD = (
    r"(?i)notes?|comments?|remarks?|date|novelty|chance_(within_limits|of_success)"
    r"|({})_(predicted|std|low|high)"
)


@dataclass(frozen=True)
class Factor:
    """One column. A category's values are the places of its `spellings`, the allowed ones first."""

    name: str
    runs: np.ndarray
    candidates: np.ndarray
    low: float
    high: float
    is_whole: bool = True
    is_log: bool = False
    levels: np.ndarray | None = None
    spellings: np.ndarray | None = None

    def describe(self) -> str:
        """Say what it may be."""
        if self.spellings is not None:
            return f"one of {listed(self.spellings[: int(self.high) + 1])}"
        if self.low == self.high:
            return f"{self.low:g}"
        kind = "a whole number" if self.is_whole else "a number"
        kind = kind if self.levels is None else f"one of {len(self.levels):,} levels"
        return f"{kind} from {self.low:g} to {self.high:g}" + ", by its logarithm" * self.is_log

    def spell(self, values: np.ndarray) -> Any:
        """Give values as the table has them."""
        if self.spellings is not None:
            return self.spellings[values.astype(int)].tolist()
        return values.astype(np.int64) if self.is_whole and abs(values).max() < 2**53 else values


@dataclass(frozen=True)
class Factors:
    """All the factors, their space, and their values in the runs and in the candidates."""

    each: list[Factor]
    space: Space
    runs: np.ndarray
    candidates: np.ndarray
    left_out: dict[str, str]

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        candidates: pd.DataFrame | None,
        asked: Request,
        notation: Notation,
    ) -> "Factors":
        """Take from the tables what the request leaves open."""
        names = [name for name in table if name not in (*asked.results, *asked.drop)]
        reader = _Reader(table, candidates, asked, notation)
        left_out = {name: why for name in names if (why := reader.why_left_out(name))}
        names = [name for name in names if name not in left_out]
        left_out |= reader.identifiers(names)
        if not (names := [name for name in names if name not in left_out]):
            raise ValueError("No column is left to set. Keep at least one.")
        read = [reader.factor(name) for name in names]
        if lacking := [name for name, factor in zip(names, read, strict=True) if factor is None]:
            raise ValueError(
                f"There is no range for {listed(lacking)}. Give --bound COLUMN=LOW:HIGH, --levels "
                "COLUMN=A,B,C or --candidates; or --drop a column that you do not set."
            )
        each = [factor for factor in read if factor]
        runs = np.column_stack([factor.runs for factor in each])
        sums = [Sum(list(map(names.index, own)), total) for own, total in asked.sums.items()]
        if candidates is None:
            sums += _shown_sums(each, runs, sums)
        for j in {j for kept in sums for j in kept.columns}:
            each[j] = replace(each[j], is_log=names[j] in asked.log)
        return cls(
            each, _space(each, sums), runs, np.column_stack([f.candidates for f in each]), left_out
        )

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Give a model's columns: one for each number, and one for each category."""
        units, columns = self.space.units(rows), []
        for factor, own, unit in zip(self.each, rows.T, units.T, strict=True):
            if factor.spellings is None:
                columns.append(np.nan_to_num(unit, nan=0.5)[:, None])
            else:  # the second of two categories says nothing new
                n = len(factor.spellings)
                columns.append(own[:, None] == np.arange(n - (n == 2)))
        return np.hstack(columns, dtype=float)

    def owners(self) -> np.ndarray:
        """Give the factor of each of those columns."""
        sizes = (1 if f.spellings is None else len(f.spellings) for f in self.each)
        return np.repeat(np.arange(len(self.each)), [n - (n == 2) for n in sizes])

    def is_run(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that the table has."""
        known = {row.tobytes() for row in self.runs + 0.0}
        return np.array([row.tobytes() in known for row in rows + 0.0], bool)

    def describe(self) -> dict[str, str]:
        """Say what each column may be."""
        said = {factor.name: factor.describe() for factor in self.each}
        return said | {name: f"left out: {why}" for name, why in self.left_out.items()}

    def notes(self) -> list[str]:
        """Say how the space differs from a plain box."""
        names = np.array([factor.name for factor in self.each])
        return [
            *(
                f"The sum of {listed(names[j])} is kept at {total:g}."
                for j, total in self.space.sums
            ),
            *(f"{quoted(name)} is searched by its logarithm." for name in names[self.space.is_log]),
        ]


@dataclass(frozen=True)
class _Reader:
    table: pd.DataFrame
    candidates: pd.DataFrame | None
    asked: Request
    notation: Notation

    def why_left_out(self, name: str) -> str | None:
        if name in self.asked.named:
            return None
        cells, words = self.table[name], labels(self.table[name], self.notation).dropna()
        results = "|".join(map(re.escape, self.asked.results))
        is_time = len(words) and kind_of(cells, self.notation) in ("date", "time of day")
        if is_time or re.fullmatch(_IS_A_RECORD.format(results), name):
            return "a record, and no setting"
        if re.fullmatch(_NAMES_A_RUN, name) and words.is_unique:
            return "it names the runs"
        is_offered = self.candidates is not None and match_column(name, list(self.candidates))
        if len(cells) < FEWEST_RUNS or is_offered:
            return None
        if not len(words):
            return "empty"
        return "constant" if self.candidates is not None and words.nunique() == 1 else None

    def identifiers(self, names: list[str]) -> dict[str, str]:
        """Find the words that name many rows which the other columns tell apart anyway."""
        rows = self.table if self.candidates is None else self.candidates
        own = {name: rows[found] for name in names if (found := match_column(name, list(rows)))}
        words = pd.DataFrame({name: labels(cells, self.notation) for name, cells in own.items()})
        unique = [
            name
            for name in own
            if name not in self.asked.named and len(rows) >= _MANY and words[name].is_unique
            if kind_of(own[name], self.notation) == "text"
        ]
        is_enough = 2 * len(words.drop(columns=unique).drop_duplicates()) > len(rows)
        return (
            dict.fromkeys(unique, "it names the rows")
            if is_enough and len(unique) < len(own)
            else {}
        )

    def factor(self, name: str) -> Factor | None:
        """Read a column, or give None if nothing gives its range."""
        asked, cells = self.asked, self.table[name]
        offered = cells[:0]
        if self.candidates is not None:
            offered = self.candidates[find_column(name, self.candidates, "candidates' column")]
            is_empty = labels(offered, self.notation).isna().to_numpy()
            refuse(offered, is_empty, "but a candidate needs every value. Fill it in.")
        parts = pd.Series(asked.levels.get(name, []), name=name), offered, cells
        is_text = name in asked.categorical or (
            name not in asked.numeric
            and any(p.dtype == bool or kind_of(p, self.notation) == "text" for p in parts if len(p))
        )
        factor = self._category(name, parts) if is_text else self._number(name, parts)
        is_given = len(offered) or asked.named.get(name) in ("--bound", "--levels", "--sum")
        is_given = is_given or name in asked.levels
        if not (is_given or factor.low < factor.high + (len(cells) >= FEWEST_RUNS)):
            return None
        if factor.spellings is not None and (doubt := spelled_alike(name, factor.spellings)):
            warnings.warn(doubt, stacklevel=2)
        if (gaps := np.isnan(factor.runs)).any():
            warnings.warn(
                f"{quoted(name)} is empty in {gaps.sum():,} of the runs, from row "
                f"{cells.index[gaps.argmax()]}. Their results count for little.",
                stacklevel=2,
            )
        return factor

    def _category(self, name: str, parts: tuple[pd.Series, ...]) -> Factor:
        if (option := self.asked.named.get(name)) in ("--bound", "--sum", "--log"):
            raise ValueError(
                f"{option} names {quoted(name)}, which holds categories. To choose among some of "
                "them, give --levels."
            )
        # Rows that were suggested come back with the apostrophe that guards a formula.
        parts = tuple(part.replace(r"^'([-+=@])", r"\1", regex=True) for part in parts)
        words = np.concatenate([labels(part, self.notation).to_numpy(object) for part in parts])
        codes, distinct = pd.factorize(words)
        spellings = np.empty(len(distinct), object)
        for code, cell in zip(codes, (cell for part in parts for cell in part), strict=True):
            if code >= 0:  # the runs come last, so their spelling stands
                spellings[code] = cell.strip() if isinstance(cell, str) else cell
        ends = np.cumsum([len(part) for part in parts[:2]])
        given, offered, runs = np.split(np.where(codes < 0, np.nan, codes), ends)
        high = np.nanmax(given, initial=-1) if len(given) else len(distinct) - 1
        return Factor(name, runs, offered, 0, high, spellings=spellings)

    def _number(self, name: str, parts: tuple[pd.Series, ...]) -> Factor:
        asked, bound = self.asked, self.asked.bounds.get(name)
        given, offered, runs = (numbers(p, self.notation) if len(p) else np.empty(0) for p in parts)
        seen = np.r_[offered, runs[~np.isnan(runs)]]
        low, high = seen.min(initial=np.inf), seen.max(initial=-np.inf)
        total = next((total for names, total in asked.sums.items() if name in names), None)
        if total is not None:
            low, high = min(low, 0), max(high, total)
        if bound:
            low, high = bound[:2]
        levels = None
        if len(given):
            levels = np.unique(given[(low <= given) & (given <= high)] if bound else given)
            if not len(levels):
                raise ValueError(f"No level of {quoted(name)} is within its bound. Widen that.")
            low, high = levels[[0, -1]]
        with np.errstate(invalid="ignore"):
            is_whole = not np.any(np.r_[seen, given, low, high, total or 0] % 1)
        is_whole &= bound.is_whole if bound else bool(len(seen) or len(given))
        # Between 0 and 1 lie fractions, unless the runs show a switch.
        is_switch = total is None and len(seen) >= FEWEST_RUNS
        is_whole &= bool(high - low != 1 or is_switch or len(given))
        is_positive = seen.min(initial=low) > 0
        if name in asked.log and not is_positive:
            raise ValueError(
                f"--log names {quoted(name)}, which reaches {seen.min(initial=low):g}. Its values "
                "and its bound must lie above 0."
            )
        is_log = name in asked.log or bool(is_positive and high >= 999.999 * low)
        return Factor(name, runs, offered, low, high, is_whole, is_log, levels)


def _shown_sums(each: list[Factor], runs: np.ndarray, given: list[Sum]) -> list[Sum]:
    """Give the sums that all runs show, unless the bounds rule them out."""
    columns = [
        j
        for j, factor in enumerate(each)
        if factor.spellings is None and not any(j in kept.columns for kept in given)
        if not (factor.runs < 0).any() and pd.Series(factor.runs).nunique() > 1
    ]
    return [kept for kept in sums_in(runs, columns) if _can_reach(each, kept)]


def _can_reach(each: list[Factor], kept: Sum) -> bool:
    low, high = np.sum([(each[j].low, each[j].high) for j in kept.columns], axis=0).round(12)
    return low <= kept.total <= high


def _space(each: list[Factor], sums: list[Sum]) -> Space:
    for kept in sums:
        if not _can_reach(each, kept):
            names = listed(each[j].name for j in kept.columns)
            raise ValueError(
                f"No row is allowed: within their bounds, {names} "
                f"cannot add up to {kept.total:g}. Widen a bound, or change the total."
            )
    return Space(
        np.array([factor.low for factor in each], float),
        np.array([factor.high for factor in each], float),
        np.array([factor.is_whole for factor in each]),
        np.array([factor.is_log for factor in each]),
        np.array([factor.spellings is not None for factor in each]),
        {j: factor.levels for j, factor in enumerate(each) if factor.levels is not None},
        tuple(sums),
    )
