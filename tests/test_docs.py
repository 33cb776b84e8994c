"""The code in the README and the manual runs, page by page, from top to bottom."""

import glob
import re
import shlex
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from scipy import io
from typer.testing import CliRunner

from phimap import McRBM
from phimap.cli import app
from tests.mcrbm.test_legacy import FLAGS, SETTINGS

ROOT = Path(__file__).parents[1]
BLOCKS = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNS = re.compile(r"^(```python|phimap (?!demo))", re.MULTILINE)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if RUNS.search(p.read_text("utf-8"))
]


def score(epochs):
    epochs.assign(stage=np.resize(["W", "N"], len(epochs))).to_csv("mouse1.csv", index=False)


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    """Small stand-ins for the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    d = rng.normal(size=(200, 3))
    table = pd.DataFrame({"rooms": d[:, 0], "median_house_value": d[:, 0] + d[:, 1]})
    table.to_csv("housing.csv", index=False)
    table.head().to_csv("new.csv", index=False)
    table.head(8).set_axis(["temperature", "yield"], axis=1).to_csv("runs.csv", index=False)
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    pd.DataFrame({"month": months, "units": d[:30, 0]}).to_csv("sales.csv", index=False)
    table.to_parquet("big.parquet")
    pd.DataFrame(d[:60], columns=["lon", "lat", "rain"]).to_csv("stations.csv", index=False)
    table.to_csv("normal.csv", index=False)
    table.mask(d[:, :2] > 1).to_csv("today.csv", index=False)
    mouse = {"d": d, "epochsLinked": np.arange(200)[:, None] // [1, 1, 100]}
    for name in ("mouse1.mat", "mouse2.mat"):
        io.savemat(name, mouse)
    for name in ("mouse1", "mouse2", "new1"):
        signal = np.repeat(rng.lognormal(size=40), 4000) * rng.normal(size=160_000)
        edfio.Edf([edfio.EdfSignal(signal, 100, label="EEG")]).write(f"{name}.edf")
    score(pd.DataFrame({"onset": 40 * np.arange(40)}))
    np.savez("Data.npz", **mouse)
    for name, values in ("input_configuration", SETTINGS), ("exp_details", FLAGS):
        Path(name).write_text("\n".join(["[A]", *(f"{k} = {v}" for k, v in values.items())]))
    Path("experiment/dataDetails").mkdir(parents=True)
    np.savez("experiment/dataDetails/minmaxFileInit.npz")
    McRBM(11, n_mean_units=10, recipe="2010", whiten=False, max_iter=1).fit(d).to_mat("experiment")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
@pytest.mark.slow
def test_a_pages_code_runs(page, files):
    names = {"__name__": "__main__"}
    for language, code in BLOCKS.findall(page.read_text("utf-8")):
        if language == "python":
            if "distributed" in code:
                pytest.importorskip("distributed")
            exec(compile(code, page.name, "exec"), names)
            continue
        # The demo and the cluster have tests of their own.
        for line in re.findall(r"^phimap (?!demo|.*--scheduler)([^>#\n]*)", code, re.MULTILINE):
            words = [each for w in shlex.split(line) for each in sorted(glob.glob(w)) or [w]]
            if "--to-score" in words:
                Path("mouse1.csv").unlink()
            result = CliRunner().invoke(app, words)
            assert result.exit_code == 0, f"{line}\n{result.output}"
            if "--to-score" in words:
                score(pd.read_csv("mouse1.csv"))
