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
