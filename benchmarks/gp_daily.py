"""Forecasts of daily and hourly series, over the seasonal naive's error and beside Chronos-2's.

python -m benchmarks.against 4c6dfe6 -- gp_daily --data DIR

Each series is forecast from four origins. The MAE of the median and the 80% interval's score are
divided by the naive forecast's absolute error.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

from phimap import GPRegressor

_LEVEL, _ORIGINS = 0.8, 4


def naive(y: np.ndarray, ahead: int, season: int) -> np.ndarray:
    """Repeat the last value that was seen at the same time of the season."""
    last = pd.Series(y).groupby((np.arange(len(y)) - len(y)) % season).last()
    return last.to_numpy()[np.arange(ahead) % season]


def scores(table: pd.DataFrame, ahead: int, season: int, **arguments: object) -> dict[str, float]:
    """Give one series' figures."""
    X, y, n = table.drop(columns="y"), table["y"].to_numpy(float), len(table)
    others = X.columns.drop("time")
    X[others] = X[others].astype(float).interpolate(limit_direction="both")
    sums, seconds = np.zeros(5), 0.0
    for origin in n - ahead - max(ahead, n // 20) * np.arange(_ORIGINS):
        seen, asked = np.flatnonzero(~np.isnan(y[:origin])), X[origin : origin + ahead]
        start = time.perf_counter()
        gp = GPRegressor(time="time", **arguments).fit(X.iloc[seen], y[seen])
        low, high = gp.predict_interval(asked, _LEVEL)
        seconds += time.perf_counter() - start
        median, truth = gp.predict_interval(asked, 1e-9)[0], y[origin : origin + ahead]
        missed = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
        errors = np.abs(truth - [median, naive(y[:origin], ahead, season)])
        each = [*errors, high - low + 2 / (1 - _LEVEL) * missed, missed == 0, truth == truth]
        sums += np.array(each)[:, ~np.isnan(truth)].sum(axis=1)
    found = sums[0] / sums[1], sums[2] / sums[1], sums[3] / sums[4], seconds / _ORIGINS
    return dict(zip(("mae", "interval", "cover", "seconds"), found, strict=True))


def main(argv: list[str] | None = None) -> None:
    """Print each series' figures, and their geometric means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder, found = parser.parse_args(argv).data / "daily", {}
    for name, row in pd.read_csv(folder / "index.csv", index_col="name").iterrows():
        table = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=["time"])
        if not found:  # the first fit loads the compiled code
            scores(table, row["horizon"], row["season"])
        found[name] = scores(table, row["horizon"], row["season"])
    peer = pd.read_csv(folder / "peers.csv", index_col="name").filter(like="chronos")
    both = pd.DataFrame(found).T.join(peer)
    means = {k: own.mean() if "cover" in k else gmean(own) for k, own in both.items()}
    print(pd.concat([both, pd.DataFrame(means, ["mean"])]).round(3).to_string())


if __name__ == "__main__":
    main()
