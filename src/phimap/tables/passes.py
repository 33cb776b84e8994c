"""Two passes over files of any size: one for a sample, and one that leaves numbers in an array."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

_SAMPLED_CELLS, _LEAST_SAMPLED_ROWS = 2_000_000, 2000


@dataclass(frozen=True)
class Survey:
    """A table after its first pass."""

    sample: pd.DataFrame  # in the table's order
    n_rows: int
    read: Callable[[], Iterable[pd.DataFrame]]

    @classmethod
    def of(cls, read: Callable[[], Iterable[pd.DataFrame]]) -> "Survey":
        """Keep the rows whose places hash lowest, so that the chunks' size changes nothing."""
        parts, keys, n_rows, bar = [], [], 0, np.iinfo(np.uint64).max
        for chunk in read():
            size = max(_SAMPLED_CELLS // chunk.shape[1], _LEAST_SAMPLED_ROWS)
            own = pd.util.hash_array(np.arange(n_rows, n_rows + len(chunk)))
            parts.append(chunk[own <= bar])
            keys.append(own[own <= bar])
            n_rows += len(chunk)
            if sum(map(len, keys)) > 2 * size:
                parts, keys = _lowest(parts, keys, size)
                bar = keys[0].max()
        return cls(_lowest(parts, keys, size)[0][0], n_rows, read)

    @property
    def is_whole(self) -> bool:
        """Whether the sample is every row."""
        return len(self.sample) == self.n_rows

    def chunks(self) -> Iterable[pd.DataFrame]:
        """Give every row again."""
        return [self.sample] if self.is_whole else self.read()


def _lowest(
    parts: list[pd.DataFrame], keys: list[np.ndarray], size: int
) -> tuple[list[pd.DataFrame], list[np.ndarray]]:
    joined = np.concatenate(keys)
    kept = np.sort(np.argsort(joined)[:size])
    return [pd.concat(parts).iloc[kept]], [joined[kept]]


@contextmanager
def gathered(blocks: Iterable[np.ndarray], on_disk: bool) -> Iterator[np.ndarray]:
    """Yield float64 blocks as one matrix: in memory, or mapped from a temporary file."""
    if not on_disk:
        yield np.concatenate(list(blocks))
        return
    with TemporaryDirectory(prefix="phimap-", ignore_cleanup_errors=True) as folder:
        path, rest = Path(folder, "rows"), iter(blocks)
        first = next(rest)
        try:
            with path.open("wb") as file:
                for block in chain([first], rest):
                    file.write(np.ascontiguousarray(block, float).data)
        except OSError as error:
            raise OSError(
                f"Cannot keep the rows in {folder} ({error.strerror}). Set TMPDIR to a folder with "
                f"room for {8 * first.shape[1]} bytes a row."
            ) from None
        yield np.memmap(path, float, "r").reshape(-1, first.shape[1])
