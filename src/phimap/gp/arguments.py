"""Reading a GP estimator's arguments, and the data, weights and groups of a call to ``fit``."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from phimap.compute.arguments import check_choice, check_count, check_number
from phimap.data.frames import to_pandas, zone_of
from phimap.data.validation import time_columns
from phimap.features.base import KernelFeatures
from phimap.features.eigen import EigenFeatures
from phimap.features.nystroem import NystroemFeatures
from phimap.features.taylor import TaylorFeatures, largest_degree
from phimap.gp.columns import Encoded
from phimap.gp.groups import codes_of
from phimap.gp.likelihoods.names import checked_name
from phimap.gp.model import EXACT_UP_TO, KEEP_ROWS
from phimap.gp.rows import Rows
from phimap.gp.series.days import holidays_of
from phimap.gp.settings import Given
from phimap.kernels.base import per_column
from phimap.kernels.objects import check_kernel, is_object, split_noise
from phimap.kernels.stationary import ORDERS

MAX_FEATURES = 10_000


def read_given(gp: Any, n_columns: int, n_targets: int, has_groups: bool = False) -> Given:
    """Check the arguments that describe the covariance and the mean."""
    kernel, scale = _kernel_and_scale(gp, n_columns)
    signal, noise, white = gp.signal_variance, gp.noise_variance, None
    if signal is not None:
        check_number("signal_variance", signal, 0)
    if noise is not None:
        check_number("noise_variance", noise, 0, closed=True)
    mean = getattr(gp, "prior_mean", None)
    if mean is not None:
        mean = per_column("prior_mean", mean, n_targets, positive=False)

    if is_object(kernel):
        kernel, whites = split_noise(kernel)
        if scale is not None or signal is not None:
            raise ValueError(
                "A kernel object is the whole covariance. Put the length scales and the signal "
                "variance (a ConstantKernel) in it, and leave length_scale and signal_variance out."
            )
        if whites and noise is not None:
            raise ValueError(
                "The noise is given twice, as a WhiteKernel and as noise_variance. Keep one."
            )
        if whites:
            (white,) = whites
            noise = None if white.n_dims else white.noise_level
    if gp.trend is not None and not hasattr(gp.trend, "transform"):
        check_choice("trend", gp.trend, ["auto", "linear", None])
    # A group's effect is predicted from its rows, and a kernel object is the whole covariance.
    is_grouped = has_groups and gp.correction in KEEP_ROWS and not is_object(kernel)
    given = Given(kernel, scale, signal, noise, mean, white, gp.trend)
    crossed = () if gp._encoding is None else gp._examples.columns.marks
    return replace(given, is_grouped=is_grouped, factors=gp._factors, crossed=crossed)


def with_time(gp: Any, given: Given, X: Any) -> Given:
    """Check ``time`` and the arguments that go with it, and add them to what is given."""
    periods = _read_periods(gp.periods)
    if gp.time is None:
        for name in ("periods", "horizon", "holidays"):
            if periods if name == "periods" else getattr(gp, name) is not None:
                raise ValueError(f"{name}= is for a column of times. Name it with time=.")
        return given
    d, names = gp.n_features_in_, list(getattr(gp, "feature_names_in_", []))
    if isinstance(X, Encoded):
        d, names = len(X.columns.names), list(X.columns.names) * X.is_named
    is_place = isinstance(gp.time, Integral) and not isinstance(gp.time, bool) and -d <= gp.time < d
    if not (is_place or (isinstance(gp.time, str) and gp.time in names)):
        raise ValueError(
            f"time={gp.time!r} is not a column of X. Give an index from 0 to {d - 1}"
            + (f", or one of the names {names[:20]}." if names else "; X has no names.")
        )
    is_fixed = given.length_scale is not None or given.signal_variance is not None
    if is_fixed or is_object(given.kernel) or gp.features == "taylor":
        raise ValueError(
            "With time, the covariance has several terms that are tuned together. Leave out "
            "length_scale, signal_variance, a kernel object, Taylor features and a feature map "
            "given as an instance; or leave out time, and use trend='linear'."
        )
    if isinstance(X, Encoded):
        time, is_date, zone = X.time_column(gp.time)
    else:
        time = int(gp.time) % d if is_place else names.index(gp.time)
        is_date, frame = time_columns(gp).get(time) == "date", to_pandas(X)
        zone = zone_of(frame.dtypes.iloc[time]) if is_date and hasattr(frame, "dtypes") else None
    if gp.horizon is not None:
        check_count("horizon", gp.horizon)
    if gp.holidays is not None:
        holidays_of(gp.holidays)
    given = replace(given, time=time, periods=periods, is_date=is_date, zone=zone)
    return replace(given, horizon=gp.horizon, holidays=gp.holidays)


def _read_periods(periods: Any) -> tuple[float, ...] | None:
    if isinstance(periods, str) and periods == "auto":
        return None
    lengths = [] if periods is None else np.ravel(periods).tolist()
    for length in lengths:
        check_number("periods", length, 0)
    return tuple(sorted(set(map(float, lengths))))


def read_likelihood(gp: Any, given: Given, n_targets: int, has_exposure: bool) -> str:
    """Give the likelihood's name, or "auto" if the rows are to decide."""
    name = checked_name(gp.likelihood, has_exposure)
    is_open = given.has_priors or gp.time is not None
    # A kernel or a value that is given describes the target itself, as in the textbook.
    is_given = not given.own_amplitudes or given.prior_mean is not None
    return "normal" if name == "auto" and (n_targets > 1 or is_given or not is_open) else name


