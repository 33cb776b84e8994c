"""That training reaches the likelihood's maximum, and each of the parts that it takes."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal, ortho_group
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_moons
from sklearn.mixture import GaussianMixture

from phimap import McRBM, McRBMParameters
from phimap.mcrbm.model.energy import weight_force
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.parameters import weights_of
from phimap.mcrbm.sampling import jumps
from phimap.mcrbm.sampling.fastest import dynamics_of
from phimap.mcrbm.sampling.sampler import Sampler
from phimap.mcrbm.training import settings
from phimap.mcrbm.training.smoothing import Smoothing
from tests.mcrbm.models import assert_follows, exact_draws, mixture, quadrature, random_model


def dynamics(model):
    w = weights_of(model)
    return dynamics_of(Layout.of(w), Layout.of(w).pack(w))


@pytest.mark.parametrize("kind", [jumps.rescale, jumps.jump])
def test_jumps_move_chains_and_leave_the_model_as_it_is(rng, kind):
    model = random_model(rng)
    start = v = exact_draws(model, 4000, rng).astype(np.float32)
    lopsided = jumps.Mixture.covering(0.8 * start + 0.5, rng)
    for _ in range(10):
        v = kind(dynamics(model), v, *dict(jumps.moves(rng, len(v), lopsided))[kind])
    assert (v != start).mean() > 0.95
    assert_follows(v, model)


def test_steps_in_proportion_to_a_rows_size_leave_the_model_as_it_is(rng, monkeypatch):
    monkeypatch.setattr("phimap.mcrbm.sampling.sampler._LEAST_FOR_SCALE", 2)
    model, sampler = random_model(rng), Sampler("hmc", True, 3, 0.1, 0.5)
    start = v = exact_draws(model, 4000, rng).astype(np.float32)
    for _ in range(30):
        v, _ = sampler.move(dynamics(model), v, sampler.noise(rng, len(v), dynamics(model)), 0.2)
    assert (v != start).mean() > 0.95
    assert_follows(v, model)


def test_jumps_weigh_modes_that_hmc_cannot_cross_between(rng):
    model = McRBMParameters(np.zeros((1, 0)), np.zeros((0, 0)), [[12]], [], [-1], -6, precision=1)
    v = rng.normal(6, 1, (3000, 1)).astype(np.float32)
    proposal = jumps.Mixture.covering(np.vstack([v, -v]), rng)
    for _ in range(10):
        v = jumps.jumped(proposal, dynamics(model), v, rng)
    assert np.mean(v > 0) == pytest.approx(softmax(mixture(model)[0])[1], abs=0.03)


def test_the_proposals_density_is_scipys(rng):
    q, v = jumps.Mixture.covering(rng.laplace(size=(99, 3)), rng), rng.normal(size=(5, 3))
    parts = zip(q.shares, q.means, q.roots, strict=True)
    expected = sum(p * multivariate_normal(mean, L @ L.T).pdf(v) for p, mean, L in parts)
    found = np.exp(jumps.log_density(v, *q.terms)) / (2 * np.pi) ** 1.5
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("normalize", [False, True])
def test_each_rows_force_is_that_of_the_row_alone(rng, normalize):
    w, v = weights_of(random_model(rng, 3, 4, 2, 5, normalize=normalize)), rng.normal(size=(6, 3))
    layout = Layout.of(w)
    expected = [layout.pack(weight_force(w, row[None])) for row in v]
    np.testing.assert_allclose(layout.row_forces(w, v), expected, atol=1e-5)


def test_the_fisher_information_is_the_curvature_of_the_divergence(rng):
    model = random_model(rng)
    rbm = McRBM.from_parameters(model, recipe="natural")
    rows = exact_draws(model, 100_000, rng).astype(np.float32)
    recipe, state = settings.resume(rbm, weights_of(model), None, rows, 0)
    fisher, _ = recipe.survey(state.vector, state.accumulators, rows, len(rows))
    step = 0.01 * rng.normal(size=len(fisher))
    step[-1] = 0.03
    moved = np.append(state.vector[:-1] + step[:-1], state.vector[-1] * np.exp(step[-1]))
    p, q = (quadrature(each)[1] for each in (model, McRBMParameters(*recipe.layout.unpack(moved))))
    assert step @ fisher @ step / 2 == pytest.approx(p @ np.log(p / q), rel=0.1)


def test_two_moons_get_most_of_a_mixtures_gain_and_the_exact_gradient_vanishes():
    X, new = np.split(make_moons(3000, noise=0.1, random_state=0)[0], 2)
    rbm = McRBM(random_state=0).fit(X)
    one, eight = (GaussianMixture(k, random_state=0).fit(X).score(new) for k in (1, 8))
    assert rbm.score(new) > one + 0.8 * (eight - one)
    points, probabilities, _ = quadrature(rbm.parameters_)
    expected = probabilities @ rbm.parameters_.mean_probabilities(points)
    np.testing.assert_allclose(rbm.transform(X).mean(axis=0)[10:], expected, atol=0.03)


def test_samples_give_distant_clusters_their_shares(rng):
    centres, shares = np.array([[0, 0], [9, 0], [0, 9]]), [0.7, 0.2, 0.1]
    X = centres[rng.choice(3, 1000, p=shares)] + rng.normal(size=(1000, 2))
    distances = np.linalg.norm(McRBM(random_state=0).fit(X).sample(2000)[:, None] - centres, axis=2)
    np.testing.assert_allclose(np.bincount(distances.argmin(axis=1)) / 2000, shares, atol=0.04)
    assert np.mean(distances.min(axis=1) < 3) > 0.95


@pytest.mark.parametrize(
    ("load", "n_rows"),
    [(load_wine, 36), pytest.param(load_breast_cancer, 60, marks=pytest.mark.slow)],
)
def test_few_rows_are_no_worse_than_their_gaussian(rng, load, n_rows):
    X, new = np.split(rng.permutation(load().data / load().data.std(axis=0)), [n_rows])
    assert McRBM(random_state=0).fit(X).score(new) > GaussianMixture().fit(X).score(new)


def test_a_hundred_irises_show_their_clusters(rng):
    X, new = np.split(rng.permutation(load_iris().data), [100])
    assert McRBM(random_state=0).fit(X).score(new) > GaussianMixture().fit(X).score(new) + 0.35


@pytest.mark.parametrize("proportion", [0, 0.99])
def test_smoothing_keeps_the_covariance(rng, proportion):
    rows = rng.laplace(0, 0.5**0.5, (50_000, 3)).astype(np.float32)
    blurred = Smoothing(ortho_group.rvs(3, random_state=0), np.full(3, 0.4), proportion, 1.0)(
        rows, rng
    )
    np.testing.assert_allclose(np.cov(blurred.T), np.eye(3), atol=0.04)
    assert np.mean(blurred * rows) == pytest.approx(0.6**0.5, abs=0.03)


def test_smoothing_follows_what_the_rows_can_show(rng):
    normal = rng.normal(size=(80, 2))
    clustered = np.sign(normal) + 0.05 * rng.normal(size=(80, 2))
    assert Smoothing.of(clustered, rng).noise.max() < 0.02
    for rows in normal, np.tile(normal, (2, 1)):
        assert Smoothing.of(rows, rng).noise.min() == 1
    slabs = Smoothing.of(np.c_[normal[:, 0], clustered[:, 1]], rng)
    assert slabs.noise[0] < 0.05
    assert slabs.noise[1] > 30 * slabs.noise[0] and abs(slabs.axes[1, 0]) > 0.99
    assert Smoothing.of(rng.normal(size=(500, 2)), rng) is None


def test_a_finished_model_keeps_no_matrix_of_all_pairs_of_weights(rng):
    assert not McRBM(max_iter=2).fit(rng.normal(size=(200, 3)))._state.accumulators.size


def test_natural_gradients_refuse_a_large_model_at_once(rng):
    with pytest.raises(ValueError, match="Use recipe='adam'"):
        McRBM(1000, recipe="natural").fit(rng.normal(size=(50, 3)))


@pytest.mark.parametrize("name", ["adam", "natural"])
def test_one_step_follows_its_formula(rng, name):
    model = random_model(rng, precision=5.0)
    rows = exact_draws(model, 500, rng).astype(np.float32)
    rbm = McRBM.from_parameters(model, recipe=name, pooling="full")
    recipe, state = settings.resume(rbm, weights_of(model), None, rows, 0)
    vector, gradient = state.vector.copy(), np.float32(0.01 * rng.normal(size=recipe.layout.size))
    if name == "adam":
        accumulators, expected = state.accumulators, np.sign(gradient)
        for shift in "W", "b_v":
            expected[recipe.layout.parts[shift]] *= (5 / 2) ** 0.5
    else:
        accumulators = recipe.survey(vector, state.accumulators, rows, len(rows))
        expected = accumulators[1] @ np.append(gradient[:-1], 5 * gradient[-1])
    recipe.ascend(vector, accumulators, gradient, 0.001)
    found = np.append((vector - state.vector)[:-1], np.log(vector[-1] / 5))
    np.testing.assert_allclose(found, 0.001 * expected, rtol=0.01, atol=1e-6)
