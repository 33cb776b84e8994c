"""The part of `GPRegressor` that calibrates a fitted model, and gives it more rows."""

from dataclasses import replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.compute.threads import blas_settings
from phimap.gp.calibration.correlation import target_correlation
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.calibration.known_groups import known_factor
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.decisions.methods import Decisions
from phimap.gp.fitting import Fit
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.model import KEEP_ROWS
from phimap.gp.outliers import DEVIATIONS
from phimap.gp.predictive import Predictive, Queries
from phimap.gp.rows import Rows
from phimap.gp.series.growing import Growing
from phimap.gp.settings import Given
from phimap.kernels.seasonal import Seasonal

_ENOUGH_TO_CALIBRATE, _FEWEST_TO_CALIBRATE = 100, 20


class Updating(Decisions):
    """From checked rows to a model with honest error bars, and on to later rows."""

    calibrate: bool | str
    robust: bool
    _growing: Growing | None

    def _fit_rows(self, rows: Rows, given: Given, on_cluster: bool = False) -> Fit:
        self._calibrate(result := self._fit(rows, given, on_cluster=on_cluster))
        if self._model.settings.horizon is not None and rows.group is None:
            self._growing = Growing.of(rows[rows.weights > 0])
        return result

    def _calibrate(self, result: Fit) -> None:
        """Fit all that adjusts the posterior's error bars."""
        given, self._growing = self._given, None
        predictive = Predictive(result.model)
        if result.held_out is not None:
            predictive = Predictive.calibrated(result.model, *result.held_out)
            marks = self._encoding.gap_marks if self._encoding else []
            predictive = predictive.widened_for_gaps(*result.held_out, marks, Engine.of(self))
        self._smearing, self._gap_variances = None, predictive.gap_variances
        has_totals = given.stays_in_range and given.time is None and not result.rows.sides.any()
        if predictive.likelihood.is_logarithmic and has_totals:
            quiet = replace(Engine.of(self), verbose=False)
            self._smearing = Smearing.fit(
                result.rows,
                lambda some: predictive.mean(
                    Queries(some.X, np.zeros((len(some), 1)), quiet, some.group)
                ),
            )
        self._calibration, self._added_variance = predictive.calibration, predictive.added_variance
        settings, self._horizon = result.model.settings, None
        with blas_settings():
            self._correlation = target_correlation(settings, result.typical)
            self._known_factor = (
                1.0 if result.held_out is None else known_factor(settings, result.rows)
            )
            is_done = isinstance(settings.kernel, Seasonal) and settings.horizon is not None
            if given.time is not None and self.calibrate and not (given.is_grouped or is_done):
                self._horizon = Horizon.fit(settings, result.typical)
        self.periods_ = np.array(settings.inputs.cycles)
        self.likelihood_, self.outliers_ = predictive.likelihood.name, result.outliers
        if self.robust:
            Engine.of(self).log(f"outliers: {len(self.outliers_)} rows, listed in outliers_")

    def _add_rows(self, values: np.ndarray, queries: Queries, rows: Rows) -> None:
        if self._growing is not None and rows.weights.any():
            self._growing = grown = self._growing.plus(replace(rows, group=None)[rows.weights > 0])
            if grown.has_doubled:
                first = len(grown.rows) - np.count_nonzero(rows.weights)
                found = self._fit_rows(grown.rows, self._given).outliers - first
                self._examples = self._examples.plus(values, rows.weights)
                self.outliers_ = np.flatnonzero(rows.weights)[found[found >= 0]]
                return
        weights, outliers = rows.weights, np.zeros(len(rows), bool)
        if self.robust:
            working = self._predictive.likelihood.working(rows)
            for which, own in self._predictive.distributions(queries._replace(gaps=None)):
                mean, std = NORMAL.moments(own.latent, True)
                outliers[which] = (np.abs(working[which] - mean) > DEVIATIONS * std).any(axis=1)
            outliers &= (weights > 0) & (rows.sides == 0)
        self._update(replace(rows, weights=weights * ~outliers), values)
        if self._horizon is not None:
            inputs = self._model.settings.inputs
            self._horizon = self._horizon.after(inputs(queries.X)[weights > 0, inputs.time])
        self.outliers_ = np.flatnonzero(outliers)

    def _wants_held_out(self, given: Given, n_rows: int) -> bool:
        if self.calibrate == "auto":
            suits = self.correction in KEEP_ROWS and given.noise_variance is None
            return suits and n_rows >= _ENOUGH_TO_CALIBRATE
        if self.calibrate and n_rows < _FEWEST_TO_CALIBRATE:
            raise ValueError(
                f"calibrate=True needs at least {_FEWEST_TO_CALIBRATE} distinct rows to hold "
                f"some out, and there are {n_rows}. Use calibrate='auto'."
            )
        return bool(self.calibrate)
