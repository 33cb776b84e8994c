"""The values that each column of an experiment may take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import qmc

from phimap.tables.columns import Category
from phimap.tables.encoding import Encoding
from phimap.tables.names import find_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.numbers import numbers

_N_CANDIDATES = 2048
_DIGITS = 4  # of a column's range, beyond which nobody sets a dial


def read_bounds(given: Sequence[str], table: pd.DataFrame, notation: Notation) -> dict[str, tuple]:
    """Read texts such as ``temperature=20:80``."""
    bounds = {}
    for text in given:
        name, _, ends = text.rpartition("=")
        try:
            low, high = numbers(pd.Series(ends.split(":")), Notation(decimal=notation.decimal))
        except ValueError:
            low = high = np.nan
        if not name or np.isnan([low, high]).any():
            raise ValueError(f"--bound {quoted(text)} is no range. Write it as COLUMN=LOW:HIGH.")
        if low > high:
            raise ValueError(f"--bound {quoted(text)} is reversed. Put the lower end first.")
        if (name := find_column(name, table)) in bounds:
            raise ValueError(f"--bound names {quoted(name)} twice. Give it one range.")
        bounds[name] = low, high, any(mark in ends for mark in ".,")
    return bounds


@dataclass(frozen=True)
class Space:
    """A box of parsed values. A category's values are the places of its levels."""

    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray

    @classmethod
    def of(cls, encoding: Encoding, values: np.ndarray, bounds: dict[str, tuple]) -> "Space":
        """Take from the table what the bounds leave open."""
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        is_whole = ~(values % 1 > 0).any(axis=0)
        for name, (*ends, has_decimals) in bounds.items():
            if name not in encoding.names:
                raise ValueError(f"--bound names {quoted(name)}, which is no input. Leave it out.")
            if isinstance(encoding.columns[j := encoding.names.index(name)], Category):
                raise ValueError(
                    f"--bound names {quoted(name)}, which holds categories. To choose among some "
                    "of them, give --candidates."
                )
            low[j], high[j] = ends
            is_whole[j] &= not (has_decimals or np.mod(ends, 1).any())
        return cls(low, high, is_whole)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Mark the cells that lie in the box."""
        return (self.low <= values) & (values <= self.high)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Give the nearest rows of the space, without digits that mean nothing."""
        extent = np.where(self.high > self.low, self.high - self.low, 1)
        digits = np.where(self.is_whole, 0, _DIGITS - np.floor(np.log10(extent))).astype(int)
        near = np.transpose([own.round(n) for own, n in zip(values.T, digits, strict=True)])
        return np.clip(near, self.low, self.high) + 0.0  # which makes -0 plain

    def candidates(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give all of a small space; else rows from all over it, and rows near the centres."""
        extent = self.high - self.low
        is_listed = (self.is_whole | (extent == 0)).all()
        if is_listed and math.prod(int(each) + 1 for each in extent) <= 2 * _N_CANDIDATES:
            return self.low + np.array(list(product(*(range(int(each) + 1) for each in extent))))
        unit = qmc.Sobol(len(extent), rng=rng).random(_N_CANDIDATES)
        spread = self.low + unit * (extent + self.is_whole) - self.is_whole / 2
        radii = 10 ** rng.uniform(-2.5, -0.3, (_N_CANDIDATES, 1))
        near = rng.choice(centres, _N_CANDIDATES) + radii * extent * rng.normal(size=unit.shape)
        # A small step never changes a category, so each row also draws about one column afresh.
        near = np.where(np.isnan(near) | (rng.random(unit.shape) < 1 / len(extent)), spread, near)
        return self.rounded(np.vstack([spread, near]))
