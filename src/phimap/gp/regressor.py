"""GPRegressor."""

from typing import Any, Self

import numpy as np
from scipy.stats import norm
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from phimap.compute.arguments import check_choice, check_count, check_number, generator
from phimap.compute.backend import NUMPY
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import ScoreMixin, rowwise
from phimap.data.validation import validate
from phimap.gp.arguments import check_range, read_weights
from phimap.gp.calibration.variances import Calibration
from phimap.gp.estimator import GPEstimator
from phimap.gp.outliers import DEVIATIONS
from phimap.gp.posteriors.base import Moments
from phimap.gp.settings import Given

MAX_JOINT_QUERIES = 10_000
_ENOUGH_TO_CALIBRATE, _FEWEST_TO_CALIBRATE = 100, 20


class GPRegressor(ScoreMixin, MultiOutputMixin, RegressorMixin, GPEstimator):
    """Gaussian-process regression as ``y = φ(x)ᵀθ``, corrected for what a finite φ misses.

    With default arguments there is nothing to tune or standardise. A value that you give is in
    the data's own units and is never changed; None means learned.

    Parameters
    ----------
    kernel : {"auto", "rbf", "matern12", "matern32", "matern52"} or scikit-learn kernel
        "auto", the default, picks among the four. Where the data earn it and no length scale is
        given, it also warps skewed columns, adds combinations of columns, and adds a second term
        at other scales. A kernel object is the whole covariance: its free parameters are tuned,
        and a top-level ``WhiteKernel`` is the noise.
    length_scale : float, array-like of shape (n_columns,) or None, default=None
        How far a column must move for the function to change.
    signal_variance : float or None, default=None
        The function's prior variance.
    noise_variance : float or None, default=None
        The noise of a row of weight 1. It may be 0.
    prior_mean : float, array-like of shape (n_targets,) or None, default=None
        The prediction far from all rows; None is the targets' mean.
    features : {"nystroem", "eigen", "taylor"} or feature map, default="nystroem"
        φ. An instance brings its own size, kernel and length scale, and a fitted one is used as
        it is.
    n_components : int or "auto", default="auto"
        The most features, up to 10,000. "auto" is 400 for "full" and 1,000 otherwise.
    correction : {"full", "variance", "none"}, default="full"
        What becomes of the part of the function that φ misses. "full" predicts it from each
        query's nearest rows, and is the exact GP on up to 3,000 rows. "variance" adds it to the
        error bars, and keeps no training rows. "none" drops it.
    n_neighbors : int or "auto", default="auto"
        The rows that "full" consults for a query. "auto" is 128, or 64 where more would not
        narrow the error bars.
    calibrate : bool or "auto", default="auto"
        Fit variances and intervals to the errors on held-out rows. "auto" does so for "full" when
        the noise is learned and there are at least 100 distinct rows.
    robust : bool, default=False
        Set aside rows whose target is over six robust deviations from its prediction.
    warm_start : bool, default=False
        Resume tuning from the last fit, and keep its choice of kernel and input map.
    random_state : int, numpy generator or None, default=None
        Seeds the landmarks, the rows that tuning samples and the held-out rows.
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
    features_ : transformer
        φ, on rows in the data's own units.
    coef_ : ndarray of shape (n_features,) or (n_features, n_targets)
        θ. Without "full", the prediction is ``prior_mean_ + features_.transform(X) @ coef_``.
    kernel_ : str or scikit-learn kernel
        The kernel's name, or the tuned object.
    length_scale_ : ndarray of shape (n_columns,)
        In the data's units. Beyond a plain named kernel, it is the distance along each column
        over which the covariance falls as a plain kernel's would.
    signal_variance_, noise_variance_, prior_mean_ : float or ndarray of shape (n_targets,)
        In the targets' units.
    log_marginal_likelihood_value_ : float
        Of all rows seen, before calibration. It is exact on the exact path; otherwise it is that
        of the approximate model.
    choices_ : dict
        What was chosen: the kernel and its terms, the input map, the sizes, the held-out rows.
    outliers_ : ndarray of int
        The rows of the last call to `fit` or `partial_fit` that `robust` set aside.
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        length_scale: Any = None,
        signal_variance: float | None = None,
        noise_variance: float | None = None,
        prior_mean: Any = None,
        features: Any = "nystroem",
        n_components: int | str = "auto",
        correction: str = "full",
        n_neighbors: int | str = "auto",
        calibrate: bool | str = "auto",
        robust: bool = False,
        warm_start: bool = False,
        random_state: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        memory: int | str = DEFAULT_MEMORY,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.length_scale = length_scale
        self.signal_variance = signal_variance
        self.noise_variance = noise_variance
        self.prior_mean = prior_mean
        self.features = features
        self.n_components = n_components
        self.correction = correction
        self.n_neighbors = n_neighbors
        self.calibrate = calibrate
        self.robust = robust
        self.warm_start = warm_start
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn what was not given, and condition on the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Finite numbers, in any units.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Several targets share the kernel and the ratio of noise to signal.
        sample_weight : array-like of shape (n_rows,), optional
            A row of weight w has noise ``noise_variance / w``, as if it had been seen w times.
        groups : array-like of shape (n_rows,), optional
            Rows with one label are held out together, so that the error bars hold for new groups.

        Returns
        -------
        self
        """
        check_choice("calibrate", self.calibrate, ["auto", True, False])
        check_choice("robust", self.robust, [False, True])
        if source := self._source(X, y, sample_weight, groups):
            result = self._fit_source(source, _checked_targets, source.arrays[1].shape[1:])
        else:
            result = self._fit(*self._validate(X, y, reset=True), sample_weight, groups)
        self.outliers_, self._calibration = result.outliers, None
        if result.held_out is not None:
            rows, moments = result.held_out
            settings = result.model.settings
            _, Y, noise = settings.observe(rows)
            self._calibration = Calibration.fit(moments, Y, noise, settings.noise)
        if self.robust:
            Engine.of(self).log(f"outliers: {len(self.outliers_)} rows, listed in outliers_")
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Condition on more rows.

        The first call is `fit`, and settles the features, the settings and the calibration; make
        its rows typical of the rest.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`. Only the first call holds rows out, so only it uses `groups`.

        Returns
        -------
        self
        """
        if not hasattr(self, "_model"):
            return self.fit(X, y, sample_weight, groups)
        X, y = self._validate(X, y, reset=False)
        Y, n_targets = y.reshape(len(y), -1), len(self._model.settings.mean)
        if Y.shape[1] != n_targets:
            raise ValueError(
                f"y has {Y.shape[1]} targets, but the model has {n_targets}. Pass the same "
                "targets in every call, or start again with fit."
            )
        weights = read_weights(sample_weight, len(X))
        outliers = np.zeros(len(X), bool)
        if self.robust:
            mean, std = (part.reshape(Y.shape) for part in self.predict(X, return_std=True))
            outliers = (np.abs(Y - mean) > DEVIATIONS * std).any(axis=1) & (weights > 0)
        self._update(X, Y, weights * ~outliers)
        self.outliers_ = np.flatnonzero(outliers)
        return self

    @rowwise
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
    ) -> Any:
        """Predict the targets. A query's result does not depend on the other queries.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.
        return_std : bool, default=False
            Also give standard deviations.
        return_cov : bool, default=False
            Also give the joint covariance, for up to 10,000 queries.
        include_noise : bool, default=True
            Describe a new measurement; False describes the function behind it.

        Returns
        -------
        mean : ndarray of shape (n_queries,) or (n_queries, n_targets)
        std : ndarray of the same shape
            Only with `return_std`.
        cov : ndarray of shape (n_queries, n_queries) or (n_queries, n_queries, n_targets)
            Only with `return_cov`.
        """
        if return_std and return_cov:
            raise ValueError(
                "Ask for return_std or return_cov, not both. The standard deviations are the "
                "square roots of the covariance's diagonal."
            )
        X, engine = self._queries(X)
        if return_cov:
            mean, unit, scale = self._joint(X, include_noise, engine)
            covariance = unit[:, :, None] * scale[:, None] * scale
            return self._per_target(mean), self._per_target(covariance)
        mean, std = np.empty((2, len(X), len(self._model.settings.mean)))
        for part, z in self._model.batches(X, engine):
            moments = self._model.fitted.moments(z, engine, variance=return_std)
            mean[part] = self._model.mean(moments)
            if return_std:
                std[part] = self._deviation(moments, include_noise)
        return (
            (self._per_target(mean), self._per_target(std))
            if return_std
            else self._per_target(mean)
        )

    @rowwise
    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Give intervals that hold a new measurement with a chosen probability.

        With calibration their width comes from the held-out errors, whatever their distribution.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.
        level : float, default=0.95
            The probability, between 0 and 1.

        Returns
        -------
        low, high : ndarray of shape (n_queries,) or (n_queries, n_targets)
        """
        answers = self._answers(X, level)
        return answers["low"], answers["high"]

    def _answers(self, X: Any, level: float) -> dict[str, np.ndarray]:
        check_number("level", level, 0, 1)
        X, engine = self._queries(X)
        mean, std, half = np.empty((3, len(X), len(self._model.settings.mean)))
        novelty = np.empty(len(X))
        for part, z in self._model.batches(X, engine):
            moments = self._model.fitted.moments(z, engine)
            if self._calibration is None:
                multiple = norm.ppf((1 + level) / 2)
            else:
                multiple = self._calibration.half_width(moments, level)
            mean[part], std[part] = self._model.mean(moments), self._deviation(moments, True)
            half[part] = multiple * std[part]
            novelty[part] = self._model.novelty(z, moments, engine)
        answers = {"predicted": mean, "std": std, "low": mean - half, "high": mean + half}
        return {k: self._per_target(v) for k, v in answers.items()} | {"novelty": novelty}

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, include_noise: bool = False
    ) -> np.ndarray:
        """Draw whole functions from the posterior, at up to 10,000 queries.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.
        n_samples : int, default=1
            The number of draws.
        random_state : int, numpy generator or None, default=None
            Seeds them.
        include_noise : bool, default=False
            Draw measurements instead of the function behind them.

        Returns
        -------
        ndarray of shape (n_queries, n_samples) or (n_queries, n_targets, n_samples)
        """
        check_count("n_samples", n_samples)
        X, engine = self._queries(X)
        mean, unit, scale = self._joint(X, include_noise, engine)
        root = NUMPY.cholesky(unit + 1e-13 * np.eye(len(unit)))
        if np.isnan(root[0, 0]):  # singular, and rounding has left some eigenvalues below zero
            values, vectors = np.linalg.eigh(unit)
            root = vectors * np.sqrt(np.maximum(values, 0))
        draws = generator(random_state).standard_normal((*mean.shape, n_samples))
        samples = mean[:, :, None] + scale[:, :, None] * np.tensordot(root, draws, 1)
        return self._per_target(samples, axis=1)

    def _validate(self, X: Any, y: Any, *, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        checks = {"dtype": np.float64}, {"dtype": np.float64, "ensure_2d": False}
        X, y = validate(self, X, y, reset=reset, validate_separately=checks)
        if len(X) != len(y):
            raise ValueError(f"X has {len(X)} rows and y has {len(y)}. Give one target a row.")
        check_range("y", y)
        return X, y

    def _wants_held_out(self, given: Given, n_rows: int) -> bool:
        if self.calibrate == "auto":
            suits = self.correction == "full" and given.noise_variance is None
            return suits and n_rows >= _ENOUGH_TO_CALIBRATE
        if self.calibrate and n_rows < _FEWEST_TO_CALIBRATE:
            raise ValueError(
                f"calibrate=True needs at least {_FEWEST_TO_CALIBRATE} distinct rows to hold "
                f"some out, and there are {n_rows}. Use calibrate='auto'."
            )
        return bool(self.calibrate)

    def _scale(self, moments: Moments) -> np.ndarray:
        """Give what turns the posterior's deviations into calibrated ones in the targets' units."""
        ones = np.ones_like(moments.mean)
        factor = ones if self._calibration is None else self._calibration.factor(moments)
        return self._model.settings.amplitude * np.sqrt(factor)

    def _deviation(self, moments: Moments, include_noise: bool) -> np.ndarray:
        variance = moments.variance + include_noise * self._model.settings.noise
        return self._scale(moments) * np.sqrt(variance)[:, None]

    def _joint(self, X: np.ndarray, include_noise: bool, engine: Engine) -> tuple[np.ndarray, ...]:
        """Give the means, the posterior's covariance, and the scale of each query and target."""
        if len(X) > MAX_JOINT_QUERIES:
            raise ValueError(
                f"{len(X):,} queries are past the limit of {MAX_JOINT_QUERIES:,} for a joint "
                "covariance or sample. Ask for fewer at once, or use return_std."
            )
        model = self._model
        z = model.settings.inputs(X)
        unit, moments = model.fitted.covariance(z, engine), model.fitted.moments(z, engine)
        np.fill_diagonal(unit, moments.variance + include_noise * model.settings.noise)
        return model.mean(moments), unit, self._scale(moments)


def _checked_targets(y: np.ndarray) -> np.ndarray:
    y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    check_range("y", y)
    return y
