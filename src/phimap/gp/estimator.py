"""What the regressor and the classifier share: the fit, its attributes, and novelty."""

from typing import Any

import numpy as np
from joblib import hash as fingerprint
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from phimap.compute.arguments import check_choice, check_count, generator
from phimap.compute.engine import Engine
from phimap.compute.threads import single_threaded_blas
from phimap.gp.arguments import check_range, read_features, read_given, read_groups, read_weights
from phimap.gp.exact import ExactPosterior
from phimap.gp.fitting import Fit, Plan, fit
from phimap.gp.model import Model
from phimap.gp.rows import merge
from phimap.gp.settings import Given
from phimap.kernels.objects import ObjectKernel
from phimap.kernels.stationary import Stationary


class GPEstimator(BaseEstimator):
    """A GP on numeric targets. Subclasses say what the targets are, and use the held-out rows."""

    _model: Model

    def _wants_held_out(self, given: Given, n_rows: int) -> bool:
        raise NotImplementedError

    def _fit(self, X: np.ndarray, y: np.ndarray, sample_weight: Any, groups: Any) -> Fit:
        """Fit valid arrays and set the shared attributes. The outliers come back as input rows."""
        engine = Engine.of(self)
        check_choice("correction", self.correction, ["none", "variance", "full"])
        check_count("n_neighbors", self.n_neighbors, also=["auto"])
        check_choice("warm_start", self.warm_start, [False, True])
        check_range("X", X)
        Y = y.reshape(len(y), -1)
        given = read_given(self, X.shape[1], Y.shape[1])
        rows, places = merge(X, Y, read_weights(sample_weight, len(X)))

        # A warm start resumes only what was tuned under the same givens.
        arguments = fingerprint((given, X.shape[1]))
        warm = self.warm_start and getattr(self, "_tuned_under", None) == arguments
        plan = Plan(
            given,
            read_features(self, X.shape[1]),
            self.correction,
            None if self.n_neighbors == "auto" else self.n_neighbors,
            self._wants_held_out(given, len(rows)),
            getattr(self, "robust", False),
            self._model.settings.candidate if warm else None,
        )
        with single_threaded_blas():
            result = fit(
                rows, read_groups(groups, places), plan, generator(self.random_state), engine
            )

        self._tuned_under, self._is_flat = arguments, y.ndim == 1
        self._store_settings(result, given)
        self._store_model(result.model)
        for name, value in self.choices_.items():
            engine.log(f"{name}: {value}")
        return result._replace(outliers=np.flatnonzero(result.outliers[places] & (places >= 0)))

    def _store_settings(self, result: Fit, given: Given) -> None:
        settings = result.model.settings
        kernel, inputs, signal = settings.kernel, settings.inputs, settings.amplitude**2
        noise = settings.noise * signal

        def given_or(value: float | None, learned: np.ndarray) -> Any:
            return self._per_target(learned if value is None else np.full_like(learned, value))

        self.signal_variance_ = given_or(given.signal_variance, signal)
        self.noise_variance_ = given_or(given.noise_variance, noise)
        self.prior_mean_ = self._per_target(settings.mean)
        scales = inputs.length_scales() if given.length_scale is None else given.length_scale
        self.length_scale_ = scales
        if isinstance(kernel, ObjectKernel):
            self.kernel_ = shape = kernel.kernel
            if given.white is not None:
                level = float(np.ravel(self.noise_variance_)[0])
                self.kernel_ = shape + clone(given.white).set_params(noise_level=level)
        else:
            assert isinstance(kernel, Stationary)
            self.kernel_ = kernel.name

        self.features_ = features = result.features
        if isinstance(kernel, ObjectKernel):
            features.set_params(kernel=shape)
        else:
            features.kernel, features.length_scale = self.kernel_, scales
        if hasattr(self, "feature_names_in_"):
            features.feature_names_in_ = self.feature_names_in_
        self.choices_ = {
            "kernel": self.kernel_,
            "kernel_terms": len(kernel.weights) if isinstance(kernel, Stationary) else 1,
            "shared_length_scale": settings.candidate.shares_scales,
            "warped_columns": [] if inputs.warp is None else inputs.warp.columns.tolist(),
            "combined_columns": inputs.width - len(scales),
            "n_components": result.model.basis.size,
            "n_neighbors": result.model.n_neighbors if self.correction == "full" else 0,
            "held_out_rows": 0 if result.held_out is None else len(result.held_out[0]),
        }

    def _store_model(self, model: Model) -> None:
        self._model = model
        self.coef_ = self._per_target(model.coefficients())
        self.log_marginal_likelihood_value_ = model.log_likelihood
        self.choices_["exact"] = isinstance(model.posterior, ExactPosterior)

    def _per_target(self, values: np.ndarray, axis: int = -1) -> Any:
        """Drop the targets' axis if y had none."""
        return values.squeeze(axis)[()] if self._is_flat else values

    def _queries(self, X: Any) -> tuple[np.ndarray, Engine]:
        check_is_fitted(self, "_model")
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=False), Engine.of(self)

    def novelty(self, X: Any) -> np.ndarray:
        """Say how little the training rows tell about each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.

        Returns
        -------
        ndarray of shape (n_queries,)
            The function's posterior variance over its prior variance: 0 on well-known ground,
            1 far from all training rows. Calibration never touches it.
        """
        X, engine = self._queries(X)
        return self._model.novelty(X, engine)
