"""What the regressor and the classifier share: the fit, its attributes, and the queries."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import lsqr
from sklearn.base import clone, is_classifier

from phimap.compute.arguments import check_choice, check_count, generator
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.threads import blas_settings
from phimap.data.sources import Source, is_dask, is_mapped
from phimap.data.validation import check_columns
from phimap.gp import fitting, streaming
from phimap.gp.arguments import (
    check_some_weight,
    check_variety,
    read_features,
    read_groups,
    warn_of_cells,
)
from phimap.gp.components import length_scales
from phimap.gp.fitting import Fit
from phimap.gp.gaps import Gaps
from phimap.gp.groups import as_codes
from phimap.gp.input_map import Carried
from phimap.gp.likelihoods.names import named
from phimap.gp.model import KEEP_ROWS, Model
from phimap.gp.outliers import find_wild_cells
from phimap.gp.places import past_the_pole
from phimap.gp.plan import Plan
from phimap.gp.posteriors.windows import CONTEXT
from phimap.gp.predictive import Queries
from phimap.gp.reading import ReadsTables
from phimap.gp.rows import Rows, column_order, hash_rows, merge
from phimap.gp.sampling import Reader
from phimap.gp.series.population import are_many_series
from phimap.gp.settings import Given
from phimap.gp.tuning.parameters import Values
from phimap.gp.units import new_units
from phimap.kernels.objects import is_object

_MOST_ROWS_AT_ONCE = 1_000_000  # beyond this, rows in memory are streamed too, to spare the copies


class GPEstimator(ReadsTables):
    """A GP on numeric targets. Subclasses say what the targets are, and use the held-out rows."""

    _model: Model
    _given: Given
    _is_flat: bool
    _factors: np.ndarray | None = None  # see `Given`
    kernel: Any
    features: Any

    @property
    def _needs_cpu(self) -> bool:
        return is_object(self.kernel) or getattr(self.features, "_needs_cpu", False)

    def _wants_held_out(self, given: Given, n_rows: int) -> bool:
        raise NotImplementedError

    def _generator(self) -> np.random.Generator:
        """Give the fit's random numbers. Without a seed they are always the same."""
        return generator(0 if self.random_state is None else self.random_state)

    def _source(self, X: Any, y: Any, **others: Any) -> Source | None:
        """Give the arguments of ``fit`` as a source, if they are to be read in chunks.

        The others come in the order of `read_rows`.
        """
        on_disk = is_dask(X) or is_mapped(X)
        if y is None or not (on_disk or len(getattr(X, "shape", ())) == 2):
            return None
        if not on_disk and (issparse(X) or X.shape[0] <= _MOST_ROWS_AT_ONCE):
            return None
        check_columns(self, X, reset=True)
        return Source(X, y=y, **others)

    def _fit(self, given_rows: Rows, given: Given, *, on_cluster: bool = False) -> Fit:
        """Fit rows and set the shared attributes. The outliers come back as their numbers."""
        engine, rng = Engine.of(self).for_rows(len(given_rows)), self._generator()
        check_some_weight(given_rows.weights)
        named(given.likelihood).check(given_rows)
        check_variety(given_rows)
        order = self._order(given, given_rows)
        rows, places = merge(replace(given_rows, number=np.arange(len(given_rows))), order)
        plan = self._plan(given, rows, places, order)
        with blas_settings():
            result = fitting.fit(rows, plan, rng, replace(engine, on_cluster=on_cluster))
        self._store(result, given)
        return result._replace(outliers=np.flatnonzero(result.outliers[places] & (places >= 0)))

    def _fit_source(
        self, source: Source, targets: Callable[[np.ndarray], np.ndarray], t: int, given: Given
    ) -> Fit:
        """Do so for a source. `targets` checks a chunk of y, and gives t targets a row."""
        engine, rng = Engine.of(self), self._generator()
        # Rows that are in memory already are not held to the budget: it only sets their speed.
        X = source.arrays[0]
        bounded = self.memory != DEFAULT_MEMORY and (is_dask(X) or is_mapped(X))
        budget = engine.memory if bounded else None
        if self.correction in KEEP_ROWS:
            streaming.check_room(source.n_rows, source.n_columns, t, budget)
        reader = Reader(targets, int(deepcopy(rng).integers(2**63)), named(given.likelihood))
        with blas_settings():
            result = streaming.fit(source, reader, partial(self._plan, given), budget, rng, engine)
        self._store(result, given)
        return result

    def _start(self, given: Given) -> Values | None:
        """Give where a warm start resumes: only what was tuned under the same givens."""
        warm = self.warm_start and hasattr(self, "_given") and given.equals(self._given)
        return self._model.settings.tuned if warm else None

    def _order(self, given: Given, rows: Rows) -> np.ndarray:
        """Order the columns, with a time first. A warm start keeps their earlier order."""
        earlier = (self._start(given) or {}).get("order", ())
        if len(earlier) == rows.X.shape[1]:
            return np.asarray(earlier)
        order = column_order(rows) if given.is_open else np.arange(rows.X.shape[1])
        return order[np.argsort(order != given.time, stable=True)]

    def _plan(
        self, given: Given, rows: Rows, places: np.ndarray | None = None, order: Any = None
    ) -> Plan:
        check_choice("correction", self.correction, ["none", "variance", *KEEP_ROWS])
        check_count("n_neighbors", self.n_neighbors, also=["auto"])
        check_choice("warm_start", self.warm_start, [False, True])
        d = rows.X.shape[1]
        names, carried = self._feature_names, None
        if hasattr(given.trend, "transform"):
            carried = Carried.fitted(given.trend, names, rows.X, rows.Y)
        wild = find_wild_cells(rows.X)
        warn_of_cells(rows.X, wild, places, names)
        return Plan(
            given,
            read_features(self, len(rows), d),
            self.correction,
            None if self.n_neighbors == "auto" else self.n_neighbors,
            self._wants_held_out(given, len(rows)),
            getattr(self, "robust", False),
            self._start(given),
            carried,
            wild[:, 0],
            self.features == "nystroem" and self.n_components == "auto",
            not getattr(self, "robust", False) and are_many_series(given, rows),
            bool(getattr(self, "calibrate", False)),
            is_classifier(self),
            self._order(given, rows) if order is None else order,
        )

    def _store(self, result: Fit, given: Given) -> None:
        self._given = given
        self._store_settings(result, given)
        self._store_model(result.model)
        if given.length_scale is None:
            theta = self.coef_.reshape(len(self.coef_), -1)
            self.length_scale_ = length_scales(result.model, theta, result.typical.X)
        self.length_scale_ = self._by_column(self.length_scale_, np.inf)
        for name, value in self.choices_.items():
            Engine.of(self).log(f"{name}: {value}")

    def _store_settings(self, result: Fit, given: Given) -> None:
        settings = result.model.settings
        kernel, inputs, signal = settings.kernel, settings.inputs, settings.amplitude**2
        noise = settings.noise * signal * bool(settings.likelihood.first_noise)

        def given_or(value: float | None, learned: np.ndarray) -> Any:
            return self._per_target(learned if value is None else np.full_like(learned, value))

        self.signal_variance_ = given_or(given.signal_variance, signal * settings.prior_variance)
        self.noise_variance_ = given_or(given.noise_variance, noise)
        self.prior_mean_ = self._per_target(settings.mean)
        scales = inputs.length_scales() if given.length_scale is None else given.length_scale
        self.length_scale_ = scales
        self.kernel_ = kernel.argument
        if given.white is not None:
            level = float(np.ravel(self.noise_variance_)[0])
            self.kernel_ += clone(given.white).set_params(noise_level=level)

        self.features_ = features = result.features
        features.kernel = kernel.argument
        if not is_object(features.kernel):  # an object has its own scales
            features.length_scale = scales
        if hasattr(self, "feature_names_in_") and self._encoding is None:
            features.feature_names_in_ = self.feature_names_in_
        self.choices_: dict[str, Any] = {
            "kernel": self.kernel_,
            "kernel_terms": kernel.n_terms,
            "shared_length_scale": False,
            "warped_columns": np.flatnonzero(
                inputs.ranks.mix > 0.5 if inputs.ranks else 0
            ).tolist(),
            "combined_columns": inputs.n_combined,
            "parts": [part.name for part in settings.parts.members],
            "likelihood": settings.likelihood.name,
            "n_components": result.model.basis.size,
            "n_neighbors": result.model.n_neighbors if self.correction in KEEP_ROWS else 0,
            "held_out_rows": 0 if result.held_out is None else len(result.held_out[0]),
        }

    def _store_model(self, model: Model) -> None:
        self._model = model
        self.coef_ = self._per_target(model.fitted.coefficients() * model.settings.amplitude)
        self.log_marginal_likelihood_value_ = model.log_likelihood
        self.choices_ = self.choices_ | {
            "exact": model.is_exact
            and (model.settings.horizon is None or len(model.rows) <= CONTEXT),
            "draws": model.n_draws,
        }

    def _update(self, rows: Rows, values: np.ndarray) -> None:
        """Condition on more rows, which were parsed to these values."""
        self._model.settings.likelihood.check(rows)
        if not rows.weights.any():
            return
        examples = self._examples.plus(values, rows.weights)
        if rows.group is None and self._given.is_grouped:  # each row is then a group of its own
            rows = replace(rows, group=as_codes(hash_rows(rows.measured)))
        with blas_settings():
            model = self._model.updated(rows := merge(rows)[0], Engine.of(self))
            self._store_model(model.with_likelihood(model.settings.likelihood.covering(rows)))
        self._examples = examples

    def _per_target(self, values: np.ndarray, axis: int = -1) -> Any:
        """Drop the targets' axis if y had none."""
        return values.squeeze(axis)[()] if self._is_flat else values

    def _queries(self, values: np.ndarray, labels: Any = None) -> Queries:
        """Give parsed rows as the model takes them, with the cells that it has to guess."""
        examples, engine, gaps = self._examples, Engine.of(self), None
        columns, given = examples.columns, self._given
        mask, area = columns.unknown(values), columns.area
        if area is not None and area.are_degrees and (np.abs(values[:, area.up]) > 90).any():
            raise past_the_pole(values[:, area.up], *(self.coordinates_ or ()))
        if examples.levels and given.is_open and given.time is None:
            mask |= new_units(examples, values, partial(self._latent_means, engine))
        if mask.any():
            gaps = Gaps(examples, values, mask, self._effects(engine))
        group = read_groups(labels, len(values), may_lack=True)
        return Queries(
            columns.features(values), np.zeros((len(values), 1)), engine, group, None, gaps
        )

    def _latent_means(self, engine: Engine, values: np.ndarray) -> np.ndarray:
        z = self._model.settings.inputs(self._examples.columns.features(values))
        return self._model.fitted.best.moments(
            z, replace(engine, verbose=False), variance=False
        ).mean

    def _effects(self, engine: Engine) -> np.ndarray:
        """Give the slopes of a plane through the model, along the standardised features."""
        examples = self._examples
        if "effects" not in examples.known:
            u, means = examples.index.rows, self._model.rough_means
            y = means(examples.columns.features(examples.values), engine) if means else u
            examples.known["effects"] = lsqr(u - u.mean(axis=0), y[:, 0] - y[:, 0].mean(), 1.0)[0]
        return examples.known["effects"]
