import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import phimap
from phimap import GPClassifier
from phimap.gp import sampling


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


@pytest.mark.parametrize("weights", [np.ones(6), np.array([1, 4, 1, 1, 9, 1])])
def test_a_softmax_has_the_posterior_that_importance_sampling_gives(rng, weights):
    X, y = np.linspace(0, 2.5, 6)[:, None], np.array([0, 0, 1, 2, 1, 1])
    model = GPClassifier("rbf", length_scale=1.0, trend=None).fit(X, y, weights)
    assert model.choices_["likelihood"] == "softmax"
    settings, Q = model._model.settings, np.r_[X, [[1.2], [3.5]]]
    K = settings.covariance(settings.inputs(Q)) * settings.amplitude[0] ** 2
    f = settings.mean + np.linalg.cholesky(K + 1e-9 * np.eye(8)) @ rng.normal(size=(200_000, 8, 3))
    p = softmax(f, axis=2)
    shares = softmax(np.log(p[:, np.arange(6), y]) @ weights)
    assert_allclose(model.predict_proba(Q), np.tensordot(shares, p, 1), atol=0.1)


def test_a_softmax_works_on_every_path_and_with_later_rows(rng, path, tmp_path):
    (X, y, _), (Q, labels, truth) = draw(rng, 280, 3), draw(rng, 1000, 3)
    model = GPClassifier(random_state=0, **path).fit(X[:140], y[:140], groups=np.arange(140) // 2)
    model.partial_fit(X[140:], y[140:])
    assert model.choices_["likelihood"] == "softmax"
    assert log_loss(labels, model.predict_proba(Q)) < log_loss(labels, truth) + 0.13
    phimap.save(model, tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict_proba(Q), model.predict_proba(Q))


def test_a_weight_equals_a_repeated_row(rng):
    (X, y, _), weights = draw(rng, 260, 3), rng.integers(0, 4, 260)
    weighted = GPClassifier().fit(X, y, weights)
    repeated = GPClassifier().fit(X.repeat(weights, 0), y.repeat(weights))
    assert weighted.choices_["trees"]
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_tensors_give_the_same(rng, local):
    pytest.importorskip("torch")
    X, y, _ = draw(rng, 80, 3)
    models = (GPClassifier(n_neighbors=20, random_state=0, device=d) for d in ("cpu", "_tensors"))
    assert_allclose(*(model.fit(X, y).predict_proba(X) for model in models), atol=1e-4)


@pytest.mark.slow
def test_a_stream_of_classes_approaches_the_true_probabilities(rng, monkeypatch):
    monkeypatch.setattr(sampling, "sample_size", lambda d: 1500)
    (X, y, _), (Q, labels, truth) = draw(rng, 6000, 3), draw(rng, 3000, 3)
    model = GPClassifier(random_state=0).fit(*(da.from_array(each, 2000) for each in (X, y)))
    assert log_loss(labels, model.predict_proba(Q)) < log_loss(labels, truth) + 0.02


def rule(rng, n):
    X = rng.uniform(size=(n, 8))
    return X, ((X[:, 0] > 0.4) & (X[:, 1] < 0.7)) * (1 + (X[:, 2] > 0.5))


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_sharp_rule_is_learned_as_surely_as_by_boosting(rng, n_classes, tmp_path):
    (X, y), (Q, labels) = rule(rng, 1500), rule(rng, 3000)
    y, labels = np.minimum(y, n_classes - 1), np.minimum(labels, n_classes - 1)
    phimap.save(GPClassifier(random_state=0).fit(X, y), tmp_path / "m")
    model, peer = phimap.load(tmp_path / "m"), HistGradientBoostingClassifier().fit(X, y)
    ours, theirs = (log_loss(labels, each.predict_proba(Q)) for each in (model, peer))
    assert ours < max(1.2 * theirs, 0.02)
    assert_allclose(model.predict_proba(np.full((1, 8), 1e9))[0], np.bincount(y) / 1500, atol=1e-4)


def test_the_trees_give_way_as_later_rows_outnumber_theirs(rng):
    X = rng.uniform(size=(2200, 2))
    y = (X[:, 0] > 0.5) ^ (rng.random(2200) < 0.1)
    X[200:, 1] += 1.2
    y[200:] = ~y[200:]
    model = GPClassifier(random_state=0).fit(X[:200], y[:200])
    assert model.partial_fit(X[200:400], y[200:400])._blend.trust == 1
    assert model.partial_fit(X[400:], y[400:])._blend.trust == pytest.approx(2 / 11)
    assert model.score(X[200:], y[200:]) > 0.8


@pytest.mark.slow
def test_a_thousand_classes_are_told_apart(rng):
    centres, y = rng.normal(size=(1000, 10)), np.arange(2000) % 1000
    model = GPClassifier(random_state=0).fit(centres[y] + 0.2 * rng.normal(size=(2000, 10)), y)
    probabilities = model.predict_proba(centres)
    assert np.mean(probabilities.argmax(axis=1) == y[:1000]) > 0.9
    assert log_loss(y[:1000], probabilities) < 1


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


@pytest.mark.slow
def test_many_classes_do_not_overfit_the_length_scales():
    X, y = load_digits(return_X_y=True)
    test = np.arange(len(y)) % 4 == 0
    probabilities = GPClassifier().fit(X[~test], y[~test]).predict_proba(X[test])
    assert log_loss(y[test], probabilities) < 0.065
