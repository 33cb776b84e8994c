"""Migrations of the feature maps."""

from collections.abc import Callable
from functools import partial

from phimap.storage.migrations.common import estimator_from_1
from phimap.storage.tree import Record

_MAP = "_basis _inputs _n_features_out"
_PATCHES = "transformer_ image_shape_ _n_features_out"

FROM_1: dict[str, Callable[[Record], Record]] = {
    "EigenFeatures": partial(estimator_from_1, attributes=f"{_MAP} eigenvalues_"),
    "NystroemFeatures": partial(estimator_from_1, attributes=f"{_MAP} landmarks_"),
    "TaylorFeatures": partial(estimator_from_1, attributes=f"{_MAP} powers_ kernel"),
    "PatchFeatures": partial(estimator_from_1, attributes=_PATCHES),
}
