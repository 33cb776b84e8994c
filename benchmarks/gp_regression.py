"""Accuracy, time and memory of GPRegressor beside its peers.

python -m benchmarks.gp_regression --data DIR --sets kin40k --methods phimap sgpr --seeds 3
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.stats import norm

from benchmarks.gp_data import LARGE, SMALL, TABLES, Split, splits
from benchmarks.gp_methods import METHODS


def isolated(function: Callable, *arguments: object) -> object:
    """Call a function in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> float:
    """Give this process's peak resident memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(method: str, split: Split, seed: int, arguments: dict) -> dict[str, float]:
    """Time one fit and prediction, and score it."""
    start = time.perf_counter()
    predicted = METHODS[method](split, seed, **arguments)
    seconds = time.perf_counter() - start
    scores = {"RMSE": np.sqrt(np.mean((predicted.mean - split.y_test) ** 2))}
    if predicted.std is not None:
        low, high = predicted.interval(split.X_test)
        scores["NLL"] = -norm.logpdf(split.y_test, predicted.mean, predicted.std).mean()
        scores["coverage"] = np.mean((low <= split.y_test) & (split.y_test <= high))
    return scores | {"seconds": seconds}


def warm_up(method: str, split: Split) -> None:
    """Load the method's libraries and compiled code, on too few rows to help it otherwise."""
    n = 3100 if method == "phimap" else 50
    METHODS[method](Split(split.X[:n], split.y[:n], split.X_test[:5], split.y_test[:5]), 0)


def run_seeds(parts: list[Split], method: str, n_seeds: int, arguments: dict) -> list[dict]:
    """Give each seed's scores, averaged over the set's splits."""
    warm_up(method, parts[0])
    results = []
    for seed in range(n_seeds):
        runs = [measure(method, split, seed, arguments) for split in parts]
        means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        results.append(means | {"GB": peak_gigabytes()})
    return results


def summary(results: list[dict]) -> str:
    """Give each score's median over the seeds, with its range."""
    cells = []
    for key in results[0]:
        low, median, high = np.percentile([result[key] for result in results], [0, 50, 100])
        spread = f" ({low:.4g} to {high:.4g})" if len(results) > 1 else ""
        cells.append(f"{key} {median:.4g}{spread}")
    return ", ".join(cells)


def main(argv: list[str] | None = None) -> None:
    """Print a line for each set and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--sets", nargs="+", choices=(*LARGE, *TABLES, *SMALL, "flights"), default=LARGE + TABLES
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["phimap"])
    parser.add_argument("--seeds", type=int, default=5, help="for phimap; a peer runs once")
    parser.add_argument("--arguments", type=json.loads, default={}, help="for phimap, as JSON")
    parser.add_argument("--rows", type=int, help="train on only so many, and test on a quarter")
    options = parser.parse_args(argv)

    for name in options.sets:
        seconds, parts = {}, [split.thinned(options.rows) for split in splits(options.data, name)]
        for method in options.methods:
            seeds, arguments = (options.seeds, options.arguments) if method == "phimap" else (1, {})
            results = isolated(run_seeds, parts, method, seeds, arguments)
            seconds[method] = np.median([result["seconds"] for result in results])
            line = f"{name} {method}: {summary(results)}"
            if method != "phimap" and "phimap" in seconds:
                line += f", {seconds[method] / seconds['phimap']:.1f} times phimap's time"
            print(line, flush=True)


if __name__ == "__main__":
    main()
