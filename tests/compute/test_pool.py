import threading

import pytest

from phimap.compute.threads import worker_pool


@pytest.mark.parametrize("n_threads", [1, 3])
def test_each_round_gives_its_results_in_order(n_threads):
    with worker_pool(n_threads) as parallel_map:
        for count in (0, 1, 50):
            assert list(parallel_map(lambda i: i * i, range(count))) == [
                i * i for i in range(count)
            ]


def test_items_run_side_by_side_and_no_thread_outlives_the_pool():
    before, meeting = threading.active_count(), threading.Barrier(2, timeout=60)
    with worker_pool(2) as parallel_map:
        assert sorted(parallel_map(lambda _: meeting.wait(), range(2))) == [0, 1]
    assert threading.active_count() == before


def test_an_error_in_any_item_reaches_the_caller():
    with worker_pool(2) as parallel_map, pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda i: 1 / (i - 7), range(10)))
