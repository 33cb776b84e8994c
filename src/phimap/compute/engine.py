"""What one call may use: a backend, some threads, some memory, and a place to report progress."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from rich.console import Console
from rich.progress import track

from phimap.compute.backend import NUMPY, Array, Backend, backend_for
from phimap.compute.neighbours import Index
from phimap.compute.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_MEMORY = "auto"
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_CORES = cpu_count()
# Small blocks are stacked up to this many rows, so that Python's cost for each call is shared.
_ROWS_A_STACK = 768


@dataclass(frozen=True)
class Engine:
    """The resources of one call. They change its speed, never its result."""

    backend: Backend = NUMPY
    n_threads: int = _CORES
    memory: int = NUMPY.usual_memory
    verbose: bool = False
    on_cluster: bool = False  # whether work that is not cut by rows may go to Dask's workers too
    on_cpu: "Engine | None" = None  # what the same arguments give without the device

    @classmethod
    def of(cls, estimator: Any) -> "Engine":
        """Check and read an estimator's ``device``, ``n_jobs``, ``memory`` and ``verbose``."""
        backend, verbose = backend_for(estimator.device), bool(estimator.verbose)
        own = cls(
            NUMPY, _count_threads(estimator.n_jobs), _count_bytes(estimator.memory, NUMPY), verbose
        )
        if backend is NUMPY or getattr(estimator, "_needs_cpu", False):
            return own
        # A device does its own sharing out.
        return cls(backend, 1, _count_bytes(estimator.memory, backend), verbose, on_cpu=own)

    def for_rows(self, n_rows: int) -> "Engine":
        """Give the engine for a fit, which stays on the CPU if it has few rows."""
        return (self.on_cpu or self) if n_rows < self.backend.fewest_rows else self

    def map(self, function: Callable[[T], R], items: Sequence[T], label: str = "") -> Iterator[R]:
        """Yield ``function(item)`` in order, computed in threads; a label gets a progress bar."""
        results = ordered_map(function, items, min(self.n_threads, len(items)))
        return self.track(results, label, len(items)) if label else results

    def each(self, function: Callable[[T], None], items: Sequence[T], label: str = "") -> None:
        """Run `map` for a function that writes its result in place."""
        for _ in self.map(function, items, label):
            pass

    def slices(self, n_rows: int, row_bytes: int, most: int = 1024) -> list[slice]:
        """Cut rows into slices whose temporaries, in all threads together, fit the budget."""
        most *= self.backend.batch_factor
        size = max(1, min(most, self.memory // (self.n_threads * max(row_bytes, 1))))
        return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]

    def stacks(self, blocks: Sequence[np.ndarray], block_bytes: int) -> list[Array]:
        """Stack blocks of row numbers that have one length, as many as suit the backend."""
        stacks = []
        for length in sorted({len(block) for block in blocks}):
            alike = self.backend.asarray(np.stack([each for each in blocks if len(each) == length]))
            parts = self.slices(len(alike), block_bytes, most=max(_ROWS_A_STACK // length, 1))
            stacks += [alike[part] for part in parts]
        return stacks

    def nearest(self, indexes: Sequence[Index], queries: Array, k: int) -> Array:
        """Run the backend's neighbour search within a thread's share of the budget."""
        return self.backend.nearest(indexes, queries, k, self.memory // self.n_threads)

    def track(self, items: Iterable[T], label: str, total: int) -> Iterator[T]:
        """Show a progress bar on standard error while the items are used, if verbose."""
        if self.verbose:
            items = track(items, label, total, console=Console(stderr=True))
        return iter(items)

    def log(self, message: str) -> None:
        """Write a line to standard error, if verbose."""
        if self.verbose:
            Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


def _count_threads(n_jobs: Any) -> int:
    if n_jobs is None:
        return _CORES
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            f"n_jobs={n_jobs!r} is not a number of threads. Give a positive integer, or None or "
            "-1 for all cores."
        )
    count = int(n_jobs)
    return count if count > 0 else max(1, _CORES + 1 + count)


def _count_bytes(memory: Any, backend: Backend) -> int:
    if isinstance(memory, str) and memory == "auto":
        return backend.usual_memory
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([kmgt]?)(i?)b?", str(memory).strip().lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]] if match else 0
    if size < 10**6:
        raise ValueError(
            f"memory={memory!r} is not a budget of at least 1 MB. Give a number of bytes, or text "
            "such as '500MB' or '2GiB'."
        )
    return int(size)
