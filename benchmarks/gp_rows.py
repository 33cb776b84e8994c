"""Groups, many series, censored targets and known errors, each beside a specialist's model."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from phimap import GPRegressor, TableEncoder, fit_table

SEEDS = range(5)
# statsforecast needs an older pandas, so it runs under a Python of its own.
AUTOETS = """
import sys, pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS
if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1], parse_dates=["ds"])
    peer = StatsForecast([AutoETS(season_length=12)], "MS", n_jobs=-1)
    peer.forecast(12, table, level=[95]).to_csv(sys.argv[2])
"""


def _scored(said: pd.DataFrame, target: str) -> tuple[float, float]:
    y = said[target]
    rmse = np.sqrt(np.mean((said[f"{target}_predicted"] - y) ** 2))
    return rmse, y.between(said[f"{target}_low"], said[f"{target}_high"]).mean()


def groups(data: Path, _: argparse.Namespace) -> None:
    """Predict later rows of known groups, and whole new ones, beside statsmodels' MixedLM."""
    for name, along in ("sleepstudy", "Days"), ("pbcseq", "years"), ("Exam", None):
        table = pd.read_csv(data / "groups" / f"{name}.csv.gz")
        key, *inputs, target = table
        each, new = table.groupby(key), pd.factorize(table[key])[0] % 4 == 0
        is_late = (each.cumcount(ascending=False) < 2) & (each[key].transform("size") >= 4)
        known = ~new & (is_late if along else each.cumcount() % 4 == 3)
        train, tests = table[~new & ~known], {"known": table[known], "new": table[new]}
        models = [fit_table(train, target, group=key, seed=seed) for seed in SEEDS]
        formula = f"{target} ~ {' + '.join(inputs)}"
        peer = smf.mixedlm(formula, train, groups=key, re_formula=along and f"~{along}").fit()
        for kind, test in tests.items():
            guess = peer.predict(test)
            if kind == "known":
                own = np.array([peer.random_effects[label] for label in test[key]])
                guess += own[:, 0] + (own[:, 1] * test[along] if along else 0)
            rmse, covers = np.transpose([_scored(m.predict_table(test), target) for m in models])
            print(
                f"{name}, {kind} groups: RMSE {rmse.mean():.3f}, at worst {rmse.max():.3f}; "
                f"covers {covers.min():.3f} to {covers.max():.3f}; "
                f"MixedLM {np.sqrt(np.mean((guess - test[target]) ** 2)):.3f}"
            )


def retail(data: Path, _: argparse.Namespace) -> None:
    """Forecast 148 series' last year."""
    table, keys = pd.read_csv(data / "groups" / "retail.csv.gz"), ["State", "Industry"]
    train, test = table[table["Month"] < "2018"], table[table["Month"] >= "2018"]
    model = fit_table(train, "Turnover", group=keys, time="Month")
    said = model.predict_table(test)
    scales = train.groupby(keys)["Turnover"].apply(lambda y: y.diff(12).abs().mean())
    errors = (said["Turnover_predicted"] - said["Turnover"]).abs().groupby([said[k] for k in keys])
    rmse, covers = _scored(said, "Turnover")
    print(
        f"retail: MASE {(errors.mean() / scales).mean():.3f}, RMSE {rmse:.1f}, covers {covers:.3f}"
    )
    sums = model.predict_table(test, total=True, by=["State", "Month"])
    sums = sums.join(test.groupby(["State", "Month"])["Turnover"].sum(), on=["State", "Month"])
    print("monthly sums by state: RMSE {:.1f}, covers {:.3f}".format(*_scored(sums, "Turnover")))


