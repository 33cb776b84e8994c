"""Threads over independent pieces of work, with one BLAS thread each."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

import phimap.compute.blas  # noqa: F401  (SciPy's BLAS must be loaded before it can be limited)

T = TypeVar("T")
R = TypeVar("R")
Map: TypeAlias = Callable[..., Iterator[Any]]
"""Works as the built-in ``map`` does, on one iterable."""

# glibc hands freed megabytes back to the system, and faults them in again for the next block,
# until it has once freed something larger (mallopt(3), M_MMAP_THRESHOLD). This untouched array is
# that something; without it, page faults take nearly half of the time of tuning.
np.empty(30 * 2**20, np.uint8)

_is_held = threading.Lock()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_settings() -> Iterator[None]:
    """Hold BLAS to one thread and a GPU's products to full float32, unless some call already does.

    Both are process-wide, and threadpoolctl lets only the thread that set a limit lift it. So their
    holder lifts them on leaving, and a call that goes on takes them over at its next piece of work.
    """
    if not _is_held.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1), _without_tf32():
            yield
    finally:
        _is_held.release()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Turn off TF32, which programs that train networks turn on. It keeps only three digits."""
    torch: Any = "phimap.compute.tensors" in sys.modules and sys.modules["torch"]
    if not torch or (products := torch.backends.cuda.matmul).fp32_precision != "tf32":
        yield
        return
    # PyTorch has two ways to set this, and refuses to read it once they are mixed.
    try:
        restore = partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    except RuntimeError:
        own = "none" if torch.backends.fp32_precision == "tf32" else "tf32"  # "none" inherits it.
        restore, products.fp32_precision = partial(setattr, products, "fp32_precision", own), "ieee"
    try:
        yield
    finally:
        restore()


@contextmanager
def worker_pool(n_threads: int) -> Iterator[Map]:
    """Yield a map whose threads stay ready between calls, and end with the context.

    Results come in the items' order, so their sum is the same for any number of threads. Only a few
    are alive at a time. No thread outlives the context, so a later fork is safe.
    """

    def in_order(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        pending: deque[tuple[Future[R], T]] = deque()

        def first_result() -> R:
            # The caller works too. If it only waited, there would be one thread too many.
            for i, (future, item) in enumerate(list(pending)):
                if not pending[0][0].done() and future.cancel():
                    pending[i] = (own := Future[R]()), item
                    own.set_result(function(item))
            return pending.popleft()[0].result()

        for item in items:
            pending.append((pool.submit(function, item), item))
            if len(pending) > 2 * n_threads:
                yield first_result()
        while pending:
            yield first_result()

    with blas_settings():
        if n_threads <= 1:
            yield map
            return
        pool = ThreadPoolExecutor(n_threads - 1)
        try:
            yield in_order
        finally:
            pool.shutdown(cancel_futures=True)


def ordered_map(function: Callable[[T], R], items: Iterable[T], n_threads: int) -> Iterator[R]:
    """Yield ``function(item)`` in the items' order, from a pool of its own."""
    if n_threads <= 1 and _is_held.locked():  # One row's prediction passes here many times.
        yield from map(function, items)
        return
    with worker_pool(n_threads) as parallel_map:
        yield from parallel_map(function, items)
