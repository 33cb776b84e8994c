"""A random sample of the distinct rows of a source, in one pass.

Each row gets a key by hashing, and the sample is the rows with the lowest keys. Copies of a row
therefore come together, wherever they lie, and a chunk needs to know nothing of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from phimap.compute.engine import Engine
from phimap.data.sources import Chunk, Source
from phimap.gp.arguments import check_range, read_labels, read_weights
from phimap.gp.rows import Rows

_ALL = np.iinfo(np.uint64).max


class Keyed(NamedTuple):
    """Rows with their keys, and the keys of the units that are held out together."""

    rows: Rows
    keys: np.ndarray  # (n,)
    units: np.ndarray  # (n,)

    def take(self, which: np.ndarray) -> "Keyed":
        """Give some of the rows."""
        return Keyed(self.rows[which], self.keys[which], self.units[which])


@dataclass(frozen=True)
class Reader:
    """Checks a chunk of X, y, weights and groups, and gives its rows their keys."""

    targets: Callable[[np.ndarray], np.ndarray]
    salt: int

    def __call__(self, chunk: Chunk) -> Keyed:
        """Give all rows of the chunk, even those of weight zero."""
        X, (y, sample_weight, groups) = chunk.X, chunk.others
        check_range("X", X)
        Y = self.targets(y).reshape(len(X), -1)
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
    pending, bar = [], _ALL
    for offer, own_bar in offers:
        pending.append(offer)
        bar = min(bar, own_bar)
        if sum(len(each.keys) for each in pending) > 2 * size:
            *pending, bar = _lowest(pending, size, bar)
    sample, bar = _lowest(pending, size, bar)
    return sample, bar == _ALL


def _offer(reader: Reader, share: float, chunk: Chunk, engine: Engine) -> tuple[Keyed, int]:
    keyed, n = reader(chunk), len(chunk.X)
    keyed = keyed.take(np.flatnonzero(keyed.rows.weights))
    repetitive = len(np.unique(keyed.keys)) <= n / 16
    return _lowest([keyed], n if repetitive else int(1.25 * share * n) + 64, _ALL)


def _lowest(parts: list[Keyed], most: int, bar: int) -> tuple[Keyed, int]:
    """Merge the rows with keys below the bar, and lower it if they are too many."""
    keys = np.concatenate([part.keys for part in parts])
    distinct = np.unique(keys[keys < bar])
    if len(distinct) > most:
        distinct, bar = distinct[:most], int(distinct[most])
    first = parts[0].rows
    X, Y = (np.empty((len(distinct), table.shape[1])) for table in (first.X, first.Y))
    weights, units = np.zeros(len(distinct)), np.full(len(distinct), _ALL, np.uint64)
    for part in (part.take(np.flatnonzero(part.keys < bar)) for part in parts):
        places = np.searchsorted(distinct, part.keys)
        X[places], Y[places] = part.rows.X, part.rows.Y
        np.add.at(weights, places, part.rows.weights)
        np.minimum.at(units, places, part.units)
    return Keyed(Rows(X, Y, weights), distinct, units), bar
