import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from phimap.compute import lanes
from phimap.compute.lanes import LANES, PANEL, larger, load, log, sqrt, store, total


@njit
def formula(tile):
    a, b = load(tile, 0), load(tile, 1)
    store(tile, 2, log(sqrt(a) + 2 * b) / larger(a - b, 0.25))
    return total(a * b)


def test_lanes_compute_what_numpy_computes_for_each_column(rng):
    tile = rng.uniform(0.5, 2, (3, LANES)).astype(np.float32)
    a, b = tile[:2].astype(float)
    np.testing.assert_allclose(formula(tile), a @ b, rtol=1e-6)
    expected = np.log(np.sqrt(a) + 2 * b) / np.maximum(a - b, 0.25)
    np.testing.assert_allclose(tile[2], expected, rtol=1e-5)


@given(st.integers(1, 4), st.floats(0, 1), st.integers(0, 99))
def test_a_product_by_panels_equals_the_dense_one(n_panels, density, seed):
    rng, size = np.random.default_rng(seed), n_panels * PANEL
    matrix = rng.normal(size=(size, size)) * (rng.random((size, size)) < density)
    rows, columns = np.nonzero(matrix)
    panels = lanes.Panels.of(2 * size, size + rows, columns, np.arange(len(rows)))
    entries = np.empty(panels.slots.shape, np.float32)
    lanes.fill(panels.slots.ravel(), matrix[rows, columns].astype(np.float32), entries.ravel())
    tile = rng.normal(size=(2 * size, LANES)).astype(np.float32)
    lanes.multiply(panels.starts, panels.columns, entries, tile, size, 2 * size)
    np.testing.assert_allclose(tile[size:], matrix @ tile[:size], atol=1e-4)


@given(st.integers(1, 3000))
def test_a_tile_starts_at_a_cache_line(n_rows):
    tile = lanes.empty_tile(n_rows)
    assert tile.shape == (n_rows, LANES)
    assert tile.ctypes.data % 64 == 0
