"""Files that earlier releases wrote. They are never made again: they are the promise.

For a new format version, ``python -m tests.storage.test_versions`` adds its folder.
"""

import json
from pathlib import Path

import pytest

import phimap
from phimap.archive.container import VERSION
from phimap.report import page_for
from tests.storage.models import MODELS, answers, assert_same

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_file_opens_and_answers_as_it_did(version, name):
    folder = HERE / f"version-{version}"
    expected = json.loads((folder / "answers.json").read_text("utf-8"))[name]
    found = answers(phimap.load(folder / f"{name}.phimap"), MODELS[name][1])
    assert_same(found, expected, tolerance=1e-5)  # another processor rounds in another order


@pytest.mark.parametrize("name", ["table_regressor", "recording"])
def test_a_stored_file_still_gives_its_report(name):
    assert "t.csv" in page_for(phimap.load(HERE / f"version-1/{name}.phimap")).lead


if __name__ == "__main__":
    (new := HERE / f"version-{VERSION}").mkdir()
    said = {}
    for name, (make, queries) in MODELS.items():
        phimap.save(model := make(), new / f"{name}.phimap")
        said[name] = {method: a.tolist() for method, a in answers(model, queries).items()}
    (new / "answers.json").write_text(json.dumps(said) + "\n", "utf-8")