def _kernel_and_scale(gp: Any, n_columns: int) -> tuple[Any, np.ndarray | None]:
    """Reconcile the GP's kernel and length scale with those of a feature map given to it."""
    check_kernel(gp.kernel, ["auto", *ORDERS])
    kernel, features = gp.kernel, gp.features
    scale = gp.length_scale
    # All the features of a column get that column's length scale.
    if np.ndim(scale) and (encoding := gp._encoding) is not None:
        names = gp._examples.columns.names
        own = dict(zip(names, per_column("length_scale", scale, len(names)), strict=True))
        scale = np.array([own.get(name, 1.0) for name in encoding.names])[encoding.owners]
    scale = None if scale is None else per_column("length_scale", scale, n_columns)
    if isinstance(features, TaylorFeatures) or (isinstance(features, str) and features == "taylor"):
        if kernel not in ("auto", "rbf"):
            raise ValueError(
                f"Taylor features are those of the RBF kernel, not of kernel={kernel!r}. Use "
                "kernel='rbf', or features='nystroem'."
            )
        kernel = "rbf"
    if not isinstance(features, KernelFeatures):
        return kernel, scale

    check_kernel(features.kernel, list(ORDERS))
    own_scale = per_column("length_scale", features.length_scale, n_columns)
    # Until it is fitted, a map's defaults give way to what the GP was told.
    fitted = hasattr(features, "_basis")
    kernels_differ = kernel not in ("auto", features.kernel) and (
        fitted or features.kernel != "rbf"
    )
    scales_differ = scale is not None and (scale != own_scale).any()
    if kernels_differ or (scales_differ and (fitted or (own_scale != 1).any())):
        raise ValueError(
            f"features={features!r} has another kernel or length scale than the GP. Give them in "
            "one place only."
        )
    if fitted and features.n_features_in_ != n_columns:
        raise ValueError(
            f"The feature map was fitted on {features.n_features_in_} columns, but X has "
            f"{n_columns}. Pass it unfitted, or fit it on the same columns."
        )
    kernel = features.kernel if kernel == "auto" else kernel
    if scale is None and not (is_object(kernel) and (own_scale == 1).all()):
        scale = own_scale
    return kernel, scale


