import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from phimap.compute.engine import Engine
from phimap.compute.threads import blas_settings


def engine(**arguments):
    defaults = {"device": "cpu", "n_jobs": None, "memory": "1GB", "verbose": False}
    return Engine.of(SimpleNamespace(**defaults | arguments))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(
    ("text", "size"),
    [("500MB", 5e8), ("2 GiB", 2**31), ("1.5g", 1.5e9), (10**7, 1e7), (2e16, 2e16)],
)
def test_memory_is_bytes_or_text(text, size):
    assert engine(memory=text).memory == size


@pytest.mark.parametrize(
    "bad", [{"memory": "lots"}, {"memory": 512}, {"n_jobs": 0}, {"n_jobs": 1.5}, {"device": "tpu"}]
)
def test_a_bad_resource_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        engine(**bad)


def test_map_keeps_order_passes_errors_on_and_leaves_no_thread():
    before = threading.active_count()
    assert list(engine(n_jobs=3).map(lambda i: i * i, range(50))) == [i * i for i in range(50)]
    with pytest.raises(ZeroDivisionError):
        engine(n_jobs=3).each(lambda i: 1 / (i - 20), range(50))
    assert threading.active_count() == before


@pytest.mark.parametrize("leaves_first", [0, 1])
def test_two_threads_at_once_leave_blas_as_it_was(leaves_first):
    threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
    holds = [blas_settings(), blas_settings()]

    def limit(count):
        # From a thread that ends, since the one that set a limit keeps the control of it.
        with ThreadPoolExecutor(1) as other:
            other.submit(threadpool_limits, count, "blas").result()

    before = max(blas_threads())
    limit(2)
    try:
        for thread, hold in zip(threads, holds, strict=True):
            thread.submit(hold.__enter__).result()
        assert blas_threads() == {1}
        for i in (leaves_first, 1 - leaves_first):
            threads[i].submit(holds[i].__exit__, None, None, None).result()
        assert blas_threads() == {2}
    finally:
        for thread in threads:
            thread.shutdown()
        limit(before)
