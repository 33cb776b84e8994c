"""How well a GP predicts rows that it has not seen, beside simpler guesses."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn import metrics
from sklearn.base import is_classifier

from phimap.compute.threads import blas_settings
from phimap.gp.groups import Members
from phimap.gp.reporting import answers, likelihood_of
from phimap.tables.names import number
from phimap.workflows.supervised.series import seasonal_naive

LEVEL = 0.95
TAILS = (1 - LEVEL) / 2, (1 + LEVEL) / 2
_SHARES = ("95% coverage", "accuracy")
_BASELINES = {
    "baseline": "The baseline ignores the columns, and knows only the training targets.",
    "seasonal naive": "The seasonal naive forecast repeats the last season.",
    "last value": "The series has no season, so the plain forecast is its last value.",
}
_MOST_LINEAR_VALUES = 500_000


class Scores(NamedTuple):
    """Each measure's name, with its value for the model and for the baseline."""

    n_rows: int
    measures: dict[str, tuple[float, float]]
    linear: float | None = None  # a linear model's loss
    baseline: str = "baseline"  # or the name of a forecast by a rule of thumb
    origins: int = 1  # from which forecasts were made

    @property
    def loss(self) -> str:
        """The name of the main measure."""
        return "RMSE" if "RMSE" in self.measures else "log loss"

    def lines(self) -> list[list[str]]:
        """Give a row of text for each measure."""
        return [
            [name, *(f"{v:.1%}" if name in _SHARES else number(v) for v in values)]
            for name, values in self.measures.items()
        ]

    def on_forecast(self) -> str:
        """Say which rows were forecast."""
        return f"the latest {self.n_rows:,} rows" + f", from {self.origins} origins" * (
            self.origins > 1
        )

    def on_baseline(self) -> str:
        """Say what the baseline is."""
        return _BASELINES[self.baseline]

    def against_linear(self) -> str:
        """Say whether the model is better than a linear one, if that is known."""
        if not self.linear:
            return ""
        gain = 1 - self.measures[self.loss][0] / self.linear
        verdict = f"{abs(gain):.0%} {'lower' if gain > 0 else 'higher'}"
        return (
            f"A linear model's {self.loss} is {number(self.linear)}, and this model's is "
            f"{verdict if abs(gain) >= 0.01 else 'the same'}."
        )


class Cases(NamedTuple):
    """Rows as a GP takes them."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    about: dict[str, np.ndarray]  # by a GP's keywords

    def take(self, which: np.ndarray) -> "Cases":
        """Give some of the rows."""
        about = {name: each[which] for name, each in self.about.items()}
        return Cases(self.X[which], self.y[which], self.weights[which], about)


def asked(about: dict[str, Any]) -> dict[str, Any]:
    """Give the keywords that describe rows to predict. Censoring is part of the answer."""
    return {name: each for name, each in about.items() if name != "censored"}


def score(gp: Any, train: Cases, test: Cases, said: dict[str, np.ndarray] | None = None) -> Scores:
    """Score the test rows, or what was said of them. The baseline knows only the targets."""
    X, y, weights, about = test
    linear: float | None = None
    if is_classifier(gp):
        classes = gp.classes_
        counts = np.bincount(np.searchsorted(classes, train.y), minlength=len(classes)) + 0.5
        guesses = gp.predict_proba(X, **about), np.tile(counts / counts.sum(), (len(y), 1))
        own, plain = (_of_classes(classes, y, p, weights) for p in guesses)
        linear = _of_classes(classes, y, _linear(train, test, classes), weights)["log loss"]
    elif "censored" in about:
        low, high = gp.predict_interval(X, LEVEL, **asked(about))
        own = _of_limits(gp.log_density(X, y, **about), low, high, test)
        plain = _of_limits(*_one_distribution(train, test, likelihood_of(gp).is_logarithmic), test)
    else:
        said = said or answers(gp, X, LEVEL, **about)
        own = of_numbers(y, said["predicted"], said["low"], said["high"], weights)
        seen, size = _exposure(train), _exposure(test)
        rates = train.y.sum() / seen.sum(), *np.quantile(train.y / seen, TAILS)
        mean, low, high = np.outer(rates, size)
        plain = of_numbers(y, mean, low, high, weights)
        linear = float(
            metrics.root_mean_squared_error(y, _linear(train, test), sample_weight=weights)
        )
    return Scores(len(y), {name: (own[name], plain[name]) for name in own}, linear)


def inside(log_density: np.ndarray, low: Any, high: Any, test: Cases, level: float) -> np.ndarray:
    """Mark the targets in their intervals. A censored one counts by its chance, given its limit."""
    if "censored" not in test.about:
        return (low <= test.y) & (test.y <= high)
    beyond = np.exp(np.clip(log_density, -700, 0))
    chance = np.clip(beyond - (1 - level) / 2, 0, level) / beyond
    return np.where(test.about["censored"], chance, (low <= test.y) & (test.y <= high))


def _of_limits(log_density: np.ndarray, low: Any, high: Any, test: Cases) -> dict[str, float]:
    """Give the measures that need no true value."""
    each = -log_density, inside(log_density, low, high, test, LEVEL), high - low + 0 * test.y
    means = np.average(each, axis=1, weights=test.weights).tolist()
    return dict(zip(("log loss", "95% coverage", "interval width"), means, strict=True))


def _one_distribution(train: Cases, test: Cases, is_logarithmic: bool) -> tuple[Any, Any, Any]:
    """Fit a normal or a lognormal to censored targets. Give log densities, and an interval."""
    in_logs = is_logarithmic and min(train.y.min(), test.y.min()) > 0
    seen, y = (np.log(each.y) if in_logs else each.y for each in (train, test))
    centre, scale, sides = seen.mean(), seen.std() or 1.0, train.about["censored"]
    exact, left, right = ((seen[sides == side] - centre) / scale for side in (0, -1, 1))
    mean, deviation = stats.norm.fit(stats.CensoredData(exact, left=left, right=right))
    fitted, sides = stats.norm(centre + scale * mean, scale * deviation), test.about["censored"]
    each = [fitted.logcdf(y), fitted.logpdf(y) - in_logs * y, fitted.logsf(y)]
    low, high = np.exp(fitted.ppf(TAILS)) if in_logs else fitted.ppf(TAILS)
    return np.choose(sides.astype(int) + 1, each), low, high


def naive_forecast(
    train: Cases, test: Cases, time: int, periods: Sequence[float]
) -> tuple[str, np.ndarray]:
    """Give the rule's name, and the seasonal naive mean, low and high: of each group, if any."""
    before, after = (Members(c.about.get("groups", np.zeros(len(c.y)))) for c in (train, test))
    rates, guess, names = train.y / _exposure(train), np.empty((3, len(test.y))), []
    for k, i in enumerate(before.find(after.codes)):
        own, later = before[i], after[k]
        name, guess[:, later] = seasonal_naive(
            train.X[own, time], rates[own], test.X[later, time], periods, TAILS
        )
        names.append(name)
    return max(names), guess * _exposure(test)


