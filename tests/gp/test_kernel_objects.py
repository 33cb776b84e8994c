import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    ExpSineSquared,
    RationalQuadratic,
    WhiteKernel,
)

from phimap import GPRegressor
from tests.reference import noisy_waves, rmse

WHITE = WhiteKernel(0.05, "fixed")


@pytest.mark.parametrize(
    "kernel",
    [
        ConstantKernel(2.0, "fixed") * RBF([0.5, 2], "fixed") + WHITE,
        WHITE + DotProduct(1.0, "fixed") + RationalQuadratic(1.0, 2.0, "fixed", "fixed"),
    ],
)
def test_a_fixed_kernel_gives_scikit_learns_result(rng, kernel):
    (X, y), Q = noisy_waves(rng, 150), 2 * rng.normal(size=(40, 2))
    ours = GPRegressor(kernel, prior_mean=0).fit(X + 3, y)
    theirs = GaussianProcessRegressor(kernel, alpha=0).fit(X + 3, y)
    assert_allclose(ours.predict(Q, return_std=True), theirs.predict(Q, return_std=True), atol=1e-8)
    assert_allclose(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)
    assert_allclose(ours.kernel_(X), kernel(X))
    assert ours.noise_variance_ == 0.05


def test_free_parameters_reach_scikit_learns_optimum_within_their_bounds(rng):
    X, y = noisy_waves(rng, 120)
    kernel = ConstantKernel() * RBF([1, 1], (0.1, 1.2)) + WhiteKernel()
    ours = GPRegressor(kernel, prior_mean=0).fit(X, 10 * y)
    with pytest.warns(match="upper bound"):
        theirs = GaussianProcessRegressor(kernel).fit(X, 10 * y)
    assert_allclose(ours.kernel_.theta, theirs.kernel_.theta, atol=0.05)
    assert_allclose(ours.length_scale_, ours.kernel_.k1.k2.length_scale, rtol=1e-4)
    assert_allclose(kernel.theta, 0)


@pytest.mark.parametrize("n", [200, 3200])
@pytest.mark.slow
def test_a_periodic_kernel_learns_its_period_and_extrapolates(rng, n):
    X, Q = rng.uniform(0, 10, (n, 1)), rng.uniform(15, 20, (50, 1))
    y = np.sin(np.pi * X[:, 0]) + 0.1 * rng.normal(size=n)
    gp = GPRegressor(1.0 * ExpSineSquared(1.0, 2.05), random_state=0).fit(X, y)
    assert gp.kernel_.k2.periodicity == pytest.approx(2, rel=0.01)
    assert rmse(gp.predict(Q), np.sin(np.pi * Q[:, 0])) < 0.1
    assert gp.noise_variance_ == pytest.approx(0.01, rel=0.3)


def test_an_object_takes_the_same_neighbours_as_its_name(rng, local):
    (X, y), Q = noisy_waves(rng, 300), rng.normal(size=(20, 2))
    shared = {"noise_variance": 0.01, "n_components": 8, "n_neighbors": 15, "random_state": 0}
    named = GPRegressor("rbf", length_scale=[0.3, 3], signal_variance=1, **shared).fit(X, y)
    given = GPRegressor(RBF([0.3, 3], "fixed"), **shared).fit(X, y)
    # An object's distances, by which its neighbours fade, come from finite differences.
    assert_allclose(given.predict(Q, True), named.predict(Q, True), atol=1e-5)
