import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from phimap import GPRegressor
from tests.reference import KERNELS, UNIT, noisy_waves

# The fixture only picks the path, which is the same for every example.
few = settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds, sizes = st.integers(0, 10**6), st.integers(5, 160)


def results(path, X, y, Q, **fit):
    gp = GPRegressor(random_state=0, **path).fit(X, y, **fit)
    return np.array([*gp.predict(Q, return_std=True), gp.predict_interval(Q)[1]])


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@settings(few, max_examples=25)
@given(
    seeds, sizes, st.sampled_from(list(KERNELS)), st.floats(-3, 3), st.sampled_from([0, 1e-9, 1])
)
def test_variances_are_never_negative(path, seed, n, kernel, log_scale, noise):
    X, y = noisy_waves(np.random.default_rng(seed), n)
    X[::3] = X[0] + 1e-9 * X[::3]
    arguments = UNIT | {"kernel": kernel, "length_scale": 10**log_scale, "noise_variance": noise}
    gp = GPRegressor(**arguments, random_state=0, **path).fit(X, y)
    Q = np.vstack([X, X + 1e-7, 5 * X])
    mean, std = gp.predict(Q, return_std=True, include_noise=False)
    assert np.isfinite(mean).all()
    assert 0 <= std.min() <= std.max() <= 1.05
    assert 0 <= gp.novelty(Q).min() <= gp.novelty(Q).max() <= 1


@few
@given(seeds, sizes, st.sampled_from([1e-30, 1e-3, 1000, 1e30]))
@pytest.mark.slow
def test_units_change_nothing(path, seed, n, factor):
    X, y = noisy_waves(np.random.default_rng(seed), n)
    Q, units = X[:5] + 0.2, np.array([factor, 1])
    expected = results(path, X, y, Q)
    assert_allclose(results(path, X, y * factor, Q) / factor, expected, atol=1e-4)
    assert_allclose(results(path, X * units + [0, 50], y, Q * units + [0, 50]), expected, atol=1e-4)


@few
@given(seeds, sizes)
def test_a_weight_equals_a_repeated_row_in_any_order(path, seed, n):
    rng = np.random.default_rng(seed)
    (X, y), weights = noisy_waves(rng, n), np.r_[1, rng.integers(0, 4, n - 1)]
    X[:, 0] = X[:, 0].round()
    repeated = rng.permutation(np.arange(n).repeat(weights))
    expected = results(path, X[repeated], y[repeated], X + 0.2)
    assert_allclose(results(path, X, y, X + 0.2, sample_weight=weights), expected, atol=1e-12)


def test_the_likelihood_counts_repeated_rows(rng):
    (X, y), weights = noisy_waves(rng, 30), rng.integers(1, 4, 30)
    ours = GPRegressor(**UNIT, noise_variance=0.05).fit(X, y, sample_weight=weights)
    theirs = GaussianProcessRegressor(RBF(), alpha=0.05, optimizer=None)
    theirs.fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)


@pytest.mark.slow
def test_on_large_data_units_order_threads_and_memory_change_nothing(rng):
    X, y = noisy_waves(rng, 3500, d=3)
    X[:, 1], Q, order = X[:, 1].round(), X[:40] + 0.1, rng.permutation(3500)
    expected = results({}, X, y, Q)
    assert_allclose(
        results({"n_jobs": 1, "memory": "2MB"}, X[order], y[order], Q), expected, atol=1e-7
    )
    units = np.array([1000, 0.3, 1])
    # Rounding can move a row to another of tuning's blocks, as another seed would.
    assert_allclose(results({}, X * units, 1000 * y, Q * units) / 1000, expected, atol=0.02)
