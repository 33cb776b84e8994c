from itertools import product
from math import factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson
from sklearn.gaussian_process.kernels import RBF

from phimap import TaylorFeatures


def test_center_zero_is_the_formula_as_written():
    x = np.array([[-1.5], [0.0], [0.7]])
    expected = [np.exp(-((x / 2) ** 2) / 2) * (x / 2) ** n / factorial(n) ** 0.5 for n in range(9)]
    assert_allclose(TaylorFeatures(2.0, center=0).fit_transform(x), np.hstack(expected), atol=1e-15)


def test_there_is_one_feature_for_each_multi_index(rng):
    powers = TaylorFeatures(degree=4).fit(rng.normal(size=(5, 3))).powers_
    assert sorted(map(tuple, powers)) == [n for n in product(range(5), repeat=3) if sum(n) <= 4]
    assert (np.diff(powers.sum(axis=1)) >= 0).all()


def test_a_high_degree_gives_the_kernel_wherever_the_rows_lie(rng):
    X = rng.normal(size=(40, 3)) + 1000
    F = TaylorFeatures([2, 3, 4], degree=22).fit_transform(X)
    assert_allclose(F @ F.T, RBF([2, 3, 4])(X), atol=1e-10)


def test_degree_300_at_15_does_not_overflow():
    features = TaylorFeatures(degree=300, center=0).fit([[15.0]])
    assert_allclose(features.transform([[15.0]])[0] ** 2, poisson.pmf(range(301), 225), rtol=1e-9)


def test_the_residual_keeps_its_digits_near_the_centre():
    residual = TaylorFeatures(center=0).fit([[0.1]]).residual([[0.1]])[0]
    assert residual == pytest.approx(poisson.sf(8, 0.01), rel=1e-9, abs=0)
