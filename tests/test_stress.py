"""Damaged files, threads, other processes, and data at the edges of what the method can do."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from phimap import GPRegressor, McRBM
from tests.reference import coverage, noisy_waves, rmse, waves


@pytest.mark.parametrize(("reader", "rounds"), [("mat", 8), ("settings", 500), ("model", 300)])
@pytest.mark.slow
def test_a_damaged_file_gives_a_result_or_a_clear_error(reader, rounds):
    command = [sys.executable, "-m", "tests.fuzz", reader, str(rounds)]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, timeout=240)
    assert run.returncode == 0, run.stderr.decode()
    assert int(run.stdout) > 0


def fit_both(X, y):
    gp = GPRegressor("rbf", n_components=30, random_state=0, n_jobs=2).fit(X, y)
    return gp, McRBM(max_iter=1, random_state=0, n_jobs=2).fit(X)


def answers(models, Q):
    return np.column_stack([*models[0].predict(Q, True), models[1].transform(Q)])


def test_threads_share_a_model(rng):
    models, queries = fit_both(*noisy_waves(rng, 3500)), rng.normal(size=(16, 150, 2))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda Q: answers(models, Q), queries))
    assert_allclose(np.vstack(found), answers(models, np.vstack(queries)), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_a_forked_child_fits_as_its_parent_did(rng):
    X, y = noisy_waves(rng, 3500)
    expected = answers(fit_both(X, y), X[:20])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert_allclose(answers(pool.submit(fit_both, X, y).result(120), X[:20]), expected)


@pytest.mark.slow
def test_a_search_in_two_processes_gives_the_scores_of_one(rng):
    X, y = noisy_waves(rng, 200)
    grid = {"kernel": ["rbf", "matern12"]}
    one, two = (GridSearchCV(GPRegressor(random_state=0), grid, cv=2, n_jobs=n) for n in (1, 2))
    assert_allclose(*(search.fit(X, y).cv_results_["mean_test_score"] for search in (one, two)))


@pytest.mark.slow
def test_pure_noise_is_called_noise(rng):
    X, y = rng.normal(size=(1500, 10)), rng.normal(size=1500)
    gp = GPRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert rmse(gp.predict(X[1000:]), 0) < 0.15
    assert 0.92 < coverage(gp, X[1000:], y[1000:]) < 0.98


@pytest.mark.slow
def test_intervals_hold_under_heavy_tails(rng):
    X = rng.uniform(-2, 2, (2500, 2))
    y = waves(X) + 0.1 * rng.standard_t(2, len(X))
    gp = GPRegressor(random_state=0).fit(X[:1500], y[:1500])
    assert 0.92 < coverage(gp, X[1500:], y[1500:]) < 0.98
    assert rmse(gp.predict(X[1500:]), waves(X[1500:])) < 0.15


@pytest.mark.slow
def test_a_thousand_columns_of_few_causes_are_learned(rng):
    causes = rng.uniform(-2, 2, (260, 2))
    X = causes @ rng.normal(size=(2, 1000)) + 0.1 * rng.normal(size=(260, 1000))
    gp = GPRegressor(random_state=0).fit(X[:200], waves(causes[:200]))
    assert rmse(gp.predict(X[200:]), waves(causes[200:])) < 0.15


@pytest.mark.slow
def test_a_useful_column_is_found_among_hundreds(rng):
    X = rng.normal(size=(500, 600))
    y = X[:, 7] + 0.1 * rng.normal(size=500)
    assert rmse(GPRegressor().fit(X[:300], y[:300]).predict(X[300:]), y[300:]) < 0.15


@pytest.mark.slow
def test_far_queries_get_the_prior_and_say_so(rng):
    X, y = noisy_waves(rng, 3500)
    gp, far = GPRegressor(random_state=0).fit(X, y), [[1e3, -1e3], [1e100, 0]]
    mean, std = gp.predict(far, return_std=True)
    assert_allclose(mean, gp.prior_mean_)
    assert_allclose(gp.novelty(far), 1)
    assert (std > y.std() / 2).all()
