"""A fit on two Dask workers, with and without the loss of one, beside the local fit.

python -m benchmarks.scale_cluster --rows 1000000
"""

import argparse
import os
import signal
import threading
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import make_friedman1

from phimap import GPRegressor


def main(argv: list[str] | None = None) -> None:
    """Print each fit's test error and time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    n = parser.parse_args(argv).rows
    X, y = make_friedman1(n + 5000, 8, noise=0.5, random_state=0)
    GPRegressor().fit(X[: min(n, 3100)], y[: min(n, 3100)])

    def measure(name: str, rows: object, targets: object) -> tuple[np.ndarray, float]:
        start = time.perf_counter()
        gp = GPRegressor(random_state=0).fit(rows, targets)
        seconds, mean = time.perf_counter() - start, gp.predict(X[n:])
        print(f"{name}: RMSE {np.sqrt(np.mean((mean - y[n:]) ** 2)):.5f}, {seconds:.1f} s")
        return mean, seconds

    measure("local", X[:n], y[:n])
    spread = da.from_array(X[:n], (100_000, 8)), da.from_array(y[:n], 100_000)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        whole, seconds = measure("two workers", *spread)
        victim = next(iter(client.run(os.getpid).values()))
        killer = threading.Timer(0.6 * seconds, os.kill, [victim, signal.SIGKILL])
        killer.start()
        after, _ = measure("one killed", *spread)
        killer.join()
    print(f"largest change by the kill: {np.abs(after - whole).max():.1e}")


if __name__ == "__main__":
    main()
