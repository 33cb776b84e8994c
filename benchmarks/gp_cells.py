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
from scipy.stats import norm

from benchmarks.gp_data import LARGE, TABLES, splits
from phimap import GPRegressor


def seconds(work: Callable[[], object]) -> float:
    """Give the processor time of a call, over all its threads."""
    start = time.process_time()
    work()
    return time.process_time() - start


def main(argv: list[str] | None = None) -> None:
    """Print each correction's error, and its microseconds a query."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=LARGE + TABLES, default=["kin40k"])
    parser.add_argument("--queries", type=int, default=1_000_000)
    options = parser.parse_args(argv)
    for name in options.sets:
        split, rng = next(splits(options.data, name)), np.random.default_rng(0)
        queries = np.average(rng.choice(split.X, (2, options.queries)), 0, [2, 1])
        for correction in "full", "cells":
            gp = GPRegressor(correction=correction, random_state=0)
            try:
                gp.fit(split.X[1:], split.y[1:])
            except ValueError as error:  # an older commit, under benchmarks.against
                print(error)
                continue
            gp.partial_fit(split.X[:1], split.y[:1])  # so that its next means solve the cells again
            counts = (len(queries), len(queries) // 4) if correction == "cells" else (10_000,) * 2
            means, deviations = (
                1e6 * seconds(partial(gp.predict, queries[:n], return_std)) / len(queries[:n])
                for n, return_std in zip(counts, (False, True), strict=True)
            )
            mean, std = gp.predict(split.X_test, return_std=True)
            print(
                f"{name} {correction}: {means:.1f} µs a mean, {deviations:.1f} with a deviation; "
                f"RMSE {np.sqrt(np.mean((mean - split.y_test) ** 2)):.4f}, "
                f"NLL {-norm.logpdf(split.y_test, mean, std).mean():.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
