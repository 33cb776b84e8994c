import pickle

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from phimap import McRBM, McRBMParameters
from phimap.mcrbm.sampling import annealing
from tests.mcrbm.models import (
    assert_follows,
    exact_draws,
    grid,
    mixture,
    quadrature,
    random_model,
    two_regimes,
)


@pytest.fixture(scope="module")
def trained():
    X = two_regimes(np.random.default_rng(0)) * [1000, 0.01] + [5000, -3]
    return McRBM(random_state=0).fit(X), X


def assert_estimates(found, truth):
    assert 0 < found.error < 0.05
    assert found.estimate == pytest.approx(truth, abs=4 * found.error)
    assert found.reverse == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize("normalize", [False, True])
def test_log_z_equals_quadrature(rng, normalize):
    model = random_model(rng, normalize=normalize)
    found = McRBM.from_parameters(model, random_state=0).log_partition()
    assert_estimates(found, quadrature(model)[2])


@pytest.mark.parametrize("sizes", [(8, 6, 5, 4), (5, 0, 0, 4), (5, 6, 6, 0)])
def test_log_z_equals_the_sum_over_hidden_states(rng, sizes):
    model = random_model(rng, *sizes)
    found = McRBM.from_parameters(model, random_state=0).log_partition()
    assert_estimates(found, logsumexp(mixture(model)[0]))


def test_log_z_of_a_trained_model_equals_the_sum_over_hidden_states(rng):
    rbm = McRBM(6, n_mean_units=3, random_state=0).fit(rng.standard_t(4, (1000, 6)))
    assert_estimates(rbm.log_partition(), logsumexp(mixture(rbm.parameters_)[0]))


def test_the_stated_error_is_the_spread_over_seeds(rng):
    model = random_model(rng)
    runs = [
        McRBM.from_parameters(model, random_state=s).log_partition(n_steps=10) for s in range(20)
    ]
    estimates, errors, _ = np.transpose(runs)
    assert 0.6 < estimates.std() / errors.mean() < 1.6


def test_directions_that_disagree_get_a_warning(rng):
    rbm = McRBM.from_parameters(random_model(rng, 30, 60, 60, 30), random_state=0)
    with pytest.warns(ConvergenceWarning, match="n_steps=8"):
        estimate, _, reverse = rbm.log_partition(n_steps=2)
    assert estimate < reverse


def test_log_z_is_kept_with_the_model_until_it_trains_again(trained, monkeypatch):
    rbm, X = trained
    expected = rbm.score(X)
    copy = pickle.loads(pickle.dumps(rbm))
    with monkeypatch.context() as patch:
        patch.delattr(annealing, "estimate")
        assert copy.score(X) == expected == pytest.approx(copy.score_samples(X).mean())
    assert copy.partial_fit(X).log_partition() != rbm.log_partition()


def test_the_density_integrates_to_one_in_the_units_of_the_data(trained):
    points, area = grid()
    density = np.exp(trained[0].score_samples(points * [1000, 0.01] + [5000, -3]))
    assert density.sum() * area * 1000 * 0.01 == pytest.approx(1, abs=0.05)


def test_the_density_integrates_to_one_over_the_kept_subspace(rng):
    edges = np.array([[1, 20, 3], [2, -10, 0.5]])
    rbm = McRBM(max_iter=30, random_state=0).fit(two_regimes(rng) @ edges)
    points, area = grid()
    total = np.exp(rbm.score_samples(points @ edges)).sum() * area
    assert total * np.linalg.norm(np.cross(*edges)) == pytest.approx(1, abs=0.05)


def test_the_density_integrates_to_one_through_a_logarithm(rng):
    rbm = McRBM(preprocessing={"logFlag": True}, max_iter=30, random_state=0)
    rbm.fit(rng.lognormal(2, 0.5, (300, 1)))
    x = np.geomspace(0.01, 1e4, 3000)
    assert np.trapezoid(np.exp(rbm.score_samples(x[:, None])), x) == pytest.approx(1, abs=0.05)
    assert np.median(rbm.sample(500)) == pytest.approx(np.exp(2), rel=0.2)


@pytest.mark.parametrize(
    ("change", "message"), [({"precision": 0}, "precision=0"), ({"P": np.eye(3, 2)}, "positive")]
)
def test_a_model_with_no_density_gives_codes_but_no_density(rng, change, message):
    rbm = McRBM.from_parameters(McRBMParameters(**vars(random_model(rng)) | change))
    X = rng.normal(size=(3, 2))
    assert rbm.transform(X).shape == (3, 4)
    for ask in rbm.log_partition, rbm.sample, lambda: rbm.score(X), lambda: rbm.impute(X):
        with pytest.raises(ValueError, match=message):
            ask()


@pytest.mark.parametrize("normalize", [False, True])
def test_samples_of_imported_weights_follow_the_model(rng, normalize):
    model = random_model(rng, normalize=normalize)
    assert_follows(McRBM.from_parameters(model).sample(3000, random_state=0), model)


def test_samples_weigh_modes_that_no_chain_can_cross_between():
    model = McRBMParameters(np.zeros((1, 0)), np.zeros((0, 0)), [[12]], [], [-1], -6, precision=1)
    draws = McRBM.from_parameters(model).sample(3000, random_state=0)
    assert np.mean(draws > 0) == pytest.approx(softmax(mixture(model)[0])[1], abs=0.05)


def test_samples_of_a_trained_model_are_in_the_units_of_the_data(trained):
    rbm, X = trained
    draws = rbm.sample(3000)
    assert_follows(rbm.preprocess(draws), rbm.parameters_)
    assert (abs(draws.mean(axis=0) - X.mean(axis=0)) < 0.2 * X.std(axis=0)).all()
    np.testing.assert_allclose(draws.std(axis=0), X.std(axis=0), rtol=0.15)
    assert (rbm.sample(2, random_state=1) != rbm.sample(2, random_state=2)).all()


def test_imputed_values_follow_the_conditional_distribution(rng):
    model = random_model(rng)
    X = exact_draws(model, 3000, rng)
    X[:1200, 0] = X[1000:2200, 1] = np.nan
    # Redrawing part of a row from its conditional leaves the joint distribution as it was.
    assert_follows(McRBM.from_parameters(model).impute(X, random_state=0), model)


def test_imputation_finds_both_modes_and_leaves_known_values_alone(trained):
    rbm, X = trained
    gappy = np.vstack([np.tile([6500.0, np.nan], (300, 1)), X[:5]])
    filled = rbm.impute(gappy)
    assert np.isnan(gappy[:300, 1]).all()
    np.testing.assert_array_equal(filled[~np.isnan(gappy)], gappy[~np.isnan(gappy)])
    drawn = (filled[:300, 1] + 3) / 0.01
    line = np.linspace(-8, 8, 2001)
    density = softmax(-rbm.free_energy(np.c_[np.full(2001, 6500.0), 0.01 * line - 3]))
    assert np.mean(drawn > 0) == pytest.approx(density[line > 0].sum(), abs=0.1)
    assert 0.25 < np.mean(drawn > 0) < 0.75
    assert np.median(abs(drawn)) == pytest.approx(1.5, abs=0.3)


def test_a_value_that_other_columns_determine_is_imputed_exactly(rng):
    X = two_regimes(rng)
    X = np.column_stack([X, X.sum(axis=1), np.full(len(X), 7.0)])
    gappy = np.where(np.eye(4), np.nan, X[:4])
    np.testing.assert_allclose(McRBM(max_iter=3).fit(X).impute(gappy), X[:4], atol=1e-8)
