"""GPClassifier beside a grid-searched SVC and HistGradientBoosting.

python -m benchmarks.gp_classification --data DIR --sets digits magic
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.gp_regression import summary
from phimap import GPClassifier

_SEARCH_ROWS = 5000


def svc(X: np.ndarray, y: np.ndarray, seed: int) -> object:
    """Search C, gamma and whether to standardise on up to 5,000 rows; refit on all, calibrated."""
    best = None
    for scaler in (StandardScaler(), StandardScaler(with_std=False)):
        usual = 1 / (X.shape[1] * scaler.fit_transform(X).var())
        grid = {"svc__C": [1, 10, 100], "svc__gamma": usual * np.array([0.3, 1, 3])}
        search = GridSearchCV(make_pipeline(scaler, SVC()), grid, cv=3, n_jobs=-1)
        search.fit(X[:_SEARCH_ROWS], y[:_SEARCH_ROWS])
        if best is None or search.best_score_ > best.best_score_:
            best = search
    method = "sigmoid" if y.max() == 1 else "temperature"
    return CalibratedClassifierCV(
        best.best_estimator_, method=method, ensemble=False, n_jobs=-1
    ).fit(X, y)


METHODS = {
    "phimap": lambda X, y, seed: GPClassifier(random_state=seed).fit(X, y),
    "svc": svc,
    "boosting": lambda X, y, seed: HistGradientBoostingClassifier(random_state=seed).fit(X, y),
}


def measure(method: str, X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    """Score a method on one stratified split, with a quarter of the rows for the test."""
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    start = time.perf_counter()
    probabilities = METHODS[method](X, y, seed).predict_proba(X_test)
    return {
        "seconds": time.perf_counter() - start,
        "accuracy": np.mean(probabilities.argmax(axis=1) == y_test),
        "log loss": log_loss(y_test, probabilities),
    }


def main(argv: list[str] | None = None) -> None:
    """Print a line for each set and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--sets", nargs="+", choices=["digits", "magic"], default=["digits", "magic"]
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args(argv)
    for name in options.sets:
        if name == "digits":
            X, y = load_digits(return_X_y=True)
        else:
            with np.load(options.data / "anomaly" / "magic.gamma.npz") as file:
                X, y = file["X"], file["y"]
        for method in options.methods:
            results = [measure(method, X, y, seed) for seed in range(options.splits)]
            print(f"{name} {method}: {summary(results)}", flush=True)


if __name__ == "__main__":
    main()
