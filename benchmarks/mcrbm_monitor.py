"""Monitoring and filling gaps, beside PCA, Mahalanobis' distance and a Gaussian mixture.

python -m benchmarks.mcrbm_monitor --data DIR
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

from benchmarks.jobs import run_jobs
from phimap import McRBM, Monitor

Score = Callable[[np.ndarray], np.ndarray]
METHODS = "phimap", "T2", "SPE", "lagged", "mixture"


def peer(method: str, X: np.ndarray) -> Score:
    """Fit one to standardised rows. Its score is high for an unusual row."""
    standard = StandardScaler().fit(X).transform
    if method == "lagged":

        def joined(rows: np.ndarray) -> np.ndarray:
            return np.c_[standard(rows), standard(np.r_[rows[:1], rows[:-1]])]

        gaussian = EmpiricalCovariance().fit(joined(X))
        return lambda Q: gaussian.mahalanobis(joined(Q))
    if method == "mixture":
        each = [GaussianMixture(k, random_state=0).fit(standard(X)) for k in range(1, 9)]
        best = min(each, key=lambda fitted: fitted.bic(standard(X)))
        return lambda Q: -best.score_samples(standard(Q))
    pca = PCA(0.9, whiten=True).fit(standard(X))
    if method == "T2":
        return lambda Q: (pca.transform(standard(Q)) ** 2).sum(axis=1)
    return lambda Q: ((standard(Q) - pca.inverse_transform(pca.transform(standard(Q)))) ** 2).sum(1)


def detector(method: str, X: np.ndarray) -> Score:
    """Give a score that is above 0 for an alarm. A peer's limit comes from five folds too."""
    if method == "phimap":
        monitor = Monitor().fit(X)
        return lambda Q: -monitor.decision_function(Q)
    folds, score = np.array_split(np.arange(len(X)), 5), peer(method, X)
    held = [peer(method, np.delete(X, fold, axis=0))(X[fold]) for fold in folds]
    return lambda Q: score(Q) - np.quantile(np.concatenate(held), 0.99)


def _runs(folder: Path) -> dict[str, pd.DataFrame]:
    table = pd.read_csv(folder / "process" / "tep.csv.gz")
    return {run: own.iloc[:, 3:] for run, own in table.groupby("run")}


def tep(folder: Path) -> None:
    """The Tennessee Eastman plant: false alarms, faults found, and the columns blamed."""
    frames = _runs(folder)
    runs, names = {run: own.to_numpy() for run, own in frames.items()}, frames["d00"].columns
    for method in METHODS:
        start, score = time.perf_counter(), detector(method, runs["d00"])
        seconds, false = time.perf_counter() - start, np.mean(score(runs["d00_te"]) > 0)
        found = np.mean([score(X)[160:] > 0 for run, X in runs.items() if run[:3] != "d00"])
        print(f"tep, {method}: {false:.1%} false alarms, {found:.1%} found, {seconds:.1f} s")
    monitor = Monitor().fit(runs["d00"])
    for fault in 4, 6, 7, 14:
        first = pd.Series(names[monitor.blame(runs[f"d{fault:02}_te"])[160:].argmax(axis=1)])
        shares = (own.value_counts(normalize=True).head(2).round(2) for own in (first[:100], first))
        print(f"fault {fault}, in its first 100 rows and in all:", *map(pd.Series.to_dict, shares))


def skab(folder: Path) -> None:
    """Twelve runs of a pump: the mean ROC AUC after each one's first 400 rows."""
    table = pd.read_csv(folder / "process" / "skab.csv.gz")
    runs = [(own.iloc[:, 2:10].to_numpy(), own.anomaly) for _, own in table.groupby("run")]
    for method in METHODS:
        each = [roc_auc_score(y[400:], detector(method, X[:400])(X[400:])) for X, y in runs]
        print(f"skab, {method}: {np.mean(each):.3f}", flush=True)


def thin_modes(rng: np.random.Generator, n_rows: int = 4000) -> tuple[np.ndarray, ...]:
    """Give training rows, normal ones, ones with 1.5 added to a column, and those columns."""
    centres, factors = 4 * rng.normal(size=(4, 8)), rng.normal(size=(4, 3, 8))
    modes, columns = rng.integers(4, size=3 * n_rows), rng.integers(8, size=n_rows)
    X = centres[modes] + np.einsum("ni,nij->nj", rng.normal(size=(len(modes), 3)), factors[modes])
    X, normal, faulty = np.split(X + 0.2 * rng.normal(size=X.shape), 3)
    return X, normal, faulty + 1.5 * np.eye(8)[columns], columns


def modes(folder: Path) -> None:
    """Four thin modes in eight columns, in five draws: the share found at 1% of false alarms."""
    draws = [thin_modes(np.random.default_rng(seed)) for seed in range(5)]
    for method in METHODS:
        found, right = [], []
        for X, normal, faulty, columns in draws:
            if method == "phimap":
                monitor = Monitor().fit(X)
                right.append(np.mean(monitor.blame(faulty).argmax(axis=1) == columns))
                usual, odd = -monitor.score_samples(normal), -monitor.score_samples(faulty)
            else:
                usual, odd = map(peer(method, X), (normal, faulty))
            found.append(np.mean(odd > np.quantile(usual, 0.99)))
        blamed = f", rightly blamed {np.round(right, 3)}" * bool(right)
        print(f"modes, {method}: found {np.round(found, 3)}{blamed}", flush=True)


def gaps(folder: Path) -> None:
    """Blank a fifth of the cells, and give the RMSE of the filled ones in their deviations."""
    path, runs = folder / "tables" / "AirQualityUCI.csv", _runs(folder)
    air = pd.read_csv(path, sep=";", decimal=",", na_values=-200).iloc[:, 2:15].dropna()
    for name, table in ("air", air), ("tep", pd.concat([runs["d00"], runs["d00_te"]])):
        X = table.to_numpy(float)
        gappy = np.where(blank := np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
        for model in McRBM(random_state=0), IterativeImputer(random_state=0):
            start, is_ours = time.perf_counter(), isinstance(model.fit(gappy), McRBM)
            filled = model.impute(gappy, mean=True) if is_ours else model.transform(gappy)
            error = np.sqrt(np.mean(((filled - X) / X.std(axis=0))[blank] ** 2))
            seconds = time.perf_counter() - start
            print(f"gaps in {name}, {type(model).__name__}: {error:.3f}, {seconds:.1f} s")


def main(argv: list[str] | None = None) -> None:
    """Run the jobs that are asked for."""
    run_jobs([tep, skab, modes, gaps], __doc__, argv)


if __name__ == "__main__":
    main()
