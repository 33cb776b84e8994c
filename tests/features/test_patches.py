import doctest
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from phimap import McRBM, PatchFeatures
from phimap.features import patches


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), st.sampled_from([(), (1,), (3,)]))
def test_features_are_means_over_regions_of_transformed_patches(height, stride, pool, channels):
    shape = (3, height + 3 * stride, 2 + 5 * stride, *channels)  # 4 × 6 patches
    images = np.random.default_rng(0).random(shape)
    layer = PatchFeatures(FunctionTransformer(np.sin), patch_size=(height, 2), stride=stride)
    found = layer.set_params(pool=pool).fit_transform(images)
    expected = np.zeros((3, pool, pool, images[0, :height, :2].size))
    for i, j in np.ndindex(4, 6):
        patch = images[:, i * stride : i * stride + height, j * stride : j * stride + 2]
        expected[:, i * pool // 4, j * pool // 6] += np.sin(patch).reshape(3, -1) * pool**2 / 24
    np.testing.assert_allclose(found, expected.reshape(3, -1))
    assert len(layer.get_feature_names_out()) == found.shape[1]


def test_a_patch_on_a_border_is_shared_by_its_regions():
    layer = PatchFeatures(FunctionTransformer(), patch_size=1, stride=1, pool=(1, 2))
    assert layer.fit_transform([[[3.0, 6.0, 12.0]]]) == pytest.approx(np.array([[4, 10]]))


@pytest.mark.slow
def test_an_mcrbm_on_patches_lets_a_linear_classifier_tell_textures(rng):
    y = np.arange(120) % 2
    images = rng.normal(size=(120, 1, 10)) + 0.3 * rng.normal(size=(120, 10, 10))
    images[y == 1] = images[y == 1].swapaxes(1, 2)
    layer = PatchFeatures(McRBM(max_iter=10, random_state=0), patch_size=3, random_state=0)
    model = make_pipeline(layer, StandardScaler(), LogisticRegression())
    search = GridSearchCV(model, {"patchfeatures__transformer__n_mean_units": [2]}, cv=2)
    assert search.fit(images, y).best_score_ > 0.85  # on the pixels themselves, it is chance
    assert (pickle.loads(pickle.dumps(search)).predict(images) == search.predict(images)).all()


def test_fit_draws_at_most_max_patches_for_a_clone(rng):
    layer = PatchFeatures(PCA(2), patch_size=3, max_patches=50).fit(rng.random((9, 8, 8)))
    assert layer.transformer_.n_samples_ == 50
    assert not hasattr(layer.transformer, "components_")


def test_a_frozen_transformer_is_used_as_it_is(rng):
    pca, images = PCA(2).fit(rng.random((20, 9))), rng.random((4, 3, 3))
    found = PatchFeatures(FrozenEstimator(pca), patch_size=3, pool=1).fit_transform(images)
    np.testing.assert_allclose(found, pca.transform(images.reshape(4, 9)))


def test_threads_and_memory_change_nothing_and_bytes_give_float32(rng):
    images = rng.integers(256, size=(60, 20, 20, 3), dtype=np.uint8)
    layer = PatchFeatures(StandardScaler(), patch_size=4, max_patches=99, random_state=0, n_jobs=1)
    expected = layer.fit_transform(images)
    found = clone(layer).set_params(n_jobs=2, memory="1MB").fit_transform(images)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found.dtype == np.float32
    assert layer.transform(images[:, :9]).shape == expected.shape
    with pytest.raises(ValueError, match="channels must be the same"):
        layer.transform(images[..., 0])


@pytest.mark.parametrize(
    ("images", "arguments", "message"),
    [
        (np.ones((5, 64)), {}, "Reshape flat rows"),
        (np.full((5, 9, 9), np.nan), {}, "NaN"),
        (np.ones((5, 3, 9, 9)), {}, "channels are the last axis"),
        (np.ones((5, 9, 9)), {"pool": 3}, "Lower pool"),
        (np.ones((5, 9, 9)), {"stride": 0}, "stride=0"),
    ],
)
def test_bad_images_and_arguments_are_refused(images, arguments, message):
    with pytest.raises(ValueError, match=message):
        PatchFeatures(FunctionTransformer(), **arguments).fit(images)


def test_the_example_in_the_docstring_is_true():
    failed, attempted = doctest.testmod(patches)
    assert attempted and not failed
