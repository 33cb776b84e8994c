"""Many predictions by cells, their solves included, beside the full correction's.

python -m benchmarks.gp_cells --data DIR --sets kin40k

A query is a training row, moved a third of the way to another. Where the time is in step with the
queries, fewer are timed: 10,000 for the full correction, and a quarter for the cells' deviations,
which factorise again for each batch of about that size. Times are the processor's.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.gp_data import LARGE, TABLES, splits
from phimap import GPRegressor


def seconds(work: Callable[[], object]) -> float:
    """Give the processor time of a call, over all its threads."""
    start = time.process_time()
    work()
    return time.process_time() - start


def main(argv: list[str] | None = None) -> None:
    """Print each correction's error, and its microseconds a query with their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=LARGE + TABLES, default=["kin40k"])
    parser.add_argument("--queries", type=int, default=1_000_000)
    options = parser.parse_args(argv)
    for name in options.sets:
        split, rng = next(splits(options.data, name)), np.random.default_rng(0)
        queries = np.average(rng.choice(split.X, (2, options.queries)), 0, [2, 1])
        full = GPRegressor(random_state=0).fit(split.X, split.y)
        cells = GPRegressor(correction="cells", random_state=0).fit(split.X[1:], split.y[1:])
        cells.partial_fit(split.X[:1], split.y[:1])  # so that its next means solve the cells again
        for label, return_std in ("means", False), ("deviations", True):
            many = queries[: len(queries) // 4] if return_std else queries
            slow, fast = (
                1e6 * seconds(partial(gp.predict, rows, return_std)) / len(rows)
                for gp, rows in ((full, queries[:10_000]), (cells, many))
            )
            line = f"full {slow:.0f} µs, cells {fast:.1f} µs, {slow / fast:.1f} times as fast"
            print(f"{name} {label}: {line}", flush=True)
        for gp in (full, cells):
            error = np.sqrt(np.mean((gp.predict(split.X_test) - split.y_test) ** 2))
            nll = -gp.log_density(split.X_test, split.y_test).mean()
            print(f"{name} {gp.correction}: RMSE {error:.4f}, NLL {nll:.3f}", flush=True)


if __name__ == "__main__":
    main()
