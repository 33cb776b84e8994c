"""Kernels and feature maps.

D is the number of columns, W the width of the kernel's space, and M the number of features.
"""

from typing import Any

import numpy as np

from phimap.features.eigen import EigenBasis, EigenFeatures
from phimap.features.nystroem import LandmarkBasis, NystroemFeatures
from phimap.features.parts.base import Fade, Parts
from phimap.features.parts.columns import Constant, Curves, Lines
from phimap.features.parts.rules import Rules
from phimap.features.parts.series import Bends, Days, Jumps, MonthEnds, MonthLength, Season
from phimap.features.patches import PatchFeatures
from phimap.features.taylor import TaylorBasis, TaylorFeatures
from phimap.features.trees import Trees
from phimap.kernels.base import Scaling
from phimap.kernels.markov import Markov
from phimap.kernels.objects import ObjectKernel
from phimap.kernels.placed import Placed
from phimap.kernels.rich import Rich
from phimap.kernels.seasonal import Clock, Seasonal
from phimap.kernels.stationary import Stationary
from phimap.storage.schema import estimator, record

_MAP = {
    "basis": "_basis",
    "inputs": "_inputs",
    "n_features_out": "_n_features_out",
    "parts": "_parts",
    "n_carried": "_n_carried",
}


def _stationary(**parts: Any) -> Stationary:
    kernel = Stationary(**parts)
    if len(kernel.terms.orders) != kernel.n_terms:
        raise ValueError("the kernel's names have the wrong shape")
    return kernel


def _rich(**parts: Any) -> Rich:
    kernel = Rich(**parts)
    (d, r), k = kernel.directions.shape, kernel.knots.shape[1]
    if (kernel.n_terms, kernel.stretch.shape, kernel.slopes.shape) != (4, (3, d + r), (d, k + 1)):
        raise ValueError("the kernel's terms have the wrong shape")
    return kernel


def _placed(**parts: Any) -> Placed:
    kernel = Placed(**parts)
    if (len(kernel.variances), kernel.stretch.shape[1]) != (5, 5 * len(kernel.stretch)):
        raise ValueError("the kernel's terms have the wrong shape")
    return kernel


def _seasonal(**parts: Any) -> Seasonal:
    kernel = Seasonal(**parts)
    ends, k = np.r_[0, kernel.spans.ravel(), len(kernel.stretch)], kernel.n_terms
    if (kernel.orders.shape, kernel.spans.shape) != ((k,), (k, 3)) or (np.diff(ends) < 0).any():
        raise ValueError("the kernel's terms have the wrong shape")
    return kernel


def _trees(**parts: Any) -> Trees:
    trees = Trees(**parts)
    if trees.columns.shape != trees.thresholds.shape or trees.leaves.shape[1] != 2 ** len(
        trees.columns.T
    ):
        raise ValueError("the trees have the wrong shape")
    return trees


SCHEMAS = {
    "placed": record(Placed, "rich", build=_placed, own_sizes=True, variances="t", stretch="kw"),
    "EigenFeatures": estimator(EigenFeatures, **_MAP, eigenvalues="eigenvalues_"),
    "NystroemFeatures": estimator(NystroemFeatures, **_MAP, landmarks="landmarks_"),
    "TaylorFeatures": estimator(TaylorFeatures, **_MAP, powers="powers_", kernel="kernel"),
    "PatchFeatures": estimator(
        PatchFeatures,
        transformer="transformer_",
        image_shape="image_shape_",
        n_features_out="_n_features_out",
    ),
    "scaling": record(Scaling, center="D", scale="D"),
    "stationary": record(Stationary, "names", weights="k", stretch="kW", build=_stationary),
    "rich": record(
        Rich, weights="t", directions="Dr", stretch="eW", knots="Dk", slopes="Ds", build=_rich
    ),
    "clock": record(Clock, "column", "center", "periods", "holidays", scale="D"),
    "seasonal": record(
        Seasonal,
        *("clock", "orders", "spans", "used", "labels", "argument"),
        weights="k",
        stretch="w",
        build=_seasonal,
    ),
    "object_kernel": record(ObjectKernel, "kernel", "variance", scale="W"),
    "landmark_basis": record(LandmarkBasis, "kernel", landmarks="MW", lower="MM"),
    "eigen_basis": record(EigenBasis, "kernel", rows="nW", projection="nM"),
    "taylor_basis": record(TaylorBasis, "kernel", center="W", powers="MW", log_norms="M"),
    "parts": record(Parts, "members", "fade", "deviations", "stretch"),
    "fade": record(Fade, middle="d", extent="d"),
    "constant": record(Constant, "fades"),
    "lines": record(Lines, "name", "fades", "used", center="p", scale="p"),
    "rules": record(Rules, "used", "height", places="ps", widths="ps", center="p"),
    "trees": record(Trees, "columns", thresholds="td", leaves="tlk", build=_trees),
    "markov": record(
        Markov, "drifts", "frequencies", "drift_rate", "column", variances="j", rates="j"
    ),
    "jumps": record(Jumps, "column", starts="p", ends="p"),
    "month_ends": record(MonthEnds, "column", "center", "scale"),
    "month_length": record(MonthLength, "column", "center", "scale"),
    "days": record(Days, "column", "center", "scale", "owners", days="p"),
    "bends": record(Bends, "column", "width", "middle", "height", places="p"),
    "season": record(Season, "column", "period", frequencies="p"),
    "curves": record(Curves, "columns", places="p", widths="p", center="p", height="p"),
}
