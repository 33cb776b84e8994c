"""The time of a fit by its rows and its kind of target, and of a few means by cells.

python -m benchmarks.against 4c6dfe6 -- gp_speed --data DIR

A time is that of the fit and of 1,000 predictions with their deviations or probabilities.
The classes are the target's two halves. The counts are Poisson, with the target in the logarithm of
their rate. Each loss is that of the test rows: the RMSE, or the negative log probability.
"""

import argparse
import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.gp_data import LARGE, TABLES, Split, splits
from phimap import GPClassifier, GPRegressor

ROWS = {"plain": (300, 2500, 40_000), "classes": (2500, 40_000)}
ROWS |= {"counts": ROWS["classes"], "cells": (40_000,)}


def problem(split: Split, kind: str, n_rows: int, seed: int) -> Split:
    """Give so many random training rows and all the test rows, with a kind of target."""
    rng, targets = np.random.default_rng(seed), (split.y, split.y_test)
    if kind == "classes":
        targets = (each > np.median(split.y) for each in targets)
    elif kind == "counts":
        targets = (rng.poisson(np.exp(1 + each / 2)) for each in targets)
    (y, y_test), some = targets, rng.permutation(len(split.y))[:n_rows]
    return replace(split, X=split.X[some], y=y[some], y_test=y_test)


def fit(split: Split, kind: str, seed: int) -> GPClassifier | GPRegressor:
    """Fit with default arguments, but for the one that the kind needs."""
    if kind == "classes":
        return GPClassifier(random_state=seed).fit(split.X, split.y)
    arguments = {"counts": {"likelihood": "auto"}, "cells": {"correction": "cells"}}.get(kind, {})
    return GPRegressor(random_state=seed, **arguments).fit(split.X, split.y)


def measure(split: Split, kind: str, seed: int) -> tuple[float, float]:
    """Give the GP's seconds and its loss."""
    start = time.perf_counter()
    gp = fit(split, kind, seed)
    asked = split.X_test[:1000]
    gp.predict_proba(asked) if kind == "classes" else gp.predict(asked, return_std=True)
    seconds = time.perf_counter() - start
    if kind == "classes":
        return seconds, log_loss(split.y_test, gp.predict_proba(split.X_test))
    if kind == "counts":
        return seconds, -gp.log_density(split.X_test, split.y_test).mean()
    return seconds, root_mean_squared_error(split.y_test, gp.predict(split.X_test))


def boosting(split: Split, kind: str) -> float:
    """Give the seconds of scikit-learn's default boosting."""
    model = HistGradientBoostingRegressor(loss="poisson" if kind == "counts" else "squared_error")
    model, start = (
        HistGradientBoostingClassifier() if kind == "classes" else model,
        time.perf_counter(),
    )
    model.fit(split.X, split.y).predict(split.X_test[:1000])
    return time.perf_counter() - start


def few_means(split: Split) -> str:
    """Time calls that each ask for a hundred means, or for one."""
    gp, times = fit(split, "cells", 0), []
    for size in 100, 1:
        batches = np.random.default_rng(0).choice(split.X_test, (50, size))
        each = timeit.repeat(lambda all=batches: [*map(gp.predict, all)], number=1, repeat=7)
        times.append(f"{size} in {1e3 * np.median(each) / len(batches):.3f} ms")
    return ", ".join(times)


def main(argv: list[str] | None = None) -> None:
    """Print a line for each set, kind and size, with the median time and the mean loss."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=LARGE + TABLES, default=["protein"])
    parser.add_argument("--kinds", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rows", nargs="+", type=int, help="in place of each kind's own")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(argv)
    for name in options.sets:
        split = next(splits(options.data, name))
        for kind, n in ((k, n) for k in options.kinds for n in options.rows or ROWS[k]):
            if kind == "cells":
                line = few_means(problem(split, kind, n, 0))
            else:  # the first fit loads the compiled code
                seeds = 0, *range(options.seeds)
                runs = [measure(problem(split, kind, n, seed), kind, seed) for seed in seeds][1:]
                seconds, losses = np.transpose(runs)
                peer = np.median([boosting(problem(split, kind, n, s), kind) for s in seeds[1:]])
                line = f"{np.median(seconds):.3f} s, loss {losses.mean():.4f}"
                line += f"; boosting {peer:.3f} s"
            print(f"{name} {kind}, {min(n, len(split.y))} rows: {line}", flush=True)


if __name__ == "__main__":
    main()
