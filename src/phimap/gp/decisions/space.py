"""The rows that may be tried: drawing them, moving among them, and spreading a first design."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

_MOST_LISTED = 5000
_DIGITS = 4  # of a column's range, beyond which nobody sets a dial


class Sum(NamedTuple):
    """Columns that add up to a total."""

    columns: list[int]
    total: float


@dataclass(frozen=True)
class Space:
    """A box, with sums that share no column. A category's values are its levels' places."""

    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray
    is_log: np.ndarray
    is_category: np.ndarray
    levels: dict[int, np.ndarray] = field(default_factory=dict)  # a number's only values, sorted
    sums: tuple[Sum, ...] = ()
    is_rounded: bool = True  # whether rows keep only the digits that mean something

    @classmethod
    def box(cls, low: np.ndarray, high: np.ndarray) -> "Space":
        """Give all numbers between some ends."""
        no = np.zeros(len(low), bool)
        return cls(low, high, no, no, no, is_rounded=False)

    @property
    def smooth(self) -> np.ndarray:
        """The columns along which a row can move by as little as it likes."""
        return np.setdiff1d(np.flatnonzero((self.high > self.low) & ~self.is_whole), [*self.levels])

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Take the logarithm of the columns that are searched by it."""
        return np.log(rows, out=rows.astype(float), where=self.is_log)

    def units(self, rows: np.ndarray) -> np.ndarray:
        """Map the box to the unit cube."""
        low, high = self.scaled(self.low), self.scaled(self.high)
        return (self.scaled(rows) - low) / np.where(high > low, high - low, 1)

    def rows(self, units: np.ndarray) -> np.ndarray:
        """Map back, to the nearest rows that keep the whole numbers, levels and sums."""
        low, high = self.scaled(self.low), self.scaled(self.high)
        rows = low + np.clip(units, 0, 1) * (high - low)
        rows = np.clip(np.exp(rows, out=rows, where=self.is_log), self.low, self.high)
        for columns, total in self.sums:  # each column takes its share of the room that is left
            own = rows[:, columns]
            lack = total - own.sum(axis=1, keepdims=True)
            room = np.where(lack > 0, self.high[columns] - own, own - self.low[columns])
            rows[:, columns] += lack * room / np.maximum(room.sum(axis=1, keepdims=True), 1e-300)
        stepped = range(len(low)) if self.is_rounded else np.flatnonzero(self.is_whole)
        for j in {*stepped, *self.levels} - {j for each in self.sums for j in each.columns}:
            rows[:, j] = self._snapped(rows[:, j], j)
        for each in self.sums:
            self._snap_together(rows, each)
        return rows + 0.0  # which makes -0 plain

    def _snapped(self, values: np.ndarray, j: int) -> np.ndarray:
        if (levels := self.levels.get(j)) is not None:
            return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
        if self.is_whole[j]:
            values = values.round()
        elif self.is_rounded and self.is_log[j]:
            values = np.array([float(f"{value:.{_DIGITS}e}") for value in values])
        elif self.is_rounded and (extent := self.high[j] - self.low[j]):
            values = values.round(_DIGITS - math.floor(math.log10(extent)))
        return np.clip(values, self.low[j], self.high[j])

    def _snap_together(self, rows: np.ndarray, kept: Sum) -> None:
        """Round a sum's columns in turn, the coarsest first, and carry each one's error on."""
        is_fine = np.isin(kept.columns, self.smooth)
        order = np.take(kept.columns, np.argsort(is_fine, stable=True))
        left, carry = np.full(len(rows), kept.total), 0.0
        decimals = 12 - math.ceil(math.log10(abs(kept.total) or 1))
        for k, j in enumerate(order):
            wanted, rest = rows[:, j] + carry, order[k + 1 :]
            ends = left - self.high[rest].sum(), left - self.low[rest].sum()
            rows[:, j] = np.clip(self._snapped(wanted, j), *ends).round(decimals)
            left, carry = left - rows[:, j], wanted - rows[:, j]

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that lie in the space."""
        slack = 1e-11 * (self.high - self.low)
        is_fine = (self.low - slack <= rows) & (rows <= self.high + slack)
        is_fine &= ~self.is_whole | (rows % 1 == 0)
        for j, levels in self.levels.items():
            is_fine[:, j] &= np.isin(rows[:, j], levels)
        for columns, total in self.sums:
            is_fine[:, columns[0]] &= np.isclose(rows[:, columns].sum(axis=1), total, 1e-9, 1e-12)
        return is_fine.all(axis=1)

    def listed(self) -> np.ndarray | None:
        """Give all the rows of a small space, or None."""
        sizes = self.high - self.low + 1
        sizes[list(self.levels)] = list(map(len, self.levels.values()))
        if len(self.smooth) or np.log(sizes).sum() > np.log(_MOST_LISTED):
            return None
        each = (self.levels.get(j, self.low[j] + np.arange(n)) for j, n in enumerate(sizes))
        rows = np.array(list(product(*each)), float)
        return rows[self.holds(rows)]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Give up to n rows from all over the space."""
        extent, units = self.high - self.low, rng.random((n, len(self.low)))
        # The ends of whole numbers get a whole step's share, as the others do.
        units += (units - 0.5) * self.is_whole / np.maximum(extent, 1)
        for j, levels in self.levels.items():
            each = np.tile(self.low, (len(levels), 1))
            each[:, j] = levels
            units[:, j] = rng.choice(self.units(each)[:, j], n)
        rows = self.rows(units) if self.sums else self.low
        for columns, total in self.sums:  # exponential shares are uniform on a simplex
            shares = rng.exponential(size=(n, len(columns))) * extent[columns] + 1e-300
            shares *= (total - self.low[columns].sum()) / shares.sum(axis=1, keepdims=True)
            rows[:, columns] = self.low[columns] + shares
            units[:, columns] = self.units(rows)[:, columns]
        return (rows := self.rows(units))[self.holds(rows)]

    def near(self, centres: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Give up to n rows about some centres, at many distances."""
        units = rng.choice(self.units(centres), n)
        steps = 10 ** rng.uniform(-2.5, -0.5, (n, 1)) * rng.normal(size=units.shape)
        # A small step never changes a category, so about one such column is drawn afresh.
        is_coarse = ~np.isin(np.arange(len(self.low)), self.smooth)
        is_new = is_coarse & (rng.random(units.shape) < 1 / (1 + is_coarse.sum()))
        units = np.where(is_new, rng.random(units.shape), units + steps * ~self.is_category)
        return (rows := self.rows(units))[self.holds(rows)]

    def spread(self, options: np.ndarray, taken: np.ndarray, n: int) -> list[int]:
        """Choose n options that, with the rows taken, stand for all the options.

        This is kernel herding. Its kernel has a term for each column and one for all, so the rows
        are even in each column alone, as in a Latin hypercube, and in all together.
        """
        units, others = self.units(options), self.units(taken)

        def alike(unit: np.ndarray) -> np.ndarray:
            gaps = np.abs(units - unit)
            each = np.where(self.is_category, gaps == 0, np.exp(-3 * gaps))
            weight = min(4 / len(unit), 2)
            return ((1 + weight * each) / (1 + weight)).prod(axis=1) + each.mean(axis=1)

        some = units[:: -(-len(units) // 500)]
        wanted, has = sum(map(alike, some)) / len(some), sum(map(alike, others), 0 * units[:, 0])
        chosen: list[int] = []
        for count in range(len(taken) + 1, len(taken) + n + 1):
            chosen.append(int(np.argmax(count * wanted - has)))
            has += alike(units[chosen[-1]])
            has[chosen[-1]] = np.inf
        return chosen
