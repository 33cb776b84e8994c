"""Images to features, by a transformer that knows only small patches."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_count, generator
from phimap.compute.engine import DEFAULT_MEMORY, Engine

_BLOCK_PATCHES = 4096


@dataclass(eq=False, repr=False)
class PatchFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform each patch of an image, and average the results over a grid of regions.

    Images come as one array, of shape (images, height, width) or (images, height, width,
    channels). The transformer sees a patch as one row, in that same order of axes: float32 for
    images of float32 or bytes, and otherwise float64.

    Parameters
    ----------
    transformer : estimator
        Any transformer of rows, such as `McRBM`. A clone is fitted on random patches. Wrap one
        that is fitted already in ``sklearn.frozen.FrozenEstimator``.
    patch_size : int or (int, int), default=8
    stride : int or (int, int), default=2
        Pixels between the patches that `transform` reads.
    pool : int or (int, int), default=2
        The regions down and across: 2 gives quadrants, and 1 the whole image.
    max_patches : int, default=200000
        The most patches that `fit` draws, from any position.
    random_state : int, Generator or RandomState, optional
        Picks those patches. The transformer has its own.
    n_jobs : int, optional
        Threads over blocks of images; all cores by default.
    memory : int or str, default="auto"
        The budget for temporary arrays, such as "2GB"; "auto" is 512 MB.
    verbose : bool, default=False

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone.
    image_shape_ : tuple of int
        Of one training image. Later images may have another height and width.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> images = np.random.default_rng(0).random((10, 12, 12))
    >>> PatchFeatures(PCA(5), patch_size=4).fit_transform(images).shape
    (10, 20)
    """

    transformer: Any
    _: KW_ONLY
    patch_size: int | tuple[int, int] = 8
    stride: int | tuple[int, int] = 2
    pool: int | tuple[int, int] = 2
    max_patches: int = 200_000
    random_state: Any = None
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    device = "cpu"  # patches are cut here; the transformer has its own device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit a clone of the transformer on random patches of the images."""
        check_count("max_patches", self.max_patches)
        images = _checked(X)
        windows = self._windows(images)
        self._regions(self._strided(windows))  # refuse a bad grid before the long fit
        places, rng = windows.shape[:3], generator(self.random_state)
        count = int(np.prod(places))
        chosen = rng.choice(count, min(count, self.max_patches), replace=False)
        patches = _as_rows(windows[np.unravel_index(chosen, places)])
        self.transformer_ = clone(self.transformer).fit(patches, None)
        self.image_shape_ = images.shape[1:]
        width = np.shape(self.transformer_.transform(patches[:1]))[1]
        self._n_features_out = width * int(np.prod(_pair("pool", self.pool)))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Give each image's features: region by region, in reading order."""
        check_is_fitted(self)
        images, engine = _checked(X), Engine.of(self)
        if images.shape[3:] != self.image_shape_[2:]:
            raise ValueError(
                f"These images have shape {images.shape[1:]}, but those in fit had "
                f"{self.image_shape_}. The channels must be the same."
            )
        windows = self._strided(self._windows(images))
        down, across = self._regions(windows)
        averaging = np.kron(down, across).astype(_float_type(images))
        out = np.empty((len(images), self._n_features_out), averaging.dtype)

        def work(block: slice) -> None:
            patches = windows[block]
            codes = self.transformer_.transform(_as_rows(patches))
            codes = np.asarray(codes).reshape(len(patches), averaging.shape[1], -1)
            out[block] = (averaging @ codes).reshape(len(patches), -1)

        n_regions, n_patches = averaging.shape
        image_bytes = 16 * n_patches * (windows[0, 0, 0].size + out.shape[1] // n_regions)
        blocks = engine.slices(len(images), image_bytes, max(1, _BLOCK_PATCHES // n_patches))
        engine.each(work, blocks, "Pooling patches")
        return out

    def _windows(self, images: np.ndarray) -> np.ndarray:
        """Give a view of shape (images, down, across, patch height, patch width, channels)."""
        size = _pair("patch_size", self.patch_size)
        if size[0] > images.shape[1] or size[1] > images.shape[2]:
            raise ValueError(
                f"patch_size={self.patch_size} does not fit in images of {images.shape[1]} × "
                f"{images.shape[2]} pixels. Lower it, and check that channels are the last axis."
            )
        coloured = images if images.ndim == 4 else images[..., None]
        return np.moveaxis(sliding_window_view(coloured, size, axis=(1, 2)), 3, -1)

    def _strided(self, windows: np.ndarray) -> np.ndarray:
        down, across = _pair("stride", self.stride)
        return windows[:, ::down, ::across]

    def _regions(self, windows: np.ndarray) -> list[np.ndarray]:
        """Give, for each direction, the weight of each patch in each region's mean."""
        weights = []
        for n_regions, n_patches in zip(_pair("pool", self.pool), windows.shape[1:3], strict=True):
            if n_regions > n_patches:
                raise ValueError(
                    f"pool={self.pool} asks for {n_regions} regions where only {n_patches} patches "
                    "fit. Lower pool, stride or patch_size."
                )
            # A patch on a border is shared, so that all regions are equal.
            parts = np.arange(n_regions * n_patches)
            overlap = np.zeros((n_regions, n_patches))
            np.add.at(overlap, (parts // n_patches, parts // n_regions), 1 / n_patches)
            weights.append(overlap)
        return weights


def _checked(X: ArrayLike) -> np.ndarray:
    images = check_array(X, allow_nd=True, ensure_2d=False, input_name="X")
    if images.ndim not in (3, 4):
        raise ValueError(
            "X must have shape (images, height, width) or (images, height, width, channels), but "
            f"has {images.shape}. Reshape flat rows, as in X.reshape(-1, 28, 28)."
        )
    return images


def _pair(name: str, value: Any) -> tuple[int, int]:
    down, across = value if np.shape(value) == (2,) else (value, value)
    check_count(name, down)
    check_count(name, across)
    return down, across


def _float_type(images: np.ndarray) -> Any:
    return np.float32 if images.dtype == np.float32 or images.itemsize == 1 else np.float64


def _as_rows(patches: np.ndarray) -> np.ndarray:
    rows = np.array(patches, _float_type(patches), order="C")
    return rows.reshape(-1, int(np.prod(patches.shape[-3:])))
