import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from phimap import GPClassifier, GPRegressor, NystroemFeatures
from phimap.compute.engine import Engine
from phimap.data.sources import Source
from phimap.gp import sampling

FIXED = {"length_scale": 1.0, "signal_variance": 1.0, "noise_variance": 0.01, "prior_mean": 0.0}


def truth(X):
    return np.sin(2 * X[:, 0]) * X[:, 1]


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, (14_000, 2))
    return X, truth(X) + 0.1 * rng.normal(size=len(X))


@pytest.mark.parametrize("correction", ["variance", "none"])
def test_the_sum_over_chunks_is_the_whole_fit(correction, data, rng, mapped, small_chunks):
    (X, y), weights = data, rng.integers(0, 3, len(data[0]))
    X[9000:9100], y[9000:9100] = X[:100], y[:100]  # copies in another chunk
    features = NystroemFeatures(n_components=40, random_state=0).fit(X)
    gp = GPRegressor(features=features, correction=correction, calibrate=True, **FIXED)
    streamed = GPRegressor(**gp.get_params(deep=False)).fit(mapped(X), mapped(y), weights)
    gp.fit(X, y, weights)
    np.testing.assert_allclose(streamed.coef_, gp.coef_, atol=1e-7)
    assert streamed.log_marginal_likelihood_value_ == pytest.approx(
        gp.log_marginal_likelihood_value_
    )


def test_a_streamed_full_fit_is_accurate_calibrated_and_free_of_resources(
    data, mapped, small_chunks
):
    X, y = data
    gp = GPRegressor("rbf", n_components=30, random_state=0).fit(mapped(X[1000:]), y[1000:])
    assert np.std(gp.predict(X[:1000]) - truth(X[:1000])) < 0.02
    low, high = gp.predict_interval(X[:1000])
    assert 0.92 < np.mean((low < y[:1000]) & (y[:1000] < high)) < 0.98
    assert len(gp._model.fitted.rows) == 13_000
    other = clone(gp).set_params(n_jobs=1, memory="2MB").fit(mapped(X[1000:]), y[1000:])
    np.testing.assert_allclose(other.predict(X[:50]), gp.predict(X[:50]), atol=1e-9)


def test_few_distinct_rows_in_a_long_file_give_the_fit_in_memory(rng, mapped, small_chunks):
    X = rng.integers(0, 6, (9000, 2)).astype(np.int16)
    y = np.column_stack([X.sum(axis=1) + rng.integers(0, 2, len(X)), X[:, 0]])
    gp = GPRegressor(random_state=0)
    found, expected = clone(gp).fit(mapped(X), y), gp.fit(X, y)
    np.testing.assert_allclose(found.predict(X[:9], True), expected.predict(X[:9], True))


def test_the_sample_is_the_lowest_keys_whatever_the_order(data, rng, small_chunks):
    X, y = (np.concatenate([part, part[:3000]]) for part in data)
    reader, order = sampling.Reader(np.asarray, 5), rng.permutation(len(X))
    (a, is_all), (b, _) = (
        sampling.draw(Source(X[o], y=y[o], w=None, g=None), reader, Engine())
        for o in (order, order[::-1])
    )
    np.testing.assert_array_equal(a.rows.X, b.rows.X)
    assert not is_all and len(a.keys) == sampling.sample_size(2)
    np.testing.assert_array_equal(a.rows.weights, 1 + np.isin(a.rows.Y[:, 0], y[:3000]))


def test_groups_are_held_out_across_chunks(rng, mapped, small_chunks):
    groups = rng.integers(0, 400, 16_000)
    places, offsets = rng.uniform(0, 1, 400), rng.normal(size=400)
    X = places[groups, None] + 1e-5 * rng.normal(size=(len(groups), 1))
    y, seen = offsets[groups] + 0.05 * rng.normal(size=len(groups)), groups < 300
    gp = GPRegressor("matern12", n_components=30, random_state=0)
    gp.fit(mapped(X[seen]), y[seen], groups=groups[seen].astype(str))
    rows = np.flatnonzero(~seen)[:500]
    low, high = gp.predict_interval(X[rows])
    assert np.mean((low < y[rows]) & (y[rows] < high)) > 0.85


def test_outliers_are_found_in_every_chunk(data, mapped, small_chunks):
    X, y = data
    y[::500] += 30
    gp = GPRegressor("rbf", n_components=30, robust=True, random_state=0).fit(mapped(X), y)
    np.testing.assert_array_equal(gp.outliers_, np.arange(0, len(X), 500))


@pytest.mark.slow
def test_classes_are_gathered_from_every_chunk(data, mapped, small_chunks):
    X = data[0][np.argsort(data[0][:, 0])]
    labels = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-1, 1])]
    gp = GPClassifier("matern32", n_components=30, random_state=0).fit(mapped(X), labels)
    assert list(gp.classes_) == ["a", "b", "c"]
    assert gp.score(X[::50], labels[::50]) > 0.98


@pytest.mark.slow
def test_memory_is_bounded_in_the_rows(rng, mapped):
    X = mapped(rng.uniform(-2, 2, (1_500_000, 8)))
    y = mapped(truth(X))
    gp = GPRegressor("rbf", correction="variance", n_components=10, memory="50MB", **FIXED)
    gp.fit(X[:100], y[:100])  # loads the compiled code
    tracemalloc.start()
    gp.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 < X.nbytes


def test_a_full_correction_that_cannot_fit_is_refused_before_any_row_is_read(mapped):
    X = mapped(np.full((100_000, 2), np.nan))
    with pytest.raises(ValueError, match=r"56 bytes each.*correction='variance'"):
        GPRegressor(memory="5MB").fit(X, X[:, 0])


def test_bad_chunks_are_named(data, mapped, small_chunks):
    X, y = data
    with pytest.raises(ValueError, match="X has 14,000 rows and y has 5"):
        GPRegressor().fit(mapped(X), y[:5])
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        GPRegressor().fit(mapped(X), y, 0 * y)
    y[5000] = np.nan
    with pytest.raises(ValueError, match="rows 4,096 to 8,191: Input y contains NaN"):
        GPRegressor().fit(mapped(X), y)
