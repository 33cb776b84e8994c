import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from phimap import GPClassifier


@parametrize_with_checks([GPClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def draw(rng, n, n_classes):
    X = rng.uniform(-2, 2, (n, 2))
    logits = 3 * np.column_stack([np.sin(2 * X[:, 0]) - 0.5, X[:, 1], -X[:, 0] * X[:, 1]])
    truth = softmax(logits[:, :n_classes], axis=1)
    return X, (rng.random(n)[:, None] > truth.cumsum(axis=1)).sum(axis=1), truth


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n", "excess"), [(500, 0.06), (5000, 0.015)])
@pytest.mark.slow
def test_probabilities_approach_the_true_ones(rng, n_classes, n, excess):
    (X, y, _), (Q, labels, truth) = draw(rng, n, n_classes), draw(rng, 3000, n_classes)
    model = GPClassifier(random_state=0).fit(X, y)
    probabilities = model.predict_proba(Q)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(labels, probabilities) < log_loss(labels, truth) + excess
    right = model.predict(Q) == labels
    assert probabilities.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.03)


def test_far_away_the_probabilities_are_the_frequencies(rng, path):
    X, y, _ = draw(rng, 300, 3)
    model = GPClassifier(random_state=0, **path).fit(X, y)
    assert model.novelty([[1e9, 1e9]]) == pytest.approx(1)
    if path.get("correction") != "none":  # which is most certain where it has seen nothing
        assert_allclose(model.predict_proba([[1e9, 1e9]])[0], np.bincount(y) / 300, atol=1e-6)


def test_text_labels_come_back_as_text():
    iris = load_iris()
    assert (
        cross_val_score(GPClassifier(), iris.data, iris.target_names[iris.target], cv=3).mean()
        > 0.93
    )


def test_a_class_of_one_row_is_no_obstacle(rng):
    X, y, _ = draw(rng, 60, 2)
    y[0] = 2
    assert np.isfinite(np.log(GPClassifier().fit(X, y).predict_proba(X))).all()


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.zeros(2002), "1 class;"),
        (np.arange(2002) // 2, "1,001 classes"),
        (np.arange(2002) / 7, "continuous"),
    ],
)
def test_labels_that_are_no_classes_are_refused(y, cause):
    with pytest.raises(ValueError, match=cause):
        GPClassifier().fit(np.zeros((2002, 1)), y)
