"""Dask's part: the map over chunks, on the active client if there is one."""

import shutil
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import dask
import dask.array as da
import joblib
import numpy as np
from dask.system import CPU_COUNT

from phimap.data.frames import to_matrix

_WAVE = 8  # chunks in flight for each thread: enough that few stand idle at the end of a wave


def as_arrays(collections: list[Any], owner: Any) -> list[Any]:
    """Give X and its companions as arrays with known chunks, which last as long as `owner`.

    After a merge or a shuffle, each computation of a frame has its rows in another order. So
    frames are computed once, all together, and kept: by the workers, or else in temporary files.
    """
    lazy = {j: _blocks(values) for j, values in enumerate(collections) if _has_no_length(values)}
    if not lazy:
        return collections
    # One task holds a partition of each, so that a lost worker loses them together.
    together = dask.delayed(_as_numpy, pure=False)
    parts = [together(dict(zip(lazy, own, strict=True))) for own in zip_longest(*lazy.values())]
    if _client():
        parts = list(dask.persist(*parts, optimize_graph=False))
        layouts = dask.compute(*map(dask.delayed(_layout), parts))
    else:
        weakref.finalize(owner, shutil.rmtree, folder := mkdtemp(prefix="phimap-"), True)
        paths = [Path(folder, str(i)) for i in range(len(parts))]
        layouts = dask.compute(*map(dask.delayed(_keep), parts, paths), optimize_graph=False)
        parts = [dask.delayed(joblib.load)(path) for path in paths]

    def array(j: int) -> Any:
        pairs = zip(parts, layouts, strict=True)
        pieces = [da.from_delayed(part[j], *layout[j]) for part, layout in pairs if j in layout]
        return da.concatenate([piece for piece in pieces if len(piece)] or pieces)

    return [array(j) if j in lazy else values for j, values in enumerate(collections)]


def _has_no_length(values: Any) -> bool:
    if isinstance(values, da.Array):
        return bool(np.isnan(values.size))
    return dask.is_dask_collection(values)


def _blocks(values: Any) -> list[Any]:
    """Give the blocks of whole rows. Optimised, X and y would each get a merge of their own."""
    if not isinstance(values, da.Array):
        return values.to_delayed(optimize_graph=False)
    return list((values.rechunk({1: -1}) if values.ndim > 1 else values).to_delayed(False).ravel())


def _as_numpy(blocks: dict[int, Any]) -> dict[int, np.ndarray]:
    return {
        j: to_matrix(block) if block.ndim > 1 else np.asarray(block)
        for j, block in blocks.items()
        if block is not None
    }


def _layout(arrays: dict[int, np.ndarray]) -> dict[int, tuple]:
    return {j: (array.shape, array.dtype) for j, array in arrays.items()}


def _keep(arrays: dict[int, np.ndarray], path: Path) -> dict[int, tuple]:
    joblib.dump(arrays, path)
    return _layout(arrays)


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


def map_items(task: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
    """Yield ``task(item)`` in order."""
    return map_chunks(partial(_of_item, task), range(len(items)), [items], _whole)


def _whole(items: list[Any], i: int) -> Any:
    return dask.delayed(items[i], traverse=False)


def _of_item(task: Callable[[Any], Any], _: int, item: Any) -> Any:
    return task(item)


def _client() -> Any:
    return getattr(dask.base.get_scheduler(), "__self__", None)


def _count_threads() -> int:
    return max(sum(client.nthreads().values()), 1) if (client := _client()) else CPU_COUNT


def threads_a_worker() -> int:
    """Give how many tasks may run at once in one process, and so share its memory budget."""
    return max(client.nthreads().values(), default=1) if (client := _client()) else CPU_COUNT


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def map_rows(
    function: Callable[[Any], tuple[np.ndarray, ...]], X: Any, like: tuple[np.ndarray, ...]
) -> tuple[Any, ...]:
    """Apply a function to each block of rows, lazily. `like` is its result for no rows."""
    blocks = _blocks(X)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    shared, call = dask.delayed(function, pure=False), dask.delayed(_call, pure=False)
    results = [call(shared, block) for block in blocks]

    def join(i: int, empty: np.ndarray) -> Any:
        parts = zip(results, lengths, strict=True)
        return da.concatenate(
            [da.from_delayed(result[i], (n, *empty.shape[1:]), meta=empty) for result, n in parts]
        )

    return tuple(join(i, empty) for i, empty in enumerate(like))