def of_forecast(scores: Scores, test: Cases, name: str, guess: np.ndarray) -> Scores:
    """Give the scores with a forecast by a rule of thumb as their baseline."""
    if "censored" in test.about:  # such a rule has no value to repeat
        return scores
    mean, low, high = guess
    plain = of_numbers(test.y, mean, low, high, test.weights)
    measures = {measure: (own, plain[measure]) for measure, (own, _) in scores.measures.items()}
    return scores._replace(measures=measures, baseline=name)


def loss(gp: Any, test: Cases) -> float:
    """Give a regressor's RMSE, or the log loss of classes or of censored targets."""
    X, y, weights, about = test
    if is_classifier(gp):
        return _of_classes(gp.classes_, y, gp.predict_proba(X, **about), weights)["log loss"]
    if "censored" in about:
        return -np.average(gp.log_density(X, y, **about), weights=weights)
    return metrics.root_mean_squared_error(y, gp.predict(X, **about), sample_weight=weights)


def of_numbers(
    y: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """Give the measures of predictions with intervals."""
    return {
        "RMSE": float(metrics.root_mean_squared_error(y, mean, sample_weight=weights)),
        "mean absolute error": float(metrics.mean_absolute_error(y, mean, sample_weight=weights)),
        "95% coverage": float(np.average((low <= y) & (y <= high), weights=weights)),
        "interval width": float(np.average(high - low, weights=weights)),
    }


def _of_classes(
    classes: np.ndarray, y: np.ndarray, p: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    truth = np.searchsorted(classes, y)
    log_loss = metrics.log_loss(truth, p, sample_weight=weights, labels=range(len(classes)))
    accuracy = np.average(truth == p.argmax(axis=1), weights=weights)
    return {"accuracy": float(accuracy), "log loss": float(log_loss)}


def _exposure(cases: Cases) -> np.ndarray:
    return cases.about.get("exposure", np.ones(len(cases.y)))


@blas_settings()  # NumPy and SciPy each have BLAS threads, which would compete for the cores
def _linear(train: Cases, test: Cases, classes: np.ndarray | None = None) -> np.ndarray:
    """Predict by ridge regression of the rate, or by logistic regression, on the same features."""
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.preprocessing import StandardScaler

    size = train.X.shape[1] * (1 if classes is None else len(classes) - 1)
    some = np.random.default_rng(0).permutation(np.flatnonzero(train.weights))
    some = some[: max(_MOST_LINEAR_VALUES // size, 1000)]
    scaler = StandardScaler().fit(train.X[some])
    X, queries = scaler.transform(train.X[some]), scaler.transform(test.X)
    y, seen = train.y[some], _exposure(train)[some]
    weights = train.weights[some] * seen / np.mean(train.weights[some] * seen)
    with warnings.catch_warnings(action="ignore"):  # a yardstick need not converge in full
        if classes is None:
            ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(X, y / seen, weights)
            return ridge.predict(queries) * _exposure(test)
        present, p = np.isin(classes, y), np.zeros((len(queries), len(classes)))
        p[:, present] = 1
        if present.sum() > 1:
            p[:, present] = LogisticRegression().fit(X, y, weights).predict_proba(queries)
    p += ~present / len(y)  # a class that it never saw still has a chance
    return p / p.sum(axis=1, keepdims=True)
