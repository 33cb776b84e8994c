"""Files that earlier releases wrote. They are never made again: they are the promise.

When a format version is released, ``python -m tests.storage.test_versions`` adds its folder. Its
checkpoint is that of `FIT_RBM` on `RECORDING`, stopped after two epochs.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import phimap
from phimap.cli import app
from phimap.report import page_for
from phimap.storage.container import VERSION
from phimap.storage.schemas import features, gp, mcrbm, tables
from tests.storage.continued import CONTINUED, FIT_RBM, RECORDING
from tests.storage.further import FURTHER, all_answers
from tests.storage.models import MODELS, answers, assert_same

MENDED = ("novelty",)  # Up to version 3 it depended on the targets.
# These have a gap or a new category, or an outlier that the mean allowed for and the interval not.
MENDED_IN = {
    "table_regressor": ("predict_interval",),
    "table_groups": ("predict, unseen", "predict_interval, unseen"),
    "smeared": ("moments", "covariance", "gradient", "left out", "continued", "log density"),
}
# Their links now bend above the rows, which mends the answers far from those.
BENT = ("exposure", "amounts", "large_counts", "series_of_counts")
# These models have less noise, which magnifies what another processor rounds differently.
ROUNDING = {"version-4": 3e-4}
HERE = Path(__file__).parent
ANSWERS, ALL_ANSWERS = (
    {path.parent: json.loads(path.read_text("utf-8")) for path in sorted(HERE.glob(pattern))}
    for pattern in ("version-*/answers.json", "version-*/further.json")
)


def tolerance_for(folder, expected):
    """Allow for rounding, and in version 1 for the fading of neighbours, which it lacked."""
    if folder.name != "version-1" or "predict_interval" not in expected:
        return ROUNDING.get(folder.name, 1e-5)
    return 0.1 * np.ptp(expected["predict_interval"], axis=0).min() / 4


@pytest.mark.parametrize(
    "stored", [f"{folder.name}/{name}" for folder, said in ANSWERS.items() for name in said]
)
def test_a_stored_file_opens_and_answers_as_it_did(stored):
    folder, name = (HERE / stored).parent, Path(stored).name
    expected = ANSWERS[folder][name]
    found = answers(phimap.load(folder / f"{name}.phimap"), MODELS[name][1])
    assert_same(found, expected, tolerance_for(folder, expected), MENDED + MENDED_IN.get(name, ()))


@pytest.mark.filterwarnings("ignore:Column 'town' has values", "ignore:The table has no")
@pytest.mark.filterwarnings("ignore:.*too short or too one-sided")
@pytest.mark.parametrize(
    "stored", [f"{folder.name}/{name}" for folder, said in ALL_ANSWERS.items() for name in said]
)
def test_a_stored_file_answers_every_question_as_it_did(stored):
    folder, name = (HERE / stored).parent, Path(stored).name
    expected, model = ALL_ANSWERS[folder][name], phimap.load(folder / f"{name}.phimap")
    # That one has a noise of 1e-11, which magnifies rounding past 1e-5 from processor to processor.
    tolerance = 1e-4 if name == "series_with_column" else ROUNDING.get(folder.name, 1e-5)
    found, mended = all_answers(model, *FURTHER[name][1:]), MENDED + MENDED_IN.get(name, ())
    if folder.name == "version-2" and name in BENT:
        (mean, std), then = found["moments"], np.array(expected["moments"])
        assert (np.abs(found["moments"] - then)[:, :4] < 0.1 * then[1, :4]).all()
        assert mean[4] < then[0, 4] and std[4] < then[1, 4]
        np.testing.assert_allclose(found["log density"], expected["log density"], atol=0.01)
        return
    if getattr(model, "_calibration", None) is not None and name != "smeared":
        # Deviations and densities now have the shape of the held-out errors, as intervals had.
        loose = "moments", "covariance", "left out", "continued"
        scale = np.array(expected["moments"][1])
        assert (np.abs(found["moments"] - expected["moments"]) < 0.05 * scale).all()
        assert_same(
            {k: found[k] for k in loose}, {k: expected[k] for k in loose}, 0.1 * scale.max()
        )
        mended += (*loose, "log density", *["interval"] * (name == "groups"))
    assert_same(found, expected, tolerance, mended)


def test_version_2s_labelled_states_get_a_model_of_their_labels():
    labels = np.repeat(np.arange(30) % 3, 10)  # Two units are on for each, as in the file's fit.
    states = phimap.load(HERE / "version-2" / "labelled_states.phimap")
    found = states.label_probabilities(0.15 + 0.7 * np.eye(3)[labels].repeat(2, axis=1))
    assert states.classes_.tolist() == ["a", "b", "c"]
    assert (found.argmax(axis=1) == labels).all()


def test_every_kind_of_record_is_in_a_stored_file_or_in_one_for_the_next_release(tmp_path):
    released, stored = {name for said in ALL_ANSWERS.values() for name in said}, set()
    for name in FURTHER.keys() - released:
        make, *data = FURTHER[name]
        phimap.save(model := make(), path := tmp_path / f"{name}.phimap")
        assert_same(all_answers(phimap.load(path), *data), all_answers(model, *data), 1e-5)
    for path in (*HERE.glob("version-*/*.phimap"), *tmp_path.iterdir()):
        with zipfile.ZipFile(path) as archive:
            stored |= set(re.findall(r'"kind": ?"(\w+)"', archive.read("model.json").decode()))
    assert {*features.SCHEMAS, *gp.SCHEMAS, *mcrbm.SCHEMAS, *tables.SCHEMAS} - stored == set()


@pytest.mark.parametrize("name", ["table_regressor", "recording"])
@pytest.mark.slow
@pytest.mark.parametrize("folder", ANSWERS, ids=lambda path: path.name)
def test_a_stored_file_still_gives_its_report(folder, name):
    assert "t.csv" in page_for(phimap.load(folder / f"{name}.phimap")).lead


@pytest.mark.parametrize("name", CONTINUED)
def test_a_stored_model_goes_on_learning_as_it_did(name):
    _, queries, go_on = CONTINUED[name]
    expected = json.loads((HERE / "version-1/continued.json").read_text("utf-8"))[name]
    model = phimap.load(HERE / f"version-1/{name}.phimap")
    tolerance = max(tolerance_for(HERE / "version-1", expected["before"]), 1e-4)
    assert_same(answers(model, queries), expected["before"], tolerance, MENDED)
    found = answers(go_on(model), queries)
    if name.startswith("warm"):  # It is tuned again, by today's tuner, so it agrees only roughly.
        low, high = np.array(expected["after"]["predict_interval"])
        assert (np.abs(found["predict"] - expected["after"]["predict"]) < high - low).all()
    else:
        # A new row may lie at one of the seams that it had, which were a fault.
        tolerance = max(5 * tolerance_for(HERE / "version-1", expected["after"]), 1e-4)
        assert_same(found, expected["after"], tolerance, MENDED)


@pytest.mark.parametrize("folder", ANSWERS, ids=lambda path: path.name)
def test_a_stored_checkpoint_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RECORDING.to_csv("t.csv", index=False)
    shutil.copy(folder / "checkpoint.phimap", "m.phimap.checkpoint")
    before = phimap.load("m.phimap.checkpoint").rbm.history_["free_energy"]
    result = CliRunner().invoke(app, [*FIT_RBM.split(), "--resume"], catch_exceptions=False)
    assert "Resuming after epoch 2" in result.stderr
    after = phimap.load("m.phimap").rbm.history_["free_energy"]
    assert len(after) == 4 and after[:2].tolist() == before.tolist()


if __name__ == "__main__":
    (new := HERE / f"version-{VERSION}").mkdir()
    said = {}
    for name, (make, queries) in MODELS.items():
        phimap.save(model := make(), new / f"{name}.phimap")
        said[name] = {method: a.tolist() for method, a in answers(model, queries).items()}
    (new / "answers.json").write_text(json.dumps(said) + "\n", "utf-8")
