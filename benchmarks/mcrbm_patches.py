"""The density of 8×8 patches of BSDS300, beside a Gaussian and a mixture of ten.

python -m benchmarks.mcrbm_patches --data DIR --methods phimap mixture --figure filters.png
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.image import imsave
from PIL import Image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture

from phimap import McRBM
from phimap.cli.demo.patches import SIDE, dequantised, filter_pictures, mosaic

METHODS = {"phimap": None, "gaussian": 1, "mixture": 10}


def patches(folder: Path, count: int, seed: int) -> np.ndarray:
    """Draw the same number of patches from each photograph, and shuffle them."""
    paths, rng = sorted(folder.glob("*.jpg")), np.random.default_rng(seed)
    drawn = []
    for path in paths:
        with Image.open(path) as image:
            grey = np.asarray(image.convert("L"))
        share, state = count // len(paths), rng.integers(2**31)
        drawn.append(extract_patches_2d(grey, (SIDE, SIDE), max_patches=share, random_state=state))
    return dequantised(rng.permutation(np.concatenate(drawn)), rng)


def main(argv: list[str] | None = None) -> None:
    """Print each method's mean test log density, and its training time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--patches", type=int, default=300_000)
    parser.add_argument("--test-patches", type=int, default=60_000)
    parser.add_argument("--factors", type=int, help="by default, the model's own choice")
    parser.add_argument("--mean-units", type=int, help="by default, the model's own choice")
    parser.add_argument("--epochs", type=int, help="by default, the model's own choice")
    parser.add_argument("--steps", type=int, default=10_000, help="temperatures for log Z")
    parser.add_argument("--figure", type=Path, help="where to draw the covariance filters")
    options = parser.parse_args(argv)
    train = patches(options.data / "bsds" / "train", options.patches, seed=0)
    test = patches(options.data / "bsds" / "test", options.test_patches, seed=1)
    for method in options.methods:
        if method == "phimap":
            given = options.factors, options.mean_units, options.epochs
            F, M, n_epochs = ("auto" if count is None else count for count in given)
            model = McRBM(F, n_mean_units=M, max_iter=n_epochs)
        else:
            # The default ridge of 1e-6 is as large as the variance of the dequantising noise.
            model = GaussianMixture(METHODS[method], reg_covar=1e-9)
        start = time.perf_counter()
        model.set_params(random_state=0).fit(train)
        line = f"{method:9} trained in {time.perf_counter() - start:.0f} s"
        if method == "phimap":
            estimate, error, reverse = model.log_partition(n_steps=options.steps)
            line += f"  log Z {estimate:.2f} ± {error:.2f}, reverse {reverse:.2f}"
            line += f"  {model.n_iter_} epochs  {model.parameters_}"
            if options.figure:
                pixels = model.preprocess(np.eye(SIDE**2 - 1)) - model.preprocess(0 * train[:1])
                pictures = mosaic(filter_pictures(model.parameters_.C, pixels), 14)
                imsave(options.figure, np.kron(pictures, np.ones((6, 6))), -1, 1, "gray")
        print(f"{model.score(test):.2f} nats  {line}", flush=True)


if __name__ == "__main__":
    main()
