"""The tuner's loss against SciPy's density, its gradient against finite differences, and blocks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, DotProduct

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.groups import Grouping
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.power import Power
from phimap.gp.places import Coordinates
from phimap.gp.questions.future import Future
from phimap.gp.questions.groups import NewGroups
from phimap.gp.questions.rows import NewRows
from phimap.gp.rows import Rows
from phimap.gp.settings import Given
from phimap.gp.tuning.tuner import Task, pose

N, OPEN = 40, Given("auto", None, None, None, None)
ALL = np.arange(N)
KINDS = "rich", "named", "object", "trend", "groups", "plane", "globe"
KINDS += "power", "targets", "time", "two in time"


def posed(kind, engine=None):
    """Give an objective, and a point that is not its start."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(N, 2)), rng.lognormal(size=N), rng.integers(2, size=N)]
    y = np.exp(np.sin(2 * X[:, :1]) + X[:, 3:] + 0.3 * rng.normal(size=(N, 1)))
    Y = {"targets": np.c_[y, 50 * X[:, 1]], "counts": y.round(), "classes": 1.0 * (y > 2)}
    Y["two in time"] = Y["targets"]
    rows = Rows(X, Y.get(kind, y), np.ones(N), group=rng.integers(6, size=N) / 7)
    given = {"named": {"kernel": "matern32"}, "trend": {"trend": "linear"}}
    given["object"] = {"kernel": 2.0 * RBF([1, 2, 3, 4]) + DotProduct()}
    given["plane"] = {"place": Coordinates(0, 1, False)}
    given["globe"] = {"place": Coordinates(1, 0, True, time=2)}
    likelihood = {
        "power": Power(),
        "counts": Counts(),
        "time": Power(),
        "classes": Bernoulli(),
    }.get(kind, NORMAL)
    task = Task(replace(OPEN, **given.get(kind, {})), likelihood.suited(rows), NewRows())
    task = task._replace(grouping=Grouping.along(X, [0]) if kind == "groups" else None)
    if "time" in kind:
        X[:, 0] = 19_000 + np.cumsum(rng.choice([0.25, 20], N))
        task = task._replace(given=replace(OPEN, time=0, is_date=True, holidays="DE"))
        task = task._replace(question=Future.of(X[:, 0], 0, None, (), True), periods=(7.0,))
    objective = pose(rows, task, engine or Engine())
    start = objective.layout.whole.start
    return objective, start + 0.05 * rng.normal(size=len(start))


def central_differences(loss, x):
    return np.array([loss(x + step) - loss(x - step) for step in 1e-6 * np.eye(len(x))]) / 2e-6


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_matches_finite_differences(kind):
    objective, x = posed(kind)

    def loss(x):
        seen = objective.targets.observe(objective.layout.split(x), objective.targets.rows)
        return objective(x, ALL).loss - seen.log_density.sum()

    expected = central_differences(loss, x)
    assert_allclose(objective(x, ALL).gradient, expected, atol=1e-4, rtol=1e-4)
    assert_allclose(objective(x, ALL, np.float32).gradient, expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("kind", ["counts", "classes"])
def test_the_gradient_of_settled_sites_is_that_of_their_evidence(kind):
    objective, x = posed(kind)
    targets = objective.targets

    def evidence(x):
        for _ in range(12):
            objective.remember(ALL, score := objective(x, ALL))
        sites = targets.observe(objective.layout.split(x), targets.rows)
        as_normal = score.errors[:, 0] ** 2 / score.variances + np.log(score.variances)
        return score.loss - sites.log_density.sum() - as_normal.sum() / 2

    directions = np.random.default_rng(1).normal(size=(3, len(x)))
    expected = [(evidence(x + 1e-3 * d) - evidence(x - 1e-3 * d)) / 2e-3 for d in directions]
    evidence(x)
    assert_allclose(directions @ objective(x, ALL).gradient, expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("kind", KINDS[:7])
def test_the_covariance_that_is_tuned_is_the_one_that_predicts(kind):
    objective, x = posed(kind)
    values, rows = objective.layout.split(x), objective.targets.rows
    inputs, parts, (best,), unit = objective.covariance.frozen([values])
    z, seen = inputs(rows.X, rows.group), objective.targets.observe(values, rows)
    C = unit * (
        best.kernel(z) + parts(z) @ parts(z).T + (best.effects(z, z) if best.effects else 0)
    )
    K, psi, _ = objective.covariance.block(values, ALL, NUMPY, float)
    assert_allclose(K + psi @ psi.T, C, atol=1e-9)
    density = multivariate_normal(cov=C + np.diag(seen.noise)).logpdf(seen.targets[:, 0])
    assert objective(x, ALL).loss == pytest.approx(-density - N * np.log(2 * np.pi) / 2)


@pytest.mark.parametrize("kind", ["rich", "named", "groups", "targets", "counts", "time", "globe"])
def test_tensors_give_the_same_loss_and_gradient(kind, device):
    objective, x = posed(kind)
    holder = type(
        "Arguments", (), {"device": device, "n_jobs": 1, "memory": "auto", "verbose": False}
    )
    found, expected = posed(kind, Engine.of(holder))[0](x, ALL), objective(x, ALL)
    assert found.loss == pytest.approx(expected.loss)
    assert_allclose(found.gradient, expected.gradient, atol=1e-5)


@given(st.integers(50, 400), st.integers(10, 49), st.sampled_from([NewRows(), NewGroups()]))
def test_blocks_have_one_size_and_no_row_twice(n, size, question):
    rng = np.random.default_rng(n)
    rows = Rows(z := rng.normal(size=(n, 2)), z, np.ones(n), group=rng.integers(n // 3, size=n))
    blocks = question.blocks(rows, z, 5, size, rng)
    assert [len(set(block)) for block in blocks] == [len(block) for block in blocks] == [size] * 5


def test_a_block_of_groups_keeps_them_whole(rng):
    group = rng.permutation(np.arange(500).repeat(4))
    rows = Rows(z := rng.normal(size=(2000, 2)), z, np.ones(2000), group=group)
    for block in NewGroups().blocks(rows, z, 4, 200, rng):
        assert np.mean(np.bincount(group[block])[group[block]] == 4) > 0.9
