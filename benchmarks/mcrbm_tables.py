"""Densities of small tables: the gain over one Gaussian, as a share of a Gaussian mixture's.

python -m benchmarks.mcrbm_tables --data DIR --sets moons penguins --seeds 5
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from sklearn.mixture import GaussianMixture

from phimap import McRBM

SETS = {
    "moons": lambda folder: make_moons(2000, noise=0.1, random_state=0)[0],
    "penguins": lambda folder: (
        pd.read_csv(folder / "tables" / "penguins_raw.csv").filter(regex=r"\((mm|g)\)").dropna()
    ),
    "housing": lambda folder: pd.read_csv(folder / "tables" / "housing.csv")[
        ["longitude", "latitude", "median_income"]
    ],
    "magic.gamma": lambda folder: np.load(folder / "anomaly" / "magic.gamma.npz")["X"],
}


def measure(X: np.ndarray, n_seeds: int) -> tuple[float, list[float], float]:
    """Give the mixture's gain in nats, the mcRBM's share of it for each seed, and its seconds."""
    X, held = (X - X.mean(axis=0)) / X.std(axis=0), np.arange(len(X)) % 4 == 0
    train, test = X[~held], X[held]
    mixtures = [GaussianMixture(k, random_state=0).fit(train) for k in range(1, 11)]
    gaussian = mixtures[0].score(test)
    gain = min(mixtures, key=lambda mixture: mixture.bic(train)).score(test) - gaussian
    start = time.perf_counter()
    models = [McRBM(random_state=seed).fit(train) for seed in range(n_seeds)]
    seconds = (time.perf_counter() - start) / n_seeds
    return gain, [(rbm.score(test) - gaussian) / gain for rbm in models], seconds


def main(argv: list[str] | None = None) -> None:
    """Print each table's mean share over the seeds, and the least."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(argv)
    for name in options.sets:
        gain, shares, seconds = measure(np.asarray(SETS[name](options.data), float), options.seeds)
        print(
            f"{name:12} share {np.mean(shares):.3f} (least {min(shares):.3f}) of {gain:.2f} nats  "
            f"{seconds:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
