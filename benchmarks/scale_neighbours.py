"""What the bounded neighbour search costs, where it must stop early: many rows and many columns.

python -m benchmarks.scale_neighbours --rows 100000 500000 --columns 8 32

Every column matters equally, which is the worst case for a tree.
"""

import argparse
import time
from functools import partial
from unittest.mock import patch

import numpy as np

from phimap import GPRegressor
from phimap.compute import neighbours


def measure(n_rows: int, d: int, n_queries: int = 1000) -> str:
    """Predict with the bounded search and with the exact one, from one fit."""
    rng = np.random.default_rng(0)
    X, scale = rng.normal(size=(n_rows + n_queries, d)), np.sqrt(d) / 1.5
    waves, phases = rng.normal(size=(d, 64)) / scale, rng.uniform(0, 7, 64)
    y = np.cos(X @ waves + phases).sum(axis=1) / np.sqrt(32) + 0.1 * rng.normal(size=len(X))
    known = {"length_scale": scale, "signal_variance": 1, "noise_variance": 0.01}
    gp = GPRegressor("rbf", **known, n_neighbors=128, random_state=0).fit(X[:n_rows], y[:n_rows])
    gp.predict(X[:1])
    posterior, queries, cells = gp._model.fitted, X[n_rows:], []
    found = {}
    for name, most in {"bounded": neighbours.MOST_ROWS_SEARCHED, "exact": 2 * n_rows}.items():
        search = partial(neighbours.nearest, most_rows=most)
        start = time.perf_counter()
        found[name] = search(posterior.rows.indexes, gp._model.settings.inputs(queries), 128)
        each = (time.perf_counter() - start) / n_queries
        with patch.object(neighbours, "nearest", search):
            rmse = np.sqrt(np.mean((gp.predict(queries) - y[n_rows:]) ** 2))
        cells.append(f"{name} {1000 * each:.2f} ms a query, RMSE {rmse:.4f}")
    recall = np.mean([np.isin(*pair) for pair in zip(*found.values(), strict=True)])
    return f"{n_rows:,} rows, {d} columns: {'; '.join(cells)}; recall {recall:.3f}"


def main(argv: list[str] | None = None) -> None:
    """Print a line for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 500_000])
    parser.add_argument("--columns", type=int, nargs="+", default=[8, 32])
    options = parser.parse_args(argv)
    for d in options.columns:
        for n_rows in options.rows:
            print(measure(n_rows, d), flush=True)


if __name__ == "__main__":
    main()
