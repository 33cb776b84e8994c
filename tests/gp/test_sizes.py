"""Files and memory stay in step with the data."""

import tracemalloc

import pytest

import phimap
from phimap import GPRegressor, NystroemFeatures
from tests.reference import noisy_waves

GIVEN = {"kernel": "matern32", "length_scale": 1.0, "signal_variance": 1.0, "noise_variance": 0.1}


def test_the_model_without_rows_has_the_smaller_file(rng, tmp_path):
    X, y = noisy_waves(rng, 1500, d=5)
    for correction in ("variance", "full"):
        phimap.save(GPRegressor(correction=correction, **GIVEN).fit(X, y), tmp_path / correction)
    assert (tmp_path / "variance").stat().st_size < (tmp_path / "full").stat().st_size


@pytest.mark.parametrize(
    "size", [{"n_components": 10_001}, {"features": NystroemFeatures(n_components=10_001)}]
)
def test_too_many_features_are_refused_before_any_work(rng, monkeypatch, size):
    monkeypatch.delattr("phimap.gp.fitting.fit")
    with pytest.raises(ValueError, match="limit of 10,000"):
        GPRegressor(**size).fit(*noisy_waves(rng, 20))


@pytest.mark.slow
def test_a_wide_table_takes_no_square_of_its_columns(rng):
    X, y = noisy_waves(rng, 30, d=10_001)
    GPRegressor().fit(X[:, :3], y)  # so that compiling does not count
    tracemalloc.start()
    GPRegressor(random_state=0).fit(X, y).predict(X, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_001**2 / 2


def test_landmarks_stop_where_what_they_miss_is_lost_in_the_noise(rng):
    X, y = noisy_waves(rng, 3000, d=2)
    given = GIVEN | {"kernel": "matern52", "correction": "variance", "random_state": 0}
    auto, many = (GPRegressor(n_components=size, **given).fit(X, y) for size in ("auto", 500))
    assert 256 <= auto.choices_["n_components"] < 500
    assert auto.features_.residual(X).mean() < 0.012 * GIVEN["noise_variance"]
    assert abs(auto.predict(X) - many.predict(X)).mean() < 0.01
