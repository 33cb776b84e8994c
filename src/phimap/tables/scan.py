"""A first pass over a table of any size, which counts its rows and keeps a sample."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from phimap.data.sampling import NO_CUTOFF, bottom_k

Chunks: TypeAlias = Callable[[], Iterable[pd.DataFrame]]  # reads a table from its start

_SAMPLED_CELLS, _LEAST_SAMPLED_ROWS = 2_000_000, 2000


class _Keyed(NamedTuple):
    rows: pd.DataFrame
    keys: np.ndarray
    places: np.ndarray

    def take(self, which: np.ndarray) -> "_Keyed":
        return _Keyed(self.rows.iloc[which], self.keys[which], self.places[which])

    @classmethod
    def joined(cls, parts: list["_Keyed"]) -> "_Keyed":
        rows, keys, places = zip(*parts, strict=True)
        return cls(pd.concat(rows), np.concatenate(keys), np.concatenate(places))


@dataclass(frozen=True)
class Scan:
    """A table after its first pass."""

    sample: pd.DataFrame  # in the table's order
    places: np.ndarray  # of the sample's rows, counted from 0
    n_rows: int
    read: Chunks

    @classmethod
    def of(cls, read: Chunks) -> "Scan":
        """Sample the rows by a hash of their places."""
        rest, n_rows = iter(read()), 0
        first = next(rest)

        def keyed() -> Iterator[tuple[_Keyed, int]]:
            nonlocal n_rows
            for chunk in chain([first], rest):
                places = np.arange(n_rows, n_rows := n_rows + len(chunk))
                yield _Keyed(chunk, pd.util.hash_array(places), places), NO_CUTOFF

        sample, _ = bottom_k(keyed(), max(_SAMPLED_CELLS // first.shape[1], _LEAST_SAMPLED_ROWS))
        return cls(sample.rows, sample.places, n_rows, read)

    @property
    def is_whole(self) -> bool:
        """Whether the sample is every row."""
        return len(self.sample) == self.n_rows

    def chunks(self) -> Iterable[pd.DataFrame]:
        """Give every row again."""
        return [self.sample] if self.is_whole else self.read()
