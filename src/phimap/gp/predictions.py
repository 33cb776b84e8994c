"""The regressor's methods that read its predictive distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from phimap.compute.arguments import check_count, check_number, generator
from phimap.data.rowwise import in_memory, rowwise
from phimap.gp.arguments import check_range, read_errors, read_rows
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.calibration.variances import Calibration
from phimap.gp.components import components
from phimap.gp.explaining import Explains
from phimap.gp.functions import Functions
from phimap.gp.predictive import MAX_JOINT_QUERIES, Predictive, Queries, finite
from phimap.gp.rows import Rows


class Predictions(Explains):
    """A base of the regressor, whose fit sets the attributes below."""

    _calibration: Calibration | None
    _added_variance: float
    _horizon: Horizon | None
    _smearing: Smearing | None
    _correlation: np.ndarray | None
    _known_factor: float
    _gap_variances: np.ndarray | None

    @rowwise
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
        *,
        exposure: Any = None,
        groups: Any = None,
        y_error: Any = None,
    ) -> Any:
        """Predict the targets. A query's result does not depend on the other queries.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`. A gap counts as any of the values that it may hide.
        return_std : bool, default=False
            Also give standard deviations.
        return_cov : bool, default=False
            Also give the joint covariance, for up to 10,000 queries.
        include_noise : bool, default=True
            Describe a new measurement; False describes its expectation.
        exposure : float or array-like of shape (n_queries,), optional
            Required if `fit` was given one.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.
        y_error : float or array-like of shape (n_queries,), optional
            Each row's known standard error, which adds to the noise.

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
        queries = self._asked(X, exposure, groups, y_error)
        if return_cov:
            return tuple(map(self._per_target, self._predictive.covariance(queries, include_noise)))
        if return_std:
            return tuple(map(self._per_target, self._predictive.moments(queries, include_noise)))
        return self._per_target(self._predictive.mean(queries))

    @rowwise
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        exposure: Any = None,
        groups: Any = None,
        y_error: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give intervals that hold a new measurement with a chosen probability.

        They are the target's quantiles, so they may be skewed, and for counts are whole numbers.
        With calibration their width comes from the held-out errors, whatever their distribution.

        Parameters
        ----------
        X
            As for `predict`.
        level : float, default=0.95
            The probability, between 0 and 1.
        exposure, groups, y_error
            As for `predict`.

        Returns
        -------
        low, high : ndarray of shape (n_queries,) or (n_queries, n_targets)
        """
        check_number("level", level, 0, 1)
        about = {"exposure": exposure, "groups": groups, "y_error": y_error}
        ends = self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2], **about)
        return ends[:, 0], ends[:, 1]

    @rowwise
    def predict_quantiles(
        self,
        X: Any,
        quantiles: Any,
        *,
        exposure: Any = None,
        groups: Any = None,
        y_error: Any = None,
    ) -> np.ndarray:
        """Give the values below which a new measurement falls with some probabilities.

        Parameters
        ----------
        X, exposure, groups, y_error
            As for `predict`.
        quantiles : float or array-like of float
            The probabilities, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_queries, n_quantiles) or (n_queries, n_quantiles, n_targets)
        """
        if not (levels := np.ravel(quantiles).tolist()):
            raise ValueError("quantiles is empty. Give at least one, such as 0.5.")
        for level in levels:
            check_number("quantiles", level, 0, 1)
        queries = self._asked(X, exposure, groups, y_error)
        found = self._predictive.ask(queries, lambda _, own: list(map(own.quantile, levels)))
        return self._per_target(finite(found).swapaxes(0, 1))

    def predict_cdf(
        self, X: Any, y: Any, *, exposure: Any = None, groups: Any = None, y_error: Any = None
    ) -> np.ndarray:
        """Give the chance that a new measurement is at most y. One less that is the chance of more.

        Parameters
        ----------
        X, exposure, groups, y_error
            As for `predict`.
        y : float, or array-like of shape (n_queries,) or (n_queries, n_targets)
            One limit for all rows, or one for each.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
        """
        X, y, *others = in_memory(X, y, exposure, groups, y_error)
        queries, y = self._asked(X, *others), np.asarray(y, float)
        shape = len(queries.X), len(self._model.settings.mean)
        if y.shape not in ((), shape, shape[: 2 - self._is_flat]) or np.isnan(y).any():
            raise ValueError(
                f"y has the shape {y.shape}, or a NaN. Give one limit, or one for each of the "
                f"{shape[0]} rows."
            )
        limits = np.clip(y.reshape(shape) if y.ndim else np.full(shape, y), -1e150, 1e150)
        return self._per_target(self._predictive.ask(queries, lambda at, own: own.cdf(limits[at])))

    def log_density(
        self,
        X: Any,
        y: Any,
        *,
        exposure: Any = None,
        groups: Any = None,
        censored: Any = None,
        y_error: Any = None,
    ) -> np.ndarray:
        """Give the log density of new targets; or log probability, for counts, zeros and limits.

        Parameters
        ----------
        X
            As for `predict`.
        y : array-like of shape (n_queries,) or (n_queries, n_targets)
            Their targets.
        censored : array-like of shape (n_queries,), optional
            As for `fit`.
        exposure, groups, y_error
            As for `predict`.

        Returns
        -------
        ndarray of the shape of y
        """
        X, y, groups, *others = in_memory(X, y, groups, exposure, censored, y_error)
        queries, rows = self._new_rows(*self._parse(X, groups), y, None, *others, may_lack=True)
        Y, sides = rows.Y, rows.sides
        found = self._predictive.ask(queries, lambda at, own: own.log_density(Y[at], sides[at]))
        return self._per_target(found)

    def components(self, X: Any, *, groups: Any = None) -> pd.DataFrame:
        """Take the latent mean apart by the terms of the model, such as a trend and a season.

        Parameters
        ----------
        X
            As for `predict`.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.

        Returns
        -------
        DataFrame of shape (n_queries, n_components)
            Columns that add up to the latent mean: "constant", one for each part of φ, "group" if
            there are groups, and "kernel" with its correction. An input column's line and curve
            are under its name. With several targets, the first level is the target.
        """
        queries, encoding = self._queries(*self._parse(X, groups)), self._encoding
        names = self._feature_names
        names = [f"x{j}" for j in range(queries.X.shape[1])] if names is None else list(names)
        if encoding is not None:
            owners = np.array(encoding.names)[encoding.owners].tolist()
            names = owners + ["learned features"] * (len(names) - len(owners))
        theta = self.coef_.reshape(len(self.coef_), -1)
        each = components(self._model, theta, queries.X, names, queries.engine, queries.group)
        frame = each[0] if self._is_flat else pd.concat(dict(enumerate(each)), axis=1)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = None,
        include_noise: bool = False,
        *,
        exposure: Any = None,
        groups: Any = None,
        y_error: Any = None,
    ) -> np.ndarray:
        """Draw whole functions from the posterior.

        Past 10,000 queries they are those of `sample_functions`, which needs a named kernel.

        Parameters
        ----------
        X
            As for `predict`.
        n_samples : int, default=1
            The number of draws.
        random_state : int, numpy generator or None, default=None
            Seeds them.
        include_noise : bool, default=False
            Draw measurements instead of their expectation.
        exposure, groups, y_error
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_queries, n_samples) or (n_queries, n_targets, n_samples)
        """
        check_count("n_samples", n_samples)
        queries = self._asked(*in_memory(X, exposure, groups, y_error))
        rng = generator(random_state)
        if len(queries.X) <= MAX_JOINT_QUERIES:
            samples = self._predictive.samples(queries, n_samples, include_noise, rng)
        else:
            functions = Functions.draw(self._predictive, n_samples, rng, queries.engine)
            samples = functions(queries, rng if include_noise else None)
        return self._per_target(samples, axis=1)

    @property
    def _predictive(self) -> Predictive:
        adjustments = self._calibration, self._added_variance, self._horizon, self._smearing
        others = self._correlation, self._known_factor, self._gap_variances
        return Predictive(self._model, *adjustments, *others)

    def _asked(
        self, X: Any, exposure: Any = None, groups: Any = None, y_error: Any = None
    ) -> Queries:
        return self._with(self._queries(*self._parse(X, groups)), exposure, y_error)

    def _with(self, queries: Queries, exposure: Any = None, y_error: Any = None) -> Queries:
        error = read_errors(y_error, len(queries.X))
        self._model.settings.likelihood.check_limits(error is None or not error.any())
        return queries._replace(offset=self._offset(exposure, len(queries.X)), error=error)

    def _new_rows(
        self,
        values: np.ndarray,
        labels: Any,
        y: Any,
        weights: Any,
        *others: Any,
        may_lack: bool = False,
    ) -> tuple[Queries, Rows]:
        """Check parsed rows with targets. The others are the exposure, censoring and errors."""
        queries, n_targets = self._queries(values, labels), len(self._model.settings.mean)
        if len(y := checked_targets(y)) != len(values):
            raise ValueError(f"X has {len(values)} rows and y has {len(y)}. Give one target a row.")
        if (Y := y.reshape(len(y), -1)).shape[1] != n_targets:
            raise ValueError(
                f"y has {Y.shape[1]} targets, but the model has {n_targets}. Pass the same "
                "targets in every call, or start again with fit."
            )
        rows = read_rows(queries.likeliest(), Y, weights, None if may_lack else labels, *others)
        self._model.settings.likelihood.check(rows)
        return self._with(queries, rows.exposure, rows.error), rows

    def _explained(self, queries: Queries) -> np.ndarray:
        if len(self._model.settings.mean) > 1:
            raise ValueError("Only one target can be explained. Fit a model to that one alone.")
        return self._predictive.mean(queries)

    def _rough_link(self, typical: Queries) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Tabulate the mean target."""
        known, predictive, settings = self._examples.known, self._predictive, self._model.settings
        if "link" not in known:
            z, grid = settings.inputs(typical.X), np.sinh(np.linspace(-4, 4, 401))
            moments = self._model.fitted.moments(z, typical.engine)
            rows = np.full(len(grid), moments.variance.argsort()[len(z) // 2])
            moments = moments.take(rows)._replace(mean=grid[:, None])
            with np.errstate(all="ignore"):
                means = predictive.distribution(z[rows], moments, typical.take(rows)).moments(True)
            is_finite = np.isfinite(means[0][:, 0])
            known["link"] = grid[is_finite], means[0][is_finite, 0]
        return lambda _, means: np.interp(means, *known["link"])


def checked_targets(y: Any) -> np.ndarray:
    """Give finite targets of a size that can be squared."""
    if y is None:
        raise ValueError("A regressor requires y to be passed, but the target y is None.")
    y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    check_range("y", y)
    return y
