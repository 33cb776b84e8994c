"""The judge, the average of forms, and the steadiness of the whole search."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from phimap import GPRegressor
from phimap.compute.engine import Engine
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import BUDGET, Stage
from phimap.gp.tuning.contest import Contest
from phimap.gp.tuning.forms import ROUGH, SMOOTH, averaged
from phimap.gp.tuning.judge import Judge
from phimap.gp.tuning.moves import drop_term
from phimap.gp.tuning.tuner import Task, first_candidate, pose
from tests.reference import noisy_waves, rmse


def posed(rng, n, group=None):
    X, y = noisy_waves(rng, n)
    task = Task(Given("auto", None, None, None, None), NORMAL)
    problem, targets = pose(Rows(X, y[:, None], np.ones(n), group=group), task, rng, Engine())
    return problem, first_candidate(problem, task, targets.scale[0] ** 2)


def everyday(rng, n):
    """Give skewed, binary and useless columns, an interaction, and the mean that they make."""
    X = np.column_stack([rng.normal(size=(n, 4)), rng.lognormal(size=n), rng.random(n) < 0.3])
    return X, X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 5] + np.log(X[:, 4]) + np.abs(X[:, 2])


def test_the_judge_predicts_as_a_dense_gp_whose_blocks_share_landmarks(rng):
    problem, candidate = posed(rng, 300)
    judge = Judge.of(replace(problem, rescale=False), candidate, Stage(3, 40, 0))
    rows, kernel = judge.sample.rows, candidate.covariance()
    z, landmarks = candidate.inputs(rows.X), candidate.inputs(judge.landmarks)
    across, jitter = kernel(z, landmarks), 1e-4 * np.eye(len(landmarks))
    shared = across @ np.linalg.solve(kernel(landmarks) + jitter, across.T)
    same_block = np.kron(np.eye(3), np.ones((40, 40))) > 0
    inverse = np.linalg.inv(np.where(same_block, kernel(z), shared) + candidate.noise * np.eye(120))
    found = judge.predictions(candidate)
    assert_allclose(found.mean, rows.Y - inverse @ rows.Y / inverse.diagonal()[:, None], atol=1e-6)
    assert_allclose((found.variance + found.noise)[:, 0], 1 / inverse.diagonal(), rtol=1e-6)


def test_a_gain_that_whole_groups_share_is_less_certain(rng):
    gains = rng.normal(size=20).repeat(10)
    errors = [
        Judge.of(*posed(rng, 200, group), BUDGET.judge).gain(gains, 0 * gains)[1]
        for group in (None, np.arange(200) // 10)
    ]
    assert_allclose(errors, gains.std() * np.sqrt([200, 2000]))


def test_the_average_of_two_forms_has_the_mean_of_their_covariances(rng):
    problem, first = posed(rng, 80)
    sample, z = problem.sample(first, BUDGET.search), first.inputs(problem.rows.X)
    forms = [sample.improve(replace(first, kernel=(name,)).released()) for name in (SMOOTH, ROUGH)]

    def covariance(candidate):
        return candidate.covariance()(z) + candidate.noise * np.eye(80)

    total = sum(form.multiple * covariance(form.candidate) for form in forms)
    assert_allclose(forms[0].multiple * covariance(averaged(*forms, rescale=True)), total)


@pytest.mark.parametrize(("is_held", "n_terms"), [(True, 2), (False, 1)])
def test_a_second_term_must_gain_a_nat_for_each_value_that_it_fits(rng, is_held, n_terms):
    problem, first = posed(rng, 200)
    sample = problem.sample(first, BUDGET.search)
    single = sample.improve(first.released(), 30)
    both = single.candidate.with_term(SMOOTH, 1e-6, 50 * single.candidate.stretch.value)
    # This gain pays for a variance and one shared scale, but not for a scale for each column.
    score = replace(single.score, loss=single.score.loss - 2.5)
    best = single._replace(candidate=both.held() if is_held else both.released(), score=score)
    drop_term(contest := Contest(sample, Judge.of(problem, both, BUDGET.judge), best))
    assert len(contest.candidate.kernel) == n_terms


@pytest.mark.slow
@pytest.mark.parametrize("n", [400, 600, 1000, 2000, 3000])
def test_there_is_no_cliff_where_one_method_hands_over(rng, n):
    (X, f), (Q, truth) = everyday(rng, n + 1), everyday(rng, 2000)
    y, truth = f + 0.15 * rng.normal(size=n + 1), truth + 0.15 * rng.normal(size=2000)
    fits = (GPRegressor(random_state=0).fit(X[:size], y[:size]) for size in (n, n + 1))
    errors = [rmse(gp.predict(Q), truth) for gp in fits]
    assert max(errors) < 1.08 * min(errors)


@pytest.mark.slow
def test_another_seed_and_a_few_other_rows_give_nearly_the_same_predictions(rng):
    (X, f), (Q, truth) = everyday(rng, 1200), everyday(rng, 1000)
    y, means = f + 0.5 * rng.standard_t(4, size=1200), []
    for seed in range(4):
        kept = rng.permutation(1200)[12:]
        means.append(GPRegressor(random_state=seed).fit(X[kept], y[kept]).predict(Q))
    new = truth + 0.5 * rng.standard_t(4, size=1000)
    errors = [rmse(each, new) for each in means]
    assert max(errors) < 1.03 * min(errors)  # the league's measure of steadiness
    assert max(rmse(each, np.mean(means, axis=0)) for each in means) < 0.2 * min(errors)
