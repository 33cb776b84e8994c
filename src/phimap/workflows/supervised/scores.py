"""How well a GP predicts rows that it has not seen, beside a guess that ignores the columns."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from phimap.gp.classifier import GPClassifier
from phimap.gp.reporting import answers
from phimap.tables.names import number

LEVEL = 0.95


class Scores(NamedTuple):
    """Each measure's name, with its value for the model and for the baseline."""

    n_rows: int
    measures: dict[str, tuple[float, float]]

    def lines(self) -> list[list[str]]:
        """Give a row of text for each measure."""
        return [
            [name, *(f"{v:.1%}" if name in _SHARES else number(v) for v in values)]
            for name, values in self.measures.items()
        ]


_SHARES = ("95% coverage", "accuracy")


def score(gp: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seen: np.ndarray) -> Scores:
    """Score rows. The baseline knows only `seen`, the training rows' targets."""
    if isinstance(gp, GPClassifier):
        counts = np.bincount(np.searchsorted(gp.classes_, seen), minlength=len(gp.classes_)) + 0.5
        guesses = gp.predict_proba(X), np.tile(counts / counts.sum(), (len(y), 1))
        own, plain = (_of_classes(gp.classes_, y, p, weights) for p in guesses)
    else:
        said, tails = answers(gp, X, LEVEL), np.quantile(seen, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        own = _of_numbers(y, said["predicted"], said["low"], said["high"], weights)
        mean, low, high = (np.full(len(y), value) for value in (seen.mean(), *tails))
        plain = _of_numbers(y, mean, low, high, weights)
    return Scores(len(y), {name: (float(own[name]), float(plain[name])) for name in own})


def loss(gp: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Give a regressor's RMSE, or a classifier's log loss."""
    if isinstance(gp, GPClassifier):
        return _of_classes(gp.classes_, y, gp.predict_proba(X), weights)["log loss"]
    return metrics.root_mean_squared_error(y, gp.predict(X), sample_weight=weights)


def _of_classes(
    classes: np.ndarray, y: np.ndarray, p: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    truth = np.searchsorted(classes, y)
    return {
        "accuracy": np.average(truth == p.argmax(axis=1), weights=weights),
        "log loss": metrics.log_loss(truth, p, sample_weight=weights, labels=range(len(classes))),
    }


def _of_numbers(
    y: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    return {
        "RMSE": metrics.root_mean_squared_error(y, mean, sample_weight=weights),
        "mean absolute error": metrics.mean_absolute_error(y, mean, sample_weight=weights),
        "95% coverage": np.average((low <= y) & (y <= high), weights=weights),
        "interval width": np.average(high - low, weights=weights),
    }
