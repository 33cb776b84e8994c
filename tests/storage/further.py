"""Stored models of the kinds that `models` lacks, each with all that a user can ask of it.

Each version's were written with that release, by ``python -m tests.storage.further``.
"""

import json
from contextlib import chdir
from dataclasses import astuple, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import edfio
import numpy as np
import pandas as pd
from typer.testing import CliRunner

import phimap
from phimap.cli import app
from phimap.features.trees import Trees
from phimap.storage.container import VERSION
from phimap.tables.options import Notation
from phimap.tables.roles import Roles
from phimap.workflows.recordings.fitting import Recordings
from tests.storage.continued import RICH_X, RICH_Y
from tests.storage.models import LABELS, TABLE, X, answers, y

_rng = np.random.default_rng(2)
EXPOSURE = _rng.uniform(0.5, 3, 60).round(1)
VISITS = 1.0 * _rng.poisson(EXPOSURE * np.exp(y))
LINE = np.linspace(0, 9, 3100)[:, None]
WAVE = np.sin(LINE[:, 0]) + 0.3 * _rng.normal(size=3100)
DAYS = np.column_stack([np.arange(60.0), X[:, 0]])
WEEKLY = 2 + DAYS[:, 0] / 40 + np.sin(DAYS[:, 0] * 2 * np.pi / 7) + X[:, 0] / 3
PATIENTS = pd.DataFrame({"patient": [f"p{i % 12}" for i in range(60)], "dose": X[:, 0], "y": y})
PATIENTS = PATIENTS.assign(years=EXPOSURE, visits=VISITS, town=TABLE["town"])
HOURS = pd.date_range("2024-03-29", periods=90, freq="h", tz="Europe/Berlin")
RULED = (RICH_X[:, 0] > 0) * (1 + (RICH_X[:, 1] > 0))
ONE_HUGE = RICH_Y[:200] / RICH_Y.std() + 10 * (np.arange(200) == 7)
TAKINGS = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
TAKINGS["y"] = WAVE[:400] + 5 * TAKINGS["day"].dt.is_month_end + 9 * (np.arange(400) > 250)
MONTHLY = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=120, freq="MS")})
MONTHLY["y"] = 100 * MONTHLY["month"].dt.days_in_month + 10 * WAVE[:120]
STORES = pd.DataFrame({"store": np.repeat(["a", "b", "c"], 20), "units": WEEKLY})
STORES["month"] = np.tile(pd.date_range("2020-01-01", periods=20, freq="MS"), 3)
TIMES = PATIENTS[["dose", "years"]].assign(ended=1 * (np.arange(60) % 4 > 0))
BANDS = ["EEG_delta", "EEG_theta", "EEG_alpha", "EEG_sigma", "EEG_beta", "EEG_gamma"]
POWERS = pd.DataFrame(np.exp(RICH_X[:60, [0, 1] * 3] - 2), columns=BANDS)
FEW = {"n_components": 6, "random_state": 0}
LARGE = FEW | {"n_neighbors": 8}


def _gp(rows, target, fit=None, **arguments):
    """Give how to make a regressor, and its rows, targets and exposures."""
    gp = phimap.GPRegressor(**FEW | arguments)
    exposure = (fit or {}).get("exposure")
    return lambda: gp.fit(rows, target, **fit or {}), rows, target, exposure


def _classes(labels):
    return lambda: phimap.GPClassifier(**LARGE).fit(LINE, labels), LINE, labels, None


def _table(table, target, **options):
    return lambda: phimap.fit_table(table, target, seed=0, **options), table, None, None


def _markov_recording():
    roles = Roles(labels="label", drop=("town", "day"))
    recordings = Recordings.of({"t.csv": lambda: [TABLE]}, roles, Notation(), False)
    rbm = phimap.McRBM(3, n_mean_units=2, max_iter=2, random_state=0)
    return recordings.fit(rbm, phimap.MarkovStates(2, random_state=0), None, lambda _: None)


def _scored_signals():
    stages = np.arange(120) // 10 % 2
    rhythm = np.sin(np.cumsum(np.array([1.2, 0.2])[stages].repeat(400)))
    eeg = rhythm + np.random.default_rng(0).normal(size=len(rhythm))
    fit = "fit-rbm a.edf --scores a.csv --epoch-seconds 4 --markov 2 --epochs 20 --seed 0 -o m"
    with TemporaryDirectory() as folder, chdir(folder):
        edfio.Edf([edfio.EdfSignal(eeg, 100, label="EEG", physical_range=(-20, 20))]).write("a.edf")
        scores = {"onset": 4 * np.arange(120), "stage": np.array(["W", "N"])[stages]}
        pd.DataFrame(scores).to_csv("a.csv", index=False)
        assert CliRunner().invoke(app, fit.split()).exit_code == 0
        return phimap.load("m")


def _ruled_classes():
    model = phimap.GPClassifier(**FEW).fit(RICH_X[:200], RULED[:200])
    few = Trees(*(part[::50] for part in astuple(model._blend.trees)))  # all would take 2 MB
    model._blend = replace(model._blend, trees=few)
    return model


