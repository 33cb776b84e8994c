"""The league: the GPs on everyday tables, beside CatBoost and a negative binomial regression.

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
from sklearn.metrics import root_mean_squared_error

from benchmarks.gp_data import SMALL
from phimap import GPClassifier, GPRegressor, TableEncoder

_LEAST_PROBABILITY, _UNSTEADY = 1e-6, 1.03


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


def log_loss(y: pd.Series, probabilities: np.ndarray, classes: np.ndarray) -> float:
    """Give the log loss with probabilities cut, as is that of a class that training lacked."""
    own = (probabilities * (y.to_numpy()[:, None] == classes)).sum(axis=1)
    return -np.log(np.maximum(own, _LEAST_PROBABILITY)).mean()


def ours(kind: str, table: Table, seed: int) -> float:
    """Give phimap's RMSE, log loss or negative log probability."""
    X, X_test = table.encoded()
    if kind == "classes":
        gp = GPClassifier(random_state=seed).fit(X, table.y)
        return log_loss(table.y_test, gp.predict_proba(X_test), gp.classes_)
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
        return log_loss(table.y_test, model.predict_proba(X_test), model.classes_)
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


def compare(folder: Path, kind: str, n_repeats: int, runs_peer: bool) -> None:
    """Print each table's worst repeat over the peer's figure, and then the league's figures."""
    peer, ratios = negative_binomial if kind == "counts" else catboost, {}
    stored = folder / "everyday" / "catboost.csv"
    known = pd.read_csv(stored, index_col="table")["loss"] if stored.exists() else {}
    for name, table in tables(folder, kind):
        start = time.perf_counter()
        losses = np.array([ours(kind, table, seed) for seed in range(n_repeats)])
        middle, runs = time.perf_counter(), runs_peer or name not in known
        theirs = peer(kind, table) if runs else known[name]
        took = f" in {time.perf_counter() - middle:.1f} s" * runs
        ratios[name] = losses / theirs
        print(
            f"{name}: {losses.max():.5g} in {(middle - start) / n_repeats:.1f} s, "
            f"{peer.__name__} {theirs:.5g}{took}, ratio {ratios[name].max():.3f}, "
            f"best repeat {ratios[name].min():.3f}",
            flush=True,
        )
    repeats = pd.DataFrame(ratios)
    worst, n_unsteady = repeats.max(), (repeats.max() > _UNSTEADY * repeats.min()).sum()
    print(
        f"{kind}: geometric mean {gmean(worst):.3f}, median {worst.median():.3f}, worst "
        f"{worst.max():.3f} ({worst.idxmax()}), {n_unsteady} of {len(worst)} part by over 3%"
    )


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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--run-peer", action="store_true", help="even where its loss is stored")
    options = parser.parse_args(argv)
    for kind in options.kinds:
        if kind == "few":
            few_rows(options.data)
        else:
            compare(options.data, kind, options.seeds, options.run_peer)


if __name__ == "__main__":
    main()
