import re
import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[1]

# What each example is there to show, as a claim about the decimals and percentages that it prints.
CLAIMS = {
    "finite_features": lambda none, variance, full: none < 60 and min(variance, full) > 90,
    "table_intervals": lambda error, plain, level, held: error < plain and abs(held - level) < 8,
    "bayesian_optimisation": lambda best, by_chance, minimum: minimum <= best < 0.6 < by_chance,
    "forecast": lambda period, error, naive: period == 365.25 and error < naive,
    "fill_a_map": lambda error, plain, held: error < 0.8 * plain and held > 85,
    "recording_states": lambda right, stays: right > 70 and stays > 35,
    "sleep_stages": lambda right: right > 90,
    "patches_to_classifier": lambda on_features, on_pixels: min(on_features, on_pixels) > 90,
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some rows lie outside")  # one example shows this on purpose
def test_an_example_shows_what_it_claims_and_draws_it(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert CLAIMS[script.stem](*map(float, re.findall(r"\d+\.\d+|\d+(?=%)", printed))), printed
    assert imread(f"{script.stem}.png").std() > 0.05
    assert not re.search(r"from phimap\.|import phimap\.", script.read_text("utf-8"))
    assert script.name in (ROOT / "docs/examples.md").read_text("utf-8")
