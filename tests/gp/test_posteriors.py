"""With every setting fixed, each path is held to a dense formula."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning, block_diag
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from phimap import GPRegressor
from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.features.base import FeatureMap
from phimap.features.parts.base import Parts
from phimap.features.parts.columns import Lines
from phimap.gp.factor import factorise
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.local_solves import Neighbourhoods, Region, solve_fused, solve_plain
from phimap.gp.posteriors.weights import Evidence, WeightPosterior
from phimap.kernels.stationary import Stationary
from tests.reference import KERNELS, UNIT, dense_gp, noisy_waves, rmse


def solve(kernel, region, members, n_kernel=1, blur=0.0, solver=solve_fused):
    asked = Neighbourhoods(members, blur + 0 * members[:, 1:], min(members.shape[1] - 1, 48))
    return solver(SimpleNamespace(kernel=kernel, n_kernel=n_kernel), region, asked, factorise)


def fixed(**arguments):
    return GPRegressor(**UNIT | {"noise_variance": 0.01, "random_state": 0} | arguments)


@pytest.mark.parametrize("name", KERNELS)
def test_the_exact_path_is_scikit_learns_gp(rng, name):
    (X, y), Q = noisy_waves(rng, 120), rng.normal(size=(30, 2))
    ours = fixed(kernel=name, length_scale=[0.7, 2], signal_variance=3.0, prior_mean=0.5).fit(X, y)
    kernel = 3.0 * KERNELS[name]([0.7, 2])
    theirs = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(X, y - 0.5)
    mean, covariance = ours.predict(Q, return_cov=True, include_noise=False)
    assert_allclose(mean - 0.5, theirs.predict(Q), atol=1e-9)
    assert_allclose(covariance, theirs.predict(Q, return_cov=True)[1], atol=1e-9)
    assert_allclose(ours.predict(Q, return_std=True)[1] ** 2, covariance.diagonal() + 0.01)
    assert_allclose(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)
    # The last features divide by pivots of 1e-6, and so have fewer digits.
    assert_allclose(ours.coef_, 3 * ours.features_.transform(X).T @ theirs.alpha_, atol=1e-7)
    assert (ours.signal_variance_, ours.noise_variance_, ours.prior_mean_) == (3.0, 0.01, 0.5)
    assert ours.length_scale_.tolist() == [0.7, 2]


@pytest.mark.parametrize("features", ["nystroem", "eigen", "taylor"])
@pytest.mark.parametrize("correction", ["none", "variance"])
def test_the_linear_paths_are_bayesian_linear_regression(rng, features, correction):
    (X, y), Q = noisy_waves(rng, 150), 2 * rng.normal(size=(30, 2))
    gp = fixed(features=features, correction=correction, n_components=15, signal_variance=2.0)
    phi = gp.fit(X, y).features_.transform

    def linear(a, b=None):
        return 2 * phi(a) @ phi(a if b is None else b).T

    mean, covariance = dense_gp(linear, X, y, 0.01, Q)
    if correction == "variance":
        covariance += 2 * RBF()(Q) - linear(Q)
    assert phi(Q).shape == (30, 15)
    assert_allclose(gp.predict(Q), mean, atol=1e-8)
    assert_allclose(gp.prior_mean_ + phi(Q) @ gp.coef_, mean, atol=1e-8)
    assert_allclose(gp.predict(Q, return_cov=True, include_noise=False)[1], covariance, atol=1e-8)
    marginal = multivariate_normal(cov=linear(X) + 0.01 * np.eye(150))
    assert_allclose(gp.log_marginal_likelihood_value_, marginal.logpdf(y))


@pytest.mark.parametrize("features", ["nystroem", "eigen", "taylor"])
def test_the_full_correction_is_its_dense_formula(rng, local, features):
    (X, y), Q = noisy_waves(rng, 700), rng.normal(size=(25, 2))
    X, y = X[order := np.argsort(X[:, 0])], y[order]
    gp = fixed(features=features, n_components=10, n_neighbors=20).fit(X, y)
    F, F_Q = gp.features_.transform(X), gp.features_.transform(Q)
    R, r = RBF()(X) - F @ F.T + 0.01 * np.eye(700), RBF()(X, Q) - F @ F_Q.T

    blocks = split_rows(X, 512)
    rows, by_block = np.concatenate(blocks), block_diag(*(R[np.ix_(b, b)] for b in blocks))
    A = np.eye(10) + F[rows].T @ np.linalg.solve(by_block, F[rows])
    theta = np.linalg.solve(A, F[rows].T @ np.linalg.solve(by_block, y[rows]))
    G = np.zeros((25, 700))
    for q, near in enumerate(np.argsort(cdist(Q, X))[:, :21]):
        distances, among = cdist(Q[[q]], X[near])[0], R[np.ix_(near, near)]
        w = np.minimum(5 * (distances[20] - distances) / (distances[20] - distances[10]), 1)
        fading = np.diag(among.diagonal() * ((1 - w) / (w + 1e-4)) ** 3)
        G[q, near] = np.linalg.solve(among + fading, r[near, q])
    psi = F_Q - G @ F
    expected = (
        RBF()(Q) - F_Q @ F_Q.T - G @ r - r.T @ G.T + G @ R @ G.T + psi @ np.linalg.solve(A, psi.T)
    )

    mean, covariance = gp.predict(Q, return_cov=True, include_noise=False)
    assert_allclose(gp.coef_, theta, atol=1e-8)
    assert_allclose(mean, F_Q @ theta + G @ (y - F @ theta), atol=1e-8)
    assert_allclose(covariance, expected, atol=1e-9)
    marginal = multivariate_normal(cov=by_block + F[rows] @ F[rows].T)
    assert_allclose(gp.log_marginal_likelihood_value_, marginal.logpdf(y[rows]))


@pytest.mark.slow
def test_the_error_shrinks_as_features_or_neighbours_grow(rng):
    (X, y), Q = noisy_waves(rng, 3100, d=3), rng.uniform(-2, 2, (100, 3))
    exact = dense_gp(KERNELS["matern52"](1.0), X, y, 0.01, Q)[0]

    def error(**arguments):
        return rmse(fixed(kernel="matern52", **arguments).fit(X, y).predict(Q), exact)

    by_features = [error(correction="variance", n_components=m) for m in (20, 100, 800)]
    by_neighbours = [error(n_components=20, n_neighbors=k) for k in (4, 32, 256)]
    for errors in (by_features, by_neighbours):
        assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert by_neighbours[0] < by_features[0] / 2
    assert error(n_components=20, n_neighbors=3100) < 1e-9


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("k", [1, 20, 70])
def test_the_fused_solves_are_the_plain_ones(rng, name, k):
    z = rng.normal(size=(100, 5))
    kernel = Stationary((name, "matern32"), np.array([0.8, 0.2]), rng.uniform(0.3, 2, (2, 5)))
    phi = np.linalg.solve(np.linalg.cholesky(kernel(z[:9])), kernel(z[:9], z)).T
    phi = np.ascontiguousarray(np.hstack([phi, z[:, :3]]))  # the last three are parts
    region = Region(z, phi, rng.normal(size=(100, 2)), rng.uniform(0.01, 0.1, 100))
    members = np.array([rng.choice(100, k + 1, replace=False) for _ in range(6)])
    blur = np.geomspace(1e12, 1e-30, k)
    for fused, plain in zip(
        solve(kernel, region, members, 9, blur),
        solve(kernel, region, members, 9, blur, solve_plain),
        strict=True,
    ):
        assert_allclose(fused, plain, rtol=1e-8, atol=1e-11)


def test_the_neighbours_errors_are_those_of_leaving_each_out(rng):
    z, y = noisy_waves(rng, 61)
    region = Region(z, np.zeros((61, 1)), y[:, None], np.full(61, 0.01))
    errors = solve(Stationary.plain("rbf", 2), region, np.arange(61)[None]).errors[0, :, 0]
    for i in (12, 40, 59):
        rest = np.delete(np.arange(60), i)
        mean, variance = dense_gp(RBF(), z[rest], y[rest], 0.01, z[[i]])
        assert_allclose(errors[i - 60], (y[i] - mean[0]) ** 2 / (variance[0, 0] + 0.01))


def test_cross_prediction_in_closed_form_equals_refitting(rng):
    z, y = noisy_waves(rng, 90)
    rows, folds = Observed(z, y[:, None], rng.uniform(0.01, 0.1, 90)), rng.integers(0, 4, 90)
    lines = Parts((Lines.of("linear", z, np.arange(2), fades=False),), deviations=np.ones(2))
    basis = FeatureMap(SimpleNamespace(kernel=Stationary.plain("matern32", 2)), lines)
    closed = ExactPosterior.fit(basis, rows, Engine()).cross_predict(folds, Engine())
    refitted = ExactPosterior.fit(basis, rows.take(folds != 2), Engine()).moments(
        z[folds == 2], Engine()
    )
    for ours, expected in zip(closed[:3], refitted[:3], strict=True):
        assert_allclose(ours[folds == 2], expected, rtol=1e-7)


def test_jitter_comes_only_after_a_failure_and_is_reported():
    assert_allclose(factorise(np.diag([1e-20, 4.0])), np.diag([1e-10, 2]))
    with pytest.warns(LinAlgWarning, match="1e-10"):
        factorise(np.ones((3, 3)))
    with pytest.raises(ValueError, match="not positive definite"):
        factorise(-np.eye(2))

    region = Region(np.zeros((4, 1)), np.zeros((4, 1)), np.ones((4, 1)), np.zeros(4))
    with pytest.warns(LinAlgWarning, match="1e-10"):
        gains = solve(Stationary.plain("rbf", 1), region, np.arange(4)[None]).gains
    assert gains.sum() == pytest.approx(1)


def test_samples_have_the_predicted_mean_and_covariance(rng, path):
    (X, y), Q = noisy_waves(rng, 80), np.array([[0, 0], [0.1, 0], [3, 3], [3, 3.2], [0, 0]])
    gp = fixed(n_components=20, **path).fit(X, y)
    for include_noise in (False, True):
        mean, covariance = gp.predict(Q, return_cov=True, include_noise=include_noise)
        std, samples = covariance.diagonal() ** 0.5, gp.sample_y(Q, 40_000, 0, include_noise)
        assert_allclose((samples.mean(axis=1) - mean) / std, 0, atol=0.02)
        assert_allclose((np.cov(samples) - covariance) / np.outer(std, std), 0, atol=0.03)
    assert_allclose(gp.sample_y(Q, 3, random_state=1), gp.sample_y(Q, 3, random_state=1))


def test_weights_are_found_without_a_warning_where_the_evidence_dwarfs_the_prior(rng):
    phi = rng.normal(size=(500, 10)) @ rng.normal(size=(10, 40))
    y = phi @ rng.normal(size=(40, 1))
    weights = WeightPosterior.of(Evidence(1e20 * phi.T @ phi, 1e20 * phi.T @ y, 0.0))
    assert_allclose(phi @ weights.mean, y, atol=1e-8)