def scaling(data: Path, arguments: argparse.Namespace) -> None:
    """Time the two commands that lead from a file of monthly series to their forecasts."""
    table = pd.read_csv(data / "groups" / "retail.csv.gz").query("Month < '2018'")
    real = table.pivot(index=["State", "Industry"], columns="Month", values="Turnover").dropna()
    rng = np.random.default_rng(0)

    def timed(*commands: list) -> float:
        start = time.perf_counter()
        for command in commands:
            subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        rows, model, out, script = (Path(folder, n) for n in ("t.csv", "m", "p.csv", "peer.py"))
        script.write_text(AUTOETS)
        for n in 1000, 10_000:
            made = real.sample(n, replace=True, random_state=rng).reset_index(drop=True)
            made *= rng.lognormal(0, 2, (n, 1)) * rng.lognormal(0, 0.02, made.shape)
            made.stack().rename_axis(["unique_id", "ds"]).rename("y").to_csv(rows)
            phimap = [Path(sys.executable).with_name("phimap")]
            fit = [*phimap, "fit", rows, "-t", "y", "--group", "unique_id", "-o", model]
            own = timed(fit, [*phimap, "predict", model, "--ahead", "12", "-o", out])
            peer = arguments.peer_python and timed([arguments.peer_python, script, rows, out])
            print(f"{n:,} series: {own:.0f} s" + (f"; AutoETS {peer:.0f} s" if peer else ""))


def _linear_lognormal(X: np.ndarray, y: np.ndarray, sides: np.ndarray, test: np.ndarray) -> float:
    X = np.c_[np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)]

    def each(x: np.ndarray) -> np.ndarray:
        z = (np.log(y) - X @ x[1:]) / np.exp(x[0])
        return np.where(sides, norm.logcdf(-sides * z), norm.logpdf(z) - x[0] - np.log(y))

    return each(minimize(lambda x: -each(x)[~test].sum(), np.zeros(X.shape[1] + 1)).x)[test].mean()


def censored(data: Path, _: argparse.Namespace) -> None:
    """Give held-out rows' mean log likelihood, beside a linear lognormal model's."""
    tce, times = (pd.read_csv(data / "measurements" / n) for n in ("tce.csv", "rotterdam.csv.gz"))
    cells = tce.pop("TCE")
    for name, table, y, sides in (
        ("tce", tce, cells.str.lstrip("<").astype(float), -1 * cells.str.startswith("<")),
        ("rotterdam", times, times.pop("rtime"), 1 - times.pop("recur")),
    ):
        X, y, sides = map(np.asarray, (TableEncoder().fit_transform(table), y, sides))
        test, found = np.arange(len(y)) % 4 == 0, []
        for seed in SEEDS:
            gp = GPRegressor(likelihood="auto", random_state=seed)
            gp.fit(X[~test], y[~test], censored=sides[~test])
            found.append(gp.log_density(X[test], y[test], censored=sides[test]).mean())
        peer = _linear_lognormal(X, y, sides, test)
        print(f"{name}: {np.mean(found):.3f}, at worst {min(found):.3f}; linear {peer:.3f}")


def errors(data: Path, _: argparse.Namespace) -> None:
    """Predict supernovae's brightness, beside scikit-learn's GP with ``alpha``."""
    z, y, error = np.loadtxt(data / "measurements" / "pantheon.txt", usecols=(1, 4, 5)).T
    X, test = np.log(z)[:, None], np.arange(len(y)) % 4 == 0
    gp = GPRegressor(random_state=0).fit(X[~test], y[~test], y_error=error[~test])
    alpha = (error[~test] / y[~test].std()) ** 2
    peer = GaussianProcessRegressor(ConstantKernel() * RBF(), alpha=alpha, normalize_y=True)
    mean, std = peer.fit(X[~test], y[~test]).predict(X[test], return_std=True)
    X, y, error = X[test], y[test], error[test]
    low, high = gp.predict_interval(X, y_error=error)
    inside, small = (low <= y) & (y <= high), error < np.median(error)
    print(
        f"Pantheon: NLL {-gp.log_density(X, y, y_error=error).mean():.4f}; scikit-learn "
        f"{-norm.logpdf(y, mean, np.hypot(std, error)).mean():.4f}; covers "
        f"{inside[small].mean():.3f} of small errors and {inside[~small].mean():.3f} of large"
    )


def main() -> None:
    """Run the jobs that are named."""
    jobs = {job.__name__: job for job in (groups, retail, censored, errors, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", choices=list(jobs), default=list(jobs))
    parser.add_argument("--peer-python", help="a Python that has statsforecast")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.jobs:
        jobs[name](arguments.data, arguments)


if __name__ == "__main__":
    main()
