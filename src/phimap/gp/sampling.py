"""A random sample of the distinct rows of a source, in one pass.

A row's key is a hash of its values, so its copies come together wherever they lie.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from phimap.compute.engine import Engine
from phimap.data.sampling import bottom_k, lowest
from phimap.data.sources import Chunk, Source
from phimap.gp.arguments import check_range, read_labels, read_weights, with_exposure
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows


class Keyed(NamedTuple):
    """Rows with their keys, and the keys of the units that are held out together."""

    rows: Rows
    keys: np.ndarray  # (n,)
    units: np.ndarray  # (n,)

    def take(self, which: np.ndarray) -> "Keyed":
        """Give some of the rows."""
        return Keyed(self.rows[which], self.keys[which], self.units[which])

    @classmethod
    def joined(cls, parts: list["Keyed"]) -> "Keyed":
        """Give each distinct row once, in the order of the keys, with its copies' weights."""
        keys, first = np.unique(np.concatenate([part.keys for part in parts])), parts[0].rows
        X, Y = (np.empty((len(keys), table.shape[1])) for table in (first.X, first.Y))
        weights, units = np.zeros(len(keys)), np.full(len(keys), np.iinfo(np.uint64).max, np.uint64)
        for part in parts:
            places = np.searchsorted(keys, part.keys)
            X[places], Y[places] = part.rows.X, part.rows.Y
            np.add.at(weights, places, part.rows.weights)
            np.minimum.at(units, places, part.units)
        return cls(Rows(X, Y, weights), keys, units)


@dataclass(frozen=True)
class Reader:
    """Checks a chunk of X, y, weights, groups and any exposures, and gives its rows their keys."""

    targets: Callable[[np.ndarray], np.ndarray]
    salt: int
    likelihood: Likelihood = NORMAL

    def __call__(self, chunk: Chunk) -> Keyed:
        """Give all rows of the chunk, even those of weight zero."""
        X, (y, sample_weight, groups, *exposure) = chunk.X, chunk.others
        check_range("X", X)
        Y = with_exposure(self.targets(y).reshape(len(X), -1), *exposure)
        self.likelihood.check(Y, chunk.start)
        keys = np.full(len(X), self.salt, np.uint64)
        for column in (*X.T, *Y.T):
            keys = hash_array(keys ^ (column + 0.0).view(np.uint64))  # adding 0 turns -0 into 0
        units = keys if groups is None else hash_array(read_labels(groups, len(X)).astype(object))
        return Keyed(Rows(X, Y, read_weights(sample_weight, len(X))), keys, units)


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
    repetitive = len(np.unique(keyed.keys)) <= n / 16
    return lowest([keyed], n if repetitive else int(1.25 * share * n) + 64)
