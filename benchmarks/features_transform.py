"""NystroemFeatures.transform beside scikit-learn's Nystroem: time and kernel error.

python -m benchmarks.features_transform
"""

import argparse
import timeit
from functools import partial

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from phimap import NystroemFeatures


def main(argv: list[str] | None = None) -> None:
    """Print a line for each precision."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--components", type=int, default=1000)
    options = parser.parse_args(argv)
    train, test = np.random.default_rng(0).normal(size=(2, options.rows, options.columns))
    scale = np.sqrt(options.columns / 2)  # scikit-learn's default gamma, 1 / columns
    truth = rbf_kernel(test[:2000])
    shared = {"n_components": options.components, "random_state": 0}

    for dtype in (np.float64, np.float32):
        transforms, errors = [], []
        for features in (NystroemFeatures(length_scale=scale, **shared), Nystroem(**shared)):
            transform = partial(features.fit(train.astype(dtype)).transform, test.astype(dtype))
            F = np.float64(transform()[:2000])
            errors.append(np.linalg.norm(truth - F @ F.T) / np.linalg.norm(truth))
            transforms.append(transform)
        # In turns, so that a machine's changes of pace fall on both.
        rounds = [[timeit.timeit(each, number=1) for each in transforms] for _ in range(9)]
        seconds = np.median(rounds, axis=0)
        print(
            f"{dtype.__name__}: phimap {seconds[0]:.3f} s, kernel error {errors[0]:.4f}; "
            f"scikit-learn {seconds[1]:.3f} s, kernel error {errors[1]:.4f}; "
            f"{seconds[1] / seconds[0]:.2f} times phimap's time"
        )


if __name__ == "__main__":
    main()
