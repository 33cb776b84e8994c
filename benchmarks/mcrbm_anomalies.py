"""Anomalies by low density, beside IsolationForest, a mixture and nearest-neighbour distance.

python -m benchmarks.mcrbm_anomalies --data DIR --sets cardio thyroid --methods phimap forest
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from phimap import McRBM, Monitor

METHODS = ("phimap", "free-energy", "forest", "mixture", "neighbours")


def oddness(method: str, normal: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    """Score the test rows, high for an anomaly. The peers get standardised columns."""
    if method == "phimap":
        return -Monitor().fit(normal).score_samples(test)
    if method == "free-energy":
        return McRBM(random_state=seed).fit(normal).free_energy(test)
    scaler = StandardScaler().fit(normal)
    normal, test = scaler.transform(normal), scaler.transform(test)
    if method == "neighbours":
        return NearestNeighbors(n_neighbors=5).fit(normal).kneighbors(test)[0][:, -1]
    model = IsolationForest() if method == "forest" else GaussianMixture(10)
    return -model.set_params(random_state=seed).fit(normal).score_samples(test)


def measure(method: str, X: np.ndarray, y: np.ndarray, seed: int) -> float:
    """Train on a random half of the normal rows, and give the ROC AUC on all the other rows."""
    normal = np.random.default_rng(seed).permutation(np.flatnonzero(y == 0))
    train = np.isin(np.arange(len(y)), normal[: len(normal) // 2])
    return roc_auc_score(y[~train], oddness(method, X[train], X[~train], seed))


def main(argv: list[str] | None = None) -> None:
    """Print each set's mean ROC AUC over the seeds, and the mean over the sets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", help="all in DIR/anomaly by default")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(argv)
    folder, table = options.data / "anomaly", []
    print(" " * 12 + "".join(f"{method:>12}" for method in options.methods))
    for name in options.sets or sorted(path.stem for path in folder.glob("*.npz")):
        with np.load(folder / f"{name}.npz") as file:
            X, y = file["X"].astype(float), file["y"]
        seeds = range(options.seeds)
        table.append([np.mean([measure(m, X, y, s) for s in seeds]) for m in options.methods])
        print(f"{name:12}" + "".join(f"{auc:12.3f}" for auc in table[-1]), flush=True)
    print(f"{'mean':12}" + "".join(f"{auc:12.3f}" for auc in np.mean(table, axis=0)))


if __name__ == "__main__":
    main()
