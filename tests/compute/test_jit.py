import numpy as np
import pytest
from numba import njit

from phimap.compute.jit import exp


@njit
def exp_of(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = exp(x[i])
    return out


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 86), (np.float64, 707)])
def test_exp_is_right_to_rounding_and_saturates(dtype, reach):
    x = np.linspace(-reach, reach, 20001).astype(dtype)
    np.testing.assert_allclose(exp_of(x), np.exp(np.float64(x)), rtol=2 * np.finfo(dtype).eps)
    edges = np.array([-np.inf, -1e4, 0, 1e4, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(exp_of(edges), [0, 0, 1, np.inf, np.inf, np.nan])
