"""GPClassifier."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import ScoreMixin, rowwise
from phimap.data.sources import Chunk
from phimap.data.validation import validate
from phimap.gp.arguments import read_given, read_rows
from phimap.gp.calibration.blend import Blend, fit_trees, labels_of
from phimap.gp.calibration.link import Estimates, Link
from phimap.gp.explaining import Explains
from phimap.gp.fitting import Fit
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.softmax import Softmax
from phimap.gp.posteriors.base import Moments
from phimap.gp.predictive import Queries
from phimap.gp.rows import column_order
from phimap.gp.settings import Given

MAX_CLASSES = 1000
_ROWS_TO_FIT_LINK = 10


@dataclass(eq=False, repr=False)
class GPClassifier(ScoreMixin, ClassifierMixin, Explains):
    """Gaussian-process classification with calibrated probabilities, for up to 1,000 classes.

    Two classes have a Bernoulli likelihood, and more have a softmax with one shared factorisation.
    Classes that hardly overlap, or have thousands of rows each, have their indicators regressed
    instead. Held-out rows calibrate the probabilities, and blend them with those of boosted trees,
    which can be sure of a sharp rule.

    Parameters
    ----------
    kernel, length_scale, signal_variance, noise_variance
        As for `GPRegressor`. By default all are learned. A variance or a kernel object is on the
        scale of targets that are 0 or 1, so with one the indicators are regressed.
    trend, coordinates, features, n_components, correction, n_neighbors, warm_start
        As for `GPRegressor`. There are trees only if `kernel` and `trend` are ``"auto"``, and no
        length scale or signal variance is given.
    random_state, device, n_jobs, memory, verbose
        As for `GPRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    encoder_, coordinates_, features_
        As for `GPRegressor`.
    coef_, kernel_, length_scale_, signal_variance_, noise_variance_, prior_mean_
        As for `GPRegressor`. With two classes they describe the second's log odds or indicator.
    log_marginal_likelihood_value_, choices_
        As for `GPRegressor`.
    """

    # Groups that a splitter asks for do not reach `score` unless the user routes them there.
    __metadata_request__score: ClassVar = {"groups": False, "exposure": False}

    kernel: Any = "auto"
    _: KW_ONLY
    length_scale: Any = None
    signal_variance: float | None = None
    noise_variance: float | None = None
    trend: Any = "auto"
    coordinates: Any = "auto"
    features: Any = "nystroem"
    n_components: int | str = "auto"
    correction: str = "full"
    n_neighbors: int | str = "auto"
    warm_start: bool = False
    random_state: Any = None
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn what was not given, condition on the rows, and fit the link.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, or a pandas, polars or Arrow frame. It may hold numbers in any units, text,
            categories, dates and gaps.
        y : array-like of shape (n_rows,)
            Labels of at least two classes.
        sample_weight : array-like of shape (n_rows,), optional
            A row of weight w counts as if it had been seen w times.
        groups : array-like of shape (n_rows,), optional
            Rows with one label share an effect. They are held out together, so that the link holds
            for new groups.

        Returns
        -------
        self
        """
        self._fit_table(X, y, {"sample_weight": sample_weight, "groups": groups})
        return self

    @all_or_nothing
    def _fit_table(self, X: Any, y: Any, about: dict[str, Any], classes: Any = None) -> Fit:
        sample_weight, groups = about.get("sample_weight"), about.get("groups")
        table, groups = self._read_training(X, y, sample_weight, groups, self.kernel == "auto")
        X = X if table is None else table.features
        if source := self._source(X, y, sample_weight=sample_weight, groups=groups):
            y = np.concatenate(list(source.map(_labels_in, Engine.of(self), "Classes")))
        else:
            X, y = validate(self, X, y, dtype=np.float64)
            check_classification_targets(y)
        classes = np.unique(y if classes is None else classes)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} class{'es' * (len(classes) > 1)}; a classifier needs from "
                f"2 to {MAX_CLASSES:,}. Check the labels, or use GPRegressor for a quantity."
            )
        targets = partial(_indicators, classes)
        self.classes_, self._is_flat = classes, len(classes) == 2
        n_targets = 1 if self._is_flat else len(classes)
        given = read_given(self, self.n_features_in_, n_targets, groups is not None)
        given = self._place(given, source.arrays[0] if source else X)
        if given.own_amplitudes:
            given = replace(given, likelihood="bernoulli" if self._is_flat else "softmax")
        if source:
            result = self._fit_source(source, targets, n_targets, given)
        else:
            result = self._fit(read_rows(X, targets(y), sample_weight, groups), given)
        result = self._calibrate(result, given, source.n_rows if source else len(result.rows))
        self._finish_reading(table, result.rows, given.place)
        return result

    def _calibrate(self, result: Fit, given: Given, n_rows: int) -> Fit:
        """Grow the trees, and fit the link to what they and the GP say of held-out rows."""
        settings, self._blend, self.choices_["trees"] = result.model.settings, None, 0

        def first_link(with_trees: bool) -> Link:
            if settings.likelihood == NORMAL:
                return Link.untrained(settings.noise / settings.prior_variance, with_trees)
            return Link.near_identity(with_trees)

        self._link = first_link(False)
        if result.held_out is None:
            return result
        rows, estimates = result.held_out[0], self._uncalibrated(result.held_out[1])
        self._link = self._link.fitted(estimates, labels_of(rows), rows.weights)
        if given.has_lines(self.n_features_in_):
            by_gp, order = self._link(estimates), column_order(result.rows)
            seen, held = (replace(r, X=settings.inputs.flattened(r.X)) for r in (result.rows, rows))
            if found := fit_trees(seen, held, by_gp, order, Engine.of(self)):
                self._blend = Blend(found[0], float(result.rows.weights.mean() * n_rows))
                self.choices_["trees"] = len(found[0].leaves)
                estimates = estimates._replace(by_trees=found[1])
                self._link = first_link(True).fitted(estimates, labels_of(rows), rows.weights)
        return result._replace(probabilities=self._link(estimates))

    def _uncalibrated(self, moments: Moments) -> Estimates:
        settings = self._model.settings
        latent, likelihood = settings.latent(moments), settings.likelihood
        means = latent.mean
        if isinstance(likelihood, Bernoulli | Softmax):
            means = likelihood.probability(latent)
        if self._is_flat:  # put back the first of two classes
            means = np.hstack([1 - means, means])
        return Estimates(means, settings.relative(moments).variance, moments.local_errors[:, :, 2])

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, classes: Any = None
    ) -> Self:
        """Condition on more rows.

        The first call is `fit`, and settles the classes, the features, the settings, the trees and
        the link; make its rows typical of the rest.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`. Groups have effects only if the first call had them.
        classes : array-like, optional
            Every label that will ever come, if the first call may lack some.

        Returns
        -------
        self
        """
        if not hasattr(self, "_model"):
            self._fit_table(X, y, {"sample_weight": sample_weight, "groups": groups}, classes)
            return self
        values, labels = self._parse(X, groups)
        check_consistent_length(values, y := column_or_1d(y, warn=True))
        X = self._queries(values).likeliest()
        rows = read_rows(X, _indicators(self.classes_, y), sample_weight, labels)
        self._update(rows, values)
        if self._blend:
            later_weight = self._blend.later_weight + float(rows.weights.sum())
            self._blend = replace(self._blend, later_weight=later_weight)
        return self

    @rowwise
    def predict_proba(self, X: Any, *, groups: Any = None) -> np.ndarray:
        """Give each class's probability; far from all training rows, the classes' frequencies.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`. A gap counts as any of the values that it may hide.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        return self._probabilities(self._queries(*self._parse(X, groups)))

    def _probabilities(self, queries: Queries) -> np.ndarray:
        """Give them; for a row with gaps, as their mean over its fillings."""
        out, model = np.empty((len(queries.X), len(self.classes_))), self._model
        for at, (X, _, engine, group, *_), k in queries.filled():
            p = np.empty((len(X), len(self.classes_)))
            for part, z in model.batches(X, engine):
                estimates = self._uncalibrated(model.fitted.moments(z, engine))
                p[part] = self._linked(X[part], estimates)
                if group is not None and model.settings.effects:
                    # Link and trees suit a new group. A known one moves their odds as the GP's.
                    z = model.settings.inputs(X[part], group[part])
                    known = self._uncalibrated(model.fitted.moments(z, engine))
                    p[part] *= np.clip(known.means, 1e-4, 1) / np.clip(estimates.means, 1e-4, 1)
                    p[part] /= p[part].sum(axis=1, keepdims=True)
            out[at] = p.reshape(k, len(at), -1).mean(axis=0)
        return out

    def _linked(self, X: np.ndarray, estimates: Estimates) -> np.ndarray:
        if self._blend is None:
            return self._link(estimates)
        by_trees = self._blend.trees(self._model.settings.inputs.flattened(X))
        return self._link(estimates._replace(by_trees=by_trees), self._blend.trust)

    def _explained(self, queries: Queries) -> np.ndarray:
        return _log_odds(self._probabilities(queries))

    def _rough_link(self, typical: Queries) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        z = self._model.settings.inputs(typical.X)
        moments = self._model.fitted.moments(z, typical.engine)
        usual = moments.variance.argsort()[len(z) // 2]

        def link(X: np.ndarray, means: np.ndarray) -> np.ndarray:
            own = moments.take(np.full(len(X), usual))._replace(mean=means)
            return _log_odds(self._linked(X, self._uncalibrated(own)))

        return link

    @rowwise
    def predict(self, X: Any, *, groups: Any = None) -> np.ndarray:
        """Give each query's likeliest class.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            In the columns seen by `fit`. A gap counts as any of the values that it may hide.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        likeliest = self.predict_proba(X, groups=groups).argmax(axis=1)
        return self.classes_[likeliest]

    def _wants_held_out(self, given: Given, n_rows: int) -> bool:
        return n_rows >= _ROWS_TO_FIT_LINK


def _log_odds(p: np.ndarray) -> np.ndarray:
    """Give each class's, or of two only the second's."""
    p = np.maximum(p, 1e-300)
    if p.shape[1] == 2:
        return np.log(p[:, 1:] / p[:, :1])
    return np.log(p / (p @ (1 - np.eye(p.shape[1]))))


def _labels_in(chunk: Chunk, engine: Engine) -> np.ndarray:
    y = column_or_1d(check_array(chunk.others[0], dtype=None, ensure_2d=False, input_name="y"))
    check_classification_targets(y)
    return np.unique(y)[: MAX_CLASSES + 1]


def _indicators(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give the targets that are regressed: one for each class, or of two only the second's."""
    if not (known := np.isin(y, classes)).all():
        raise ValueError(
            f"y has the label {y[~known].tolist()[0]!r}, which is not among the model's classes. "
            "Name every class in the first call of partial_fit, with classes=."
        )
    labels = np.searchsorted(classes, y.ravel())
    return 1.0 * (labels if len(classes) == 2 else labels[:, None] == np.arange(len(classes)))
