import re
import subprocess
import sys

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from phimap.cli import app


@pytest.mark.slow
def test_the_demo_shows_the_uncorrected_map_confidently_wrong_and_draws_both_halves(tmp_path):
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path / "new")])
    assert result.exit_code == 0, result.output
    none, variance, full, exact = map(int, re.findall(r"(\d+)% │", result.output)[:4])
    assert none < 75 and min(variance, full, exact) > 90
    figures = list((tmp_path / "new").glob("*.png"))
    assert len(figures) == 2 and all(imread(figure).std() > 0.05 for figure in figures)
    assert "Predicting progression" in (tmp_path / "new/report.html").read_text("utf-8")


def test_an_impossible_folder_is_a_sentence(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path / "file" / "inside")])
    assert result.exit_code == 2 and "Not a directory" in result.output


def test_help_loads_no_numerical_library():
    code = "import sys, phimap.cli; assert not {'numpy', 'numba', 'sklearn'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("command", ["fit", "predict", "report", "fit-rbm", "transform", "sample"])
def test_each_commands_help_has_an_example(command):
    assert (
        f"phimap {command} "
        in CliRunner().invoke(app, [command, "--help"]).output.split("Examples")[1]
    )
