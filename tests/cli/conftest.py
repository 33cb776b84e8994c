import io
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from phimap.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in an empty folder. The result's `table` is its standard output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def invoke(line, status=0, as_table=True):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        if as_table and result.stdout and not status and "report" not in line:
            result.table = pd.read_csv(io.StringIO(result.stdout))
        return result

    return invoke


@pytest.fixture
def table(run, rng):
    """A table of 300 rows with noise 0.1, also saved as t.csv."""
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, 300), "kind": rng.choice(["a", "b", "c"], 300)})
    frame["price"] = np.sin(2 * frame.x) + (frame.kind == "b") + 0.1 * rng.normal(size=300)
    frame.to_csv("t.csv", index=False)
    return frame
