"""GPRegressor."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from phimap.compute.arguments import check_choice
from phimap.compute.engine import DEFAULT_MEMORY
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import ScoreMixin, in_memory
from phimap.data.sources import is_dask
from phimap.data.validation import validate
from phimap.gp.arguments import (
    check_range,
    read_given,
    read_likelihood,
    read_rows,
    with_time,
)
from phimap.gp.fitting import Fit
from phimap.gp.model import KEEP_ROWS
from phimap.gp.predictions import checked_targets
from phimap.gp.updating import Updating


@dataclass(eq=False, repr=False)
class GPRegressor(ScoreMixin, MultiOutputMixin, RegressorMixin, Updating):
    """Gaussian-process regression as ``y = φ(x)ᵀθ``, corrected for what a finite φ misses.

    With default arguments there is nothing to tune or standardise. A value that you give is in
    the data's own units and is never changed; None means learned.

    Parameters
    ----------
    kernel : {"auto", "rbf", "matern12", "matern32", "matern52"} or scikit-learn kernel
        "auto", the default, is a sum of smooth and rough terms, whose priors shrink what the rows
        do not need. A name is that one kernel, at the likelihood's maximum.
        A kernel object is the whole covariance: its free parameters are tuned,
        and a top-level ``WhiteKernel`` is the noise.
    length_scale : float, array-like of shape (n_columns,) or None, default=None
        How far a column must move for the function to change.
    signal_variance : float or None, default=None
        The function's prior variance.
    noise_variance : float or None, default=None
        The noise of a row of weight 1. It may be 0.
    prior_mean : float, array-like of shape (n_targets,) or None, default=None
        The prediction far from all rows; None is the targets' mean.
    likelihood : {"auto", "normal", "power", "lognormal", "sqrt", "counts"}, default="auto"
        How the target depends on the latent function. Under "power", a learned power of it is
        normal. "lognormal" is for amounts whose errors grow as they do, and "counts" is
        negative binomial; for both the function is a logarithm, and so are the variances and the
        mean above. "auto" is "power" for targets from 0 up, "counts" for small numbers of events,
        and mostly "sqrt" for a series. It is "normal" for several targets, a target below 0, and
        any kernel or value that you give.
    trend : {"auto", "linear"}, None or transformer, default="auto"
        The parts of φ beside the kernel's features. "auto" is a line in each column, if the kernel
        is "auto" too, and fades far outside the rows' range. "linear", or the columns of a
        scikit-learn transformer, go on for ever.
    time : int, str or None, default=None
        The index or name of a column of times or dates. The model then has a trend that goes on,
        seasons and a wandering level, and its intervals are calibrated on forecasts.
    periods : "auto", None, float or array-like of float, default="auto"
        The lengths of the seasons, in the units of `time`, or in days for dates. "auto" finds up
        to three for each target, if there are any.
    horizon : int or None, default=None
        How many steps ahead you will ask. The model is tuned and calibrated for that. None goes by
        the calendar: a week of hours, 28 days, 13 weeks, 12 months.
    holidays : str or None, default=None
        A country's code, such as "DE" or "US-CA". Its holidays and the days around them get their
        own effects. `time` must hold dates, a day apart or less.
    coordinates : "auto", None or pair of int or str, default="auto"
        The two columns of a place, the longitude or easting first. "auto" goes by their names, such
        as lon and lat, easting and northing, or x and y. The kernel then has terms in the distance,
        and whole sites are held out. Columns named as a longitude and a latitude lie on the globe.
    features : {"nystroem", "eigen", "taylor"} or feature map, default="nystroem"
        φ. An instance brings its own size, kernel and length scale, and a fitted one is used as
        it is.
    n_components : int or "auto", default="auto"
        The most features, up to 10,000. "auto" is 64 to 400 for "full" and "cells" past 3,000
        rows and 400 up to there, and otherwise from 256 to 1,000, by the rows and the noise.
    correction : {"full", "cells", "variance", "none"}, default="full"
        What becomes of the part of the function that φ misses. "full" predicts it from each
        query's nearest rows, and is the exact GP on up to 3,000 rows. "cells" does so for each
        cell of near rows, which slows the fit and speeds up many predictions. "variance" adds it
        to the error bars, and keeps no training rows. "none" drops it.
    n_neighbors : int or "auto", default="auto"
        The rows that "full" consults for a query. "auto" is 64 to 160, by how much more of them
        narrow the error bars. A cell consults three times as many.
    calibrate : bool or "auto", default="auto"
        Fit variances and intervals to the errors on held-out rows. "auto" does so for "full" when
        the noise is learned and there are at least 100 distinct rows.
    robust : bool, default=False
        Set aside rows whose target is over six robust deviations from its prediction.
    warm_start : bool, default=False
        Resume tuning from the last fit, in half of the steps. A model file does not keep that.
    random_state : int, numpy generator or None, default=None
        Seeds the landmarks, the rows that tuning samples and the held-out rows. None is 0.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute.
    n_jobs : int or None, default=None
        Threads; None is all cores.
    memory : int or str, default="auto"
        The budget for temporary arrays, such as "2GB"; "auto" is 512 MB. If you give one,
        the rows that "full" keeps of a memory-mapped or Dask array must fit in it too.
    verbose : bool, default=False
        Show progress and every automatic choice on standard error.

    Attributes
    ----------
    encoder_ : TableEncoder or None
        If X was more than finite numbers, what was made of it. Its ``summary_`` says so in words.
    features_ : transformer
        φ, on rows in the data's own units, or on the output of `encoder_`.
    coef_ : ndarray of shape (n_features,) or (n_features, n_targets)
        θ. Without "full", the latent mean is ``prior_mean_ + features_.transform(X) @ coef_``.
    kernel_ : str or scikit-learn kernel
        The kernel's name, or the tuned object. For "auto", the name nearest to its largest term.
    length_scale_ : ndarray of shape (n_columns,)
        In the data's units. Beyond a plain named kernel, it is the distance along each column
        over which the covariance falls as a plain kernel's would. A category has its first label's.
    signal_variance_, noise_variance_, prior_mean_ : float or ndarray of shape (n_targets,)
        In the latent function's units. For counts the noise is the dispersion: a count of mean m
        has the variance ``m + noise_variance_ * m**2``.
    likelihood_ : str
        The likelihood in use.
    coordinates_ : pair of str, or None
        The columns that were taken for a place.
    periods_ : ndarray of float
        The lengths of the seasons in use, the shortest first.
    log_marginal_likelihood_value_ : float
        Of all rows seen, before calibration. It is exact on the exact path; otherwise it is that
        of the approximate model.
    choices_ : dict
        What was chosen: the kernel and its terms, the input map, the parts, the number of draws,
        the sizes, the held-out rows.
    outliers_ : ndarray of int
        The rows of the last call to `fit` or `partial_fit` that were set aside: by `robust`, or as
        a series' closures.
    """

    # Groups that a splitter asks for do not reach `score` unless the user routes them there.
    __metadata_request__score: ClassVar = {"groups": False, "exposure": False}

    kernel: Any = "auto"
    _: KW_ONLY
    length_scale: Any = None
    signal_variance: float | None = None
    noise_variance: float | None = None
    prior_mean: Any = None
    likelihood: str = "auto"
    trend: Any = "auto"
    time: int | str | None = None
    periods: Any = "auto"
    horizon: int | None = None
    holidays: str | None = None
    coordinates: Any = "auto"
    features: Any = "nystroem"
    n_components: int | str = "auto"
    correction: str = "full"
    n_neighbors: int | str = "auto"
    calibrate: bool | str = "auto"
    robust: bool = False
    warm_start: bool = False
    random_state: Any = None
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        exposure: Any = None,
        censored: Any = None,
        y_error: Any = None,
    ) -> Self:
        """Learn what was not given, and condition on the rows.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, or a pandas, polars or Arrow frame. It may hold numbers in any units, text,
            categories, dates and gaps.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Several targets share the kernel and the ratio of noise to signal.
        sample_weight : array-like of shape (n_rows,), optional
            A row of weight w has noise ``noise_variance / w``, as if it had been seen w times.
        groups : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            Rows with one label share a level and up to two slopes, and are held out together. Of
            several columns each has its effect, and so has their combination. With `time`, long
            groups are each a series of their own.
        exposure : float or array-like of shape (n_rows,), optional
            For counts: the time or size to which each is proportional.
        censored : array-like of shape (n_rows,), optional
            -1, 0 or 1: the true value is below y, is y, or is above it.
        y_error : float or array-like of shape (n_rows,), optional
            Each row's known standard error, in y's units. The learned noise adds to it.

        Returns
        -------
        self
        """
        others = {"sample_weight": sample_weight, "groups": groups, "exposure": exposure}
        self._fit_table(X, y, others | {"censored": censored, "y_error": y_error})
        return self

    def _fit_table(self, X: Any, y: Any, about: dict[str, Any]) -> Fit:
        check_choice("calibrate", self.calibrate, ["auto", True, False])
        check_choice("robust", self.robust, [False, True])
        others = (
            dict.fromkeys(["sample_weight", "groups", "exposure", "censored", "y_error"]) | about
        )
        weights, groups, exposure, _, y_error = others.values()
        is_open = isinstance(self.kernel, str) and self.kernel == "auto"
        table, others["groups"] = self._read_training(X, y, weights, groups, is_open)
        as_given, X = table or X, X if table is None else table.features
        on_cluster = is_dask(X) or is_dask(y)
        # A series needs its rows together, and a model that keeps them must hold them anyway.
        is_whole = self.time is not None and self.correction in KEEP_ROWS
        if is_whole:
            X, y, *values = in_memory(X, y, *others.values())
            others = dict(zip(others, values, strict=True))
        if source := None if is_whole else self._source(X, y, **others):
            shape = source.arrays[1].shape[1:]
        else:
            X, y = self._validate(X, y)
            shape = y.shape[1:]
        t, self._is_flat, self._has_exposure = math.prod(shape), not shape, exposure is not None
        given = with_time(
            self, read_given(self, self.n_features_in_, t, groups is not None), as_given
        )
        given = self._place(given, source.arrays[0] if source else X)
        given = replace(given, likelihood=read_likelihood(self, given, t, self._has_exposure))
        if given.likelihood == "auto" and y_error is not None:  # those are in the target's units
            given = replace(given, likelihood="normal")
        if source:
            self._calibrate(result := self._fit_source(source, checked_targets, t, given))
        else:
            result = self._fit_rows(read_rows(X, y, *others.values()), given, on_cluster)
        self._finish_reading(table, result.rows, given.place)
        return result

    @all_or_nothing
    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        exposure: Any = None,
        censored: Any = None,
        y_error: Any = None,
    ) -> Self:
        """Condition on more rows.

        The first call is `fit`, and settles the features, the settings and the calibration; make
        its rows typical of the rest. A short series is tuned again whenever its rows have doubled.

        Parameters
        ----------
        X, y, sample_weight, groups, exposure, censored, y_error
            As for `fit`. Groups have effects only if the first call had them.

        Returns
        -------
        self
        """
        if not hasattr(self, "_model"):
            return self.fit(
                X, y, sample_weight, groups, exposure=exposure, censored=censored, y_error=y_error
            )
        values, labels = self._parse(X, groups)
        queries, rows = self._new_rows(
            values, labels, y, sample_weight, exposure, censored, y_error
        )
        self._add_rows(values, queries, rows)
        return self

    def _validate(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        checks = {"dtype": np.float64}, {"dtype": np.float64, "ensure_2d": False}
        X, y = validate(self, X, y, validate_separately=checks)
        if len(X) != len(y):
            raise ValueError(f"X has {len(X)} rows and y has {len(y)}. Give one target a row.")
        check_range("y", y)
        return X, y
