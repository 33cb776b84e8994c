"""The estimator as scikit-learn users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from phimap import EigenFeatures, GPRegressor, NystroemFeatures, TaylorFeatures
from tests.reference import UNIT, noisy_waves


@parametrize_with_checks([GPRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_works_on_data_frames_in_a_pipeline_under_a_grid_search(rng):
    X, y = noisy_waves(rng, 90)
    table = pd.DataFrame(X, columns=["a", "b"])
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, GPRegressor(correction="variance", random_state=0))
    search = GridSearchCV(pipeline, {"gpregressor__n_components": [2, 40]}, cv=3).fit(
        table, pd.Series(y)
    )
    gp = search.best_estimator_[-1]
    assert gp.n_components == 40 and search.best_score_ > 0.85
    assert list(gp.feature_names_in_) == list(gp.features_.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="unseen at fit time:\n- c"):
        gp.predict_interval(table.rename(columns={"b": "c"}))


def test_a_pickled_model_predicts_the_same_and_owns_its_rows(rng, path):
    X, y = noisy_waves(rng, 150)
    gp, Q = GPRegressor(**path).fit(X, y), X + 0.1
    expected = gp.predict(Q, return_std=True)
    X[:], y[:] = 0, 0
    assert_allclose(pickle.loads(pickle.dumps(gp)).predict(Q, return_std=True), expected)


def test_the_linear_model_is_its_features_and_coefficients_under_any_input_map(rng):
    X = rng.lognormal(size=(400, 3))
    y = np.sin(np.log(X) @ [1, -1, 0.5]) + 0.05 * rng.normal(size=400)
    gp = GPRegressor(correction="none", n_components=50, random_state=0).fit(X, y)
    assert gp.choices_["warped_columns"] and gp.choices_["combined_columns"]
    assert_allclose(gp.prior_mean_ + gp.features_.transform(X) @ gp.coef_, gp.predict(X), atol=1e-9)
    with pytest.raises(ValueError, match="cannot serve another"):
        GPRegressor(features=gp.features_).fit(X, y)


def test_one_gps_features_serve_another_as_they_are(rng):
    X, y = noisy_waves(rng, 100)
    first = GPRegressor("matern52", correction="variance", n_components=20).fit(X, y)
    variances = {name: getattr(first, f"{name}_") for name in ("signal_variance", "noise_variance")}
    second = GPRegressor(features=first.features_, correction="variance", **variances).fit(X, y)
    assert_allclose(second.coef_, first.coef_, atol=1e-8)


def test_the_variance_correction_keeps_no_rows(rng):
    gp = GPRegressor(**UNIT, noise_variance=0.01, correction="variance", n_components=20)
    small, large = (len(pickle.dumps(gp.fit(*noisy_waves(rng, n)))) for n in (100, 10_000))
    assert large < small + 100


@pytest.mark.parametrize(
    "features",
    [
        EigenFeatures("matern32", length_scale=2.0, n_components=9),
        NystroemFeatures(length_scale=2.0, n_components=9),
        TaylorFeatures(2.0, degree=3),
    ],
)
def test_a_feature_map_brings_its_kernel_and_is_left_untouched(rng, features):
    gp = GPRegressor(features=features, correction="none").fit(*noisy_waves(rng, 60))
    assert type(gp.features_) is type(features) and not hasattr(features, "n_features_in_")
    assert (gp.kernel_, gp.length_scale_.tolist()) == (features.kernel, [2, 2])
    assert len(gp.coef_) in (9, 10)


def test_verbose_logs_every_choice_to_standard_error(rng, capsys):
    X, y = noisy_waves(rng, 60)
    GPRegressor().fit(X, y).predict(X)
    assert capsys.readouterr() == ("", "")
    gp = GPRegressor(verbose=True).fit(X, y)
    gp.predict(X)
    out, err = capsys.readouterr()
    assert not out and "Tuning" in err and "Predicting" in err
    assert all(f"{name}: {value}" in err for name, value in gp.choices_.items())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kernel": "gauss"}, "kernel='gauss'"),
        ({"length_scale": [1, 2, 3]}, "each of the 2 columns"),
        ({"length_scale": -1}, "positive"),
        ({"signal_variance": 0}, "signal_variance"),
        ({"noise_variance": np.nan}, "noise_variance"),
        ({"prior_mean": np.inf}, "prior_mean"),
        ({"features": "fourier"}, "features"),
        ({"features": "taylor", "kernel": "matern32"}, "RBF"),
        ({"features": TaylorFeatures(2.0), "length_scale": 3}, "one place"),
        ({"features": EigenFeatures("matern12"), "kernel": "rbf"}, "one place"),
        ({"features": TaylorFeatures(), "n_components": 3}, "own size"),
        ({"features": TaylorFeatures(degree=200)}, "limit is 10,000"),
        ({"features": EigenFeatures().fit([[0.0]])}, "fitted on 1 columns"),
        ({"n_components": 0}, "n_components"),
        ({"n_neighbors": 1.5}, "n_neighbors"),
        ({"correction": "some"}, "correction"),
        ({"calibrate": "yes"}, "calibrate"),
        ({"calibrate": True}, "at least 20"),
        ({"kernel": RBF(), "length_scale": 1}, "whole covariance"),
        ({"kernel": RBF() + WhiteKernel(), "noise_variance": 1}, "twice"),
        ({"kernel": RBF() + 2 * WhiteKernel()}, "top level"),
        ({"kernel": WhiteKernel()}, "top level"),
        ({"device": "tpu"}, "device"),
    ],
)
def test_bad_arguments_name_their_cause(rng, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor(**arguments).fit(*noisy_waves(rng, 10))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"X": [[0], [np.inf]]}, "X contains infinity"),
        ({"y": [0, np.nan]}, "y contains NaN"),
        ({"y": [0, None]}, "y contains NaN"),
        ({"y": [0, -np.inf]}, "y contains infinity"),
        ({"y": [0, 1e200]}, "Rescale y"),
        ({"X": [[-1e308], [1e308]]}, "Rescale X"),
        ({"y": [0, 1, 2]}, "2 rows and y has 3"),
        ({"X": np.empty((0, 1)), "y": []}, "0 sample"),
        ({"sample_weight": [1, -1]}, "negative .* row 1"),
        ({"sample_weight": [0, 0]}, "zero"),
        ({"sample_weight": [1, np.nan]}, "sample_weight contains NaN"),
        ({"sample_weight": [1]}, "each of the 2 rows"),
        ({"groups": [1]}, "each of the 2 rows"),
        ({"groups": ["a", None]}, "no label in row 1"),
        ({"groups": pd.array([1, None])}, "no label in row 1"),
        ({"groups": ["a", "a"]}, "two groups"),
    ],
)
def test_bad_data_names_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor().fit(**{"X": [[0], [1]], "y": [0, 1]} | data)


def test_bad_calls_name_their_cause_and_leave_the_model_whole(rng):
    X, y = noisy_waves(rng, 20)
    with pytest.raises(NotFittedError):
        GPRegressor().novelty(X)
    gp = GPRegressor().fit(X, y)
    expected = gp.predict(X)
    for call, cause in [
        (lambda: gp.predict(X[:, :1]), "1 features, but GPRegressor is expecting 2"),
        (lambda: gp.predict([[np.inf, 0]]), "infinity"),
        (lambda: gp.predict(X, True, True), "not both"),
        (lambda: gp.predict(np.zeros((10_001, 2)), return_cov=True), "limit of 10,000"),
        (lambda: gp.predict_interval(X, level=95), "level=95"),
        (lambda: gp.sample_y(X, 0), "n_samples"),
        (lambda: gp.partial_fit(X, np.ones((20, 2))), "2 targets"),
        (lambda: gp.fit(X[:, :1], y, sample_weight=-np.ones(20)), "negative"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert_allclose(gp.predict(X), expected)
    with pytest.raises(ValueError, match="limit of 20,000"):
        GPRegressor(n_neighbors=10**6).fit(*noisy_waves(rng, 20_001))
