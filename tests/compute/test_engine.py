import threading
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from phimap.compute.engine import Engine
from phimap.compute.threads import single_threaded_blas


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


def test_the_last_holder_restores_blas_threads():
    with threadpool_limits(2, "blas"):
        first, second = single_threaded_blas(), single_threaded_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}
