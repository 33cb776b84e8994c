"""Boosted trees, against plain loops and an exhaustive search."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from phimap.compute.engine import Engine
from phimap.features import trees


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 4))
def test_a_tree_takes_the_best_split_at_each_level_and_a_newton_step_in_each_leaf(seed, k):
    rng = np.random.default_rng(seed)
    codes, labels = rng.integers(0, 6, (3, 80), np.uint8), rng.integers(0, k, 80)
    weights, scores = rng.uniform(0.5, 2, 80), rng.normal(size=(80, k))
    p, before = softmax(scores, axis=1), scores.copy()
    slopes, curvatures = weights[:, None] * (np.eye(k)[labels] - p), weights[:, None] * p * (1 - p)

    def steps(leaf):
        members = leaf == np.arange(4)[:, None]
        return members @ slopes / (members @ curvatures + 1)

    (columns, places), leaves = np.zeros((2, 2), np.intp), np.zeros((4, k))
    rows, tried = (codes, np.full(3, 5), labels, weights), np.tile(np.arange(3), (2, 1))
    trees._grow(*rows, tried, np.zeros(2), scores, columns, places, leaves)
    leaf = np.zeros(80, int)
    for level in range(2):
        options = [leaf + ((each > place) << level) for each in codes for place in range(5)]
        leaf = max(options, key=lambda option: np.sum(steps(option)[option] * slopes))
    assert_allclose(scores - before, trees._LEARNING_RATE * steps(leaf)[leaf], atol=1e-5)


def test_the_stored_trees_add_up_leaves_and_left_out_rows_are_not_fitted(rng):
    X = np.column_stack([rng.normal(size=(600, 2)), np.ones(600)])
    labels = np.where(rng.random(600) < 0.2, rng.integers(0, 3, 600), np.digitize(X[:, 0], [0, 1]))
    found, left_out = trees.boost(X, labels, np.ones(600), np.arange(600) % 5, 3, Engine())
    scores = np.zeros((600, 3))
    for columns, thresholds, leaves in zip(*vars(found).values(), strict=True):
        scores += leaves[(X[:, columns] > thresholds) @ 2 ** np.arange(len(columns))]
    assert_allclose(found(X), log_softmax(scores, axis=1))
    seen, unseen = (-each[np.arange(600), labels].mean() for each in (found(X), left_out))
    entropy = -(13 * np.log(13 / 15) + 2 * np.log(1 / 15)) / 15
    assert seen < unseen and entropy - 0.05 < unseen < entropy + 0.12


def test_boosting_gives_up_on_a_loss_that_it_cannot_reach(rng):
    X, labels = rng.normal(size=(600, 3)), rng.integers(2, size=600)
    X[:, 0] += labels  # the best log loss is 0.58
    given = X, labels, np.ones(600), np.arange(600) % 5, 2, Engine()
    assert trees.boost(*given, wanted=0.7) and trees.boost(*given, wanted=0.1) is None
    # The rows that the trees predict best reach a loss that all the rows together do not.
    X, labels, weights, folds, *rest = given
    order = np.argsort(-trees.boost(*given)[1][np.arange(len(X)), labels])
    best = X[order], labels[order], weights[order], folds[order], *rest
    losses = -trees.boost(*best)[1][np.arange(len(X)), labels[order]]
    wanted = (losses[:50].mean() + losses.mean()) / 2
    assert trees.boost(*best, wanted, slice(50)) and trees.boost(*best, wanted) is None
