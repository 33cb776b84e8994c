from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from phimap.compute import neighbours
from phimap.compute.neighbours import Index, nearest, split_rows


@given(st.integers(1, 1500), st.integers(1, 9), st.integers(1, 60), st.sampled_from([0, 1.7e9]))
def test_neighbours_are_those_of_a_full_sort_with_ties_to_the_lower_row(n, d, k, offset):
    rng = np.random.default_rng(n)
    rows, queries = (rng.integers(0, 6, (size, d)) + float(offset) for size in (n, 20))
    rows[::7] -= offset
    k = min(k, n)
    expected = np.argsort(np.float32(cdist(queries, rows, "sqeuclidean")), kind="stable")[:, :k]
    np.testing.assert_array_equal(Index(rows).nearest(queries, k), expected)
    with patch.object(neighbours, "MOST_VALUES_COPIED", 0):
        np.testing.assert_array_equal(Index(rows).nearest(queries, k), expected)


@pytest.mark.parametrize("cuts", [[5], [100, 700], [700, 790]])
def test_several_indexes_are_searched_as_one(rng, cuts):
    rows, queries = rng.normal(size=(800, 3)), rng.normal(size=(20, 3))
    found = nearest(list(map(Index, np.split(rows, cuts))), queries, 30)
    np.testing.assert_array_equal(found, np.argsort(cdist(queries, rows))[:, :30])


def test_a_large_tree_holds_no_copy_of_its_rows(rng):
    rows = rng.normal(size=(20_000, 16))
    with patch.object(neighbours, "MOST_VALUES_COPIED", rows.size - 1):
        own = [array for array in Index(rows).tree if array is not rows]
    assert sum(array.nbytes for array in own) < rows.nbytes / 10


def test_a_query_beyond_float32_still_has_real_neighbours(rng):
    found = Index(rng.normal(size=(500, 2))).nearest(np.full((1, 2), 1e100), 5)
    np.testing.assert_array_equal(found, [range(5)])


@given(st.integers(1, 900), st.integers(1, 300), st.booleans())
def test_blocks_are_even_and_hold_each_row_once(n, most, all_equal):
    blocks = split_rows(np.random.default_rng(n).normal(size=(n, 3)) * (not all_equal), most)
    sizes = list(map(len, blocks))
    assert sorted(np.concatenate(blocks)) == list(range(n))
    assert max(sizes) <= min(most, min(sizes) + 1)


def test_blocks_follow_the_main_axis(rng):
    along = rng.permutation(400)
    blocks = split_rows(along[:, None] * [1.0, -1.0] + 0.01 * rng.normal(size=(400, 2)), 100)
    assert [np.ptp(along[block]) for block in blocks] == [99] * 4


def test_a_search_that_must_stop_early_still_finds_nearly_as_near_rows(rng):
    rows, queries = rng.normal(size=(20_000, 16)), rng.normal(size=(30, 16))
    distances = cdist(queries, rows)
    found = nearest([Index(rows)], queries, 20, most_rows=2000)
    ratio = np.take_along_axis(distances, found, 1).mean() / np.sort(distances)[:, :20].mean()
    assert 1 < ratio < 1.1 and all(len(set(own)) == 20 for own in found)