def read_features(gp: Any, n_rows: int, n_columns: int) -> KernelFeatures:
    """Give the feature map that the arguments ask for, still to be built if it was named."""
    check_count("n_components", gp.n_components, also=["auto"])
    for size in (gp.n_components, getattr(gp.features, "n_components", None)):
        if isinstance(size, Integral) and int(size) > MAX_FEATURES:
            raise ValueError(
                f"n_components={size:,} is past a GP's limit of {MAX_FEATURES:,} features. Use "
                "fewer: correction='full' needs only a few hundred."
            )
    if isinstance(gp.features, KernelFeatures):
        if gp.n_components != "auto":
            raise ValueError(
                "A feature map given as an instance has its own size. Set it there, and leave "
                "n_components out."
            )
        return gp.features
    check_choice("features", gp.features, ["nystroem", "eigen", "taylor"])
    size = gp.n_components
    if size == "auto" and gp.correction in KEEP_ROWS:
        # Neighbours add more accuracy for their time than further features would. The exact GP
        # predicts without features, so it can keep more for `partial_fit` to grow into.
        size = 200 if n_rows > 2 * EXACT_UP_TO else 400
    elif size == "auto":  # its two square matrices should not outweigh the rows that they replace
        size = int(np.clip(n_rows // 6, 256, 1000))
    resources = {"device": gp.device, "n_jobs": gp.n_jobs, "memory": gp.memory}
    if gp.features == "taylor":
        return TaylorFeatures(degree=largest_degree(n_columns, size), **resources)
    kind = EigenFeatures if gp.features == "eigen" else NystroemFeatures
    return kind(n_components=size, **resources)


def check_range(name: str, values: np.ndarray) -> None:
    """Refuse columns so large or so small that their variance is no float64."""
    size = np.maximum(values.max(axis=0), -values.min(axis=0)).ravel()
    if (bad := (size > 1e150) | ((size > 0) & (size < 1e-150))).any():
        raise ValueError(
            f"Column {bad.argmax()} of {name} reaches {size[bad.argmax()]:g}, and its square is "
            f"out of the range of float64. Rescale {name} to between 1e-150 and 1e150."
        )


def warn_of_cells(X: np.ndarray, wild: np.ndarray, places: np.ndarray | None, names: Any) -> None:
    """Warn of wild cells.

    `places` gives each input row's place among the rows of X, if that is known.
    """
    names = range(X.shape[1]) if names is None else names
    for row, column in wild[:3]:
        where = "" if places is None else f" of row {np.argmax(places == row)}"
        warnings.warn(
            f"X has {X[row, column]:.10g} in column {names[column]!r}{where}, far from all its "
            "other values. Check that cell. Its row is fitted, but has no say in the settings.",
            stacklevel=2,
        )


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Give one finite weight a row, none negative."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}. Give one weight for each of the "
            f"{n_rows} rows."
        )
    if (weights < 0).any():
        row = np.argmax(weights < 0)
        raise ValueError(
            f"sample_weight is negative ({weights[row]:g}) in row {row}. A weight counts how "
            "often a row was seen; use 0 to leave one out."
        )
    return weights


def _for_each_row(name: str, given: Any, n_rows: int, is_valid: Callable, rule: str) -> np.ndarray:
    """Give one number a row, or an error that names the first row that breaks a rule."""
    values = np.full(n_rows, given) if np.isscalar(given) else given
    values = check_array(values, ensure_2d=False, dtype=float, ensure_all_finite=False)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has the shape {values.shape}. Give one for each of the {n_rows} rows."
        )
    if not (valid := np.isfinite(values) & is_valid(values)).all():
        value = f"{values[valid.argmin()]:g}".replace("nan", "missing (NaN)")
        raise ValueError(f"{name} is {value} in row {valid.argmin()}, and must be {rule}.")
    return values


def read_exposure(exposure: Any, n_rows: int) -> np.ndarray:
    """Give one positive exposure a row."""
    rule = "positive: it is the time or the size in which a count arose. Leave out rows with none"
    return _for_each_row("exposure", exposure, n_rows, lambda v: v > 0, rule)


def read_errors(y_error: Any, n_rows: int) -> np.ndarray | None:
    """Give each row's known standard error, if any were given."""
    if y_error is None:
        return None
    rule = (
        "a standard error from 0 to 1e150. Correct it, or give 0 for a row with no error of its own"
    )
    return _for_each_row("y_error", y_error, n_rows, lambda v: (v >= 0) & (v <= 1e150), rule)


def read_groups(groups: Any, n_rows: int, *, may_lack: bool = False) -> np.ndarray | None:
    """Give the code of each row's group, if any were given. A query may lack its label."""
    if groups is None:
        return None
    groups = np.full(n_rows, groups) if np.isscalar(groups) else np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(
            f"groups has the shape {groups.shape}. Give one label for each of the {n_rows} rows."
        )
    if (missing := pd.isna(groups)).any() and not may_lack:
        raise ValueError(f"groups has no label in row {missing.argmax()}. Give every row one.")
    codes = np.zeros(n_rows)
    codes[~missing] = codes_of(groups[~missing])
    return codes


def read_rows(
    X: np.ndarray,
    Y: np.ndarray,
    sample_weight: Any,
    groups: Any = None,
    exposure: Any = None,
    censored: Any = None,
    y_error: Any = None,
) -> Rows:
    """Check what comes with valid tables X and Y."""
    check_range("X", X)
    weights = read_weights(sample_weight, n := len(X))
    exposure = None if exposure is None else read_exposure(exposure, n)
    if censored is not None:
        rule = "-1, 0 or 1: the true value is below y, is y, or is above it"
        censored = _for_each_row("censored", censored, n, lambda v: np.isin(v, (-1, 0, 1)), rule)
    group, error = read_groups(groups, n), read_errors(y_error, n)
    return Rows(X, Y.reshape(n, -1), weights, exposure, group, None, censored, error)


def check_some_weight(weights: np.ndarray) -> None:
    """Refuse weights that leave no row."""
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")


def check_variety(rows: Rows) -> None:
    """Refuse first rows that all lie in one group, or that are all censored."""
    used = rows.weights > 0
    if rows.group is not None and not np.ptp(rows.group[used]):
        raise ValueError(
            "groups has one label only, so no group can be held out. Give at least two groups, or "
            "leave groups out."
        )
    if rows.sides[used].all():
        raise ValueError(
            "Every target is censored, so nothing tells how far beyond its limit any lies. Add "
            "rows that were measured, or predict the side of a limit as a class."
        )