FURTHER = {
    "every_choice": _gp(RICH_X, RICH_Y, warm_start=True),
    "exposure": _gp(X, VISITS, {"exposure": EXPOSURE}, likelihood="counts"),
    "amounts": _gp(X, np.exp(y), likelihood="lognormal"),
    "growing_counts": _gp(X, np.round(np.exp(y)), likelihood="counts", trend="linear"),
    "two_targets": _gp(X, np.column_stack([y, 100 * X[:, 0] + 30 * WAVE[:60]])),
    "groups": _gp(X, y, {"groups": np.arange(60) % 12}, calibrate=True),
    "robust": _gp(X, y + 50 * (np.arange(60) == 7), robust=True),
    "large": _gp(LINE, WAVE, **LARGE),
    "large_counts": _gp(LINE, np.round(np.exp(WAVE)), likelihood="counts", **LARGE),
    "large_two_classes": _classes(WAVE > 0),
    "large_classes": _classes(np.digitize(WAVE, [-0.5, 0.5])),
    "three_classes": (lambda: phimap.GPClassifier(**FEW).fit(X, LABELS), X, LABELS, None),
    "series_with_column": _gp(DAYS, WEEKLY, time=0),
    "series_of_counts": _gp(DAYS[:, :1], np.round(np.exp(WEEKLY)), time=0, likelihood="counts"),
    "long_series": _gp(LINE, WAVE, time=0, **LARGE),
    "table_groups": _table(PATIENTS, "y", group="patient", drop=["visits"], categorical="town"),
    "table_exposure": _table(PATIENTS[["dose", "years", "visits"]], "visits", exposure="years"),
    "table_features": _table(PATIENTS[["dose", "years", "y"]], "y", learn_features=True),
    "table_zone": _table(pd.DataFrame({"when": HOURS, "y": WAVE[:90] + HOURS.hour // 8}), "y"),
    "markov_recording": (_markov_recording, TABLE, None, None),
    # From version 3 on.
    "series_of_amounts": _gp(DAYS[:, :1], WEEKLY**2, time=0, likelihood="sqrt"),
    "below_limits": _gp(X, np.maximum(y, -1), {"censored": -1 * (y < -1)}),
    "known_errors": _gp(X, y, {"y_error": EXPOSURE / 10}),
    "smeared": _gp(RICH_X[:200], np.exp(ONE_HUGE), likelihood="lognormal"),
    "trees": (_ruled_classes, RICH_X, RULED, None),
    "table_many_series": _table(STORES, "units", group="store"),
    "table_jump_and_month_ends": _table(TAKINGS, "y"),
    "table_events": _table(TIMES, "years", event="ended"),
    "table_errors": _table(PATIENTS[["dose", "years", "y"]], "y", error="years"),
    "scored_signals": (_scored_signals, POWERS, None, None),
    # From version 4 on.
    "power": _gp(X, np.exp(y)),
    "table_holidays": _table(TAKINGS, "y", holidays="DE"),
    "table_map": _table(pd.DataFrame({"lon": 40 * X[:, 0], "lat": X[:, 1], "y": y}), "y"),
    "monitor": (lambda: phimap.Monitor(phimap.McRBM(2, max_iter=2), 1).fit(X), X, None, None),
    "table_leap_years": _table(MONTHLY, "y"),
}


def all_answers(model, rows, target, exposure):
    """Ask among the rows and beyond them, and again after some more rows."""
    if isinstance(model, phimap.Monitor):
        return {"p-values": model.p_value(rows), "blame": model.blame(rows)}
    if target is None:
        unseen = rows.assign(town="nowhere") if "town" in rows else rows
        said = {f"{name}, unseen": each for name, each in answers(model, unseen).items()}
        return answers(model, rows) | said
    Q, said = np.vstack([rows[:3], rows[-1] + 2, rows[-1] + 30]), {}
    each, whole = ({} if exposure is None else {"exposure": e} for e in (1.5, exposure))
    if isinstance(model, phimap.GPClassifier):
        said["probabilities"] = model.predict_proba(Q)
        return said | {"continued": model.partial_fit(Q, target[:5]).predict_proba(Q)}
    said["moments"] = model.predict(Q, return_std=True, **each)
    said["covariance"] = model.predict(Q, return_cov=True, **each)[1]
    said["interval"] = model.predict_interval(Q, **each)
    said["log density"] = model.log_density(rows[:5], target[:5], **each)
    said["gradient"] = model.predict_gradient(Q[:3], **each)
    said["left out"] = np.array(model.leave_one_out(rows, target, **whole))[:, :5]
    said["components"], said["novelty"] = model.components(Q), model.novelty(Q)
    model.partial_fit(rows[:5] + 0.1, target[:5], **each)
    said["continued"] = model.predict(Q, return_std=True, **each)
    return {name: np.asarray(values) for name, values in said.items()}


if __name__ == "__main__":
    folder, said = Path(__file__).parent / f"version-{VERSION}", {}
    for name, (make, *data) in FURTHER.items():
        phimap.save(model := make(), folder / f"{name}.phimap")
        said[name] = {question: a.tolist() for question, a in all_answers(model, *data).items()}
    (folder / "further.json").write_text(json.dumps(said) + "\n", "utf-8")
