"""Why phimap has its own neighbour search and boosted trees, and not SciPy's and scikit-learn's.

python -m benchmarks.own_parts --data DIR

A classifier needs the trees' held-out probabilities too, so both sides fit five folds, stop early,
and average the five models.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.gp_everyday import log_loss, tables
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.features.trees import boost

_NEIGHBOURS, _FOLDS = 128, 5


def neighbours(n_rows: int) -> None:
    """Time the building of an index and 2,000 queries, on one thread."""
    rng = np.random.default_rng(0)
    Index(rng.normal(size=(1000, 2))).nearest(np.zeros((1, 2)), 1)  # This compiles the search.
    for d in 2, 8, 32:
        X, Q = np.split(rng.normal(size=(n_rows + 2000, d)), [n_rows])
        start = time.perf_counter()
        ours = Index(X).nearest(Q, _NEIGHBOURS)
        middle = time.perf_counter()
        theirs = KDTree(X).query(Q, _NEIGHBOURS)[1]
        ratio = (time.perf_counter() - middle) / (middle - start)
        recall = np.mean([np.isin(*pair) for pair in zip(ours, theirs, strict=True)])
        print(f"{d} columns: {ratio:.1f} times as fast as SciPy, recall {recall:.3f}", flush=True)


def trees(folder: Path) -> None:
    """Compare the time and the test rows' log loss on every third table of classes."""
    found = []
    for _, table in list(tables(folder, "classes"))[::3]:
        (X, Q), (classes, y) = table.encoded(), np.unique(table.y, return_inverse=True)
        folds = np.argsort(np.argsort(y, stable=True)) % _FOLDS
        start = time.perf_counter()
        ours = np.exp(boost(X, y, np.ones(len(y)), folds, len(classes), Engine(n_threads=2))[0](Q))
        middle, theirs = time.perf_counter(), np.zeros_like(ours)
        for held in (folds == k for k in range(_FOLDS)):
            held &= np.isin(y, y[~held])
            peer = HistGradientBoostingClassifier(max_iter=300, early_stopping=True)
            peer.fit(X[~held], y[~held], X_val=X[held], y_val=y[held])
            theirs[:, peer.classes_] += peer.predict_proba(Q) / _FOLDS
        losses = [log_loss(table.y_test, each, classes) for each in (ours, theirs)]
        found.append([(time.perf_counter() - middle) / (middle - start), losses[0] / losses[1]])
    speed, loss = gmean(found)
    print(f"trees: {speed:.1f} times as fast as scikit-learn's, at a relative loss {loss:.3f}")


def main(argv: list[str] | None = None) -> None:
    """Run both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=40_000)
    options = parser.parse_args(argv)
    neighbours(options.rows)
    trees(options.data)


if __name__ == "__main__":
    main()
