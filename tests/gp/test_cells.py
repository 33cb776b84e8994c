"""Cells against their dense formula, and predictions that have no jumps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF

import phimap
from phimap import GPClassifier, GPRegressor
from phimap.compute.engine import Engine
from phimap.gp.posteriors.cells import CellPosterior
from phimap.gp.posteriors.fading import edge_weights
from tests.reference import UNIT, coverage, noisy_waves, rmse, waves


def fixed(**arguments):
    sizes = {"correction": "cells", "n_components": 10, "n_neighbors": 20, "random_state": 0}
    return GPRegressor(**UNIT | {"noise_variance": 0.01} | sizes | arguments)


def largest_jump(function, start, end):
    """Halve each of 200 steps towards where it bends most, until only a jump can be left."""
    ends = np.linspace(start, end, 201)
    low, high = ends[:-1], ends[1:]
    for _ in range(25):
        values = function(np.linspace(low, high, 5).reshape(-1, len(start))).reshape(5, -1)
        steps = np.diff(values, axis=0)
        in_first = np.abs(steps[0] - steps[1]) > np.abs(steps[2] - steps[3])
        middle = (low + high) / 2
        low, high = np.where(in_first[:, None], [low, middle], [middle, high])
    return np.abs(function(high) - function(low)).max()


def test_cells_are_their_dense_formula(rng, local):
    (X, y), Q = noisy_waves(rng, 400), rng.normal(size=(300, 2))
    gp = fixed().fit(X, y)
    F, F_Q = gp.features_.transform(X), gp.features_.transform(Q)
    R, r = RBF()(X) - F @ F.T + 0.01 * np.eye(400), RBF()(X, Q) - F @ F_Q.T
    A = np.eye(10) + F.T @ np.linalg.solve(R, F)
    centres = gp._model.cells(Engine()).centres + np.median(X, axis=0)
    means, variances = [], []
    for U in np.argsort(cdist(centres, X))[:, :60]:
        gains = np.linalg.solve(R[np.ix_(U, U)], r[U]).T
        psi = F_Q - gains @ F[U]
        means.append(psi @ gp.coef_ + gains @ y[U])
        rest = 1 - np.vecdot(F_Q, F_Q) - np.vecdot(gains, r[U].T)
        variances.append(rest + np.vecdot(psi, np.linalg.solve(A, psi.T).T))
    distances = cdist(centres, Q)
    first, *_, fourth = np.sort(distances, axis=0)[:4]
    weights = np.maximum(0.4 - (distances - first) / (fourth - first), 0)

    mean, std = gp.predict(Q, return_std=True, include_noise=False)
    assert len(centres) == 7
    assert_allclose(mean, np.average(means, 0, weights), atol=1e-8)
    assert_allclose(std**2, np.average(variances, 0, weights), atol=1e-9)
    assert_allclose(gp.predict(Q), mean, atol=1e-9)
    assert_allclose(gp.set_params(memory="1MB", n_jobs=3).predict(Q[:7]), mean[:7], atol=1e-9)


def test_cells_of_all_rows_are_the_exact_gp_with_its_trend(rng, request):
    (X, y), Q = noisy_waves(rng, 300), 2 * rng.normal(size=(50, 2))
    gp = fixed(trend="linear", n_neighbors=100).fit(X, Y := np.c_[y + X[:, 0], y])
    exact = gp.predict(Q, return_std=True)
    request.getfixturevalue("local")
    assert not gp.fit(X, Y).choices_["exact"]
    assert_allclose(gp.predict(Q, return_std=True), exact, atol=1e-7)
    assert_allclose(gp.predict(Q), exact[0], atol=1e-7)


@pytest.mark.parametrize("correction", ["full", "cells"])
def test_the_mean_has_no_jumps(rng, local, correction):
    gp = fixed(correction=correction, n_components=4).fit(*noisy_waves(rng, 400))
    assert largest_jump(gp.predict, [-1.5, -1], [1.5, 1.2]) < 1e-6


@pytest.mark.parametrize("way", ["exact", "full", "cells"])
def test_a_calibrated_deviation_has_no_jumps(rng, request, way):
    arguments = {"correction": "full" if way == "exact" else way, "calibrate": True}
    if way != "exact":
        request.getfixturevalue("local")
    X = rng.uniform(-2, 2, (300, 2))
    gp = fixed(**arguments).fit(X, waves(X) + 0.1 * np.exp(X[:, 0]) * rng.normal(size=300))
    left, right = gp.predict([[-1.5, 0], [1.5, 0]], return_std=True)[1]
    assert right > 3 * left
    assert largest_jump(lambda Q: np.log(gp.predict(Q, True)[1]), [-1.5, -1], [1.5, 1.2]) < 1e-6


@given(st.lists(st.sampled_from([0.0, 1.0, 1.5, 1e50]), min_size=2, max_size=12), st.data())
def test_weights_fall_from_one_to_zero_even_among_ties(distances, data):
    inner = data.draw(st.integers(0, len(distances) - 2))
    (weights,) = edge_weights(np.sort([distances]), inner)
    assert (weights[: inner + 1] == 1).all() and weights[-1] == 0 and (np.diff(weights) <= 0).all()


@pytest.mark.parametrize("correction", ["full", "cells"])
def test_more_rows_at_one_place_than_neighbours_still_correct_it(rng, local, correction):
    X = np.repeat(np.arange(4.0)[:, None] * 5, 100, axis=0)
    y = np.cos(X[:, 0]) + 0.1 * rng.normal(size=400)
    gp = fixed(correction=correction, n_components=1).fit(X, y)
    assert_allclose(gp.predict(X[::100]), np.cos(X[::100, 0]), atol=0.2)


def test_cells_are_stored_and_follow_new_rows(rng, local, tmp_path, monkeypatch):
    (X, y), Q = noisy_waves(rng, 400), rng.uniform(-2, 2, (50, 2))
    left = X[:, 0] < 0
    gp = fixed().fit(X[left], y[left])
    before = rmse(gp.predict(Q), waves(Q))
    phimap.save(gp.partial_fit(X[~left], y[~left]), tmp_path / "gp.phimap")
    assert rmse(gp.predict(Q), waves(Q)) < 0.08 < before
    monkeypatch.delattr(CellPosterior, "_solve")
    assert_array_equal(phimap.load(tmp_path / "gp.phimap").predict(Q), gp.predict(Q))


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["lognormal", "counts", "classes"])
def test_cells_serve_every_likelihood(rng, local, likelihood):
    X, y = noisy_waves(rng, 700)
    sizes = {"n_components": 20, "n_neighbors": 20, "random_state": 0}
    if likelihood == "classes":
        gp, y = GPClassifier(**sizes), y > 0
    else:
        gp = GPRegressor(likelihood=likelihood, **sizes)
        y = np.exp(y) if likelihood == "lognormal" else rng.poisson(np.exp(2 + y))
    full, cells = (
        gp.set_params(correction=each).fit(X[:400], y[:400]).score(X[400:], y[400:])
        for each in ("full", "cells")
    )
    assert cells > max(full - 0.02, 0.5)
    assert likelihood == "classes" or coverage(gp, X[400:], y[400:]) > 0.9


def test_cells_fit_and_answer_dask_arrays(rng, local, small_chunks):
    da = pytest.importorskip("dask.array")
    (X, y), Q = noisy_waves(rng, 5000), rng.uniform(-2, 2, (200, 2))
    gp = fixed().fit(da.from_array(X, (1500, 2)), da.from_array(y, 1500))
    mean = gp.predict(da.from_array(Q, (70, 2))).compute()
    assert rmse(mean, waves(Q)) < 0.04
    assert_allclose(mean, gp.predict(Q), atol=1e-9)
