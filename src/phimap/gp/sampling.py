"""A random sample of the distinct rows of a source, in one pass.

A row's key is a hash of its values, so its copies come together wherever they lie.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.data.sampling import bottom_k, lowest
from phimap.data.sources import Chunk, Source
from phimap.gp.arguments import read_rows
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows, hash_rows


class Keyed(NamedTuple):
    """Rows with their keys."""

    rows: Rows
    keys: np.ndarray  # (n,)

    @property
    def units(self) -> np.ndarray:
        """For each row, a number that it shares with those that are held out with it."""
        return self.keys if self.rows.group is None else self.rows.group

    def take(self, which: np.ndarray) -> "Keyed":
        """Give some of the rows."""
        return Keyed(self.rows[which], self.keys[which])

    @classmethod
    def joined(cls, parts: list["Keyed"]) -> "Keyed":
        """Give each distinct row once, in the order of the keys, with its copies' weights."""
        keys, own = np.unique(np.concatenate([part.keys for part in parts])), parts[0].rows.fields
        fields = {
            name: np.zeros((len(keys), *each.shape[1:]), each.dtype) for name, each in own.items()
        }
        for part in parts:
            places = np.searchsorted(keys, part.keys)
            for name, each in part.rows.fields.items():
                if name == "weights":
                    np.add.at(fields[name], places, each)
                else:
                    fields[name][places] = each
        return cls(Rows(**fields), keys)


@dataclass(frozen=True)
class Reader:
    """Checks a chunk of X, y and what comes with them, and gives its rows their keys."""

    targets: Callable[[np.ndarray], np.ndarray]
    salt: int
    likelihood: Likelihood = NORMAL

    def __call__(self, chunk: Chunk) -> Keyed:
        """Give all rows of the chunk, even those of weight zero."""
        rows = read_rows(chunk.X, self.targets(chunk.others[0]), *chunk.others[1:])
        self.likelihood.check(rows, chunk.start)
        rows = replace(rows, number=chunk.start + np.arange(len(rows)))
        return Keyed(rows, hash_rows(rows.measured, self.salt))


def sample_size(n_columns: int) -> int:
    """Give the number of distinct rows on which a streamed fit is tuned."""
    return int(np.clip(2**22 // n_columns, 2**14, 2**16))


def draw(source: Source, reader: Reader, engine: Engine) -> tuple[Keyed, bool]:
    """Give the sample, with each row's copies added to its weight, and whether it is every row."""
    size = sample_size(source.n_columns)
    offers = source.map(partial(_offer, reader, size / source.n_rows), engine, "Sampling")
    return bottom_k(offers, size)


def _offer(reader: Reader, share: float, chunk: Chunk, engine: Engine) -> tuple[Keyed, int]:
    """Give a little more than the chunk's share of the sample, so that few rows travel."""
    keyed, n = reader(chunk), len(chunk.X)
    keyed = keyed.take(np.flatnonzero(keyed.rows.weights))
    repetitive = np.count_nonzero(np.diff(np.sort(keyed.keys))) < n // 16
    return lowest([keyed], n if repetitive else int(1.25 * share * n) + 64)
