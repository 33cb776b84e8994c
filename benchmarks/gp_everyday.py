"""The GPs on everyday tables, beside CatBoost and statsmodels' negative binomial regression.

python -m benchmarks.gp_everyday --data DIR --kinds regression classes counts few
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.stats import gmean, nbinom
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.gp_data import SMALL
from phimap import GPClassifier, GPRegressor, TableEncoder


class Table(NamedTuple):
    """Training and test rows, as frames."""

    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def encoded(self) -> tuple[np.ndarray, np.ndarray]:
        """Give both sides' columns as numbers."""
        encoder = TableEncoder()
        return encoder.fit_transform(self.X, self.y), encoder.transform(self.X_test)


def tables(folder: Path, kind: str) -> Iterator[tuple[str, Table]]:
    """Yield each table of a kind, with every fourth row for the test."""
    for path in sorted((folder / "everyday" / kind).glob("*.csv.gz")):
        table = pd.read_csv(path)
        X, y, test = table.iloc[:, :-1], table.iloc[:, -1], np.arange(len(table)) % 4 == 0
        yield path.name.removesuffix(".csv.gz"), Table(X[~test], y[~test], X[test], y[test])


def ours(kind: str, table: Table, seed: int) -> float:
    """Give phimap's RMSE, log loss or negative log probability."""
    X, X_test = table.encoded()
    if kind == "classes":
        gp = GPClassifier(random_state=seed).fit(X, table.y)
        return log_loss(table.y_test, gp.predict_proba(X_test), labels=gp.classes_)
    if kind == "counts":
        gp = GPRegressor(likelihood="counts", random_state=seed).fit(X, table.y)
        return -gp.log_density(X_test, table.y_test).mean()
    gp = GPRegressor(random_state=seed).fit(X, table.y)
    return root_mean_squared_error(table.y_test, gp.predict(X_test))


def catboost(kind: str, table: Table) -> float:
    """Give CatBoost's figure, with its defaults and told which columns are text."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = [name for name in table.X if not pd.api.types.is_numeric_dtype(table.X[name])]
    X, X_test = (each.fillna(dict.fromkeys(text, "")) for each in (table.X, table.X_test))
    arguments = {"cat_features": text, "verbose": False, "allow_writing_files": False}
    if kind == "classes":
        model = CatBoostClassifier(**arguments).fit(X, table.y)
        return log_loss(table.y_test, model.predict_proba(X_test), labels=model.classes_)
    model = CatBoostRegressor(**arguments).fit(X, table.y)
    return root_mean_squared_error(table.y_test, model.predict(X_test))


def negative_binomial(kind: str, table: Table) -> float:
    """Give statsmodels' negative log probability, on the same encoded columns."""
    from statsmodels.discrete.discrete_model import NegativeBinomial

    X, X_test = (np.column_stack([np.ones(len(each)), each]) for each in table.encoded())
    _, triangle, order = qr(X, mode="economic", pivoting=True)
    independent = order[np.abs(triangle.diagonal()) > 1e-9 * abs(triangle[0, 0])]
    model = NegativeBinomial(table.y.to_numpy(), X[:, independent]).fit(maxiter=1000, disp=False)
    mean, dispersion = model.predict(X_test[:, independent]), model.params[-1]
    return -nbinom.logpmf(table.y_test, 1 / dispersion, 1 / (1 + dispersion * mean)).mean()


def compare(folder: Path, kind: str, n_seeds: int) -> None:
    """Print each table's figure at phimap's worst seed, and its ratio to the peer's."""
    peer, ratios = negative_binomial if kind == "counts" else catboost, []
    for name, table in tables(folder, kind):
        start = time.perf_counter()
        worst = max(ours(kind, table, seed) for seed in range(n_seeds))
        middle = time.perf_counter()
        theirs = peer(kind, table)
        seconds = (middle - start) / n_seeds, time.perf_counter() - middle
        ratios.append(worst / theirs)
        print(
            f"{name}: {worst:.5g} in {seconds[0]:.1f} s, {peer.__name__} {theirs:.5g} in "
            f"{seconds[1]:.1f} s, ratio {ratios[-1]:.3f}",
            flush=True,
        )
    print(f"{kind}: geometric mean {gmean(ratios):.3f}")


def few_rows(folder: Path, sizes: tuple[int, ...] = (10, 20, 40, 80)) -> None:
    """Print the coverage, RMSE and time of fits to a few random rows, over ten seeds."""
    paths = [folder / "regression" / name / "data.csv.gz" for name in SMALL]
    sets = [np.loadtxt(path, delimiter=",") for path in paths]
    for n in sizes:
        runs = [[_few(data, n, seed) for seed in range(10)] for data in sets]
        covered, error, seconds = np.mean(runs, axis=1).T
        print(
            f"{n} rows: covers {covered.mean():.3f} {covered.round(2)}, RMSE over the target's "
            f"deviation {error.mean():.3f} {error.round(3)}, {seconds.mean():.3f} s a fit",
            flush=True,
        )


def _few(data: np.ndarray, n: int, seed: int) -> tuple[float, float, float]:
    seen, rest = np.split(np.random.default_rng(seed).permutation(data), [n])
    start = time.perf_counter()
    gp = GPRegressor(random_state=seed).fit(seen[:, :-1], seen[:, -1])
    seconds, Q, y = time.perf_counter() - start, rest[:, :-1], rest[:, -1]
    low, high = gp.predict_interval(Q)
    error = root_mean_squared_error(y, gp.predict(Q)) / data[:, -1].std()
    return np.mean((low <= y) & (y <= high)), error, seconds


def main(argv: list[str] | None = None) -> None:
    """Run the protocols that are asked for."""
    kinds = ["regression", "classes", "counts", "few"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(argv)
    for kind in options.kinds:
        if kind == "few":
            few_rows(options.data)
        else:
            compare(options.data, kind, options.seeds)


if __name__ == "__main__":
    main()
