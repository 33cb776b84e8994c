"""What is asked of a campaign: its aims, the limits on its results, and the space to search."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.tables.names import find_column, listed, match_column, quoted
from phimap.tables.options import Notation, as_tuple
from phimap.tables.parsing.numbers import numbers

_SIGNS = {"max": 1.0, "min": -1.0}


class Range(NamedTuple):
    """Two ends, and whether both are written as whole numbers."""

    low: float
    high: float
    is_whole: bool


@dataclass(frozen=True)
class Request:
    """The options of ``suggest``, under the table's own names."""

    aims: dict[str, float]  # 1 to maximise, and -1 to minimise
    limits: dict[str, tuple[float, float]]
    bounds: dict[str, Range]
    levels: dict[str, list]
    sums: dict[tuple[str, ...], float]
    log: tuple[str, ...]
    drop: tuple[str, ...]
    categorical: tuple[str, ...]
    numeric: tuple[str, ...]

    @classmethod
    def of(
        cls, table: pd.DataFrame, notation: Notation, maximize: bool, **options: Any
    ) -> "Request":
        """Read options that are the command's texts, or dicts."""
        read = _Reader(list(table), Notation(decimal=notation.decimal))
        request = cls(
            read.aims(options.pop("target"), maximize),
            read.limits(options.pop("limit")),
            read.bounds(options.pop("bound")),
            read.levels(options.pop("levels")),
            read.sums(options.pop("sum")),
            **{o: tuple(find_column(n, table) for n in as_tuple(v)) for o, v in options.items()},
        )
        request._check()
        return request

    @property
    def results(self) -> list[str]:
        """The columns that are measured."""
        return [*self.aims | self.limits]

    @property
    def named(self) -> dict[str, str]:
        """The columns that an option makes settings, each with that option."""
        given = {
            "--categorical": self.categorical,
            "--numeric": self.numeric,
            "--levels": self.levels,
            "--log": self.log,
            "--sum": [name for names in self.sums for name in names],
            "--bound": self.bounds,
        }
        return {name: option for option, names in given.items() for name in names}

    def _check(self) -> None:
        if both := [name for name in self.results if name in self.drop]:
            raise ValueError(f"{quoted(both[0])} is a result, and cannot be dropped. Keep it.")
        for name, option in self.named.items():
            if option not in ("--numeric", "--categorical") and name in (*self.results, *self.drop):
                raise ValueError(
                    f"{option} names {quoted(name)}, which is no input. Leave it out, or to keep a "
                    "result within a range, give --limit."
                )


class _Reader(NamedTuple):
    columns: list[str]
    notation: Notation

    def aims(self, given: Any, maximize: bool) -> dict[str, float]:
        aims: dict[str, float] = {}
        if isinstance(given, Mapping):
            given = [f"{name}:{way}" for name, way in given.items()]
        for text in as_tuple(given):
            name, colon, way = text.rpartition(":")
            if match_column(text, self.columns) or not colon:
                name, way = text, "max" if maximize else "min"
            if (name := find_column(name, self.columns)) in aims:
                raise ValueError(f"--target names {quoted(name)} twice. Give it once.")
            if way.lower() not in _SIGNS:
                raise ValueError(
                    f"--target {quoted(text)} has no direction. End it in :min or :max."
                )
            aims[name] = _SIGNS[way.lower()]
        if not aims:
            raise ValueError("No target is given. Name the result to improve.")
        return aims

    def limits(self, given: Any) -> dict[str, tuple[float, float]]:
        limits: dict[str, tuple[float, float]] = {}
        for name, (low, high, _) in self._ranges("--limit", given):
            before = limits.get(name, (-np.inf, np.inf))
            limits[name] = low, high = max(low, before[0]), min(high, before[1])
            if low > high:
                raise ValueError(
                    f"The limits on {quoted(name)} contradict each other: at least {low:g}, and at "
                    f"most {high:g}. Correct one."
                )
        return limits

    def bounds(self, given: Any) -> dict[str, Range]:
        bounds = {}
        for name, ends in self._ranges("--bound", given):
            if name in bounds:
                raise ValueError(f"--bound names {quoted(name)} twice. Give it one range.")
            bounds[name] = ends
        return bounds

    def levels(self, given: Any) -> dict[str, list]:
        levels = {}
        for name, values in _pairs(given, str.partition):
            values = _items(values) if isinstance(values, str) else list(values)
            if not values or "" in values:
                raise ValueError(f"--levels {quoted(name)} lacks a value. Write COLUMN=A,B,C.")
            if (name := find_column(name, self.columns)) in levels:
                raise ValueError(f"--levels names {quoted(name)} twice. Give it one list.")
            levels[name] = values
        return levels

    def sums(self, given: Any) -> dict[tuple[str, ...], float]:
        sums: dict[tuple[str, ...], float] = {}
        for names, text in _pairs(given, str.rpartition):
            names = _items(names) if isinstance(names, str) else names
            if len(names) < 2 or not np.isfinite(total := self._number(text)):
                raise ValueError("--sum needs two columns or more, and a total. Write A,B,C=TOTAL.")
            names = tuple(find_column(name, self.columns) for name in names)
            every = pd.Index([name for each in (*sums, names) for name in each])
            if every.has_duplicates:
                raise ValueError(
                    f"--sum names {listed(every[every.duplicated()])} twice. A column can be part "
                    "of one sum; for more, list the allowed rows in --candidates."
                )
            sums[names] = total
        return sums

    def _ranges(self, option: str, given: Any) -> Iterator[tuple[str, Range]]:
        for name, ends in _pairs(given, str.rpartition):
            texts = ends.split(":") if isinstance(ends, str) else list(np.ravel(ends))
            if not isinstance(ends, str):  # 20 is a whole number, and 20.0 is not
                texts = ["" if end is None else end for end in (ends if len(texts) > 1 else texts)]
            shown = quoted(f"{name}={':'.join(map(str, texts))}".lstrip("="))
            low, high = map(self._number, texts) if len(texts) == 2 else (np.nan, np.nan)
            if option == "--limit" and len(texts) == 2 and texts != ["", ""]:
                low, high = -np.inf if texts[0] == "" else low, np.inf if texts[1] == "" else high
            if (
                not name
                or np.isnan(width := high - low)
                or (option == "--bound" and np.isinf(width))
            ):
                raise ValueError(f"{option} {shown} is no range. Write it as COLUMN=LOW:HIGH.")
            if low > high:
                raise ValueError(f"{option} {shown} is reversed. Put the lower end first.")
            is_whole = not (low % 1 or high % 1 or {".", ","} & set("".join(map(str, texts))))
            yield find_column(name, self.columns), Range(low, high, is_whole)

    def _number(self, given: Any) -> float:
        try:
            return float(
                numbers(pd.Series([given]), self.notation)[0] if isinstance(given, str) else given
            )
        except (ValueError, TypeError):
            return np.nan


def _pairs(given: Any, split: Any) -> list[tuple[Any, Any]]:
    """Give a dict's items, or both sides of each text's equals sign."""
    if isinstance(given, Mapping):
        return list(given.items())
    return [split(text, "=")[::2] for text in as_tuple(given)]


def _items(text: str) -> list[str]:
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True))]
