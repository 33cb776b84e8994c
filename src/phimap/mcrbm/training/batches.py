"""The training rows, dealt out in shuffled batches from memory or from a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.data.sources import read, read_scattered
from phimap.mcrbm.training.smoothing import Smoothing

_VALUES_AT_ONCE = 2**20
_RUNS_AT_ONCE = 1024
_BLURRED_SAMPLE = 2000


@dataclass(frozen=True)
class Batches:
    """Visible values, in float32."""

    n_rows: int
    sample: np.ndarray  # all of them, or a random sample
    shuffled: Callable[[np.random.Generator], Iterator[Array]]  # every row once, in pieces

    @classmethod
    def in_memory(cls, rows: np.ndarray, move: Callable[[np.ndarray], Array]) -> "Batches":
        """Keep all rows on a backend."""
        moved = move(rows)
        return cls(len(rows), rows, lambda rng: iter([moved[rng.permutation(len(rows))]]))

    @classmethod
    def on_disk(cls, X: np.ndarray, sample: np.ndarray, visible: Callable[..., Array]) -> "Batches":
        """Read short runs of rows from all over a file, and shuffle as many as fit in a piece."""
        length = max(rows_at_once(X.shape[1]) // _RUNS_AT_ONCE, 1)

        def shuffled(rng: np.random.Generator) -> Iterator[Array]:
            runs = rng.permutation(np.arange(0, len(X), length))
            for starts in np.array_split(runs, -(-len(runs) // _RUNS_AT_ONCE)):
                numbers = (np.sort(starts)[:, None] + np.arange(length)).ravel()
                # In parts, since the system maps in many pages around each one that is read.
                parts = [read(X, part) for part in np.array_split(numbers[numbers < len(X)], 16)]
                rows = np.concatenate(parts)
                yield visible(rows[rng.permutation(len(rows))])

        return cls(len(X), sample, shuffled)

    @classmethod
    def smoothed(
        cls,
        rows: np.ndarray,
        smoothing: Smoothing,
        batch_size: int,
        move: Callable[[np.ndarray], Array],
        rng: np.random.Generator,
    ) -> "Batches":
        """Blur few rows afresh in each epoch, with as many copies of them as a batch holds."""

        def blurred(rng: np.random.Generator, n_rows: int) -> np.ndarray:
            copies = np.tile(rows, (max(n_rows // len(rows), 1), 1))
            return smoothing(rng.permutation(copies), rng)

        n_rows, sample = len(blurred(rng, batch_size)), blurred(rng, _BLURRED_SAMPLE)
        return cls(n_rows, sample, lambda rng: iter([move(blurred(rng, batch_size))]))

    def deal(self, rng: np.random.Generator, n_batches: int) -> Iterator[Array]:
        """Yield every row once, in batches whose sizes differ by one at most."""
        pieces = self.shuffled(rng)
        left = next(pieces)
        for i in range(n_batches):
            size = (i + 1) * self.n_rows // n_batches - i * self.n_rows // n_batches
            while len(left) < size:
                left = backend_of(left).xp.concat([left, next(pieces)])
            yield left[:size]
            left = left[size:]


def rows_at_once(n_columns: int) -> int:
    """Give the most rows that are shuffled together; a larger file is streamed."""
    return max(_VALUES_AT_ONCE // n_columns, 16 * _RUNS_AT_ONCE)


def sample_of(X: np.ndarray) -> np.ndarray:
    """Give rows from all over a file, spaced by the golden ratio so that no cycle biases them."""
    count = rows_at_once(X.shape[1])
    if len(X) <= count:
        return read(X, slice(None))
    numbers = ((np.arange(count) + np.arange(count) * 0.6180339887 % 1) * len(X) / count).astype(
        int
    )
    return read_scattered(X, numbers, len(X) // count)
