"""How GPRegressor's time and memory grow with the rows, on Friedman's first function.

python -m benchmarks.gp_scaling
"""

import argparse

import numpy as np
from sklearn.datasets import make_friedman1

from benchmarks.gp_data import Split
from benchmarks.gp_regression import isolated, measure, peak_gigabytes, summary, warm_up


def friedman(n_rows: int) -> Split:
    """Give so many rows of 8 columns to fit, and a tenth as many to predict."""
    X, y = make_friedman1(n_rows + n_rows // 10, 8, noise=0.5, random_state=0)
    return Split.of(X, y, np.arange(len(y)) >= n_rows)


def run(n_rows: int) -> dict[str, float]:
    """Time and score so many rows."""
    split = friedman(n_rows)
    warm_up("phimap", split)
    return measure("phimap", split, 0, {}) | {"GB": peak_gigabytes()}


def main(argv: list[str] | None = None) -> None:
    """Print a line for each size, with its cost as a multiple of the first's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    first = None
    for n_rows in parser.parse_args(argv).rows:
        result = isolated(run, n_rows)
        first = first or result
        time, memory = (result[key] / first[key] for key in ("seconds", "GB"))
        print(f"{n_rows:,} rows: {summary([result])}; time × {time:.1f}, memory × {memory:.1f}")


if __name__ == "__main__":
    main()
