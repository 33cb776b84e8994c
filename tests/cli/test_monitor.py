"""The commands monitor and fill, and gaps in fit-rbm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import phimap
from tests.mcrbm.test_monitor import QUICK, plant


@pytest.fixture
def normal(run, rng, monkeypatch):
    monkeypatch.setattr(
        "phimap.workflows.recordings.monitoring.default_estimator", lambda **_: clone(QUICK)
    )
    table = pd.DataFrame(plant(rng, 1400), columns=["a", "b", "<c>", "d", "valve"]).round(3)
    table["when"] = pd.date_range("2024-01-01", periods=1400, freq="min")
    table[:1000].to_csv("t.csv", index=False)
    run("fit-rbm t.csv --time when --epochs 15 --seed 0 -o m")
    return table[1000:].reset_index(drop=True)


def test_alarms_come_with_their_blame_their_episodes_and_a_report(run, normal):
    normal.loc[100:149, "<c>"] += 3
    normal.loc[300:, "valve"] = 1
    normal.loc[20, "a":"valve"] = np.nan
    normal[::-1].to_csv("new.csv", index=False)
    result = run("monitor m new.csv -o out.csv --report r.html --false-alarm-rate 0.0001")
    said = pd.read_csv("out.csv")[::-1].reset_index(drop=True)
    assert "in 399 rows, in 2 episodes" in result.stderr and "01:40:00" not in result.stderr
    assert "row 301, at 2024-01-01 18:20:00" in result.stderr
    assert said.alarm[100:150].all() and said.alarm[300:].all() and not said.alarm[:100].any()
    assert {*said.blame_1[101:150]} == {"<c>"} and {*said.blame_1[300:]} == {"valve"}
    assert said.loc[20, "anomaly_score":].isna().all()
    assert "&lt;c&gt; (100%)" in Path("r.html").read_text()


def test_a_constant_that_moves_is_odd_and_a_row_of_gaps_is_nothing(run, normal):
    model = phimap.load("m")
    scores = model.score_samples(normal[:3].assign(valve=[0, 1, 1000]))
    assert scores[2] < scores[1] < model.score_samples(normal).min() <= scores[0]
    normal.loc[0, "a":"valve"] = np.nan
    assert np.isnan(model.score_samples(normal[:2])).tolist() == [True, False]
    normal[:2].to_csv("new.csv", index=False)
    assert run("transform m new.csv").table.isna().all(axis=1).tolist() == [True, False]


def test_fill_changes_the_gaps_alone_and_names_them(run, rng):
    a = rng.uniform(1, 9, 400).round(2)
    table = pd.DataFrame({"id": [f"00{i}" for i in range(400)], "a": a, "b": (10 * a).round(3)})
    table["b"] += rng.normal(size=400).round(1)
    table["size"] = np.where(a > 5, "big", "small")
    gappy = table.mask((rng.random(table.shape) < 0.1) & [False, True, False, True])
    gappy.to_csv("t.csv", index=False, sep=";", decimal=",", float_format="%.2f")
    run("fit-rbm t.csv --epochs 30 --seed 0 -o m")
    assert "Filled the gaps in" in run("fill m t.csv -o out.csv").stderr
    given, out = pd.read_csv("t.csv", sep=";", dtype=str), pd.read_csv("out.csv", dtype=str)
    assert out[list(given)].where(given.notna()).equals(given)
    assert out.filled.str.contains("a").tolist() == gappy.a.isna().tolist()
    assert_allclose(out.a.str.replace(",", ".").astype(float), a, atol=0.4)
    assert (out["size"] == table["size"])[gappy["size"].isna()].mean() > 0.85


def test_a_code_that_columns_share_is_a_gap(run, rng):
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    table.mask(rng.random((200, 3)) < 0.1, -200).to_csv("t.csv", index=False)
    assert "-200 is taken for a gap" in run("fit-rbm t.csv --epochs 3 -o m").stderr
    assert run("fill m t.csv").table[list("abc")].min().min() > -6


def test_other_models_are_refused(run, table):
    run("fit t.csv --target price -o m")
    for command in "monitor", "fill":
        assert "phimap fit-rbm" in run(f"{command} m t.csv", status=2).stderr
