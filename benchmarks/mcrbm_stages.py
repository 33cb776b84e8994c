"""Sleep stages in recordings that the model has never seen, beside a Gaussian HMM."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM
from scipy.signal import welch
from sklearn.metrics import cohen_kappa_score, f1_score
from typer.testing import CliRunner

from phimap.cli import app


def phimap(*words: object) -> None:
    """Run a command in this process."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert not result.exit_code, result.stderr


def splits(data: Path) -> list[tuple[str, pd.DataFrame, pd.DataFrame, int]]:
    """Give each training and test table, with the columns group, time and stage, and few labels."""
    people = pd.read_csv(data / "sleep" / "people.csv.gz")
    people = people.rename(columns={"night": "group", "epoch": "time", "Stage": "stage"})
    mouse = pd.read_csv(data / "sleep" / "mouse.csv.gz").drop(columns="EpochNo")
    mouse = mouse.rename(columns={"Mode": "group", "Time": "time", "Stage": "stage"})
    mouse["stage"] = mouse["stage"].where(mouse["stage"].isin(["W", "NR", "R"]))
    even, first = people["group"].str[4].astype(int) % 2 == 0, mouse["group"] == "Baseline"
    return [
        ("people", people[even], people[~even], 100),
        ("people", people[~even], people[even], 100),
        ("mouse", mouse[first], mouse[~first], 40),
    ]


def _scores(test: pd.DataFrame, found: object) -> list[float]:
    truth, found = test["stage"].to_numpy(object), pd.Series(found).fillna("").to_numpy(object)
    truth, found = truth[pd.notna(truth)], found[pd.notna(truth)]
    return [
        cohen_kappa_score(truth, found),
        f1_score(truth == "N1", found == "N1", zero_division=0),
    ]


def by_phimap(train: pd.DataFrame, test: pd.DataFrame, n: int, seed: int, folder: Path) -> dict:
    """Score with all labels, and with the n that a first model asks for under another seed."""
    table, model, out = folder / "t.csv", folder / "m", folder / "o.csv"
    options = "--group", "group", "--time", "time", "--labels", "stage", "--log", "--rescale"

    def fit(rows: pd.DataFrame, seed: int) -> None:
        rows.to_csv(table, index=False)
        phimap("fit-rbm", table, *options, "--markov", 8, "--seed", seed, "-o", model)

    def transform(rows: pd.DataFrame, *what: object) -> pd.DataFrame:
        rows.drop(columns="stage").to_csv(table, index=False)
        phimap("transform", model, table, *what, "-o", out)
        return pd.read_csv(out)

    fit(train, seed)
    louder = test.assign(**{name: 4 * test[name] for name in test.select_dtypes(float)})
    found = {
        "all labels": _scores(test, transform(test, "--states")["label"]),
        "amplitudes doubled": _scores(test, transform(louder, "--states")["label"]),
    }
    keys, asked = ["group", "time"], transform(train, "--to-score", n)
    is_asked = train.set_index(keys).index.isin(asked.set_index(keys).index)
    fit(train.assign(stage=train["stage"].where(is_asked)), seed + 100)
    return found | {"few labels": _scores(test, transform(test, "--states")["label"])}


def by_gaussian_hmm(train: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    """Name the states of the best of four starts by all the labels, on the same scaled columns."""

    def scaled(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        powers = rows.select_dtypes(float)
        logs = np.log(powers.clip(lower=powers[powers > 0].min() / 2, axis=1))
        low, high = (logs.groupby(rows["group"]).transform("quantile", q) for q in (0.05, 0.95))
        X = ((2 * logs - low - high) / (high - low)).clip(-3, 3)
        return X.to_numpy(), rows.groupby("group", sort=False).size().to_numpy()

    seen = scaled(train)
    starts = [GaussianHMM(8, "full", n_iter=50, random_state=k).fit(*seen) for k in range(4)]
    best = max(starts, key=lambda each: each.score(*seen))
    names = pd.crosstab(best.predict(*seen), train["stage"].to_numpy()).idxmax(axis=1)
    return _scores(test, names.reindex(best.predict(*scaled(test))).to_numpy())


def speed(folder: Path) -> None:
    """Time a day of two channels at 256 Hz, beside reading it and taking Welch's spectra."""
    rng, path, model = np.random.default_rng(0), folder / "day.edf", folder / "m"
    sizes = np.repeat(rng.lognormal(0, 0.5, (2, 1440)), 60 * 256, axis=1)
    signals = [edfio.EdfSignal(each * rng.normal(size=each.size), 256) for each in sizes]
    signals[0].label, signals[1].label = "EEG", "EMG"
    edfio.Edf(signals).write(path)
    phimap("fit-rbm", path, "--epoch-seconds", 4, "--markov", 8, "-o", model)
    own, peer = [], []
    for _ in range(3):
        start = time.perf_counter()
        phimap("transform", model, path, "--states", "-o", folder / "o.csv")
        own.append((middle := time.perf_counter()) - start)
        for signal in edfio.read_edf(path).signals:
            welch(signal.data.reshape(-1, 1024), 256, nperseg=512)
        peer.append(time.perf_counter() - middle)
    print(f"a day, from EDF to stages: {min(own):.2f} s; reading and welch {min(peer):.2f} s")


def main(argv: list[str] | None = None) -> None:
    """Print Cohen's κ and N1's F1: the mean over the seeds, and the worst."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    options, rows = parser.parse_args(argv), []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, train, test, n in splits(options.data):
            rows.append((name, "Gaussian HMM", 0, *by_gaussian_hmm(train, test)))
            for seed in range(options.seeds):
                found = by_phimap(train, test, n, seed, Path(folder))
                rows += [(name, how, seed, *scores) for how, scores in found.items()]
        frame = pd.DataFrame(rows, columns=["data", "how", "seed", "kappa", "F1 of N1"])
        each = frame.groupby(["data", "how", "seed"]).mean().groupby(["data", "how"])
        print(each.agg(["mean", "min"]).round(3))
        speed(Path(folder))


if __name__ == "__main__":
    main()
