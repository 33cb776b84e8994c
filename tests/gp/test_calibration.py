import numpy as np
import pytest
from numpy.testing import assert_allclose

from phimap import GPRegressor
from tests.reference import coverage, nll, noisy_waves, waves


@pytest.mark.parametrize("n", [600, 5000])
@pytest.mark.slow
def test_error_bars_follow_the_local_noise(rng, n):
    X = rng.uniform(-2, 2, (n + 3000, 2))
    loud = X[:, 0] > 0
    y = waves(X) + np.where(loud, 0.5, 0.05) * rng.normal(size=len(X))
    gp, plain = (
        GPRegressor(calibrate=c, random_state=0).fit(X[:n], y[:n]) for c in ("auto", False)
    )
    X, y, loud = X[n:], y[n:], loud[n:]
    std = gp.predict(X, return_std=True)[1]
    assert np.median(std[loud]) == pytest.approx(0.5, rel=0.25)
    assert np.median(std[~loud]) < 0.12
    assert nll(gp, X, y) < nll(plain, X, y) - 0.4
    assert coverage(gp, X, y) == pytest.approx(0.95, abs=0.025)


@pytest.mark.slow
def test_intervals_hold_at_every_level_under_heavy_tails(rng):
    X = rng.uniform(-2, 2, (12_000, 2))
    y = waves(X) + 0.1 * rng.standard_t(3, len(X))
    gp = GPRegressor(random_state=0).fit(X[:8000], y[:8000])
    for level, slack in [(0.5, 0.04), (0.8, 0.03), (0.99, 0.008)]:
        assert coverage(gp, X[8000:], y[8000:], level) == pytest.approx(level, abs=slack)
    highs = [gp.predict_interval(X[:1], level)[1][0] for level in (0.99, 0.9999, 0.999999)]
    assert highs[0] < highs[1] < highs[2]


def test_calibration_fades_where_held_out_rows_say_nothing_and_spares_novelty(rng):
    X = rng.uniform(-2, 2, (300, 2))
    gp, plain = (GPRegressor(calibrate=c).fit(X, waves(X)) for c in (True, False))
    outside = np.array([[4.0, 0], [0, -5], [1e6, 0]])
    assert_allclose(gp.predict(outside, True), plain.predict(outside, True), rtol=0.02)
    assert_allclose(gp.predict_interval(outside[2:]), plain.predict_interval(outside[2:]))
    assert_allclose(gp.novelty(X + 0.1), plain.novelty(X + 0.1))


@pytest.mark.parametrize("n_groups", [60, 400])
@pytest.mark.slow
def test_groups_make_intervals_hold_for_new_groups(rng, n_groups):
    def draw(n_groups):
        groups = np.arange(n_groups).repeat(10)
        X = rng.uniform(-2, 2, (n_groups, 3))[groups] + 0.01 * rng.normal(size=(len(groups), 3))
        y = waves(X) + 0.5 * rng.normal(size=n_groups)[groups] + 0.02 * rng.normal(size=len(X))
        return X, y, groups

    (X, y, groups), (Q, truth, _) = draw(n_groups), draw(400)
    arguments = {"kernel": "rbf", "length_scale": 1.0, "random_state": 0}
    assert coverage(GPRegressor(**arguments).fit(X, y), Q, truth) < 0.85
    names = np.array([f"site {g}" for g in groups], dtype=object)
    assert coverage(GPRegressor(**arguments).fit(X, y, groups=names), Q, truth) > 0.89


def test_calibration_repairs_a_noise_given_too_small(rng, path):
    (X, y), test = noisy_waves(rng, 900, noise=0.3), noisy_waves(rng, 2000, noise=0.3)
    gp = GPRegressor(
        "rbf", length_scale=1.5, signal_variance=1, noise_variance=0.01, random_state=0, **path
    )
    assert coverage(gp.fit(X, y), *test) < 0.6
    assert coverage(gp.set_params(calibrate=True).fit(X, y), *test) > 0.91


def test_held_out_rows_return_to_the_model(rng):
    X, y = noisy_waves(rng, 500)
    arguments = {"kernel": "rbf", "length_scale": 1.0, "signal_variance": 1, "noise_variance": 0.01}
    a, b = (
        GPRegressor(**arguments, features="taylor", correction="variance", calibrate=c).fit(X, y)
        for c in (True, False)
    )
    assert a.choices_["held_out_rows"] == 100
    assert_allclose(a.predict(X), b.predict(X), atol=1e-8)
