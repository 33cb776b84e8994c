"""Tables as they come: rows with gaps, new stores, the fit's own score, and Shapley values.

python -m benchmarks.gp_tables --data DIR
"""

import time
from itertools import product
from math import factorial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import root_mean_squared_error as rmse

from benchmarks.gp_everyday import catboost, tables
from benchmarks.jobs import run_jobs
from phimap import GPRegressor, fit_table

_BLANKED, _EXPLAINED, _BACKGROUND = 0.2, 4, 250


def gaps(folder: Path) -> None:
    """Blank a fifth of the league's test cells. Also check the RMSE that the fit prints."""
    found = {}
    for name, table in tables(folder, "regression"):
        model = fit_table(table.X.assign(target=table.y), "target", task="regression")
        own = model.scores_["model"]["RMSE"] / rmse(table.y_test, model.predict(table.X_test))
        blank = table.X_test.mask(np.random.default_rng(0).random(table.X_test.shape) < _BLANKED)
        said = model.predict_table(blank)
        covered = table.y_test.between(said.target_low, said.target_high).mean()
        theirs = catboost("regression", table._replace(X_test=blank))
        found[name] = covered, rmse(table.y_test, said.target_predicted) / theirs, own
        print(
            "{}: covers {:.3f}, {:.3f} of CatBoost's; own score {:.2f}".format(name, *found[name]),
            flush=True,
        )
    covered, ratios, own = np.transpose(list(found.values()))
    print(
        f"gaps: cover {covered.mean():.3f} ({covered.min():.3f} to {covered.max():.3f}), RMSE "
        f"{gmean(ratios):.3f} of CatBoost's (worst {ratios.max():.3f}); without gaps the fit's "
        f"own RMSE is {gmean(own):.3f} of the test rows'"
    )


def juice(folder: Path) -> None:
    """Predict every fourth store from the others, with groups and with no options."""
    table = pd.read_csv(folder / "groups" / "juice.csv.gz")
    table["units"], is_new = np.log(table["units"]), pd.factorize(table["store"])[0] % 4 == 0
    for group in ["store", "brand"], None:
        model = fit_table(table[~is_new], "units", group=group)
        said = model.predict_table(table[is_new])
        print(
            f"juice with group={group}: RMSE {rmse(said.units, said.units_predicted):.3f}, covers "
            f"{said.units.between(said.units_low, said.units_high).mean():.3f}, own score "
            f"{model.scores_['model']['RMSE']:.3f}",
            flush=True,
        )


def exact_shapley(gp: GPRegressor, row: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
    """Sum over all sets of columns."""
    d = row.shape[1]
    masks = np.array(list(product([False, True], repeat=d)))
    each = (background.assign(**row.iloc[0][mask].to_dict()) for mask in masks)
    worth = gp.predict(pd.concat(each)).reshape(len(masks), -1).mean(axis=1)
    ways = np.array([factorial(k) * factorial(d - 1 - k) / factorial(d) for k in range(d)])
    return np.array([ways[masks[~m].sum(axis=1)] @ (worth[m] - worth[~m]) for m in masks.T])


def explain(folder: Path) -> None:
    """Compare with the exact values against all 250 training rows, and time the housing model."""
    errors = {}
    for name, table in tables(folder, "regression"):
        if table.X.shape[1] <= 8 and not table.X.isna().any(axis=None):
            some = np.random.default_rng(0).permutation(len(table.X))[:_BACKGROUND]
            X, Q = table.X.iloc[some], table.X_test[:_EXPLAINED]
            gp = GPRegressor().fit(X, table.y.iloc[some])
            exact = [exact_shapley(gp, Q[i : i + 1], X) for i in range(len(Q))]
            errors[name] = np.linalg.norm(
                gp.explain(Q).iloc[:, 1:] - np.array(exact)
            ) / np.linalg.norm(exact)
            print(f"{name}: {errors[name]:.1%} from the exact values", flush=True)
    print(
        f"explain: median {np.median(list(errors.values())):.1%}, worst {max(errors.values()):.1%}"
    )
    table = pd.read_csv(folder / "tables" / "housing.csv")
    model, times = fit_table(table, "median_house_value"), []
    for n in 1, 1, 100:
        start = time.perf_counter()
        model.explain(table.sample(n, random_state=len(times)))
        times.append(1e3 * (time.perf_counter() - start) / n)
    print(
        "housing: the first row {:.0f} ms, the next {:.1f} ms, each of 100 {:.1f} ms".format(*times)
    )


def main(argv: list[str] | None = None) -> None:
    """Run the jobs that are asked for."""
    run_jobs([gaps, juice, explain], __doc__, argv)


if __name__ == "__main__":
    main()
