"""Migrations of the feature maps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from phimap.storage.migrations.common import estimator_from_1
from phimap.storage.tree import Record

_MAP = "_basis _inputs _n_features_out"
_PATCHES = "transformer_ image_shape_ _n_features_out"


def no_parts() -> Record:
    """Give the parts of φ in version 1."""
    empty = {"members": (), "fade": None, "deviations": np.empty(0), "stretch": np.ones(1)}
    return Record("parts", empty)


def _map(attributes: str, old: Record) -> Record:
    new = estimator_from_1(old, f"{_MAP} {attributes}")
    if "basis" in (learned := new.parts["learned"]):
        learned |= {"parts": no_parts(), "n_carried": 0}
    return new


FROM_1: dict[str, Callable[[Record], Record]] = {
    "EigenFeatures": partial(_map, "eigenvalues_"),
    "NystroemFeatures": partial(_map, "landmarks_"),
    "TaylorFeatures": partial(_map, "powers_ kernel"),
    "PatchFeatures": partial(estimator_from_1, attributes=_PATCHES),
}
