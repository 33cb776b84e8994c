"""Monitor: its limit, what it finds, whom it blames, and that it never looks ahead."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import kstest
from sklearn.utils.estimator_checks import parametrize_with_checks

import phimap
from benchmarks.mcrbm_monitor import thin_modes
from phimap import McRBM, Monitor
from phimap.mcrbm.monitoring.history import with_past

QUICK = McRBM(0, n_mean_units=4, whiten=False, max_iter=3, recipe="adam", random_state=0)


def plant(rng, n):
    """A slow state that four sensors see, and a valve that never moves."""
    state = lfilter([1], [1, -0.95], rng.normal(size=n + 100))[100:, None]
    return np.c_[state * [1, 2, -1, 0.5] + 0.3 * rng.normal(size=(n, 4)), np.zeros(n)]


@pytest.fixture(scope="module")
def watching():
    return Monitor(QUICK).fit(plant(np.random.default_rng(1), 2000))


@pytest.mark.slow
@parametrize_with_checks([Monitor(QUICK, false_alarm_rate=0.05)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_normal_rows_get_even_p_values(watching, rng, gaps):
    X = np.where(rng.random((8000, 5)) < gaps, np.nan, plant(rng, 8000))
    p = watching.p_value(X)
    assert watching.lags_ == 1 and 0.003 < np.mean(p < 0.01) < 0.02
    assert (watching.predict(X) == np.where(p < 0.01, -1, 1)).all()
    assert gaps or kstest(p, "uniform").statistic < 0.08


@pytest.mark.parametrize(("column", "shift"), [(0, 1.5), (3, -1), (4, 1e-3)])
def test_a_fault_within_a_columns_range_is_found_and_blamed(watching, rng, column, shift):
    X = plant(rng, 300)
    X[150:, column] += shift
    assert np.mean(watching.predict(X)[155:] == -1) > 0.9
    assert np.mean(watching.blame(X)[155:].argmax(axis=1) == column) > 0.9


def test_a_score_uses_no_later_row_and_no_other_run(watching, rng, monkeypatch):
    X, other = plant(rng, 3000), 50 + plant(rng, 40)
    scores = watching.score_samples(X)
    assert_allclose(watching.score_samples(X[:70]), scores[:70], atol=1e-9)
    order, runs = rng.permutation(3040), np.arange(3040) >= 40
    found = watching.score_samples(np.r_[other, X][order], runs[order], order)
    assert_allclose(found[np.argsort(order)][40:], scores, atol=1e-9)
    monkeypatch.setattr("phimap.mcrbm.monitoring.monitor._VALUES_AT_ONCE", 1)
    assert_allclose(watching.score_samples(X), scores, atol=1e-9)


def test_the_past_is_pandas_exponential_average(rng):
    Z = rng.normal(size=(30, 2))
    joined, frame = with_past(Z, np.arange(30) > 0, 2), pd.DataFrame(Z)
    average = frame.ewm(alpha=0.3, min_periods=6).mean().shift(2)
    assert_allclose(joined, np.c_[Z, frame.shift(1), average])


def test_thin_modes_each_get_their_own_relations(rng):
    X, normal, faulty, columns = thin_modes(rng, 1500)
    monitor = Monitor(QUICK).fit(np.where(rng.random(X.shape) < 0.03, np.nan, X))
    assert monitor.lags_ == 0 and np.mean(monitor.predict(normal) == -1) < 0.02
    assert np.mean(monitor.predict(faulty) == -1) > 0.8
    assert np.mean(monitor.blame(faulty).argmax(axis=1) == columns) > 0.85


def test_it_is_saved_and_a_row_of_gaps_gets_no_score(watching, rng, tmp_path):
    phimap.save(watching, tmp_path / "m")
    (X := plant(rng, 50))[20] = np.nan
    assert_allclose(scores := phimap.load(tmp_path / "m").p_value(X), watching.p_value(X))
    assert np.isnan(scores).tolist() == (np.arange(50) == 20).tolist()


@pytest.mark.parametrize(
    "wrong", [{"lags": -1}, {"false_alarm_rate": 5}, {"estimator": "rbm"}], ids=str
)
def test_wrong_arguments_are_named(rng, wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        Monitor(**wrong).fit(plant(rng, 50))
