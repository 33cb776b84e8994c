"""Bottom-k sampling: each row has a hashed key, and the sample is the rows with the lowest keys.

It takes one pass, a chunk needs to know nothing of the others, and their sizes change nothing.
"""

from collections.abc import Iterable
from typing import Protocol, Self, TypeVar

import numpy as np

NO_CUTOFF = int(np.iinfo(np.uint64).max)


class HasKeys(Protocol):
    """Rows with a key each. Rows that share a key are in the sample together, or not at all."""

    @property
    def keys(self) -> np.ndarray:
        """An unsigned 64-bit number for each row."""

    def take(self, which: np.ndarray) -> Self:
        """Give some of the rows."""

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Give several parts as one."""


K = TypeVar("K", bound=HasKeys)


def lowest(parts: list[K], size: int, cutoff: int = NO_CUTOFF) -> tuple[K, int]:
    """Join the rows with keys below a cutoff, which is lowered until `size` keys remain."""
    keys = np.concatenate([part.keys for part in parts])
    keys = np.sort(keys[keys < cutoff])  # np.unique builds a hash table, at ten times the cost
    later = keys[1:][keys[1:] != keys[:-1]]  # the distinct keys but the first
    if len(later) >= size:
        cutoff = int(later[size - 1])
    below = [part.take(np.flatnonzero(part.keys < cutoff)) for part in parts]
    return parts[0].joined(below), cutoff


def bottom_k(chunks: Iterable[tuple[K, int]], size: int) -> tuple[K, bool]:
    """Give the sample, and whether it is every row. Each chunk is whole below its own cutoff."""
    pending, cutoff = [], NO_CUTOFF
    for chunk, own_cutoff in chunks:
        pending.append(chunk)
        cutoff = min(cutoff, own_cutoff)
        if sum(len(part.keys) for part in pending) > 2 * size:
            *pending, cutoff = lowest(pending, size, cutoff)
    sample, cutoff = lowest(pending, size, cutoff)
    return sample, cutoff == NO_CUTOFF
