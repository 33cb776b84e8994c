"""CIFAR-10 by one layer of mcRBM features and a linear classifier, beside untrained weights.

python -m benchmarks.mcrbm_cifar --data DIR --recipes 2010 adam untrained

DIR holds the folders train and test, with files named like 17_cat.png.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import linalg
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from phimap import McRBM, PatchFeatures

SIZE = {"n_factors": 1100, "pooling": "identity", "n_mean_units": 600, "n_components": 44}
RECIPES = {
    "2010": {"recipe": "2010", "learning_rate": 0.1, "l1_penalty": 0.001, "max_iter": 6},
    "adam": {"normalize": True, "learning_rate": 0.02, "max_iter": 8},
    "untrained": {"normalize": True, "max_iter": 0},
}


def read(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Give a folder's images and labels, in the order of their numbers."""
    paths = sorted(folder.glob("*.png"), key=lambda path: int(path.stem.split("_")[0]))
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return images, np.array([path.stem.split("_")[1] for path in paths])


def even_contrast(patches: np.ndarray) -> np.ndarray:
    """Remove each patch's brightness and contrast. The 10 keeps flat patches flat."""
    centred = patches - patches.mean(axis=1, keepdims=True)
    centred /= np.sqrt(np.einsum("ij,ij->i", centred, centred) / centred.shape[1] + 10)[:, None]
    return centred


def features(arguments: dict, n_patches: int) -> PatchFeatures:
    """Give the layer: 6×6 patches at every position, averaged over a 3×3 grid."""
    layer = make_pipeline(
        FunctionTransformer(even_contrast), McRBM(**SIZE, **arguments, random_state=0)
    )
    return PatchFeatures(
        layer, patch_size=6, stride=1, pool=3, max_patches=n_patches, random_state=0
    )


def take_roots(X: np.ndarray, X_test: np.ndarray) -> None:
    """Turn each mean into the root of the share of its unit's rarer state, in place.

    That evens out the variance of a rare event's frequency.
    """
    mostly_on = (X.mean(axis=0) > 0.5).astype(X.dtype)
    for table in X, X_test:
        table -= mostly_on
        np.sqrt(np.abs(table, out=table), out=table)


def classify(X: np.ndarray, labels: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    """Ridge regression on class indicators. The last tenth of the training rows picks its penalty.

    X and X_test are standardised in place.
    """
    mean, scale = X.mean(axis=0, dtype=float), X.std(axis=0) + 1e-3
    for table in X, X_test:
        table -= mean
        table /= scale
    classes, cut = np.unique(labels), len(X) * 9 // 10
    Y = (labels[:, None] == classes).astype(X.dtype)
    Y -= Y.mean(axis=0)

    def solve(gram: np.ndarray, rows: slice, penalty: float) -> np.ndarray:
        factor = linalg.cho_factor(gram + penalty * len(X) * np.eye(len(gram)), overwrite_a=True)
        return linalg.cho_solve(factor, X[rows].T @ Y[rows]).astype(X.dtype)

    def held_out(penalty: float) -> float:
        return np.mean(
            classes[(X[cut:] @ solve(gram, slice(cut), penalty)).argmax(1)] == labels[cut:]
        )

    gram = X[:cut].T @ X[:cut]
    penalty = max([0.003, 0.02, 0.15], key=held_out)
    return classes[(X_test @ solve(gram + X[cut:].T @ X[cut:], slice(None), penalty)).argmax(1)]


def main(argv: list[str] | None = None) -> None:
    """Print the test accuracy of each recipe."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--patches", type=int, default=200_000, help="to train the mcRBM on")
    options = parser.parse_args(argv)
    (images, labels), (test, truth) = read(options.data / "train"), read(options.data / "test")

    for name in options.recipes:
        start = time.perf_counter()
        layer = features(RECIPES[name], options.patches).fit(images)
        X, X_test = layer.transform(images), layer.transform(test)
        take_roots(X, X_test)
        accuracy = np.mean(classify(X, labels, X_test) == truth)
        seconds = time.perf_counter() - start
        print(
            f"{name:10} accuracy {accuracy:.4f}  {X.shape[1]} features  {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main()
