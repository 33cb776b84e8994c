import re

import pytest
from PIL import Image
from rich.console import Console

from phimap.cli.demo import patches as demo_patches


@pytest.mark.slow
def test_the_demo_draws_a_figure_and_its_model_beats_a_gaussian(tmp_path):
    console = Console(record=True)
    demo_patches.run(tmp_path, console, n_patches=12_000, n_epochs=5)
    gaussian, forward, reverse = map(float, re.findall(r"(\d+\.\d) +│", console.export_text()))
    assert min(forward, reverse) > gaussian + 1
    with Image.open(tmp_path / "mcrbm.png") as figure:
        assert figure.width > 1000
