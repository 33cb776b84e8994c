"""Which columns are warped."""

import numpy as np
import pytest

from phimap.gp.input_map import standardised, with_warp


@pytest.mark.parametrize("n_rows", [10, 30, 100, 1000])
def test_normal_columns_are_seldom_warped_by_chance(rng, n_rows):
    X = rng.normal(size=(n_rows, 500))
    inputs = with_warp(standardised(X), X)
    assert inputs is None or len(inputs.warp.columns) <= 10


def test_a_long_tail_is_warped(rng):
    X = np.c_[rng.normal(size=100), rng.lognormal(size=100)]
    assert with_warp(standardised(X), X).warp.columns.tolist() == [1]
