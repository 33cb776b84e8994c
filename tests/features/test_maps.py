"""What holds for every kernel feature map."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared
from sklearn.utils.estimator_checks import parametrize_with_checks

from phimap import EigenFeatures, NystroemFeatures, TaylorFeatures
from tests.reference import KERNELS

MAPS = [
    EigenFeatures(n_components=12),
    NystroemFeatures(n_components=12, random_state=0),
    TaylorFeatures(degree=3),
]
FROM_ROWS = [EigenFeatures, NystroemFeatures]


@parametrize_with_checks(MAPS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("template", MAPS)
@given(seed=st.integers(0, 999), scale=st.floats(0.2, 5))
def test_what_is_missed_is_a_kernel_whose_diagonal_is_the_residual(template, seed, scale):
    X, Q = np.random.default_rng(seed).normal(size=(2, 30, 2))
    features = clone(template).set_params(length_scale=[scale, 1]).fit(X)
    F = features.transform(Q)
    missed = RBF([scale, 1])(Q) - F @ F.T
    assert np.linalg.eigvalsh(missed).min() > -1e-9
    assert_allclose(features.residual(Q), missed.diagonal(), atol=1e-10)
    assert 0 <= features.residual(Q).min() <= features.residual(Q).max() <= 1


@pytest.mark.parametrize("kind", FROM_ROWS)
@pytest.mark.parametrize("name", [*KERNELS, "object"])
def test_enough_features_reproduce_the_kernel_to_old_and_new_rows(rng, kind, name):
    X, Q = rng.normal(size=(2, 60, 3))
    if name == "object":
        X, Q, kernel = X[:, :1], Q[:, :1], 2.0 * ExpSineSquared(1.0, 2.0) * RBF(3.0)
        features = kind(kernel).fit(X)
    else:
        kernel, features = KERNELS[name]([0.5, 1, 2]), kind(name, length_scale=[0.5, 1, 2]).fit(X)
    F = features.transform(X)
    assert_allclose(F @ F.T, kernel(X), atol=1e-10)
    assert_allclose(features.transform(Q) @ F.T, kernel(Q, X), atol=1e-5)


@pytest.mark.parametrize(
    ("template", "size", "values"),
    [
        (MAPS[0], "n_components", [5, 20, 60]),
        (MAPS[1], "n_components", [5, 20, 60]),
        (MAPS[2], "degree", [2, 6, 14]),
    ],
)
def test_the_residual_shrinks_as_features_grow(rng, template, size, values):
    X, Q = rng.normal(size=(2, 300, 2))
    left = [clone(template).set_params(**{size: v}).fit(X).residual(Q).mean() for v in values]
    assert left[0] > 3 * left[1] > 9 * left[2]


@pytest.mark.parametrize("kind", FROM_ROWS)
@pytest.mark.parametrize(("start", "dtype"), [(1.7e9, np.float64), (1e4, np.float32)])
@pytest.mark.parametrize("others", [[], [0, 0.5, 1, 2]])
def test_rows_far_from_the_origin_keep_their_distance(kind, start, dtype, others):
    F = kind().fit_transform(np.array([start, start + 1, *others], dtype)[:, None])
    assert F.dtype == dtype
    assert F[0] @ F[1] == pytest.approx(np.exp(-0.5), abs=1e-6)


@pytest.mark.parametrize(
    "template", [EigenFeatures(n_components=99), NystroemFeatures(random_state=0)]
)
def test_repeated_rows_give_only_their_rank(rng, template):
    X = np.tile(rng.normal(size=(7, 2)), (5, 1))
    F = clone(template).fit_transform(X)
    assert F.shape == (35, 7)
    assert_allclose(clone(template).fit(X).transform(X), F, atol=1e-12)


@pytest.mark.parametrize("template", MAPS)
def test_a_far_query_is_all_residual_and_moves_no_other(rng, template):
    features = clone(template).fit(rng.normal(size=(30, 2)))
    Q = np.array([[0.1, 0.2], [1e9, 0], [-1e308, 1e308]])
    assert_allclose(features.transform(Q)[:1], features.transform(Q[:1]), atol=1e-12)
    assert_allclose(features.transform(Q)[1:], 0)
    assert_allclose(features.residual(Q)[1:], 1)


@pytest.mark.parametrize("template", MAPS)
def test_threads_and_memory_change_nothing(rng, template):
    X = rng.normal(size=(3000, 2))
    features = clone(template).fit(X[:200])
    tight = clone(template).set_params(n_jobs=1, memory="1MB").fit(X[:200])
    assert_allclose(tight.transform(X), features.transform(X), atol=1e-12)


@pytest.mark.parametrize("template", MAPS)
def test_data_frames_go_in_and_come_out(rng, template):
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"], index=range(5, 35))
    features = clone(template).set_output(transform="pandas").fit(table)
    out = features.transform(table)
    assert list(out.index) == list(table.index)
    assert out.columns[0] == f"{type(template).__name__.lower()}0"
    with pytest.raises(ValueError, match="same order"):
        features.residual(table[["b", "a"]])


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (EigenFeatures("gauss"), "kernel='gauss'"),
        (EigenFeatures(n_components=0), "n_components"),
        (NystroemFeatures(n_components=2.5), "n_components"),
        (NystroemFeatures(length_scale=[1, 2, 3]), "each of the 2 columns"),
        (NystroemFeatures(length_scale=0), "positive"),
        (NystroemFeatures(RBF(), length_scale=2), "own length scales"),
        (TaylorFeatures(degree=-1), "degree"),
        (TaylorFeatures(center="middle"), "center"),
        (TaylorFeatures(degree=10**9), "Lower the degree"),
        (EigenFeatures(), "NystroemFeatures"),
    ],
)
def test_bad_arguments_name_their_cause(features, cause):
    with pytest.raises(ValueError, match=cause):
        features.fit(np.zeros((10_001, 2)))
