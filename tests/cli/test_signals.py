"""From EDF files to named stages."""

import datetime
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phimap
from phimap.compute.engine import Engine
from phimap.workflows.recordings.scores import recording_for
from phimap.workflows.recordings.signals import Band, Signals

NAMES = np.array(["W", "NR", "R"])
QUICK = "--epoch-seconds 4 --markov 4 --units 6 --epochs 30 --seed 0"


def animal(path, seed, gain=1.0):
    """Write 400 epochs, and give their stages. Each stage has its rhythm and its muscle tone."""
    rng = np.random.default_rng(seed)
    stages = rng.permutation(np.arange(20) % 3).repeat(20)
    eeg = np.sin(np.cumsum(np.array([20, 2, 7])[stages].repeat(400)) * 2 * np.pi / 100)
    eeg = eeg * rng.lognormal(0, 0.2, 400).repeat(400) + 0.5 * rng.normal(size=160_000)
    emg = np.array([3, 1, 0.5])[stages].repeat(800) * rng.normal(size=320_000)
    signals = [
        edfio.EdfSignal(gain * x, rate, label=name, physical_range=(-100, 100))
        for name, x, rate in [
            ("EEG", eeg, 100),
            ("EMG", emg, 200),
            ("dead", 0 * eeg, 100),
            ("heat", eeg[::100], 1),
        ]
    ]
    when = edfio.Recording(startdate=datetime.date(2024, 5, 6))
    edfio.Edf(signals, recording=when, starttime=datetime.time(21, 50)).write(path)
    return NAMES[stages]


