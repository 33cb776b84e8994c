"""Dask's part: the map over chunks, on the active client if there is one."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np

_WAVE = 8  # chunks in flight for each thread: enough that few stand idle at the end of a wave


def as_array(values: Any) -> Any:
    """Give a Dask collection as an array whose chunks have known lengths."""
    if not isinstance(values, da.Array):
        return values.to_dask_array(lengths=True)
    # A view of its own, since finding the lengths changes the array in place.
    return values.copy().compute_chunk_sizes() if np.isnan(values.size) else values


def map_chunks(
    task: Callable[..., Any], starts: range, arrays: list[Any], part: Callable[[Any, int], Any]
) -> Iterator[Any]:
    """Yield ``task(start, *rows)`` in order. Tasks are pure, so a lost one is just run again.

    Of an array that is not Dask's, `part` reads each chunk shortly before it is needed.
    """
    pieces = {
        i: a.rechunk((starts.step, *a.shape[1:])).to_delayed().ravel()
        for i, a in enumerate(arrays)
        if isinstance(a, da.Array)
    }
    shared, call = dask.delayed(task, pure=False), dask.delayed(_call, pure=False)

    def at(start: int) -> Any:
        own = [
            pieces[i][start // starts.step] if i in pieces else part(a, start)
            for i, a in enumerate(arrays)
        ]
        return call(shared, start, *own)

    size = _WAVE * _count_threads()
    for first in range(0, len(starts), size):
        with warnings.catch_warnings():
            # Rows in the graph survive the loss of a worker, which scattered ones would not.
            warnings.filterwarnings("ignore", "Sending large graph")
            results = dask.compute(*map(at, starts[first : first + size]))
        yield from results


def _count_threads() -> int:
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return max(sum(client.nthreads().values()), 1) if client else dask.system.CPU_COUNT


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def map_rows(
    function: Callable[[Any], tuple[np.ndarray, ...]], X: Any, like: tuple[np.ndarray, ...]
) -> tuple[Any, ...]:
    """Apply a function to each block of rows, lazily. `like` is its result for no rows."""
    if isinstance(X, da.Array):
        blocks, lengths = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
    else:
        blocks, lengths = X.to_delayed(), [np.nan] * X.npartitions
    shared, call = dask.delayed(function, pure=False), dask.delayed(_call, pure=False)
    results = [call(shared, block) for block in blocks]

    def join(i: int, empty: np.ndarray) -> Any:
        parts = zip(results, lengths, strict=True)
        return da.concatenate(
            [da.from_delayed(result[i], (n, *empty.shape[1:]), meta=empty) for result, n in parts]
        )

    return tuple(join(i, empty) for i, empty in enumerate(like))
