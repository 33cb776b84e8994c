"""``phimap fit-rbm``, ``transform`` and ``sample``."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io

import phimap
from tests.mcrbm.test_legacy import FLAGS, SETTINGS

FIT = "fit-rbm a.mat b.npz --key d -o m.phimap --seed 0 --epochs 30"


@pytest.fixture
def recording(run, rng):
    stage = np.arange(600) // 50 % 2
    X = 10 + 4 * stage[:, None] + rng.normal(size=(600, 3))
    marks = np.column_stack([np.arange(600) + 7 * (np.arange(600) >= 100), stage])
    io.savemat("a.mat", {"d": X[:300], "marks": marks[:300]})
    np.savez("b.npz", d=X[300:], marks=marks[300:])
    return X, stage


@pytest.mark.slow
def test_states_features_and_samples_come_from_several_files(run, recording):
    X, stage = recording
    run(FIT + " --time marks_1 --labels marks_2")
    model = phimap.load("m.phimap")
    assert model._summary.transitions.sum() == 600 - 2 - 1 and model._summary.agreement > 0.85
    codes = run("transform m.phimap a.mat --key d").table
    assert_allclose(codes, model.rbm.transform(X[:300]))
    assert codes.columns[0] == "covariance_1" and codes.columns[-1] == "mean_7"
    out = run("transform m.phimap a.mat --key d --states --keep marks_2").table
    assert out.state.tolist() == model.predict(X[:300]).tolist()
    assert out.marks_2.tolist() == stage[:300].tolist()
    drawn = run("sample m.phimap -n 500 --seed 1").table
    assert list(drawn) == ["d_1", "d_2", "d_3"] and len(drawn) == 500
    assert_allclose(drawn.mean(), X.mean(axis=0), atol=1)
    assert drawn.equals(run("sample m.phimap -n 500 --seed 1").table)


@pytest.mark.slow
def test_labels_do_not_change_the_model(run, recording):
    run(FIT)
    plain = phimap.load("m.phimap").rbm.parameters_.C
    run(FIT + " --labels marks_2")
    assert np.array_equal(phimap.load("m.phimap").rbm.parameters_.C, plain)


def test_samples_of_a_table_are_in_its_own_words(run, table):
    table.assign(day=pd.date_range("2024-01-01", periods=300)).to_csv("t.csv", index=False)
    run("fit-rbm t.csv -o m.phimap --seed 0")
    drawn = run("sample m.phimap -n 200 --seed 0").table
    assert set(drawn.kind) == {"a", "b", "c"} and drawn.day.str.startswith("202").all()


KILLED = """
import os, signal, sys
from phimap.cli import app
from phimap.mcrbm.training import epochs as training

run_epoch = training.run_epoch
training.run_epoch = lambda state, *rest: (
    os.kill(os.getpid(), signal.SIGKILL) if state.epoch == 9 else run_epoch(state, *rest)
)
app(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_killed_run_keeps_the_earlier_model_and_resumes_to_the_same_end(run, recording):
    run(FIT)
    whole = Path("m.phimap").read_bytes()
    expected = phimap.load("m.phimap").rbm.parameters_.C
    assert subprocess.run([sys.executable, "-c", KILLED, *FIT.split()]).returncode == -9
    assert Path("m.phimap").read_bytes() == whole
    assert "other rows or other options" in run(FIT + " --resume --units 3", status=2).stderr
    assert "Resuming after epoch 1" in run(FIT + " --resume").stderr
    assert np.array_equal(phimap.load("m.phimap").rbm.parameters_.C, expected)
    assert not Path("m.phimap.checkpoint").exists()


@pytest.mark.slow
def test_an_older_codes_settings_train_and_its_weights_open(run, recording):
    X = recording[0]
    for name, values in ("config", SETTINGS), ("details", FLAGS | {"scaleFlag": "true"}):
        Path(name).write_text("\n".join(["[A]", *(f"{k} = {v}" for k, v in values.items())]))
    run("fit-rbm a.mat --key d --config config --preprocessing details -o m.phimap --seed 0")
    rbm = phimap.load("m.phimap").rbm
    expected = phimap.McRBM.from_config("config", preprocessing="details", random_state=0)
    assert_allclose(rbm.parameters_.C, expected.fit(X[:300]).parameters_.C)

    rbm.to_mat("ws.mat")
    np.save("v.npy", rbm.preprocess(X))
    assert_allclose(run("transform ws.mat v.npy").table, rbm.transform(X), atol=1e-5)
    assert_allclose(
        run("transform ws.mat v.npy --legacy").table, rbm.legacy_probabilities(X), atol=1e-5
    )
    states = run("transform ws.mat v.npy --states").table.state
    assert states.value_counts().sort_index().is_monotonic_decreasing


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit-rbm a.mat -o m", "Pick with --key"),
        ("fit-rbm a.mat --key e -o m", "no array 'e'"),
        ("fit-rbm a.mat a.mat --key d -o m", "named twice"),
        ("fit-rbm a.mat --key d --labels marks_1 -o m", "limit for --labels"),
        ("fit-rbm a.mat --key d --config none -o m", "No such file"),
        ("transform a.mat a.mat --key d", "lacks VF"),
    ],
)
def test_a_mistake_is_one_sentence(run, recording, line, message):
    assert message in run(line, status=2).stderr and not Path("m").exists()


