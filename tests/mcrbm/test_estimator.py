import doctest
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from phimap import LatentStates, McRBM
from phimap.mcrbm import estimator
from phimap.mcrbm.model import parameters
from phimap.mcrbm.states import latent, markov
from tests.mcrbm.models import two_regimes


@parametrize_with_checks([McRBM(max_iter=3), McRBM(recipe="2010", max_iter=3), LatentStates()])
def test_scikit_learn_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize("module", [estimator, parameters, latent, markov])
@pytest.mark.slow
def test_the_examples_in_docstrings_are_true(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_codes_let_a_linear_model_tell_how_columns_vary_together(rng):
    X = two_regimes(rng)
    y = X[:, 0] * X[:, 1] > 0
    model = make_pipeline(McRBM(random_state=0), LogisticRegression(C=100))
    assert LogisticRegression().fit(X[:400], y[:400]).score(X[400:], y[400:]) < 0.65
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.85


@pytest.mark.slow
def test_a_grid_search_by_density_prefers_training_to_none(rng):
    search = GridSearchCV(McRBM(random_state=0), {"max_iter": [0, 100]}, cv=2, refit=False)
    assert search.fit(two_regimes(rng)).best_params_ == {"max_iter": 100}


def test_the_parameters_act_on_preprocessed_rows(rng):
    X = 50 + rng.laplace(size=(200, 3)) @ rng.normal(size=(3, 3))
    rbm = McRBM(max_iter=3, random_state=0).fit(X)
    v, p = rbm.preprocess(X), rbm.parameters_
    np.testing.assert_allclose(np.cov(v.T, ddof=0), np.eye(3), atol=1e-9)
    codes = np.hstack([p.covariance_probabilities(v), p.mean_probabilities(v)])
    np.testing.assert_allclose(rbm.transform(X), codes, rtol=1e-12)
    np.testing.assert_allclose(rbm.free_energy(X), p.free_energy(v), rtol=1e-12)


@pytest.mark.parametrize("way", [{}, {"recipe": "2010"}, {"sampler": "gibbs"}], ids=str)
@pytest.mark.parametrize(
    ("columns", "F", "N", "M"),
    [(2, 1, 1, 1), (2, 3, 3, 0), (2, "auto", 0, 3), (1, 4, 4, 2), (2, 3, 5, 1), (2, 5, 2, 1)],
)
def test_the_smallest_models_train(rng, way, columns, F, N, M):
    X = two_regimes(rng, 200)[:, :columns]
    rbm = McRBM(F, n_covariance_units=N, n_mean_units=M, random_state=0, **way)
    before = rbm.set_params(max_iter=0).fit_transform(X)
    after = rbm.set_params(max_iter=5).fit_transform(X)
    assert after.shape == (200, N + M)
    assert np.isfinite(after).all() and (after != before).any()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X + 1e6,
        lambda X: X * 1e-6,
        lambda X: X * [1e160, 1, 1e-160],
        lambda X: np.column_stack([X, np.full(len(X), 0.1)]),
    ],
    ids=["offset", "tiny", "extreme units", "constant column"],
)
def test_raw_values_train_as_clean_ones_do(rng, spoil):
    X = rng.laplace(size=(300, 3)) @ rng.normal(size=(3, 3))
    clean, raw = (McRBM(max_iter=3, random_state=0).fit_transform(Z) for Z in (X, spoil(X)))
    np.testing.assert_allclose(raw, clean, atol=1e-4)


@pytest.mark.slow
def test_dependent_columns_train_as_well_as_clean_ones(rng):
    X, mixing = two_regimes(rng), np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    clean, wide = (McRBM(random_state=0).fit(Z) for Z in (X, X @ mixing))
    assert wide.n_components_ == 2
    assert wide.score(X @ mixing) == pytest.approx(clean.score(X), abs=0.1)


def band_ratios(rng, count=1000):
    """Eleven columns of rank five, like sleep features: ten log ratios of bands, and a muscle."""
    bands, (upper, lower) = 0.5 * rng.normal(size=(count, 6)), np.triu_indices(5, 1)
    return np.column_stack([bands[:, upper] - bands[:, lower], bands[:, 5]])


