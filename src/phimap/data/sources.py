"""Rows that are read a chunk at a time: from a memory-mapped file, or from Dask."""

import mmap
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils import check_array

from phimap.compute.engine import Engine
from phimap.data.frames import to_matrix

R = TypeVar("R")

_CHUNK_VALUES = 2**19
_WORKING_COPIES = 12  # of a chunk, at the most, while it is in use


class ClusterArray(np.memmap):
    """A mapped array whose chunks are read here, and sent to Dask's workers."""


def is_dask(values: Any) -> bool:
    """Say whether these are a Dask array, data frame or series."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(values)


def is_mapped(values: Any) -> bool:
    """Say whether an array lies in a file."""
    return isinstance(values, np.memmap) and values.filename is not None


def read(values: Any, which: Any) -> np.ndarray:
    """Copy some rows of an array into memory."""
    rows = np.array(values[which])
    if is_mapped(values) and values.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        # Pages that were read would otherwise count as this process's memory. In mode "c" they
        # may hold the only copy of a change.
        while not isinstance(values, mmap.mmap):
            values = values.base
        values.madvise(mmap.MADV_DONTNEED)
    return rows


def read_scattered(values: Any, numbers: np.ndarray, n_pieces: int = 32) -> np.ndarray:
    """Copy rows from all over an array. Each maps megabytes of a file, so take few at a time."""
    return np.concatenate([read(values, piece) for piece in np.array_split(numbers, n_pieces)])


class Chunk(NamedTuple):
    """Consecutive rows, in memory."""

    start: int
    X: np.ndarray  # float64
    others: tuple[Any, ...]  # the same rows of the source's other arrays


class Source:
    """X and other arrays of as many rows, cut at places that depend on X's shape alone.

    So the kind of array, its own chunks, the threads and the memory change no result.
    """

    def __init__(self, X: Any, may_lack: bool = False, **others: Any) -> None:
        """X may hold NaN only if it `may_lack` values."""
        self.finite = "allow-nan" if may_lack else True
        arrays = [X if is_dask(X) else to_matrix(X), *map(_as_array, others.values())]
        if any(map(is_dask, arrays)):
            from phimap.data import cluster

            arrays = cluster.as_arrays(arrays, owner=self)
        self.n_rows, self.n_columns = arrays[0].shape
        if not self.n_rows:
            raise ValueError("X has no rows. Give at least one.")
        for name, values in zip(others, arrays[1:], strict=True):
            if np.ndim(values) and len(values) != self.n_rows:
                raise ValueError(
                    f"X has {self.n_rows:,} rows and {name} has {len(values):,}. Give one value "
                    "for each row."
                )
        self.arrays = arrays
        self.chunk_rows = int(np.clip(_CHUNK_VALUES // self.n_columns, 4096, 65_536))

    def map(
        self, function: Callable[[Chunk, Engine], R], engine: Engine, label: str
    ) -> Iterator[R]:
        """Yield the function's result on each chunk, in order. For Dask it must pickle."""
        starts = range(0, self.n_rows, self.chunk_rows)
        if any(is_dask(a) or isinstance(a, ClusterArray) for a in self.arrays):
            from phimap.data import cluster

            share = engine.memory // cluster.threads_a_worker()
            task = partial(_apply, function, self.finite, Engine(engine.backend, 1, share))
            results = cluster.map_chunks(task, starts, self.arrays, self._part)
            return engine.track(results, label, len(starts))

        each = 8 * _WORKING_COPIES * self.chunk_rows * self.n_columns
        n = max(1, min(engine.n_threads, len(starts), engine.memory // each))
        inner = replace(
            engine, n_threads=engine.n_threads // n, memory=engine.memory // n, verbose=False
        )

        def work(start: int) -> R:
            parts = (self._part(a, start) for a in self.arrays)
            return _apply(function, self.finite, inner, start, *parts)

        return replace(engine, n_threads=n).map(work, starts, label)

    def _part(self, values: Any, start: int) -> Any:
        return read(values, slice(start, start + self.chunk_rows)) if np.ndim(values) else values


def _as_array(values: Any) -> Any:
    is_ready = values is None or np.isscalar(values) or is_dask(values)
    return values if is_ready else np.asanyarray(values)


def _apply(
    function: Callable[..., R], finite: Any, engine: Engine, start: int, X: Any, *others: Any
) -> R:
    try:
        rows = check_array(to_matrix(X), dtype=np.float64, ensure_all_finite=finite, input_name="X")
        return function(Chunk(start, rows, others), engine)
    except ValueError as error:
        raise ValueError(f"Among rows {start:,} to {start + len(X) - 1:,}: {error}") from error
