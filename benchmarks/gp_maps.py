"""Maps, beside PyKrige's ordinary kriging with its variogram and bins chosen by cross-validation.

python -m benchmarks.gp_maps --data DIR
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold

from benchmarks.cli_fit import run_command
from phimap import GPRegressor, fit_table, save

SMALL = "sic97", "sic2004", "jura", "walker", "meuse"


def read(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Give the training rows, the test rows and the target's name."""
    table = pd.read_csv(path)
    is_test = table.pop("test") == 1
    return table[~is_test], table[is_test], table.columns[-1]


def kriged(places: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Give PyKrige's predictions under the variogram that five folds favour."""
    from pykrige import OrdinaryKriging

    def predicted(
        rows: np.ndarray, at: np.ndarray, model: str, lags: int, weight: bool
    ) -> np.ndarray:
        fitted = OrdinaryKriging(*places[rows].T, y[rows], model, nlags=lags, weight=weight)
        return fitted.execute("points", *at.T)[0]

    folds = list(KFold(5, shuffle=True, random_state=0).split(y))
    best = min(
        product(["spherical", "exponential", "gaussian", "linear"], [6, 15, 40], [False, True]),
        key=lambda how: sum(rmse(y[b], predicted(a, places[b], *how)) ** 2 for a, b in folds),
    )
    return predicted(np.arange(len(y)), new, *best)


def scored(
    train: pd.DataFrame, test: pd.DataFrame, target: str, columns: list[str], **how: object
) -> tuple:
    """Give the RMSE, the coverage, the seconds, and the model."""
    start = time.perf_counter()
    model = fit_table(train[[*columns, target]], target, **how)
    said = model.predict_table(test)
    covered = test[target].between(said[f"{target}_low"], said[f"{target}_high"]).mean()
    return (
        rmse(test[target], said[f"{target}_predicted"]),
        covered,
        time.perf_counter() - start,
        model,
    )


def small(folder: Path, n_seeds: int) -> None:
    """Print each small map's worst seed, also with its columns as an array."""
    ratios = []
    for name in SMALL:
        train, test, target = read(folder / "maps" / f"{name}.csv.gz")
        X, y, Q = (
            train[["x", "y"]].to_numpy(float),
            train[target].to_numpy(float),
            test[["x", "y"]].to_numpy(float),
        )
        theirs, unnamed = (
            rmse(test[target], own) for own in (kriged(X, y, Q), GPRegressor().fit(X, y).predict(Q))
        )
        ours, covered, *_ = max(
            (scored(train, test, target, ["x", "y"], seed=s) for s in range(n_seeds)),
            key=lambda r: r[0],
        )
        ratios.append(ours / theirs)
        print(
            f"{name}: {ours:.4g}, covers {covered:.3f}; PyKrige {theirs:.4g}; "
            f"as an array {unnamed:.4g}",
            flush=True,
        )
    print(f"small maps: {gmean(ratios):.3f} of PyKrige's RMSE, at worst {max(ratios):.3f}")


def argo(folder: Path, n_seeds: int) -> None:
    """Fit in both conventions of longitudes, and write a raster of a million cells."""
    train, test, target = read(folder / "maps" / "argo2016.csv.gz")
    for west in 20, -180:
        own = (each.assign(lon=(each.lon - west) % 360 + west) for each in (train, test))
        error, covered, seconds, model = scored(*own, target, ["lon", "lat"])
        sides = (
            pd.DataFrame({"lon": west + d, "lat": np.arange(-60, 60)}) for d in (1e-7, 360 - 1e-7)
        )
        seam = np.abs(np.subtract(*map(model.predict, sides))).max()
        print(
            f"argo2016 from {west}: {error:.3f}, covers {covered:.3f}, {seconds:.1f} s, "
            f"seam {seam:.0e}",
            flush=True,
        )
    if n_seeds > 1:
        with TemporaryDirectory() as place:
            save(model, path := Path(place, "m"))
            seconds, peak, said = run_command("predict", path, "--grid", 0.215, "-o", f"{path}.tif")
        print(f"{said.strip().splitlines()[-1]} {seconds:.0f} s, {peak:.2f} GB")


def ozone(folder: Path, n_seeds: int) -> None:
    """Predict new stations, with and without the station as a group."""
    train, test, target = read(folder / "maps" / "ozone2.csv.gz")
    for group in None, "station":
        columns = ["lon", "lat", "date", *filter(None, [group])]
        error, covered, seconds, model = scored(train, test, target, columns, group=group)
        own = model.scores_["model"]["RMSE"]
        print(
            f"ozone2 with group={group}: {error:.2f}, covers {covered:.3f}, "
            f"own score {own:.2f}, {seconds:.1f} s",
            flush=True,
        )


def satellite(folder: Path, n_seeds: int) -> None:
    """Fill the holes of the satellite field."""
    train, test, target = read(folder / "spatial" / "satellite.csv.gz")
    for seed in range(n_seeds):
        error, covered, seconds, _ = scored(
            train, test, target, ["longitude", "latitude"], seed=seed
        )
        print(
            f"satellite, seed {seed}: {error:.3f}, covers {covered:.3f}, {seconds:.1f} s",
            flush=True,
        )


def main(argv: list[str] | None = None) -> None:
    """Run the jobs that are asked for."""
    jobs = {"small": small, "argo": argo, "ozone": ozone, "satellite": satellite}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--seeds", type=int, default=5, help="with 1, no raster is written")
    options = parser.parse_args(argv)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in options.jobs:
            jobs[name](options.data, options.seeds)


if __name__ == "__main__":
    main()
