import re
import subprocess
import sys

from matplotlib.image import imread
from typer.testing import CliRunner

from phimap.cli import app


def test_the_demo_shows_the_uncorrected_map_confidently_wrong_and_draws_both_halves(tmp_path):
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path / "new")])
    assert result.exit_code == 0, result.output
    none, variance, full, exact = map(int, re.findall(r"(\d+)% │", result.output)[:4])
    assert none < 75 and min(variance, full, exact) > 90
    figures = list((tmp_path / "new").glob("*.png"))
    assert len(figures) == 2 and all(imread(figure).std() > 0.05 for figure in figures)


def test_an_impossible_folder_is_a_sentence(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path / "file" / "inside")])
    assert result.exit_code == 2 and "cannot make" in result.output


def test_help_loads_no_numerical_library():
    code = "import sys, phimap.cli; assert not {'numpy', 'numba', 'sklearn'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
