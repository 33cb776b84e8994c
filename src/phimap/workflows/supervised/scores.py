"""How well a GP predicts rows that it has not seen, beside simpler guesses."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics
from sklearn.base import is_classifier

from phimap.compute.threads import blas_settings
from phimap.gp.calibration.blend import labels_of
from phimap.gp.groups import Members
from phimap.gp.reporting import LEVEL, Answers, likelihood_of, rarer_class
from phimap.gp.rows import Rows
from phimap.tables.names import number
from phimap.workflows.supervised.series import seasonal_naive

TAILS = (1 - LEVEL) / 2, (1 + LEVEL) / 2
_SHARES = ("95% coverage", "accuracy", "precision", "recall")
_BASELINES = {
    "baseline": "The baseline ignores the columns, and knows only the training targets.",
    "seasonal naive": "The seasonal naive forecast repeats the last season.",
    "last value": "The series has no season, so the plain forecast is its last value.",
}
_MOST_LINEAR_VALUES, _FOLDS = 200_000, 4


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
    """Rows to score or to learn from."""

    X: np.ndarray  # parsed values, or for a linear model features
    y: np.ndarray  # for classes, their numbers
    weights: np.ndarray
    about: dict[str, np.ndarray]  # by a GP's keywords

    @classmethod
    def of(cls, rows: Rows, is_classes: bool) -> "Cases":
        """Take the rows that a GP was fitted on."""
        known = {"exposure": rows.exposure, "groups": rows.group, "censored": rows.censored}
        about = {name: each for name, each in known.items() if each is not None}
        return cls(rows.X, labels_of(rows) if is_classes else rows.Y[:, 0], rows.weights, about)

    def take(self, which: np.ndarray) -> "Cases":
        """Give some of the rows."""
        about = {name: each[which] for name, each in self.about.items()}
        return Cases(self.X[which], self.y[which], self.weights[which], about)


def score(gp: Any, train: Cases, test: Cases, said: Answers) -> Scores:
    """Score what was said of the test rows. The baseline knows only the training targets."""
    _, y, weights, _ = test
    if is_classifier(gp):
        counts = np.bincount(train.y, train.weights / train.weights.mean(), len(gp.classes_)) + 0.5
        guesses = said["probabilities"], np.tile(counts / counts.sum(), (len(y), 1))
        rarer = rarer_class(gp) if len(counts) == 2 else None
        own, plain = (_of_classes(y, p, weights, rarer) for p in guesses)
    elif "log density" in said:
        own = _of_limits(said, test)
        plain = _of_limits(_one_distribution(train, test, likelihood_of(gp).is_logarithmic), test)
    else:
        own = of_numbers(y, said["predicted"], said["low"], said["high"], weights)
        seen, size = _exposure(train), _exposure(test)
        rate = train.weights @ train.y / (train.weights @ seen)
        mean, low, high = np.outer([rate, *np.quantile(train.y / seen, TAILS)], size)
        plain = of_numbers(y, mean, low, high, weights)
    return Scores(len(y), {name: (own[name], plain[name]) for name in own})


def inside(said: Answers, sides: np.ndarray, level: float) -> np.ndarray:
    """Mark the targets in their intervals. A censored one counts by its chance, given its limit."""
    tail, beyond = (1 - level) / 2, np.where(sides > 0, 1 - said["below"], said["at most"])
    chance = np.clip(beyond - tail, 0, level) / np.maximum(beyond, 1e-300)
    return np.where(sides, chance, (said["at most"] >= tail) & (said["below"] <= 1 - tail))


def _of_limits(said: Answers, test: Cases) -> dict[str, float]:
    """Give the measures that need no true value."""
    width = said["high"] - said["low"] + 0 * test.y
    each = -said["log density"], inside(said, test.about["censored"], LEVEL), width
    means = np.average(each, axis=1, weights=test.weights).tolist()
    return dict(zip(("log loss", "95% coverage", "interval width"), means, strict=True))


def _one_distribution(train: Cases, test: Cases, is_logarithmic: bool) -> Answers:
    """Fit a normal or a lognormal to censored targets, and give what it says of the test rows."""
    in_logs = is_logarithmic and min(train.y.min(), test.y.min()) > 0
    seen, y = (np.log(each.y) if in_logs else each.y for each in (train, test))
    centre, scale, sides = seen.mean(), seen.std() or 1.0, train.about.get("censored", 0 * seen)
    exact, left, right = ((seen[sides == side] - centre) / scale for side in (0, -1, 1))
    mean, deviation = stats.norm.fit(stats.CensoredData(exact, left=left, right=right))
    fitted, sides = stats.norm(centre + scale * mean, scale * deviation), test.about["censored"]
    each = [fitted.logcdf(y), fitted.logpdf(y) - in_logs * y, fitted.logsf(y)]
    low, high = np.exp(fitted.ppf(TAILS)) if in_logs else fitted.ppf(TAILS)
    said = {"log density": np.choose(sides.astype(int) + 1, each), "low": low, "high": high}
    return said | dict.fromkeys(("below", "at most"), fitted.cdf(y))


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
    if "RMSE" not in scores.measures:  # such a rule has no value to repeat
        return scores
    mean, low, high = guess
    plain = of_numbers(test.y, mean, low, high, test.weights)
    measures = {measure: (own, plain[measure]) for measure, (own, _) in scores.measures.items()}
    return scores._replace(measures=measures, baseline=name)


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
    y: np.ndarray, p: np.ndarray, weights: np.ndarray, rarer: int | None
) -> dict[str, float]:
    """Of two classes, precision and recall are those of the rarer."""
    losses, guess = -np.log(np.maximum(p[np.arange(len(y)), y], 1e-15)), p.argmax(axis=1)
    found = {"accuracy": guess == y, "log loss": losses}
    found = {name: float(np.average(each, weights=weights)) for name, each in found.items()}
    if rarer is not None and np.ptp(y):
        hits = weights @ ((guess == rarer) & (y == rarer))
        found["ROC AUC"] = float(metrics.roc_auc_score(y, p[:, 1], sample_weight=weights))
        found["precision"] = float(hits / (weights @ (guess == rarer) or 1))
        found["recall"] = float(hits / (weights @ (y == rarer)))
    return found


def _exposure(cases: Cases) -> np.ndarray:
    return cases.about.get("exposure", np.ones(len(cases.y)))


@blas_settings()  # NumPy and SciPy each have BLAS threads, which would compete for the cores
def linear_loss(rows: Cases, test: Cases, n_classes: int | None) -> float:
    """Give a linear model's loss on some of the rows, each predicted without its group's fold."""
    units = rows.about["groups"], test.about["groups"]
    known = pd.unique(units[1])
    n_folds = _FOLDS if np.isin(units[0], known).mean() > 0.5 else 1
    classes, losses = np.arange(n_classes) if n_classes else None, np.empty(len(test.y))
    for fold in range(min(n_folds, len(known))):
        is_out, asked = (np.isin(own, known[fold::n_folds]) for own in units)
        guess, y = _linear(rows.take(~is_out), test.take(asked), classes), test.y[asked]
        losses[asked] = (
            -np.log(guess[np.arange(len(y)), y] + 1e-15) if n_classes else (guess - y) ** 2
        )
    return float(np.average(losses, weights=test.weights) ** (1 if n_classes else 0.5))


def _linear(train: Cases, test: Cases, classes: np.ndarray | None) -> np.ndarray:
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
