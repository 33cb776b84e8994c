"""How well a GP predicts rows that it has not seen, beside a guess that ignores the columns."""

from typing import Any, NamedTuple

import numpy as np

from phimap.gp.classifier import GPClassifier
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

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=weights))

    both: list[dict[str, float]] = []
    if isinstance(gp, GPClassifier):
        truth, own = np.searchsorted(gp.classes_, y), np.arange(len(y))
        counts = np.bincount(np.searchsorted(gp.classes_, seen), minlength=len(gp.classes_)) + 0.5
        for p in gp.predict_proba(X), np.tile(counts / counts.sum(), (len(y), 1)):
            loss = -np.log(np.maximum(p[own, truth], 1e-15))
            both.append({"accuracy": mean(p.argmax(axis=1) == truth), "log loss": mean(loss)})
    else:
        said, tails = gp._answers(X, LEVEL), np.quantile(seen, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        for guess, low, high in (
            (said["predicted"], said["low"], said["high"]),
            (seen.mean(), *tails),
        ):
            both.append(
                {
                    "RMSE": mean((y - guess) ** 2) ** 0.5,
                    "mean absolute error": mean(np.abs(y - guess)),
                    "95% coverage": mean((low <= y) & (y <= high)),
                    "interval width": mean(high - low + np.zeros(len(y))),
                }
            )
    return Scores(len(y), {name: (both[0][name], both[1][name]) for name in both[0]})
