import threading

import pytest

from phimap.compute.crew import crew


@pytest.mark.parametrize("n_threads", [1, 3])
def test_each_round_gives_its_results_in_order(n_threads):
    with crew(n_threads) as share:
        for count in (0, 1, 50):
            assert share(lambda i: i * i, range(count)) == [i * i for i in range(count)]


def test_items_run_side_by_side_and_no_thread_outlives_the_crew():
    before, meeting = threading.active_count(), threading.Barrier(2, timeout=60)
    with crew(2) as share:
        assert sorted(share(lambda _: meeting.wait(), range(2))) == [0, 1]
    assert threading.active_count() == before


def test_an_error_in_any_item_reaches_the_caller():
    with crew(2) as share, pytest.raises(ZeroDivisionError):
        share(lambda i: 1 / (i - 7), range(10))