@pytest.mark.slow
def test_the_whole_job(run):
    first, _, new = animal("mouse1.edf", 1), animal("mouse10.edf", 2, 0.5), animal("new.edf", 3, 4)
    said = run(f"fit-rbm mouse1.edf mouse10.edf {QUICK} -o m").stderr
    assert "'EEG', 'EMG' in delta 0.5 to 4 Hz" in said
    asked = run("transform m mouse1.edf --to-score 12").table
    asked.assign(stage=first[asked.onset // 4]).drop(columns="file").to_csv("mouse1.csv")
    assert (
        "12 scored rows"
        in run(f"fit-rbm mouse1.edf mouse10.edf {QUICK} --scores mouse1.csv -o m").stderr
    )
    found = run("transform m new.edf mouse1.edf --states").table
    assert list(found.file.unique()) == ["new.edf", "mouse1.edf"]
    assert found.time[1] == "2024-05-06 21:50:04"
    assert np.mean(found.label == np.r_[new, first]) > 0.98
    assert found.label_probability.between(1 / 3, 1).all()

    run("transform m new.edf --states -o new_stages.edf")
    bouts = edfio.read_edf("new_stages.edf").annotations
    assert [b.text for b in bouts for _ in range(int(b.duration) // 4)] == list(found.label[:400])
    run(f"fit-rbm new.edf {QUICK} --scores new_stages.edf -o m")
    run("report m -o r.html")
    page = Path("r.html").read_text("utf-8")
    for title in "Agreement with the scorer", "by hour", "paths drawn", "band powers":
        assert title in page
    assert (run("sample m -n 5").table > 0).all(axis=None)


def sine(kind=edfio.Edf, signal=edfio.EdfSignal, change=lambda x: None, **more):
    x = 3 * np.sin(np.arange(40 * 128) * 2 * np.pi * 6 / 128)
    change(x)
    return kind([signal(x, 128, label="a", physical_range=(-10, 10))], **more)


def powers(path, seconds=4, memory=10**8):
    signals = Signals.of(path, seconds, [], [Band("theta", 4, 8), Band("beta", 16, 30)])
    return signals.table(path, Engine(memory=memory))


@pytest.mark.parametrize("kinds", [(edfio.Edf, edfio.EdfSignal), (edfio.Bdf, edfio.BdfSignal)])
@pytest.mark.parametrize("seconds", [4, 2.7])
def test_a_sine_has_half_its_amplitude_squared_however_the_file_is_cut(tmp_path, kinds, seconds):
    sine(*kinds).write(path := tmp_path / "a.edf")
    table = powers(path, seconds)
    assert_allclose(table.a_theta, [4.5] * int(40 / seconds), rtol=0.01)
    assert table.a_beta.max() < 1e-4
    assert_allclose(powers(path, seconds, memory=1).a_theta, table.a_theta, rtol=1e-5)


def test_flat_and_clipped_epochs_have_no_powers_and_a_gap_has_no_epochs(tmp_path):
    def spoil(x):
        x[512:900], x[1024:1100] = 0, 10

    data = bytearray(
        sine(change=spoil, annotations=[edfio.EdfAnnotation(0, None, "go")]).to_bytes()
    )
    data[192:197] = b"EDF+D"
    for second in range(39, 21, -1):  # ten seconds are missing after the 22nd
        data = data.replace(b"+%d\x14\x14" % second, b"+%d\x14\x14" % (second + 10))
    (path := tmp_path / "a.edf").write_bytes(data)
    table = powers(path)
    assert list(table.onset[table.a_theta.isna()]) == [4, 8]
    assert list(table.onset) == [0, 4, 8, 12, 16, 32, 36, 40, 44]
    assert_allclose(table.a_theta.dropna(), [4.5] * 7, rtol=0.01)


def test_bad_epochs_get_no_state_and_are_counted(run, rng):
    x = rng.normal(size=400 * 128).clip(-9, 9)
    x[512:1536] = 0
    edfio.Edf([edfio.EdfSignal(x, 128, label="a")]).write("a.edf")
    for markov in "--markov 2", "":
        assert (
            "2 rows of 100 got no state"
            in run(f"fit-rbm a.edf --epoch-seconds 4 --epochs 2 {markov} -o m").stderr
        )
        found = run("transform m a.edf --states")
        assert list(found.table.onset[found.table.state.isna()]) == [4, 8]
        assert "gaps in training" not in found.stderr
    assert run("transform m a.edf").table.mean_1.isna().sum() == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cut.edf", "cut short: it has 39 whole records of 40"),
        ("text.edf", "no whole EDF or BDF header"),
        ("a1.edf --channel b", "no channel 'b'"),
        ("a1.edf --band fast=50:70", "nothing above 64 Hz"),
        ("a1.edf --band 4:8", "is no band"),
        ("a1.edf --band x=4.1:4.2", "too narrow"),
        ("a1.edf --epoch-seconds 60", "no whole epoch"),
        ("a1.edf a2.edf --scores a3.csv", "in doubt"),
        ("a1.edf a3.csv", "needs --scores"),
        ("a3.csv --epoch-seconds 4", "are for EDF and BDF"),
    ],
)
def test_mistakes_are_named(run, line, cause):
    for name in "a1.edf", "a2.edf":
        sine().write(name)
    Path("cut.edf").write_bytes(sine().to_bytes()[:-9])
    Path("text.edf").write_text("x,y\n1,2\n")
    Path("a3.csv").write_text("onset,stage\n0,W\n")
    assert cause in run(f"fit-rbm {line} -o m", status=2).stderr


@pytest.mark.parametrize(
    ("name", "recordings", "found"),
    [
        ("Mouse1_scored.csv", ["mouse10.edf", "mouse1.edf"], "mouse1.edf"),
        ("m_day2.csv", ["m.edf", "m_day2.edf"], "m_day2.edf"),
        ("SC4001EC-Hypnogram.edf", ["SC4002E0-PSG.edf", "SC4001E0-PSG.edf"], "SC4001E0-PSG.edf"),
        ("scores.csv", ["mouse1.edf"], "mouse1.edf"),
    ],
)
def test_scores_find_their_recording(name, recordings, found):
    assert recording_for(name, recordings) == found


@pytest.mark.parametrize(
    ("scores", "counts"),
    [
        ("0,W\n12,R\n20,W", {"R": 2, "W": 8}),  # changes
        ("0,W\n8,W\n16,R\n24,?", {"R": 2, "W": 4}),  # the scorer's own longer epochs
        ("0,W\n12,W\n32,R", {"R": 1, "W": 2}),  # single epochs
    ],
)
def test_scores_without_durations(run, scores, counts):
    sine(change=lambda x: np.add(x, np.random.default_rng(0).normal(size=len(x)), x)).write("a.edf")
    Path("a.csv").write_text(f"onset,stage\n{scores}\n")
    run("fit-rbm a.edf --epoch-seconds 4 --epochs 1 --scores a.csv -o m")
    states = phimap.load("m").latent_states
    assert dict(zip(states.classes_, states.table_.sum(axis=0), strict=True)) == counts


@pytest.fixture
def bands(run, rng):
    stages = rng.permutation(np.arange(20) % 2).repeat(20)
    frame = pd.DataFrame(np.exp(rng.normal(stages[:, None] * [2, -2], 0.3)), columns=["a", "b"])
    frame.assign(stage=np.where(np.arange(400) % 15, None, NAMES[stages])).to_csv(
        "t.csv", index=False
    )
    (frame / 1000).to_csv("small.csv", index=False)
    return frame, NAMES[stages]


def test_a_table_with_few_labels_serves_another_scale(run, bands):
    run("fit-rbm t.csv small.csv --labels stage --log --rescale --markov 2 --epochs 20 -o m")
    found = run("transform m small.csv --states")
    assert list(found.table.label) == list(bands[1])
    assert "Warning" not in found.stderr
    model = phimap.load("m")
    assert list(model.predict(bands[0] * 50)) == list(found.table.state)
    with pytest.warns(UserWarning, match="too short or too one-sided"):
        awake = model.predict(pd.concat([bands[0][bands[1] == "W"] / 1000**0.5] * 2))
    assert set(awake) == set(found.table.state[bands[1] == "W"])
    with pytest.raises(ValueError, match="'a' has values below 0"):
        model.predict(-bands[0])


def test_rows_far_from_training_are_warned_of_and_blank_rows_have_no_state(run, bands):
    run("fit-rbm t.csv --labels stage --markov 2 --epochs 20 -o m")
    said = run("transform m small.csv --states").stderr
    assert "'a', 'b'" in said
    assert "--log and --rescale" in said
    assert "Warning" not in run("transform m t.csv --states").stderr
    with pytest.warns(UserWarning, match="1 row of 401 got no state"):
        assert phimap.load("m").predict(bands[0].reindex(range(401)))[-1] == -1
