"""Rows with gaps, against the sum over all hidden states, and the directions that are dropped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from phimap import McRBM
from phimap.mcrbm.model.incomplete import gaussian_of
from tests.mcrbm.models import exact_draws, hidden_states, mixture, random_model, two_regimes


def blanked(X, rng, share=0.2):
    return np.where(rng.random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("seed", range(3))
def test_scores_codes_and_best_guesses_are_those_of_enumeration(seed):
    model = random_model(rng := np.random.default_rng(seed), D=4)
    X = blanked(exact_draws(model, 12, rng), rng, 0.4)
    X = X[~np.isnan(X).all(axis=1)]
    rbm, (masses, means, covariances) = McRBM.from_parameters(model, random_state=0), mixture(model)
    found = rbm.score_samples(X), rbm.transform(X), rbm.impute(X, mean=True)
    for x, score, codes, guess in zip(X, *found, strict=True):
        k, logs, given = ~np.isnan(x), masses - logsumexp(masses), []
        for h, (mean, C) in enumerate(zip(means, covariances, strict=True)):
            logs[h] += multivariate_normal(mean[k], C[k][:, k]).logpdf(x[k])
            given.append(mean + C[:, k] @ np.linalg.solve(C[k][:, k], x[k] - mean[k]))
        assert score == pytest.approx(logsumexp(logs), abs=0.1)
        assert_allclose(codes, softmax(logs) @ np.hstack(hidden_states(model)), atol=0.04)
        assert_allclose(guess, softmax(logs) @ given, atol=0.12)


@pytest.fixture(scope="module")
def trained():
    rng = np.random.default_rng(0)
    X = two_regimes(rng, 1500) * [1000, 0.01] + [5000, -3]
    return McRBM(random_state=0).fit(blanked(X, rng, 0.3)), X


def test_training_with_gaps_learns_nearly_what_whole_rows_teach(trained):
    rbm, X = trained
    whole = McRBM(random_state=0).fit(X[:750])
    assert rbm.score(X) > whole.score(X[750:]) - 0.12


def test_a_gap_is_integrated_out_in_the_units_of_the_data(trained):
    rbm, line = trained[0], np.linspace(-3.08, -2.92, 2001)
    density = np.exp(rbm.score_samples(np.c_[np.full(2001, 6000.0), line]))
    expected = np.log(np.trapezoid(density, line))
    assert rbm.score_samples([[6000, np.nan]])[0] == pytest.approx(expected, abs=0.1)
    assert np.isnan(rbm.score_samples([[np.nan] * 2])).all()


def test_a_rows_answer_does_not_depend_on_the_other_rows(trained, rng):
    rbm, X = trained[0], blanked(trained[1][:40], rng)
    for ask in rbm.transform, rbm.free_energy, lambda X: rbm.impute(X, mean=True):
        assert_allclose(ask(X[::-3]), ask(X)[::-3], rtol=1e-6, atol=1e-9)


def test_expectation_maximisation_recovers_a_covariance_when_large_values_hide_others(rng):
    C = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    Z = rng.multivariate_normal(np.zeros(3), C, 8000)
    Z[Z[:, 0] > 0.3, 1] = Z[Z[:, 0] < -1, 2] = np.nan
    mean, covariance, _ = gaussian_of(Z)
    assert_allclose(np.c_[mean, covariance], np.c_[np.zeros(3), C], atol=0.05)


def test_a_sum_stays_a_sum_when_training_has_gaps(rng, tmp_path):
    X = rng.normal(size=(400, 2)) @ [[1, 0, 1, 0], [0, 1, 1, 0]] + 5
    np.save(tmp_path / "X.npy", blanked(X, rng, 0.1))
    rbm = McRBM(max_iter=4, random_state=0).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert rbm.n_components_ == 2
    assert_allclose(rbm.impute(np.where(np.eye(4), np.nan, X[:4]), mean=True), X[:4], atol=1e-3)
    with pytest.raises(ValueError, match="Column 1 of X has nothing but NaN"):
        McRBM().fit(X * [1, np.nan, 1, 1])


def test_amounts_and_percentages_stay_in_their_range(rng):
    X = np.c_[rng.lognormal(size=(500, 2)), 100 * rng.beta(5, 0.7, 500)]
    rbm = McRBM(max_iter=10, random_state=0).fit(X)
    for rows in rbm.sample(1000, n_moves=20), rbm.impute(blanked(X, rng, 0.5)):
        assert rows.min() > 0 and rows[:, 2].max() < 100
