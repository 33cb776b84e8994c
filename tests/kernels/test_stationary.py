import numpy as np
import pytest
from numpy.testing import assert_allclose

from phimap.kernels.stationary import Stationary
from tests.reference import KERNELS

pytestmark = pytest.mark.parametrize("name", KERNELS)


def two_terms(name, theta):
    terms = np.exp(theta).reshape(2, -1)
    return Stationary((name,) * len(terms), terms[:, 0], terms[:, 1:])


@pytest.mark.parametrize("d", [1, 4, 7])
def test_values_are_scikit_learns(rng, name, d):
    a, b = rng.normal(size=(30, d)), rng.normal(size=(21, d))
    kernel = two_terms(name, rng.normal(size=2 * d + 2))
    first, second = (
        w * KERNELS[name](1 / s) for w, s in zip(kernel.weights, kernel.stretch, strict=True)
    )
    assert_allclose(kernel(a, b), (first + second)(a, b), atol=1e-14)
    assert_allclose(kernel(a), (first + second)(a), atol=1e-14)
    assert_allclose(kernel.diagonal(a), (first + second).diag(a))


def test_far_rows_have_a_kernel_of_exactly_zero(name):
    assert_allclose(Stationary.plain(name, 1)(np.array([[0.0], [1e100]])), np.eye(2))
