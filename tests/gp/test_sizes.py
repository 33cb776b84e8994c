import numpy as np
import pytest

from phimap import GPRegressor
from phimap.gp.sizes import has_enough_landmarks
from tests.reference import rmse


def fitted(X, y, kernel, scale, noise, **arguments):
    given = {"length_scale": scale, "signal_variance": 1.0, "noise_variance": noise}
    return GPRegressor(kernel, calibrate=False, random_state=0, **given, **arguments).fit(X, y)


@pytest.mark.parametrize(("noise", "fewest", "most"), [(0.01, 64, 96), (9.0, 200, 400)])
def test_landmarks_stop_where_neighbours_do_their_work(rng, noise, fewest, most, monkeypatch):
    monkeypatch.setattr("phimap.gp.sizes._CHEAP", 0)  # as on a large table
    X = rng.uniform(size=(4500, 3))
    f = np.sin(12 * X[:, 0]) * np.cos(9 * X[:, 1] + 5 * X[:, 2])
    y = f + noise**0.5 * rng.normal(size=len(X))
    auto, many = (
        fitted(X[500:], y[500:], "matern32", 0.2, noise, n_components=m) for m in ("auto", 200)
    )
    assert fewest <= len(auto.coef_) <= most
    assert rmse(auto.predict(X[:500]), f[:500]) < 1.02 * rmse(many.predict(X[:500]), f[:500])


def test_a_smooth_function_of_many_columns_gets_many_landmarks(rng):
    X = rng.normal(size=(4500, 20))
    f = np.cos(X @ rng.normal(size=(20, 64)) / 5 + rng.uniform(0, 7, 64)).sum(axis=1) / 32**0.5
    y = f + 0.1 * rng.normal(size=len(X))
    auto, few = (fitted(X[500:], y[500:], "rbf", 5.0, 0.01, n_components=m) for m in ("auto", 64))
    assert len(auto.coef_) == 400
    assert rmse(auto.predict(X[:500]), f[:500]) < 0.9 * rmse(few.predict(X[:500]), f[:500])


@pytest.mark.parametrize(
    ("d", "noise", "correction", "expected"),
    [(1, 1.0, "full", 64), (8, 1e-6, "full", 160), (8, 1e-6, "cells", 128)],
)
def test_neighbours_are_as_many_as_narrow_the_error_bars(rng, d, noise, correction, expected):
    X = rng.uniform(size=(3200, d))
    gp = fitted(X, X[:, 0], "rbf", 0.8, noise, correction=correction)
    assert gp.choices_["n_neighbors"] == expected


def test_a_large_fit_stops_adding_landmarks_when_they_hardly_lower_a_rough_residual():
    slow, fast = 0.05 + 1 / np.arange(1, 301), 0.05 + 10_000 / np.arange(1, 301) ** 2
    assert has_enough_landmarks(0.01, False, False, 10**6, slow / 100)
    assert not has_enough_landmarks(0.01, False, False, 10**6, fast / 100)
    assert not has_enough_landmarks(0.01, False, False, 10**3, slow / 100)
