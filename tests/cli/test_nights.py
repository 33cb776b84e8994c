"""Recordings and hypnograms as laboratories write them, and outputs that must not replace them."""

import datetime
import subprocess
import sys
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from phimap.compute.engine import Engine
from phimap.tables.options import ReadOptions
from phimap.workflows.recordings.scores import with_stages
from phimap.workflows.recordings.signals import Signals

BOUTS = np.tile(["W", "N3", "R"], 2)
STAGES = list(BOUTS.repeat(4))  # A bout is 120 s.
DAY = datetime.date(2024, 5, 6)


def night(unit="uV", gain=1.0, **more):
    hertz = np.tile([10, 2, 6], 2).repeat(12_000)
    x = 40 * np.sin(2 * np.pi * hertz.cumsum() / 100)
    x += 10 * np.random.default_rng(0).normal(size=len(x))
    signal = edfio.EdfSignal(gain * x, 100, label="EEG", physical_dimension=unit)
    when = {"recording": edfio.Recording(startdate=DAY), "starttime": datetime.time(23, 59)}
    return edfio.Edf([signal], **when, **more)


def epochs(name="night.edf", like=None):
    return Signals.of(Path(like or name), 30, [], []).table(Path(name), Engine())


def scored(name):
    night().write("night.edf")
    found = with_stages({"night.edf": epochs()}, [Path(name)], 30, ReadOptions())
    return list(found["night.edf"].stage.fillna("-"))


def hypnogram(rows, date=None, start=datetime.time()):
    annotations = [edfio.EdfAnnotation(*row) for row in rows]
    when = {"recording": edfio.Recording(startdate=date), "starttime": start}
    return edfio.Edf([], annotations=annotations, **when)


def bouts(names=BOUTS):
    return [(120 * k, 120, str(name)) for k, name in enumerate(names)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(run):
    pass


@pytest.mark.parametrize("date", [DAY + datetime.timedelta(1), None])
def test_a_hypnogram_that_starts_later_is_placed_by_its_header(date):
    hypnogram(bouts(BOUTS[1:]), date, datetime.time(0, 1)).write("h.edf")
    assert scored("h.edf") == ["-"] * 4 + STAGES[4:]


@pytest.mark.parametrize("names", [BOUTS, np.char.add("sleep of kind ", BOUTS)])
@pytest.mark.parametrize("name", ["h.edf", "h.csv"])
def test_an_event_during_a_stage_is_no_stage(name, names):
    rows = bouts(names) + [(120 * k + 70, 10, "Arousal") for k in range(6)]
    hypnogram(rows).write("h.edf")
    pd.DataFrame(rows, columns=["onset", "duration", "stage"]).to_csv("h.csv", index=False)
    assert scored(name) == list(names.repeat(4))


@pytest.mark.parametrize("prefix", ["Sleep stage ", "", "kind "])
def test_an_outer_stage_goes_on_after_an_inner_one(prefix):
    inner = [(onset, 120, prefix + name) for onset, _, name in bouts() if name != "W"]
    hypnogram([(0, 720, prefix + "W"), *inner]).write("h.edf")
    assert [each.removeprefix("kind ") for each in scored("h.edf")] == STAGES


def test_latin_1_and_a_sixtieth_second_are_read():
    data = hypnogram(bouts(["xveil", "N3"]), DAY, datetime.time(23, 58, 59)).to_bytes()
    Path("h.edf").write_bytes(data.replace(b"xveil", b"\xc9veil").replace(b"23.58.59", b"23.58.60"))
    assert scored("h.edf")[3:5] == ["Éveil", "N3"]


@pytest.mark.parametrize(
    ("offsets", "last"),
    [
        (np.random.default_rng(0).integers(-2, 3, 720) / 1000 * (np.arange(720) > 0), 690),
        (7 * (np.arange(720) // 30), 690 + 7 * 23),
        (15 * (np.arange(720) // 60), 690 + 15 * 11),
    ],
)
def test_each_run_of_a_discontinuous_file_keeps_its_whole_epochs(offsets, last):
    data = bytearray(night(annotations=[edfio.EdfAnnotation(0, None, "room" * 4)]).to_bytes())
    data[192:197], size = b"EDF+D", (len(data) - 768) // 720
    for k, offset in enumerate(offsets):
        text = (b"+%.3f\x14\x14" % (k + offset)).ljust(size - 200, b"\0")
        data[768 + size * k + 200 : 768 + size * (k + 1)] = text
    Path("broken.edf").write_bytes(data)
    night().write("night.edf")
    found = epochs("broken.edf")
    assert found.onset.iloc[-1] == last
    assert_allclose(found.filter(like="EEG"), epochs().filter(like="EEG"), rtol=1e-5)


def test_a_channel_of_triggers_is_no_signal(rng):
    channels = [edfio.BdfSignal(rng.normal(size=6000), 100, label=n) for n in ("Cz", "Status")]
    edfio.Bdf(channels).write("a.bdf")
    assert list(Signals.of(Path("a.bdf"), 30, [], []).bands) == ["Cz"]


@pytest.mark.parametrize(("unit", "gain"), [("mV", 1e-3), ("nV", 1e3), ("uv", 1)])
def test_voltages_are_converted_to_the_unit_of_the_first_file(unit, gain):
    night().write("night.edf")
    night(unit, gain).write("other.edf")
    found = epochs("other.edf", like="night.edf")
    assert_allclose(found.filter(like="EEG"), epochs().filter(like="EEG"), rtol=1e-3)


def test_no_output_replaces_a_recording_or_a_scorers_work(run):
    for name in "night.edf", "other.edf":
        night().write(name)
    hypnogram(bouts()).write("h.edf")
    run("fit-rbm night.edf --epochs 2 --markov 3 -o m")
    for line in "--states -o own.edf", "--to-score 4 -o night.csv":
        run(f"transform m night.edf {line}")
        run(f"transform m night.edf {line}")
    pd.read_csv("night.csv").assign(stage="W").to_csv("night.csv", index=False)
    Path("own.edf").write_bytes(Path("own.edf").read_bytes().replace(b"state 0", b"state 9"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line in (
        *(f"transform m night.edf --states -o {name}.edf" for name in ("other", "h", "own")),
        "transform m night.edf --to-score 4 -o night.csv",
        "transform m night.edf --states -o night.csv",
        "fit-rbm night.edf -o other.edf",
        "fit-rbm night.edf -o night.csv",
    ):
        assert "would overwrite" in run(line, status=2).stderr
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_suggestions_do_not_replace_their_results(run):
    Path("runs.csv").write_text("x,y\n1,2\n")
    Path("next.csv").write_text("x,y\n3,5\n")
    line = "suggest runs.csv --target y --bound x=0:9 -o next.csv"
    assert "filled in" in run(line, status=2).stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
def test_a_hypnogram_that_does_not_fit_on_the_disk_is_an_error():
    code = """if True:
        import pathlib, resource, pandas
        from phimap.workflows.recordings.scores import write_annotations
        resource.setrlimit(resource.RLIMIT_FSIZE, (530, 530))
        rows = {"onset": [0, 30, 60], "time": pandas.Timestamp("2024"), "state": [0, 1, 0]}
        write_annotations(pandas.DataFrame(rows), 30, pathlib.Path("x.edf"))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "File too large" in done.stderr
    assert not list(Path().iterdir())
