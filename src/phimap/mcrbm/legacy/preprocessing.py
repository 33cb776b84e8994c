"""The preprocessing of the older sleep-scoring codes, as their ``exp_details`` files set it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from phimap.compute.arguments import check_choice
from phimap.mcrbm.model.preprocessing import Preprocessing, take_logarithms

SWITCHES = ("logFlag", "meanSubtructionFlag", "scaleFlag", "doPCA", "whitenFlag", "rescaleFlag")
CHOICES = ("scaling", "rescaling")
STATISTICS = ("dMean", "dStd", "dMinRow", "dMaxRow", "dMin", "dMax")

# For each scaling by a range: the statistics at its ends, and the interval that they map to.
_RANGES = {
    "single": ("dMinRow", "dMaxRow", -5, 5),
    "global": ("dMin", "dMax", -5, 5),
    "baseZeroS": ("dMinRow", "dMaxRow", 0, 10),
    "baseZeroCol": ("dMinRow", "dMaxRow", 0, 1),
    "baseZeroG": ("dMin", "dMax", 0, 1),
}
_SCALINGS = (*_RANGES, "stdz", "minZero", "NOscaling")


def check_flags(flags: Any) -> None:
    """Refuse, by name, a flag or a scaling that is not supported."""
    if not isinstance(flags, Mapping):
        raise ValueError(
            f"preprocessing={flags!r} must be None or a dict of flags. To read them from an "
            "exp_details file, use McRBM.from_config or McRBM.from_mat."
        )
    for name, value in flags.items():
        check_choice("A preprocessing flag", name, SWITCHES + CHOICES)
        if name in SWITCHES:
            check_choice(name, value, (False, True))
    if flags.get("scaleFlag"):
        check_choice("scaling", flags.get("scaling"), _SCALINGS)
    if flags.get("doPCA") and flags.get("rescaleFlag"):
        check_choice("rescaling", flags.get("rescaling"), _SCALINGS)


def fit(flags: Mapping[str, Any], X: np.ndarray) -> Preprocessing:
    """Fit every step to training rows. As in those codes, the last two act only after a PCA."""
    logged = (X.min(axis=0) >= 0) & bool(flags.get("logFlag"))
    linear = from_statistics(flags, _statistics(take_logarithms(X, logged)))
    preprocessing = replace(linear, logged=logged)
    if not flags.get("doPCA"):
        return preprocessing
    preprocessing = preprocessing.then(_rotation(preprocessing.apply(X), flags))
    if flags.get("rescaleFlag"):
        rescaling = _scaling(flags["rescaling"], _statistics(preprocessing.apply(X)))
        preprocessing = preprocessing.then(rescaling)
    return preprocessing


def from_statistics(
    flags: Mapping[str, Any], statistics: Mapping[str, np.ndarray]
) -> Preprocessing:
    """Give the steps between the logarithm and the PCA, from statistics taken between them."""
    mean = statistics["dMean"]
    preprocessing = Preprocessing.identity(len(mean))
    if flags.get("meanSubtructionFlag"):
        preprocessing = Preprocessing.by_column(mean, np.ones_like(mean))
        low, high = statistics["dMinRow"] - mean, statistics["dMaxRow"] - mean
        centred = 0 * mean, statistics["dStd"], low, high, low.min(), high.max()
        statistics = dict(zip(STATISTICS, centred, strict=True))
    if flags.get("scaleFlag"):
        preprocessing = preprocessing.then(_scaling(flags["scaling"], statistics))
    return preprocessing


def _statistics(X: np.ndarray) -> dict[str, np.ndarray]:
    values = X.mean(axis=0), X.std(axis=0), X.min(axis=0), X.max(axis=0), X.min(), X.max()
    return dict(zip(STATISTICS, values, strict=True))


def _scaling(name: str, statistics: Mapping[str, np.ndarray]) -> Preprocessing:
    ones = np.ones_like(statistics["dMean"])
    if name in _RANGES:
        lowest, highest, start, end = _RANGES[name]
        scale = ones * (statistics[highest] - statistics[lowest]) / (end - start)
        center = statistics[lowest] - start * scale
    elif name == "stdz":
        center = statistics["dMean"]
        scale = statistics["dStd"] * (statistics["dMaxRow"] > statistics["dMinRow"])
    else:
        center, scale = statistics["dMinRow"] * (name == "minZero"), ones
    if not (scale > 0).all():
        raise ValueError(
            f"The scaling {name!r} divides by zero, because columns "
            f"{np.flatnonzero(scale <= 0).tolist()} are constant. Remove them from X."
        )
    return Preprocessing.by_column(center, scale)


def _rotation(X: np.ndarray, flags: Mapping[str, Any]) -> Preprocessing:
    pca = PCA(svd_solver="full").fit(X)
    deviations = np.sqrt(pca.explained_variance_)
    amplifies = flags.get("whitenFlag") or flags.get("rescaleFlag")
    if len(X) <= X.shape[1] or (amplifies and deviations[-1] <= 1e-6 * deviations[0]):
        raise ValueError(
            "doPCA keeps every direction, but the rows do not span them all, so whitenFlag or "
            "rescaleFlag would blow up rounding noise. Turn doPCA off and pass whiten=True, which "
            "drops the null directions."
        )
    scale = deviations if flags.get("whitenFlag") else np.ones_like(deviations)
    forward, backward = pca.components_.T / scale, pca.components_ * scale[:, None]
    return Preprocessing(np.zeros(len(scale), bool), pca.mean_, forward, backward)
