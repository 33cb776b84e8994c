"""Threads that stay ready through many short rounds of work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias

from phimap.compute.threads import blas_settings

Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Gives ``[function(item) for item in items]``."""


@contextmanager
def worker_pool(n_threads: int) -> Iterator[Map]:
    """Yield a map for rounds of a millisecond, where starting threads each time would dominate.

    The calling thread works too. Threads start when first needed and end with the context.
    """
    with blas_settings(), ThreadPoolExecutor(max(1, n_threads - 1)) as pool:

        def parallel_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            if n_threads == 1 or len(items) == 1:
                return [function(item) for item in items]
            results: list[Any] = [None] * len(items)
            waiting = iter(range(len(items)))

            def work() -> None:
                for i in waiting:
                    results[i] = function(items[i])

            others = [pool.submit(work) for _ in range(min(n_threads, len(items)) - 1)]
            work()
            for other in others:
                if not other.cancel():
                    other.result()
            return results

        yield parallel_map
