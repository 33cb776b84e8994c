"""Sleep stages from states that were found without them, beside a mixture and k-means.

python -m benchmarks.mcrbm_sleep --data DIR --methods phimap mixture --seeds 5
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import f1_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from phimap import LatentStates, MarkovStates, McRBM

BLOCK = 900
REM = 3
METHODS = ("phimap", "patterns", "phimap-2010", "mixture", "k-means")


def codes(method: str, X: np.ndarray, train: np.ndarray, seed: int, options) -> np.ndarray:
    """Fit on the training rows, and give every row's code; a cluster's code is one-hot."""
    if method in ("phimap", "patterns"):
        rbm = McRBM(max_iter=options.epochs or "auto", random_state=seed)
        rbm.set_params(n_mean_units=7 if method == "patterns" else "auto")
        return rbm.fit(X[train]).transform(X)
    if method == "phimap-2010":
        rbm = McRBM.from_config(
            options.data / "sleep" / "input_configuration",
            preprocessing={"scaleFlag": True, "scaling": "single"},
            max_iter=options.epochs or 200,
            random_state=seed,
        )
        return rbm.fit(X[train]).transform(X)
    kind = GaussianMixture if method == "mixture" else KMeans
    # Both get the whitened directions that the mcRBM works on.
    whitening = StandardScaler(), PCA(1 - 1e-6, whiten=True, svd_solver="full")
    model = make_pipeline(*whitening, kind(options.clusters, random_state=seed))
    return np.eye(options.clusters)[model.fit(X[train].astype(float)).predict(X.astype(float))]


def measure(method: str, X: np.ndarray, stages: np.ndarray, seed: int, options) -> list[float]:
    """Give the held-out accuracy and REM's F1, the states, their information, and seconds."""
    epochs = np.arange(len(X))
    train = epochs // BLOCK % 5 != 4
    start = time.perf_counter()
    found = codes(method, X, train, seed, options)
    if method == "phimap":
        states = MarkovStates(random_state=seed)
        states.fit(found[train], stages[train], time=epochs[train])
        scored = states.state_labels_[states.predict(found[~train], time=epochs[~train])]
    else:
        states = LatentStates().fit(found[train], stages[train])
        scored = states.state_labels_[states.predict(found[~train])]
    seconds = time.perf_counter() - start
    scores = np.mean(scored == stages[~train]), f1_score(stages[~train] == REM, scored == REM)
    return [*scores, states.n_states_, states.normalized_mutual_information_, seconds]


def main(argv: list[str] | None = None) -> None:
    """Print each method's means over the seeds, and its range."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--clusters", type=int, default=10)
    parser.add_argument("--epochs", type=int, help="cut training short")
    options = parser.parse_args(argv)
    with np.load(options.data / "sleep" / "sampleData.npz") as file:
        X, stages = file["d"], file["epochsLinked"][:, 2]
    for method in options.methods:
        runs = [measure(method, X, stages, seed, options) for seed in range(options.seeds)]
        accuracy, rem, states, information, seconds = np.transpose(runs)
        print(
            f"{method:12} accuracy {accuracy.mean():.4f} ({accuracy.min():.3f} to "
            f"{accuracy.max():.3f})  states {states.min():.0f} to {states.max():.0f}  information "
            f"{information.mean():.3f}  "
            f"REM's F1 {rem.mean():.3f} (least {rem.min():.3f})  {np.median(seconds):.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
