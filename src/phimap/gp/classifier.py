"""GPClassifier."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import ScoreMixin, rowwise
from phimap.data.sources import Chunk
from phimap.data.validation import validate
from phimap.gp.arguments import read_given, read_groups, read_rows
from phimap.gp.calibration.blend import Blend, fit_trees, labels_of
from phimap.gp.calibration.link import Estimates, Link
from phimap.gp.estimator import GPEstimator
from phimap.gp.fitting import Fit
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.softmax import Softmax
from phimap.gp.posteriors.base import Moments
from phimap.gp.settings import Given

MAX_CLASSES = 1000
_ROWS_TO_FIT_LINK = 10


class GPClassifier(ScoreMixin, ClassifierMixin, GPEstimator):
    """Gaussian-process classification with calibrated probabilities, for up to 1,000 classes.

    Two classes have a Bernoulli likelihood, and more have a softmax with one shared factorisation.
    Classes that hardly overlap have their indicators regressed instead. Held-out rows calibrate the
    probabilities, and blend them with those of boosted trees, which can be sure of a sharp rule.

    Parameters
    ----------
    kernel, length_scale, signal_variance, noise_variance
        As for `GPRegressor`. By default all are learned. A variance or a kernel object is on the
        scale of targets that are 0 or 1, so with one the indicators are regressed.
    trend, features, n_components, correction, n_neighbors, warm_start
        As for `GPRegressor`. There are trees only if `kernel` and `trend` are ``"auto"``, and no
        length scale or signal variance is given.
    random_state, device, n_jobs, memory, verbose
        As for `GPRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    features_, coef_, kernel_, length_scale_, signal_variance_, noise_variance_, prior_mean_
        As for `GPRegressor`. With two classes they describe the second's log odds or indicator.
    log_marginal_likelihood_value_, choices_
        As for `GPRegressor`.
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        length_scale: Any = None,
        signal_variance: float | None = None,
        noise_variance: float | None = None,
        trend: Any = "auto",
        features: Any = "nystroem",
        n_components: int | str = "auto",
        correction: str = "full",
        n_neighbors: int | str = "auto",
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
        self.trend = trend
        self.features = features
        self.n_components = n_components
        self.correction = correction
        self.n_neighbors = n_neighbors
        self.warm_start = warm_start
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn what was not given, condition on the rows, and fit the link.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Finite numbers, in any units.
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
        return self._fit_classes(X, y, sample_weight, groups, None)

    @all_or_nothing
    def _fit_classes(self, X: Any, y: Any, sample_weight: Any, groups: Any, classes: Any) -> Self:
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
        if given.own_amplitudes:
            given = replace(given, likelihood="bernoulli" if self._is_flat else "softmax")
        if source:
            result = self._fit_source(source, targets, n_targets, given)
        else:
            result = self._fit(read_rows(X, targets(y), sample_weight, groups), given)
        self._calibrate(result, given, source.n_rows if source else len(result.rows))
        return self

    def _calibrate(self, result: Fit, given: Given, n_rows: int) -> None:
        """Grow the trees, and fit the link to what they and the GP say of held-out rows."""
        settings, found = result.model.settings, None
        if result.held_out is not None and given.has_lines(self.n_features_in_):
            by_gp = self._uncalibrated(result.held_out[1]).means
            found = fit_trees(result.rows, result.held_out[0], by_gp, Engine.of(self))
        self._blend = found and Blend(found[0], float(result.rows.weights.mean() * n_rows))
        self.choices_["trees"] = len(found[0].leaves) if found else 0
        if settings.likelihood == NORMAL:
            self._link = Link.untrained(settings.noise / settings.prior_variance, bool(found))
        else:
            self._link = Link.near_identity(bool(found))
        if result.held_out is not None:
            rows, moments = result.held_out
            estimates = self._uncalibrated(moments)._replace(by_trees=found and found[1])
            self._link = self._link.fitted(estimates, labels_of(rows), rows.weights)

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
            return self._fit_classes(X, y, sample_weight, groups, classes)
        X, y = validate(self, X, y, dtype=np.float64, reset=False)
        self._update(rows := read_rows(X, _indicators(self.classes_, y), sample_weight, groups))
        if self._blend:
            later_weight = self._blend.later_weight + float(rows.weights.sum())
            self._blend = replace(self._blend, later_weight=later_weight)
        return self

    @rowwise
    def predict_proba(self, X: Any, *, groups: Any = None) -> np.ndarray:
        """Give each class's probability; far from all training rows, the classes' frequencies.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.
        groups : array-like of shape (n_queries,), optional
            A label that `fit` has seen gets its own effect. Another, or none, is a new group.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        return self._probabilities(X, groups)[0]

    def _probabilities(self, X: Any, groups: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give the probabilities, and the novelty that comes with them."""
        X, engine = self._queries(X)
        p, novelty = np.empty((len(X), len(self.classes_))), np.empty(len(X))
        group = read_groups(groups, len(X), may_lack=True)
        for part, z in self._model.batches(X, engine):
            moments = self._model.fitted.moments(z, engine)
            estimates = self._uncalibrated(moments)
            if blend := self._blend:
                estimates = estimates._replace(by_trees=blend.trees(X[part]))
            p[part] = self._link(estimates, blend.trust if blend else 1.0)
            novelty[part] = self._model.novelty(z, moments, engine)
            if group is not None and self._model.settings.effects:
                # The link and the trees suit a new group. A known one moves their odds as the GP's.
                z = self._model.settings.inputs(X[part], group[part])
                known = self._uncalibrated(self._model.fitted.moments(z, engine))
                p[part] *= np.clip(known.means, 1e-4, 1) / np.clip(estimates.means, 1e-4, 1)
                p[part] /= p[part].sum(axis=1, keepdims=True)
        return p, novelty

    def _answers(self, X: Any, level: float, **about: Any) -> dict[str, np.ndarray]:
        p, novelty = self._probabilities(X, about.get("groups"))
        each = {f"probability_{name}": own for name, own in zip(self.classes_, p.T, strict=True)}
        return {"predicted": self.classes_[p.argmax(axis=1)], **each, "novelty": novelty}

    @rowwise
    def predict(self, X: Any, *, groups: Any = None) -> np.ndarray:
        """Give each query's likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            Finite numbers, in the columns seen by `fit`.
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
