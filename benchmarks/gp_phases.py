"""Where a default fit spends its time, and how near each phase comes to the rate of gemm.

python -m benchmarks.gp_phases --data DIR --sets kin40k

Only the leading terms of the matrix products and factorisations count as work. Kernel values,
neighbour search and Python count as time alone.
"""

import argparse
import time
import timeit
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.gp_data import LARGE, TABLES, splits
from benchmarks.gp_regression import warm_up
from phimap import GPRegressor
from phimap.gp import building, fitting, model
from phimap.gp.posteriors import local, local_solves, weights
from phimap.gp.tuning import objective


def _tuning_work(K, features, noise, Y) -> float:
    return len(K) ** 3 + 3 * len(K) ** 2 * features.shape[1]


def _evidence_work(basis, rows, engine, *, corrected) -> float:
    n, m = len(rows.z), basis.size
    block = n / np.ceil(n / weights.BLOCK)
    return n * (2 * m * m + 2 * block * m + block**2 / 3)


def _solves_work(basis, region, asked, factorise) -> float:
    (q, k), m = asked.members.shape, region.phi.shape[1]
    return q * (k * k * m + k**3 / 3 + m * m)


def _region_work(self, used, z, engine) -> float:
    return (len(used) + len(z)) * self.basis.size**2


class Profile:
    """Wraps functions to charge their time, or their work, to the phase that is running."""

    def __init__(self) -> None:
        self.seconds, self.work, self.phase = Counter(), [], None

    def timed(self, function: Callable, phase: str) -> Callable:
        """Make a function a phase, unless it runs inside one."""

        def wrapped(*arguments, **keywords):
            if self.phase:
                return function(*arguments, **keywords)
            self.phase, start = phase, time.perf_counter()
            result = function(*arguments, **keywords)
            self.seconds[phase] += time.perf_counter() - start
            self.phase = None
            return result

        return wrapped

    def counted(self, function: Callable, work: Callable) -> Callable:
        """Count a function's floating-point operations."""

        def wrapped(*arguments, **keywords):
            self.work.append((self.phase, work(*arguments, **keywords)))
            return function(*arguments, **keywords)

        return wrapped


_PHASES = [
    (fitting, "choose_settings", "tuning"),
    (building, "_build_features", "landmarks"),
    (model.Model, "summarise", "sums over blocks"),
    (building, "choose_sizes", "choice of sizes"),
    (local.LocalPosterior, "moments", "held-out rows"),
    (GPRegressor, "predict", "prediction"),
]
_WORK = [
    (objective, "solve", _tuning_work),
    (model, "gather_evidence", _evidence_work),
    (local_solves, "solve_fused", _solves_work),
    (local.LocalPosterior, "region", _region_work),
]


def main(argv: list[str] | None = None) -> None:
    """Print a line for each phase."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=LARGE + TABLES, default=["kin40k"])
    options = parser.parse_args(argv)
    a = np.ones((2000, 2000))
    peak = 2 * 2000**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=5))
    print(f"gemm in float64, all cores: {peak / 1e9:.0f} GFLOP/s")

    for name in options.sets:
        split, profile = next(splits(options.data, name)), Profile()
        warm_up("phimap", split)
        with ExitStack() as patches:
            for wrap, table in ((profile.timed, _PHASES), (profile.counted, _WORK)):
                for owner, attribute, detail in table:
                    wrapped = wrap(getattr(owner, attribute), detail)
                    patches.enter_context(patch.object(owner, attribute, wrapped))
            start = time.perf_counter()
            GPRegressor(random_state=0).fit(split.X, split.y).predict(split.X_test, return_std=True)
            profile.seconds["the rest"] = time.perf_counter() - start - profile.seconds.total()
        for phase, seconds in profile.seconds.items():
            rate = sum(work for where, work in profile.work if where == phase) / seconds
            share = f", {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of gemm" if rate else ""
            print(f"{name} {phase}: {seconds:.2f} s{share}")


if __name__ == "__main__":
    main()