@pytest.mark.parametrize("store", [np.float64, np.float32, lambda X: X.round(3)])
def test_the_rank_survives_rounding_and_like_rows_get_no_warning(rng, store):
    rbm = McRBM(max_iter=1).fit(store(band_ratios(rng)))
    with warnings.catch_warnings(action="error"):
        assert rbm.preprocess(band_ratios(rng).round(3)).shape == (1000, 5)


@pytest.mark.parametrize(("asked", "kept"), [(3, 3), (9, 5)])
def test_n_components_keeps_what_there_is(rng, asked, kept):
    assert McRBM(n_components=asked, max_iter=1).fit(band_ratios(rng)).n_components_ == kept


@pytest.mark.parametrize("column", [0, 11], ids=["dependent", "constant"])
def test_rows_that_leave_the_subspace_are_the_oddest(rng, column):
    X = np.column_stack([band_ratios(rng), np.ones(1000)])
    rbm = McRBM(max_iter=1).fit(X)
    X[:2, column] += 0.5
    X[1, 3] = np.nan
    assert rbm.free_energy(X[:2]).min() > rbm.free_energy(X[2:]).max()


def test_float32_rows_get_float32_answers_close_to_the_float64_ones(rng):
    X = two_regimes(rng).astype(np.float32)
    rbm = McRBM(max_iter=3, random_state=0).fit(X)
    for method in rbm.preprocess, rbm.transform, rbm.free_energy, rbm.score_samples, rbm.impute:
        assert method(X).dtype == np.float32
        np.testing.assert_allclose(method(X), method(X.astype(float)), atol=1e-4)


def test_data_frames_keep_their_names(rng):
    frame = pd.DataFrame(two_regimes(rng), columns=["eeg", "emg"])
    rbm = McRBM(2, n_mean_units=1, max_iter=1).set_output(transform="pandas")
    assert list(rbm.fit_transform(frame)) == ["mcrbm0", "mcrbm1", "mcrbm2"]
    with pytest.raises(ValueError, match="feature names"):
        rbm.free_energy(frame[["emg", "eeg"]])


def test_free_energies_of_many_rows_stay_within_the_memory_budget(rng):
    X = rng.normal(size=(20_000, 2))
    rbm = McRBM(300, max_iter=0, memory="4MB").fit(X)
    tracemalloc.start()
    rbm.free_energy(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_factors": -1}, "n_factors=-1"),
        ({"n_covariance_units": 0, "n_mean_units": 0}, "at least one hidden unit"),
        ({"n_factors": 0, "n_covariance_units": 2}, "need factors"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"learning_rate": "fast"}, "learning_rate='fast'"),
        ({"recipe": 2010}, "recipe=2010"),
        ({"pooling": "max"}, "pooling='max'"),
        ({"pooling": np.eye(2)}, "give -FH"),
        ({"pooling": -np.eye(2), "n_factors": 3}, "3 × 2"),
        ({"pooling": "topographic", "n_factors": 10}, "4k² factors"),
        ({"sampler": "gibbs", "recipe": "2010"}, "needs normalize=False"),
        ({"whiten": False, "n_components": 1}, "needs whiten=True"),
        ({"preprocessing": "exp_details"}, "from_config"),
        ({"device": "tpu"}, "device='tpu'"),
    ],
)
def test_bad_arguments_are_refused_by_name(rng, arguments, message):
    with pytest.raises(ValueError, match=message):
        McRBM(**arguments).fit(two_regimes(rng, 50))


def test_rows_that_are_all_the_same_are_refused():
    with pytest.raises(ValueError, match="all the same"):
        McRBM().fit(np.full((9, 2), 0.1))


def test_a_row_that_overflows_gets_an_error_and_not_nan(rng):
    with pytest.raises(ValueError, match="overflows"):
        McRBM(max_iter=1).fit(two_regimes(rng)).free_energy([[1e200, 0]])
