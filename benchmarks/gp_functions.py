"""Maps drawn by `sample_functions`, beside the joint draw of `sample_y` on its largest grid.

python -m benchmarks.gp_functions

The rows are scattered over a square, with a smooth target and a noise of 0.1. Spread is the maps'
deviation at a point over that of `predict`. Times are the processor's.
"""

import argparse
import time

import numpy as np

from benchmarks.gp_regression import isolated, peak_gigabytes
from phimap import GPRegressor


def run(method: str, n_rows: int, side: int, n_samples: int) -> str:
    """Draw the maps on a square grid, and describe them."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n_rows, 2))
    y = np.sin(2 * X[:, 0]) * np.cos(3 * X[:, 1]) + 0.1 * rng.normal(size=n_rows)
    gp = GPRegressor(random_state=0).fit(X, y)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, side)] * 2), axis=-1).reshape(-1, 2)
    start = time.process_time()
    if method == "sample_y":
        maps = gp.sample_y(grid, n_samples, random_state=0)
    else:
        maps = gp.sample_functions(n_samples, random_state=0)(grid)
    cost = f"{time.process_time() - start:.1f} s, {peak_gigabytes():.2f} GB"
    spread = maps[::7].std(axis=1) / gp.predict(grid[::7], True, include_noise=False)[1]
    low, middle, high = np.percentile(spread, [5, 50, 95])
    return f"{method}, {side} × {side}: {cost}, spread {middle:.3f} ({low:.2f} to {high:.2f})"


def main(argv: list[str] | None = None) -> None:
    """Print a line for each method, from its own process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--sides", type=int, nargs=2, default=[300, 100])
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args(argv)
    for method, side in zip(("sample_functions", "sample_y"), options.sides, strict=True):
        print(isolated(run, method, options.rows, side, options.samples), flush=True)


if __name__ == "__main__":
    main()