def test_a_model_of_the_other_half_names_the_right_command(run, table):
    run("fit t.csv --target price -o gp")
    run("fit-rbm t.csv --epochs 1 -o rbm")
    assert "phimap transform" in run("predict rbm t.csv", status=2).stderr
    assert "phimap predict" in run("transform gp t.csv", status=2).stderr
    assert "phimap fit-rbm" in run("sample gp", status=2).stderr


@pytest.fixture
def export(run, rng):
    """Two animals, as a sleep scoring program writes them, each with a break."""
    epoch, stage = np.tile(np.r_[1:101, 111:211], 2), np.arange(400) // 25 % 2
    ends = pd.Timestamp("2024-03-01 23:50") + pd.to_timedelta(4 * epoch, "s")
    columns = {"animal": np.repeat(["p", "q"], 200), "Epoch #": epoch, "End Time": ends}
    columns |= {"Clock": ends.strftime("%H:%M:%S"), "Score #": stage + 1}
    frame = pd.DataFrame(columns | {name: 2 * stage + rng.normal(size=400) for name in "ab"})
    frame.to_csv("e.csv", index=False)
    return frame


def test_counters_and_clocks_are_left_out_and_a_likely_label_is_named(run, export):
    said = " ".join(run("fit-rbm e.csv --group animal --epochs 1 -o m").stderr.split())
    assert phimap.load("m").encoder.get_feature_names_out().tolist() == ["a", "b"]
    assert "which --labels takes" in said and "give --time" in said
    export.rename(columns={"Epoch #": "epoch", "Score #": "pump"}).to_csv("e.csv", index=False)
    said = run("fit-rbm e.csv --group animal --numeric epoch --epochs 1 -o m").stderr
    assert "give --labels 'pump'" in said
    assert "epoch" in phimap.load("m").encoder.get_feature_names_out()


@pytest.mark.slow
def test_markov_states_follow_groups_and_time_into_transform_and_the_report(run, export):
    export = export.rename(columns={"Epoch #": "epoch", "Score #": "stage"})
    export.to_csv("e.csv", index=False)
    run("fit-rbm e.csv --group animal --time epoch --labels stage --markov 2 --seed 0 -o m")
    model, mixed = phimap.load("m"), export.sample(frac=1, random_state=0)
    mixed.to_csv("mixed.csv", index=False)
    out = run("transform m mixed.csv --states --keep stage").table
    expected = model.latent_states.predict_proba(
        model.transform(export), export.animal, export.epoch
    )
    assert_allclose(out[["probability_0", "probability_1"]], expected[mixed.index], atol=1e-4)
    assert out.state.tolist() == model.predict(mixed).tolist()
    assert abs(out.state.corr(out.stage)) > 0.9

    states = pd.Series(expected.argmax(axis=1))
    runs = states.groupby(((states.diff() != 0) | (export.epoch.diff() != 1)).cumsum())
    bouts = model._summary.bouts
    assert bouts.by_group.sum(axis=0).tolist() == np.bincount(runs.first()).tolist()
    assert bouts.lengths[:, 4].sum() == runs.size().between(16, 31).sum()
    assert bouts.transitions.sum(axis=(1, 2)).tolist() == [198, 198]
    run("report m -o r.html")
    for title in "Hypnogram", "Bout lengths", "Transitions by group":
        assert title in Path("r.html").read_text("utf-8")

    export.drop(columns="epoch").to_csv("bare.csv", index=False)
    assert "no column 'epoch'" in run("transform m bare.csv --states").stderr


def test_ordinary_columns_are_sampled_as_such(run, rng):
    busy = rng.random(200) < 0.3
    columns = {"busy": 1 * busy, "rare": 1 * (np.arange(200) % 29 == 0)}
    columns |= {"count": rng.poisson(1 + 20 * busy), "rain": rng.normal(size=200).clip(0)}
    frame = pd.DataFrame(columns).assign(wind=np.where(busy, np.nan, rng.integers(5, size=200)))
    frame.to_csv("t.csv", index=False)
    run("fit-rbm t.csv -o m --seed 0")
    drawn = run("sample m -n 2000 --seed 0").table
    assert set(drawn.busy) == set(drawn.rare) == {0, 1} and drawn["count"].dtype.kind == "i"
    assert drawn.min().min() == 0 and set(drawn.wind.dropna()) == set(range(5))
    assert_allclose(drawn.mean(), frame.mean(), rtol=0.3)
    assert drawn.busy.corr(drawn["count"]) > 0.8
    assert len(run("sample m -n 1").table) == 1


def test_a_checkpoint_in_the_way_is_moved_aside(run, recording):
    for number in 1, 2:
        Path("m.phimap.checkpoint").write_text(f"run {number}")
        assert f"m.phimap.checkpoint.{number}" in run(FIT + " --epochs 1").stderr
    assert Path("m.phimap.checkpoint.1").read_text() == "run 1"
