"""Frames, gaps, categories and crossed groups, through the estimators and through `fit_table`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score

import phimap
from phimap import GPClassifier, GPRegressor, TableEncoder, fit_table


def houses(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"town": rng.choice(["Ulm", "Pau", "Bra"], n), "area": rng.uniform(40, 240, n)}
    )
    X["age"] = rng.uniform(0, 80, n)
    return X, (2000 * X.area * np.exp(-X.age / 200) * rng.normal(1, 0.05, n)).round(2)


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def covered(interval, y):
    return np.mean((interval[0] <= y) & (y <= interval[1]))


@pytest.fixture(scope="module")
def priced():
    X, y = houses(300)
    return X, y, GPRegressor().fit(X, y)


@pytest.mark.parametrize("form", [pl.from_pandas, pa.table, lambda X: X.iloc[:, ::-1]])
def test_any_librarys_frame_gives_the_same_model(form):
    X, y = houses(60)
    X.loc[::9, "age"] = np.nan
    assert_allclose(
        GPRegressor().fit(form(X), y).predict(X), GPRegressor().fit(X, y).predict(form(X))
    )


@pytest.mark.parametrize("columns", [["town", "area", "age"], ["area", "age"]])
@pytest.mark.parametrize("is_classes", [False, True])
def test_both_doors_give_the_same_predictions(columns, is_classes):
    (X, y), (Q, _) = houses(200), houses(30, 1)
    y, method = (y > 2e5, "predict_proba") if is_classes else (y, "predict")
    gp = (GPClassifier if is_classes else GPRegressor)().fit(X[columns], y)
    model = fit_table(X[columns].assign(price=y), "price")
    assert_allclose(getattr(model, method)(Q), getattr(gp, method)(Q[columns]), 1e-6, 1e-6)


@pytest.mark.parametrize("door", ["estimator", "table"])
def test_scikit_learns_tools_take_either(door):
    X, y = houses(60)
    model = GPRegressor().fit(X, y) if door == "estimator" else fit_table(X.assign(p=y), "p")
    assert model.score(X, y) > 0.95 and not hasattr(model, "predict_proba")
    assert cross_val_score(clone(model), X, y, cv=2).min() > 0.9
    search = GridSearchCV(model, {"likelihood": ["normal", "lognormal"]}, cv=2).fit(X, y)
    assert search.best_estimator_.get_params()["likelihood"] == search.best_params_["likelihood"]
    assert permutation_importance(model, X, y, n_repeats=1).importances_mean.argmax() == 1
    assert (np.diff(partial_dependence(model, X, ["area"], grid_resolution=4)["average"]) > 0).all()

    y = np.where(y > 3e5, "dear", "cheap")
    model = GPClassifier() if door == "estimator" else fit_table(X.assign(p=y), "p")
    tuned = TunedThresholdClassifierCV(model, cv=2, thresholds=9).fit(X, y)
    assert np.mean(tuned.predict(X) == y) > 0.85


def test_score_takes_groups_and_an_exposure(rng):
    group, x = np.arange(30).repeat(6), rng.random((180, 1))
    y = 2 * rng.normal(size=30)[group] + 0.1 * rng.normal(size=180)
    assert GPRegressor().fit(x, y, groups=group).score(x, y, groups=group) > 0.99
    years = rng.uniform(1, 50, 180)
    y = rng.poisson(5 * years)
    assert GPRegressor().fit(x, y, exposure=years).score(x, y, exposure=years) > 0.9


def test_a_gap_gets_the_spread_of_what_it_may_hide(priced):
    _, y, gp = priced
    Q, truth = houses(400, 1)
    low, high = gp.predict_interval(Q := Q.assign(area=np.nan).where(Q.area > 0), 0.95)
    assert 0.92 < covered((low, high), truth) < 0.995 and low.min() > 0.5 * y.min()
    draws = gp.sample_y(Q[:200], 400, 0, include_noise=True)
    assert covered(np.quantile(draws, [0.025, 0.975], axis=1), truth[:200]) > 0.9
    assert gp.novelty(Q).mean() < 0.1


def test_a_gap_in_an_array_is_filled_from_the_columns_that_tell_of_it(rng):
    X = rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 2))
    y = X[:, 0] + 0.05 * rng.normal(size=500)
    gp, Q = GPRegressor().fit(X[:300], y[:300]), X[300:] * [np.nan, 1]
    mean, std = gp.predict(Q, return_std=True)
    assert rmse(mean, y[300:]) < 0.2 and np.median(std) < 0.22
    assert_allclose(gp.predict(Q[7:8]), mean[7:8])
    assert gp.partial_fit(Q, y[300:]).score(X, y) > 0.97


def test_gaps_that_training_had_mean_what_they_meant(rng):
    size = np.where(rng.random(500) < 0.3, np.nan, rng.uniform(10, 60, 500))[:, None]
    y = 2 * np.nan_to_num(size[:, 0]) + rng.normal(size=500) - 20
    low, high = GPRegressor().fit(size, y).predict_interval([[np.nan]])
    assert low < -20 < high and high - low < 5.5


def test_a_totals_gap_has_the_rows_own_interval():
    X, y = houses(150)
    model, row = fit_table(X.assign(price=y), "price"), X[:1].assign(area=np.nan)
    own, total = (model.predict_table(row, total=each) for each in (False, True))
    assert_allclose(total[["price_low", "price_high"]], own[["price_low", "price_high"]], 0.08)


def test_novelty_ignores_the_targets(rng):
    X = rng.normal(size=(200, 8))
    noise, line = (GPRegressor().fit(X, y) for y in (rng.normal(size=200), X[:, 0]))
    Q = rng.normal(size=(100, 8))
    assert_allclose(noise.novelty(Q), line.novelty(Q))
    assert np.median(noise.novelty(X)) < 0.01 and np.median(noise.novelty(Q)) < 0.1
    assert noise.novelty(Q + 12 * np.eye(8)[3]).min() > 0.9


@pytest.mark.parametrize("n_levels", [32, 33, 48])
def test_each_of_many_categories_can_have_its_own_slope(rng, n_levels):
    level, x = rng.integers(n_levels, size=900), rng.uniform(-1, 1, 900)
    y = 2 * rng.normal(size=n_levels)[level] * x + 0.2 * rng.normal(size=900)
    X = pd.DataFrame({"kind": [f"k{each}" for each in level], "x": x})
    assert (
        rmse(GPRegressor().fit(X[:500], y[:500]).predict(X[500:]), y[500:])
        < 0.007 * n_levels + 0.04
    )


def test_an_ordered_category_keeps_its_order(rng):
    grades = pd.CategoricalDtype(list("lkjihgfedcba"), ordered=True)
    codes = rng.choice(np.delete(np.arange(12), 10), 100)
    X, Q = (pd.DataFrame({"g": pd.Categorical.from_codes(c, dtype=grades)}) for c in (codes, [10]))
    gp = GPRegressor().fit(X, codes + 0.1 * rng.normal(size=100))
    assert gp.predict(Q)[0] == pytest.approx(10, abs=0.3)


def test_a_new_stores_number_says_nothing_of_it_and_a_new_dose_does(rng):
    X = np.column_stack([2 * rng.integers(20, size=400), 2 * rng.integers(10, size=400)])
    effects = rng.normal(size=40)
    gp = GPRegressor().fit(X, effects[X[:, 0]] + X[:, 1] / 3 + 0.05 * rng.normal(size=400))
    mean, std = gp.predict([[7, 4], [21, 4], [6, 5]], return_std=True)
    assert_allclose(mean[:2], effects[::2].mean() + 4 / 3, atol=0.3)
    assert_allclose(std[:2], effects[::2].std(), rtol=0.3)
    assert mean[2] == pytest.approx(effects[6] + 5 / 3, abs=0.1) and std[2] < 0.15


def test_a_new_store_of_a_known_brand_gets_the_brands_effect(rng, tmp_path):
    store, brand = np.argwhere(np.ones((20, 8))).repeat(2, axis=0).T
    y = 0.5 * rng.normal(size=20)[store] + 3 * rng.normal(size=8)[brand]
    y += 0.3 * rng.normal(size=(20, 8))[store, brand] + 0.05 * rng.normal(size=320)
    keys, x, old = pd.DataFrame({"brand": brand, "store": store}), rng.random((320, 1)), store < 15
    gp = GPRegressor().fit(x[old], y[old], groups=keys[old])
    table = keys.assign(x=x[:, 0])
    phimap.save(fit_table(table.assign(y=y)[old], "y", group=["brand", "store"]), tmp_path / "m")
    for said in gp.predict(x, groups=keys), phimap.load(tmp_path / "m").predict(table):
        assert rmse(said[~old], y[~old]) < 0.8 and rmse(said[old], y[old]) < 0.06
    assert gp.predict(x[:1], return_std=True)[1] > 1.5


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"],
        ["21", "26", "50plus"],
        ["1", "2", "K"],
        ["250.83", "401.9", "428", "V57"],
        ["1st", "2", "3"],
        ["250.1", "250.10", "3", "V57"],
        ["2008-09", "2011-12", "2012-13", "2013-14"],
        ["1:10", "1:20", "1:40"],
        ["1:10", "1:20", "1:40", "1:80"],
    ],
)
def test_numbers_among_codes_are_categories(cells):
    encoder = TableEncoder().fit(table := pd.DataFrame({"c": cells * 10}))
    assert encoder.summary_["c"] == f"category of {len(cells)} values"
    assert len(np.unique(encoder.transform(table), axis=0)) == len(cells)


def test_a_word_among_many_numbers_is_marked_and_a_slip_is_named(rng):
    rain = pd.DataFrame({"rain": rng.exponential(5, 200).round(2).astype(str)})
    traces = rain.mask(pd.Series(np.arange(200) % 25 == 0), "T", axis=0)
    X = TableEncoder().fit(traces).transform(traces)
    assert X[:, 1].sum() == 8 and X[1, 0] == float(rain.rain[1])
    rain.loc[5, "rain"] = "1O.5"
    with pytest.raises(ValueError, match=r"'1O.5' in row 5.* missing=.* categorical="):
        TableEncoder().fit(rain)


def test_attributes_and_parts_go_by_the_users_columns(priced):
    X, _, gp = priced
    assert gp.feature_names_in_.tolist() == list(X) and gp.length_scale_.shape == (3,)
    assert gp.encoder_.summary_["town"] == "category of 3 values"
    assert list(gp.components(X)) == ["constant", "town", "area", "age", "kernel"]
    slopes = gp.predict_gradient(X[:50])
    assert np.mean(slopes[:, 1] / np.exp(-X.age[:50] / 200)) == pytest.approx(2000, rel=0.05)
    assert_allclose(gp.predict(gp.encoder_.transform(X)), gp.predict(X))
    with pytest.raises(ValueError, match="suggest_table"):
        gp.suggest()
